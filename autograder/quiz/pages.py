"""Sets a quiz's forms out for printing, with their key."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from autograder.quiz.forms import LETTERS, Form, Item

KEY = "key.html"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["image", "link"])


def files(title: str, forms: Sequence[Form], without: Mapping[str, str] | None = None) -> dict[str, bytes]:
    """Gives quiz.html, key.html and quiz.json.

    With `without`, each form is one student's own, and it says why each other student has none.
    """
    page = jinja2.Template(
        Path(__file__).with_name("quiz.html.j2").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shared = {"title": title, "forms": forms, "letters": LETTERS, "prose": prose, "columns": _columns}
    shared |= {"is_own": without is not None, "without": without}
    rows = [
        {"form": form.name, "kind": item.kind, "question": _question(item), "answer": _answer(item)}
        for form in forms
        for item in form.items
    ]
    texts = {
        "quiz.html": page.render(shared, is_key=False),
        KEY: page.render(shared, is_key=True),
        "quiz.json": json.dumps(rows, indent=1, ensure_ascii=False) + "\n",
    }
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def prose(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))


def _columns(item: Item) -> int:
    """How many of its choices fit side by side."""
    longest = max(len(line) for choice in item.choices for line in choice.text.splitlines())
    return len(item.choices) if longest * len(item.choices) <= 72 else 2 if longest <= 42 else 1


def _question(item: Item) -> str:
    choices = (f"({letter}) {one.text}".strip() for letter, one in zip(LETTERS, item.choices, strict=False))
    return "\n\n".join([item.text.strip(), *choices])


def _answer(item: Item) -> str:
    return (f"({item.letter}) " * bool(item.letter) + item.answer).strip()
