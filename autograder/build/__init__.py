"""Builds each lesson's notebooks from lesson.md, hands them out, and keeps track of their versions."""
