"""What a program's loops look like and do: target nests, vector lanes, and the kernel instrumenter."""
