"""Prints lines that may hold students' own text."""

from collections.abc import Iterable

import click


def printable(text: str) -> str:
    """A name without control characters or undecodable bytes, which would upset a terminal or a database."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def say(lines: Iterable[str], heading: str = "") -> None:
    """The heading is left out where there are no lines."""
    for number, line in enumerate(lines):
        if heading and not number:
            click.secho(heading, fg="yellow", bold=True)
        click.echo(("  " if heading else "") + printable(line))


def some(names: list[str], separator: str = ", ", most: int = 8) -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
