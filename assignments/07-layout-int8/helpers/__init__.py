"""What the lesson hands to the student: small programs and passes, and the int8 intrinsics."""
