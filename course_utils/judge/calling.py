"""What a lesson can see and say while it calls an answer. All of this runs in the answer's process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any
from unittest import mock

from tvm import relax

from course_utils.diagnose import slips
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.judge.attempt import Wrong
from course_utils.judge.exercise import ErrorRule

_notes: list[dict[str, list[Any]]] = []  #: One for each call of an answer that is under way.


@contextmanager
def explained(*rules: ErrorRule) -> Iterator[None]:
    """Gives an error that is raised within the block the cause that the first fitting rule names."""
    try:
        yield
    except Wrong:
        raise
    except Exception as error:
        for rule in rules:
            if finding := rule(error) if callable(rule) else first_match([rule], Raised(error).text):
                raise Wrong(finding) from slips.original(error)
        raise


@contextmanager
def passes_made(name: str) -> Iterator[list[tuple[Any, ...]]]:
    """Gives a list that gains the options of each Relax pass of this name, as TVM's C++ receives them."""
    api, made = relax.transform.transform._ffi_api, list[tuple[Any, ...]]()
    make = getattr(api, name)

    def noted(*options: Any) -> Any:
        result = make(*options)
        made.append(options)
        return result

    with mock.patch.object(api, name, noted):
        yield made


def note(value: Any) -> None:
    """Sends a dataclass of plain data along with the artefact. A hook reads it with `attempt.noted`."""
    _notes[-1].setdefault(type(value).__name__, []).append(asdict(value))


@contextmanager
def collecting_notes() -> Iterator[dict[str, list[Any]]]:
    _notes.append({})
    try:
        yield _notes[-1]
    finally:
        _notes.pop()
