"""The processes in which students' code runs, and the walls around them.

This folder is the only part of `autograder` that can be seen from inside, so it imports no other.
"""
