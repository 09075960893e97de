"""Runs a lesson's setup cells and solutions in this process, to get the answers as functions."""

import io
import itertools
import linecache
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any

from autograder.build.lesson import LessonCell

_numbers = itertools.count()


def run_cell(source: str, namespace: dict[str, Any]) -> None:
    # TVMScript and the findings read a function's source, as they can in a notebook.
    name = f"cell-{next(_numbers)}.py"
    linecache.cache[name] = (len(source), None, (source + "\n").splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)


def answers(cells: list[LessonCell], functions: Mapping[str, str]) -> Iterator[Any]:
    """Yields each solution as it stands at its own cell. `functions` gives its name, by exercise."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for cell in cells:
        if cell.options.answer or "setup" in cell.options.tags:
            try:
                with redirect_stdout(io.StringIO()):
                    run_cell(cell.source, namespace)
            except Exception as error:
                raise cell.error(
                    f"this cell fails with {type(error).__name__}: {error}. An answer may rely only on the "
                    "setup cells and the answers above it"
                ) from None
        if cell.options.answer:
            yield namespace.get(functions[cell.options.answer])
