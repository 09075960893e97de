"""Proves a lesson by grading its solution, its starter, its sample answers and mutants of the solution."""
