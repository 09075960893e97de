"""The term's one record: nbgrader's gradebook, who is in it, its deadlines, and its kept states."""
