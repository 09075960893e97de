"""The glue that makes a whole model of the student's kernels."""
