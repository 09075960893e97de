"""Makes the notebook for autograded/, from which the formgrader and the feedback are drawn.

Of the submission it holds only the cells' text: none of its outputs, metadata or raw HTML.
"""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markupsafe import escape

from autograder.build.assignment import Lesson
from autograder.build.source import INSTALL_TAG
from course_utils.grading.cell_roles import Layout
from course_utils.grading.jobs import ExerciseResult, JobOutcome
from course_utils.grading.reading import Cell, clip, is_shown
from course_utils.grading.release import grade_id

UNSANDBOXED = "This notebook was graded without a sandbox."
NOT_FOUND = "No cell of its own was found for this answer."

Node = dict[str, Any]

#: Markdown takes the stars of 2*3*4 for emphasis, and shows 234.
TIMES = re.compile(r"(?<=[\w)\]])\*+(?=[\w(])")
_ACTIVE = re.compile(rf"[<\[$\\]|```|~~~|{TIMES.pattern}")
_LONG = 2000  #: nbconvert's renderer can take very long over a long and odd text.
# nbgrader's pages leave no room between a table's cells.
_STYLE = "<style>.rendered_html td, .rendered_html th {padding: 2px 16px 6px 0; vertical-align: top}</style>"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def _picture(_renderer: Any, tokens: Any, at: int, _options: Any, pictures: dict[str, str]) -> str:
    """A pasted picture is shown, once. One from the web is not fetched."""
    address = tokens[at].attrGet("src")
    name = address.removeprefix("attachment:")
    source, pictures[name] = pictures.get(name, address if is_shown(address) else ""), ""
    shown = f'<img src="{source}" alt="A picture in the answer">'
    return shown if source else str(escape(f"[picture: {tokens[at].content}]"))


def times(state: StateInline, silent: bool) -> bool:
    """A rule for markdown-it, which keeps these stars as text."""
    if match := TIMES.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


_MARKDOWN.add_render_rule("image", _picture)
_MARKDOWN.inline.ruler.before("emphasis", "times", times)


def inert(cell: Cell) -> str:
    """Markdown that shows the cell's text and can run nothing, whichever renderer gets it."""
    if len(cell.source) < _LONG and not _ACTIVE.search(cell.source):
        return cell.source
    html = _MARKDOWN.render(cell.source, dict(cell.pictures))
    # As one line of HTML it is passed through unread, and MathJax, which can make links, keeps out.
    html = re.sub(r"[\n$\\]", lambda match: f"&#{ord(match[0])};", html)
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def marked_notebook(lesson: Lesson, layout: Layout, verdict: JobOutcome, remarks: list[str]) -> Node:
    judged = {result.id: result for result in verdict.exercises}
    name_at = {at: name for name, at in layout.places.items() if name in lesson.graded}

    def graded(name: str, node: Node) -> list[Node]:
        node["metadata"] = {"nbgrader": dict(lesson.graded[name].metadata.nbgrader)}
        return [node, _check(lesson, judged[name], verdict)] if name in judged else [node]

    nodes = [_opening(verdict, remarks)]
    for at, (cell, original) in enumerate(zip(layout.cells, layout.originals, strict=True)):
        if (
            original
            and grade_id(original).removesuffix("_check") in judged
            and grade_id(original) not in judged
        ):
            continue
        if original and INSTALL_TAG in original.metadata.get("tags", ()):
            continue
        if cell.kind == "code":
            printed = verdict.outputs.get(at + 1)
            outputs = [{"output_type": "stream", "name": "stdout", "text": printed}] if printed else []
            node = _code(cell.source, outputs)
        else:
            node = _markdown(original.source if original else inert(cell))
        nodes += graded(name_at[at], node) if at in name_at else [node]
    for name in (*lesson.answers, *lesson.questions):
        if name not in layout.places:
            nodes += graded(name, _code(f"# {NOT_FOUND}", []) if name in judged else _markdown(NOT_FOUND))
    cells = [node | {"id": f"cell-{number}"} for number, node in enumerate(nodes)]
    metadata = {key: lesson.starter.metadata[key] for key in ("kernelspec", "language_info")}
    return {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def _opening(verdict: JobOutcome, remarks: list[str]) -> Node:
    """Makes the table of marks, as nbgrader's own list names neither the exercises nor what went wrong."""
    rows = ""
    for result in verdict.exercises:
        mark = "no mark" if result.status == "error" else f"{result.score:g} / {result.points:g}"
        cause = clip(result.findings[0].message, 300) if result.findings else result.status
        link = f'<a href="#{result.id}_check">{_remark(result.title)}</a>'
        rows += f'<tr><td>{link}</td><td style="white-space:nowrap">{mark}</td><td>{_remark(cause)}</td></tr>'
    items = "".join(f"<li>{_remark(remark)}</li>" for remark in remarks)
    notes = f"<p><b>Notes on grading</b></p><ul>{items}</ul>" if items else ""
    return _markdown(
        f'<div class="tex2jax_ignore">{_STYLE}<p><b>Automatic marks</b></p><table>{rows}</table>{notes}</div>'
    )


def _remark(text: str) -> str:
    marked = re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(" ".join(text.split()))))
    return marked.replace("$", "&#36;")


def _markdown(source: str) -> Node:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _code(source: str, outputs: list[Node]) -> Node:
    return {
        "cell_type": "code",
        "metadata": {},
        "source": source,
        "execution_count": None,
        "outputs": outputs,
    }


def _check(lesson: Lesson, result: ExerciseResult, verdict: JobOutcome) -> Node:
    """An exercise's check cell, as it looks after `check` has run in it."""
    html = f'<div class="tex2jax_ignore">{verdict.html[result.id]}</div>'
    report = {
        "output_type": "display_data",
        "metadata": {},
        "data": {"text/html": html, "text/plain": verdict.text[result.id]},
    }
    mark = {"text/plain": repr(float(result.score)), "text/html": "<span></span>"}
    value = {"output_type": "execute_result", "metadata": {}, "execution_count": None, "data": mark}
    original = lesson.check(result.id)
    node = _code(original.source, [report] if result.status == "error" else [report, value])
    return node | {"metadata": {"nbgrader": dict(original.metadata.nbgrader)}}
