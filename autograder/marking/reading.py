"""Reads written answers from the graded notebooks, in which students' Markdown can already run nothing."""

import html
import json
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from markupsafe import Markup, escape

from autograder import store
from autograder.build import handouts
from autograder.build.assignment import Lesson
from autograder.export.feedback_page import markdown
from autograder.gradebook.written import Answers, Waiting
from autograder.grading.marked import NOT_FOUND

_TAG = re.compile(r"(<[^>]*>)")


@dataclass(frozen=True)
class Shown:
    html: Markup
    text: str  #: For the CSV.


class Reader:
    def __init__(self, answers: Answers, lesson: Lesson) -> None:
        self._answers = answers
        starters = [lesson.starter, *(h.starter for h in handouts.kept(answers.book.course, answers.name))]
        self._lessons = {cell.source for starter in starters for cell in starter.cells}

    def read(self, waiting: Waiting) -> Shown:
        """Raises `store.Lost` if the graded notebook is gone."""
        book, name = self._answers.book, self._answers.name
        with store.scratch(book.course) as folder:
            book.history.contents.unpack(self._answers.work.gradings[waiting.students[0]].marked, folder)
            cells = json.loads((folder / f"{name}.ipynb").read_bytes())["cells"][1:]
        drawn = self._unsigned("".join(map(_drawn, self._answer(cells, waiting.mark.id))), waiting.students)
        return Shown(Markup(drawn), _as_text(drawn))

    def _answer(self, cells: list[dict[str, Any]], question: str) -> list[dict[str, Any]]:
        def is_own(cell: dict[str, Any]) -> bool:
            return "".join(cell["source"]) not in self._lessons and "nbgrader" not in cell["metadata"]

        ids = [cell["metadata"].get("nbgrader", {}).get("grade_id") for cell in cells]
        at = ids.index(question) if question in ids else len(cells)
        found = [*cells[at : at + 1], *takewhile(is_own, cells[at + 1 :])]
        # An answer that is not under its question may be in any text that the student has added.
        first = "".join(found[0]["source"]) if found else NOT_FOUND
        if first == NOT_FOUND or (first in self._lessons or not first.strip()) and not found[1:]:
            return [*found[:1], *(cell for cell in cells if is_own(cell) and cell["cell_type"] != "code")]
        return found

    def _unsigned(self, drawn: str, students: list[str]) -> str:
        """Takes out the students' own names and ids, except one that may be a word or a number."""
        people = [self._answers.book.plan.people[student] for student in students]
        ids = [*students, *(value for person in people for values in person.ids.values() for value in values)]
        signs = {name for person in people for name in person.names if " " in name}
        signs |= {one for one in ids if len(one) > (5 if one.isdecimal() else 2) and not one.isalpha()}
        if not signs:
            return drawn
        spelt = (re.escape(html.escape(sign, quote=False)) for sign in sorted(signs, key=len, reverse=True))
        pattern = re.compile(rf"(?<![\w#&])({'|'.join(spelt)})(?!\w)", re.IGNORECASE)
        return "".join(part if part[:1] == "<" else pattern.sub("[name]", part) for part in _TAG.split(drawn))


def flat(source: str) -> Markup:
    """Draws Markdown so that it adds no heading and no link to the page's own."""
    drawn = re.sub(r"<h\d>(.*?)</h\d>", r"<p><b>\1</b></p>", str(markdown(source)), flags=re.DOTALL)
    drawn = re.sub(r'<a href="([^"]*)"[^>]*>(.*?)</a>', r"\2 (\1)", drawn, flags=re.DOTALL)
    return Markup(drawn)


def _drawn(cell: dict[str, Any]) -> str:
    source = "".join(cell["source"])
    if cell["cell_type"] == "code":
        return f"<pre>{escape(source)}</pre>\n" if source.strip() else ""
    return str(flat(source))


def _as_text(drawn: str) -> str:
    for tag, text in (
        (r"<img[^>]*>", "[a picture: see the page]"),
        ("<li>", "• "),
        ("</t[dh]>(\n|&#10;)", " | "),
    ):
        drawn = re.sub(tag, text, drawn)
    return re.sub(r"\n\s*\n", "\n", html.unescape(_TAG.sub("", drawn))).strip()
