"""Draws a marker's comment. The formgrader's box promises Markdown and formulas."""

import re
from typing import Any

from docutils.utils.math.latex2mathml import tex2mathml
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from mdit_py_plugins.dollarmath import dollarmath_plugin

from autograder.grading.marked import TIMES, inert, times
from course_utils.grading.reading import Cell


def _formula(tex: str, options: dict[str, Any]) -> str:
    """As MathML, which a browser draws without a script."""
    try:
        return tex2mathml(tex, as_block=options["display_mode"])
    except Exception:  # Its parser raises all sorts on a formula that is not whole.
        return f"<code>{escape(tex)}</code>"


# A comment may quote the student, so HTML stays text and no picture is fetched. Prices are no formulas.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable(["table", "strikethrough"])
    .disable("image")
    .use(
        dollarmath_plugin,
        allow_labels=False,
        allow_space=False,
        allow_digits=False,
        double_inline=True,
        renderer=_formula,
    )
)
_MARKDOWN.inline.ruler.before("emphasis", "times", times)


def as_html(comment: str) -> Markup:
    return Markup(_MARKDOWN.render(comment))


def as_cell(comment: str) -> str:
    """For a notebook, whose viewer draws it. What the viewer might run or garble is drawn here instead."""
    is_plain = not re.search(rf"[<\[]|\\href|{TIMES.pattern}", comment)
    return comment if is_plain else inert(Cell("markdown", comment))
