"""Looks for solution text in what students will get: starters, the bundle, feedback, the site.

Text is compared by its letters and digits alone, so that highlighting, escaping and rewrapping hide nothing.
"""

import copy
import html
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from autograder import store
from autograder.build.stamp import is_stamped, read_notebook
from autograder.course import Course
from autograder.encoding import decode
from course_utils.grading import regions

# In letters and digits. Anything shorter is an idiom that a worked example may well share.
_WHOLE_SOLUTION, _SOME_LINES, _ONE_LINE = 50, 30, 10

_COMMENT = re.compile(r"(^|\s)#.*")
_TAG = re.compile(r"<[A-Za-z/][^<>]*>")


@dataclass(frozen=True)
class Leak:
    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.place} holds {self.what}"


@dataclass(frozen=True)
class _Secret:
    lesson: str
    what: str
    whole: str
    lines: frozenset[str]  #: Only those that the lessons show nowhere else.

    def shows_in(self, text: str, own: str) -> bool:
        if len(self.whole) >= _WHOLE_SOLUTION and self.whole in text and self.whole not in own:
            return True
        seen = sum(len(line) for line in self.lines if line in text and line not in own)
        return seen >= max(_SOME_LINES, sum(map(len, self.lines)) / 2)


class Secrets:
    """The solutions and model answers of some lessons, by the lesson's name."""

    def __init__(self, solutions: Mapping[str, NotebookNode]) -> None:
        cells = [(name, cell) for name, notebook in solutions.items() for cell in notebook.cells]
        public = _letters("".join(regions.replace(cell.source, lambda _: "") for _, cell in cells))
        self._secrets = []
        for name, cell in cells:
            if not (hidden := "".join(regions.solutions(cell.source))):
                continue
            code = _COMMENT.sub("", hidden) if cell.cell_type == "code" else hidden
            lines = map(_letters, code.splitlines())
            private = frozenset(line for line in lines if len(line) >= _ONE_LINE and line not in public)
            what = f"the answer to {cell.metadata.get('nbgrader', {}).get('grade_id')!r} of {name}"
            self._secrets.append(_Secret(name, what, _letters(hidden), private))

    @classmethod
    def of(cls, course: Course, fresh: Mapping[str, NotebookNode] | None = None) -> "Secrets":
        """Collects the secrets of the course's built solutions, with `fresh` ones in their place."""
        built = {path.stem: read_notebook(path) for path in sorted(course.solutions.glob("*/*.ipynb"))}
        ours = {name: notebook for name, notebook in built.items() if notebook and is_stamped(notebook)}
        return cls({**ours, **(fresh or {})})

    def without(self, names: Iterable[str]) -> "Secrets":
        """Gives a copy in which these lessons' solutions are no secret."""
        rest, names = copy.copy(self), set(names)
        rest._secrets = [secret for secret in self._secrets if secret.lesson not in names]
        return rest

    def in_text(self, text: str, place: str = "the text", own: str = "") -> list[Leak]:
        """Searches text. What is also in `own`, the reader's own work, is no leak."""
        letters, own_letters = _letters(text), _letters(own)
        leaks = [Leak(place, s.what) for s in self._secrets if s.shows_in(letters, own_letters)]
        if not leaks and regions.BEGIN in text and regions.BEGIN not in own:
            return [Leak(place, f"the marker `{regions.BEGIN}`")]
        return leaks

    def in_files(self, paths: Iterable[Path], own: str = "") -> list[Leak]:
        """Search files, whole folders, and the members of zips and wheels."""
        files = [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*")))]
        return self.in_contents(((str(file), file.read_bytes()) for file in files if file.is_file()), own)

    def in_contents(self, files: Iterable[tuple[str, bytes]], own: str = "") -> list[Leak]:
        """Searches files that are given by name and content, as `in_files` does."""
        texts = (found for name, content in files for found in _texts(name, content))
        return [leak for place, text in texts for leak in self.in_text(text, place, own)]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _texts(place: str, data: bytes) -> Iterator[tuple[str, str]]:
    if data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data)):
        for member, content in store.unzipped(data).items():
            yield from _texts(f"{place}: {member}", content)
        return
    text = decode(data, "ignore")
    if place.endswith((".ipynb", ".json")):
        try:
            text = "".join(_strings(json.loads(text)))
        except ValueError:
            text = text.replace("\\n", "\n")
    if place.endswith((".ipynb", ".html", ".svg")):
        text = html.unescape(_TAG.sub("", text))
    yield place, text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
