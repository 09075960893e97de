"""What the lesson hands to the student: small programs and passes."""
