"""Judges one submission: finds its notebook, runs it in the sandbox, and gives marks. No gradebook here."""
