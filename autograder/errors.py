"""The one error that commands print as a sentence."""

import click


class CourseError(click.ClickException):
    """A fault in the course folder that its owner can mend; commands print it without a traceback."""
