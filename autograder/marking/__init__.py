"""Marking by question: a page and a CSV for each marker. `gradebook/entering.py` takes the marks in."""
