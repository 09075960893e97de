"""The one error that exporting raises."""


class ExportError(ValueError):
    """Says in a sentence why a program can't be written for the browser."""
