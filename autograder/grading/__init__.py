"""Grades a class: finds the work in each notebook, judges it, and writes the marks into nbgrader's gradebook."""
