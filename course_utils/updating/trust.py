"""Jupyter runs a saved picture's sliders only if it has signed the file, and a merge changes the file."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

import nbformat
from nbformat.sign import NotebookNotary

from course_utils.updating.document import Document


def hand_on(sources: Iterable[bytes], merged: bytes) -> bool:
    """Signs `merged` if each output of its own comes from a trusted source. False if sliders stay off."""
    if not (outputs := _rich_outputs(merged)):
        return True
    with suppress(OSError, sqlite3.Error), NotebookNotary() as notary:
        trusted = []
        for source in sources:
            # Jupyter has signed no file that it can't read.
            with suppress(ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError):
                if notary.check_signature(_as_jupyter_reads(source)):
                    trusted += _rich_outputs(source)
        if all(output in trusted for output in outputs):
            notary.sign(_as_jupyter_reads(merged))
            return True
    return b"lc-controls" not in merged


def _as_jupyter_reads(data: bytes) -> nbformat.NotebookNode:
    return nbformat.reader.reads(data.decode())  # `nbformat.reads` would also log what is invalid.


def _rich_outputs(data: bytes) -> list[object]:
    lists = (entry.get("outputs") for entry in Document.read(data).entries)
    outputs = (output for own in lists if isinstance(own, list) for output in own)
    return [output for output in outputs if isinstance(output, dict) and "data" in output]
