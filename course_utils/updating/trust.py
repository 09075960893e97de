"""Jupyter runs a saved picture's sliders only if it has signed the file, and a merge changes the file."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from course_utils.updating.document import Document


def hand_on(sources: Iterable[bytes], merged: bytes) -> bool:
    """Signs `merged` if each output of its own comes from a trusted source. False if sliders stay off."""
    if not (outputs := _rich_outputs(merged)):
        return True
    # It is slow to load, and most notebooks that are merged have no picture yet.
    from nbformat import ValidationError, reader, sign

    with suppress(OSError, sqlite3.Error), sign.NotebookNotary() as notary:
        trusted = []
        for source in sources:
            # Jupyter has signed no file that it can't read.
            with suppress(ValueError, AttributeError, KeyError, TypeError, ValidationError):
                if notary.check_signature(reader.reads(source.decode())):
                    trusted += _rich_outputs(source)
        if all(output in trusted for output in outputs):
            notary.sign(reader.reads(merged.decode()))
            return True
    return b"lc-controls" not in merged


def _rich_outputs(data: bytes) -> list[object]:
    lists = (entry.get("outputs") for entry in Document.read(data).entries)
    outputs = (output for own in lists if isinstance(own, list) for output in own)
    return [output for output in outputs if isinstance(output, dict) and "data" in output]
