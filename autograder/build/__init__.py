"""Derives each lesson's two notebooks: lesson.md, then the solution, then the student's starter."""
