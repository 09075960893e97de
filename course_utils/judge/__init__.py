"""Judges an answer by the artefact that it yields. Three processes take part; docs/judge.md draws them.

This module imports nothing, because the throwaway process must start without PyTorch.
"""
