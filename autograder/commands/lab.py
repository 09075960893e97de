"""`loopcraft lab`. Students have it too, so it lives in their package."""

from course_utils.launcher.lab import command

__all__ = ["command"]
