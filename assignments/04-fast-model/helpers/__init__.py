"""What the lesson hands to the student: the two heavy kernels, and a search for their schedule."""
