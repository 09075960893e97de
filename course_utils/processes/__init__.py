"""Starts, isolates, measures and talks to the processes in which untrusted code runs."""
