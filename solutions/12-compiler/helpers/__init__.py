"""What 12-compiler hands to the student: graphs as plain data, their way to and from Relax, and pictures."""
