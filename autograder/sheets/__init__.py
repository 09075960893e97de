"""Reads the platforms' grade sheets and class lists."""
