"""Grades a class: finds each student's work, judges it, and puts the marks into nbgrader's gradebook."""
