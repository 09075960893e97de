"""The practice questions that end a lesson's page. The browser's half is theme/static/practice.js."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import jinja2

from autograder import store
from autograder.build import checks
from autograder.course import Course
from autograder.quiz import forms
from autograder.quiz.pages import prose
from autograder.site.execute import environment_digest

#: Anyone may know it. A quiz's seed is a tuple that holds the course's secret, so the two are never equal.
SEED = "practice"
#: A page has no Python, so this many questions of each kind are drawn in advance.
DRAWS = 8

_TEMPLATE = Path(__file__).parent / "theme" / "practice.html.j2"


@dataclass(frozen=True)
class _Drawn:
    digest: str
    kinds: list[list[forms.Item]]


def section(course: Course, name: str) -> str:
    """Gives the lesson's section as Markdown, or nothing if the lesson has no kinds of question."""
    if not (kinds := drawn(course, name)):
        return ""
    template = jinja2.Template(_TEMPLATE.read_text(encoding="utf-8"), autoescape=True, trim_blocks=True)
    html = template.render(name=name, kinds=kinds, prose=prose, id_of=_id)
    # On one line, no text of a question can close the fence.
    line = html.replace("\r", "").replace("\n", "&#10;")
    return f"## Practice questions\n\n```{{raw}} html\n:class: no-search\n\n{line}\n```"


def drawn(course: Course, name: str) -> list[list[forms.Item]]:
    """Gives different questions of each kind. They are kept until something that they come from changes."""
    if not (path := forms.questions_file(course, name)):
        return []
    digest = hashlib.sha256(environment_digest() + repr((SEED, DRAWS, course.settings)).encode())
    # A kind may import any Python beside it, also what students do not get.
    code = [Path(forms.__file__), *sorted(path.parent.rglob("*.py"))]
    for data in (*checks.fresh_files(course, name).values(), *(file.read_bytes() for file in code)):
        digest.update(data)
    cache = course.state / "executed" / f"{name}.practice.json"
    if (kept := store.load(cache, _Drawn)) and kept.digest == digest.hexdigest():
        return kept.kinds
    kinds = [
        list({_id(item): item for item in (deck.deal() for _ in range(DRAWS))}.values())
        for deck in forms.decks_of(course, name, SEED)
    ]
    store.save(cache, _Drawn(digest.hexdigest(), kinds))
    return kinds


def _id(item: forms.Item) -> str:
    """Names a question by what it asks, so that a reader's progress outlasts a new edition of the site."""
    return hashlib.sha256(repr((item.kind, item.text, item.answer)).encode()).hexdigest()[:12]
