"""Takes one saved notebook to its marks, for an instructor's grading and a student's `check` alike."""
