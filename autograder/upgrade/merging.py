"""A three-way merge of one file, in which line ends and byte-order marks are no edits."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from merge3 import Merge3

from autograder import encoding

# By default difflib passes over common lines, such as fences, and then finds conflicts where there are none.
_MATCHER: Any = partial(SequenceMatcher, autojunk=False)


def is_same(one: bytes | None, other: bytes | None) -> bool:
    if one == other or one is None or other is None:
        return one == other
    return (lines := _lines(one)) is not None and lines == _lines(other)


def merge(base: bytes, yours: bytes, kits: bytes) -> bytes | None:
    """Saved as `yours` is, with markers around each clash. None unless all three are text."""
    old, mine, new = map(_lines, (base, yours, kits))
    if old is None or mine is None or new is None:
        return None
    merger = Merge3(old, mine, new, sequence_matcher=_MATCHER)
    text = "".join(merger.merge_lines("yours", "the kit's", "the kit's before", base_marker="|||||||"))
    line_end = "\r\n" if "\r\n" in encoding.exactly(yours) else "\n"
    return encoding.encode_like(text.replace("\n", line_end), yours)


def _lines(data: bytes) -> list[str] | None:
    """Each with its end, even the last, so that a marker always starts a line. None for a binary file."""
    if b"\0" in data and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # It could pass for UTF-16.
        return None
    try:
        text = encoding.decode(data)
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")] if text else []
