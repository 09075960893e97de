"""Merges the installed kit's lessons and course pages into a course folder."""
