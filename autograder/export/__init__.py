"""Writes what an instructor uploads or reads after grading: grades, feedback zips and the class report."""

from autograder.export.writing import check_sheet, write_all

__all__ = ["check_sheet", "write_all"]
