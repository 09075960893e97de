"""What 14-serving hands to the student: the model, requests, traffic to play to a server, and pictures."""
