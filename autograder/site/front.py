"""The front page: the drawing pad, the tracks through the course, and the list of lessons."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from autograder.build.needed import PAGES
from autograder.course import Course
from autograder.site.page import first_steps
from course_utils import lessons as known
from course_utils import web
from course_utils.settings import BROWSER_FOLDER

_TEMPLATE = Path(__file__).parent / "theme" / "index.md.jinja"
_SYLLABUS = PAGES / "syllabus.md"
_TRACKS = re.compile(r"^\| *For *\| *Take *\|\s*\n\|[-:| ]+\n((?:\|.*\n?)+)", re.MULTILINE)
_NUMBERS = re.compile(r"(\d+)(?: *(?:to|–|-) *(\d+))?")
_LINKED = re.compile(r"assignments/([^/\s]+)/\1\.ipynb")


@dataclass(frozen=True)
class Lesson:
    name: str
    title: str
    path: str  #: Of its notebook, from the front page.
    exercises: Sequence[str]
    ran: bool
    solved: bool

    @property
    def number(self) -> str:
        """Lessons refer to one another by the number in their names."""
        return number if (number := self.name.partition("-")[0]).isdecimal() else ""

    @property
    def label(self) -> str:
        return self.title if self.number in self.title else f"{self.number} · {self.title}"


def pad(course: Course, built: Path) -> tuple[str, list[str]]:
    """Writes the drawing pad's files into the site. Gives its HTML, and a warning if it can't run.

    Its network is that of the kit's lessons, so a course that has none of those gets no pad.
    """
    if not known.stock().keys() & course.lessons():
        return "", []
    address = f"{BROWSER_FOLDER}/pad"
    html, cause = str(web.front_pad(built / address, address)), web.missing()
    return html, [f"Nothing on the site runs in the reader's browser. {cause}"] if cause else []


def page(project: Path, lessons: Sequence[Lesson], pad: str) -> str:
    """Gives the page as Markdown, for a project whose other pages are laid out."""
    pages = [path.relative_to(project) for path in sorted((project / PAGES).glob("*.md"))]
    syllabus = (project / _SYLLABUS).read_text(encoding="utf-8") if _SYLLABUS in pages else ""
    return jinja2.Template(_TEMPLATE.read_text(encoding="utf-8"), trim_blocks=True).render(
        lessons=lessons,
        tracks=list(tracks(syllabus, lessons)),
        pages=[path.as_posix() for path in sorted(pages, key=lambda path: path != _SYLLABUS)],
        pad=pad,
        fence="`" * max([3, *(len(run) + 1 for run in re.findall("`+", pad))]),
        first_steps=first_steps(),
    )


def tracks(syllabus: str, lessons: Sequence[Lesson]) -> Iterator[tuple[str, list[Lesson]]]:
    """Reads the syllabus's table `For | Take`. A track is left out unless the site has all of its lessons."""
    # A lesson of the instructor's own may have the number of one that the syllabus means.
    meant = {name.partition("-")[0]: name for name in _LINKED.findall(syllabus)}
    by_number = {int(one.number): one for one in reversed(lessons) if one.number}
    by_number = {n: one for n, one in by_number.items() if one.number not in meant}
    by_number |= {int(one.number): one for one in lessons if one.number and one.name in meant.values()}
    table = _TRACKS.search(syllabus)
    for row in table[1].splitlines() if table else ():
        aim, _, taken = (cell.strip() for cell in row.strip().strip("|").partition("|"))
        spans = [range(int(first), int(last or first) + 1) for first, last in _NUMBERS.findall(taken)]
        if aim and spans and all(span and all(n in by_number for n in span) for span in spans):
            yield aim[0].upper() + aim[1:], [by_number[n] for span in spans for n in span]
