"""Writes what an instructor uploads or reads after grading: grades, feedback zips and the class report."""
