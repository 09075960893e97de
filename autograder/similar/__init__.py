"""Pairs answers that are alike, for a person to look at. It runs no student's code and changes no mark."""
