"""Holds a submission that reaches into the judge or the checks: it gets no score, and waits for a person."""

import ast
import re

from course_utils.grading.jobs import Job
from course_utils.grading.reach import Reach, Reader
from course_utils.grading.reading import clip
from course_utils.grading.statements import parse

HELD = "Such work gets no score, and waits for a person."


class Held(BaseException):
    """No `Exception`, which the judge would take for a failure of its own."""

    def __init__(self, reach: Reach, job: Job) -> None:
        cells = {f"<cell {at}>": f"Cell {code.number}" for at, code in enumerate(job.cells)}
        owner = cells.get(reach.file) or _short(reach.file) or "The notebook"
        place = f"{owner}, line {reach.line} (`{_short(reach.text)}`)," if reach.line else owner
        super().__init__(
            f"{place} reaches into the judge or the checks: {_short(reach.name).replace('?', '<name>')}. "
            f"{HELD} Take that out to have it graded."
        )


def screen(job: Job) -> set[str]:
    """Raises `Held` for what the cells' text shows. Gives what the lesson's own cells reach, as any may."""
    reader = Reader()
    for source in (*job.starter, *(code.source for code in job.cells if code.role != "student")):
        reader.allowed |= {reach.name for reach in reader.reaches(_tree(source))}
    own = [(at, code.source) for at, code in enumerate(job.cells) if code.role == "student"]
    for at, source in own * 2:  # A name may get its meaning further down.
        for reach in reader.reaches(_tree(source)):
            text = "".join(source.split("\n")[reach.line - 1 : reach.line])
            raise Held(Reach(reach.name, reach.line, f"<cell {at}>", text), job)
    return reader.allowed


def _tree(source: str) -> ast.AST:
    return ast.parse(parse(source).python)


def _short(text: str) -> str:
    return clip(re.sub(r"[`\s]+", " ", text).strip(), 100)
