"""The instructor's package: building, grading and publishing the course."""
