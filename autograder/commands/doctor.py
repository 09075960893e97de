"""`loopcraft doctor`. Students have it too, so it lives in their package."""

from course_utils.launcher.doctor import command

__all__ = ["command"]
