"""11-language-model: holds what an answer gave against what each known slip would give."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from course_utils.authoring import Finding, differs


def numbers(value: Any) -> np.ndarray:
    """Empty for anything that is not an array of numbers."""
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind")  # Text is no number.
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def equal(found: np.ndarray, wanted: Any) -> bool:
    return found.shape == np.shape(wanted) and not differs(found, np.asarray(wanted)).any()


def first_slip(found: np.ndarray, slips: Iterable[tuple[str, Any, str, str]]) -> Iterator[Finding]:
    """Each slip is a code, the result that it gives, a message and advice."""
    for code, result, message, advice in slips:
        if equal(found, result):
            yield Finding(code, message, advice=advice)
            return
