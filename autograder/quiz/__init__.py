"""Quizzes for a room with no computers."""
