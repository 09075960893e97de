"""Reads the platforms' grade sheets and class lists, and finds students in them."""
