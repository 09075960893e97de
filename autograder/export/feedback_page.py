"""One student's feedback, as a page or a notebook: their work, with the gradebook's marks and comments."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from docutils.utils.math.latex2mathml import tex2mathml
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from mdit_py_plugins.dollarmath import dollarmath_plugin

from autograder.build.rubrics import Item
from autograder.export.outcomes import WORDS, Answer, answers
from autograder.export.summary import template
from autograder.export.tables import cost_of_lateness, two_decimals
from autograder.gradebook.results import Mark, Result
from autograder.grading.marked import TIMES, UNSANDBOXED, inert, times
from course_utils.grading.reading import Cell
from course_utils.render import code
from course_utils.render.report import finding_html

WAITING = WORDS["waiting"]
#: By question, each item of its rubric, and whether the answer has it. None says that this is not known.
Ticked = Mapping[str, Sequence[tuple[Item, bool | None]]]

# HTML passes, because students' own text was made inert when the autograded notebook was written.
_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class _Row:
    id: str
    title: str
    mark: str
    remark: str
    answer: Answer
    rubric: str  #: As Markdown.


@dataclass(frozen=True)
class _PageBlock:
    kind: Literal["text", "code", "mark"]
    source: str = ""
    printed: str = ""
    report: str = ""  #: The judge's, as HTML.
    row: _Row | None = None
    is_answer: bool = False
    is_said: bool = False  #: Whether the report states the mark.


def page(result: Result, notebook: Path, ticked: Ticked) -> str:
    rows = _rows(result, ticked)
    return template("feedback.html.j2").render(
        result=result,
        total=_total(result),
        rows=rows.values(),
        lines=_lines(result),
        blocks=list(_blocks(result, rows, notebook)),
        prose=markdown,
        comment=lambda text: Markup(_COMMENTS.render(text)),
        highlight=_highlight,
        style=code.STYLE,
    )


def as_notebook(result: Result, notebook: Path, ticked: Ticked) -> bytes:
    """Draws the feedback as a notebook, for a platform that names it after the student's own upload."""
    rows = _rows(result, ticked)
    lines = [f"{row.title}: {row.mark}" for row in rows.values()] + _lines(result)
    marks = _verbatim("\n".join(lines))
    cells = [_text(f"# Feedback on {result.assignment}\n\n**{_total(result)}**\n\n{marks}")]
    for block in _blocks(result, rows, notebook):
        if block.kind == "text":
            cells.append(_text(block.source))
        elif block.source:
            cells.append(_code(block))
        if row := block.row:
            cells.append(_text(f"**Mark for `{row.id}`: {row.mark}**"))
            cells += [_text(row.rubric)] if row.rubric else []
            if row.answer.comment:
                cells += [_text("Comment:"), _text(_comment_cell(row.answer.comment))]
    cells = [cell | {"id": f"cell-{number}", "metadata": {}} for number, cell in enumerate(cells)]
    metadata = {"language_info": {"name": "python"}}
    whole = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(whole, indent=1).encode()


def _total(result: Result) -> str:
    score, top = (float(two_decimals(value or 0)) for value in (result.score, result.max_score))
    return f"Score: {score} / {top}" + (" so far" if result.waiting else "")


def _lines(result: Result) -> list[str]:
    lines = []
    if waiting := sum(mark.points for mark in result.marks if mark.score is None):
        lines.append(f"Written work worth {two_decimals(waiting)} is {WAITING}, so the score is not final.")
    if result.excused:
        lines.append("You are excused from this assignment, so this score is no part of your total.")
    if result.late_penalty or result.slip_days:
        lines.append(cost_of_lateness(result))
    return [*lines, *result.repairs, *([] if result.sandboxed else [UNSANDBOXED])]


def _rows(result: Result, ticked: Ticked) -> dict[str, _Row]:
    rows = {}
    for name, answer in answers(result).items():
        has_notebook = result.exercises or result.file
        title = f"Written answer ({name})" if answer.mark.is_written and has_notebook else name
        title = answer.judged.title if answer.judged else title
        rubric = _rubric(answer, ticked[name]) if name in ticked else ""
        rows[name] = _Row(name, title, _spelled(answer.mark), _remark(answer), answer, rubric)
    return rows


def _rubric(answer: Answer, items: Sequence[tuple[Item, bool | None]]) -> str:
    words, points = {True: "**✓ Earned:** ", False: "**✗ Missed:** ", None: ""}, answer.mark.points
    lines = [f"- {words[has]}{item.text} ({two_decimals(item.share * points)})" for item, has in items]
    earned = points * sum(item.share for item, has in items if has)
    if items[0][1] is not None and abs(earned - (answer.given or 0)) > 0.01:
        lines.append(f"\nThe marker gave {two_decimals(answer.given or 0)} in place of the ticks' sum.")
    return "\n".join(["The rubric:\n", *lines])


def _remark(answer: Answer) -> str:
    cause = answer.findings[0].message if answer.findings else ""
    if answer.mark.manual is not None and not answer.mark.is_written and not answer.is_judges:
        return f"The marker gave this mark. {cause}".rstrip()
    if answer.judged:
        return cause or WORDS[answer.outcome]
    return WORDS["unanswered"] if answer.is_blank and not answer.given else ""


def _spelled(mark: Mark) -> str:
    if mark.score is None:
        return WAITING
    extra = f", with {two_decimals(mark.extra)} of extra credit" if mark.extra else ""
    return f"{two_decimals(mark.score)} / {two_decimals(mark.points)}{extra}"


def _blocks(result: Result, rows: dict[str, _Row], notebook: Path) -> Iterator[_PageBlock]:
    """Yields the page's parts. If the autograded notebook is gone, all marks and comments still show."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"][1:]  # The first holds the automatic marks.
    except (FileNotFoundError, ValueError):
        cells = []
    unseen = dict(rows)
    for cell in cells:
        options, source = cell["metadata"].get("nbgrader", {}), "".join(cell["source"])
        name, outputs = options.get("grade_id", ""), cell.get("outputs", [])
        if cell["cell_type"] != "code":
            yield _PageBlock("text", source, row=unseen.pop(name, None), is_answer=bool(options))
        elif options.get("grade") and (row := unseen.pop(name.removesuffix("_check"), None)):
            # The judge's report states the judge's mark, which must not stand beside another.
            if row.answer.is_judges and outputs:
                report = "".join(outputs[0]["data"]["text/html"])
                yield _PageBlock("mark", source, report=report, row=row, is_said=not row.answer.mark.extra)
            else:
                yield _PageBlock("mark", source, report=finding_html(row.answer.findings), row=row)
        else:
            printed = "".join("".join(output.get("text", "")) for output in outputs)
            yield _PageBlock("code", source, printed, is_answer=bool(options))
    yield from (_PageBlock("mark", row=row) for row in unseen.values())


def _text(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "source": source}


def _code(block: _PageBlock) -> dict[str, Any]:
    outputs: list[dict[str, Any]] = []
    if block.report:
        data = {"text/html": block.report, "text/plain": block.row.remark if block.row else ""}
        outputs.append({"output_type": "display_data", "metadata": {}, "data": data})
    elif block.printed:
        outputs.append({"output_type": "stream", "name": "stdout", "text": block.printed})
    return {"cell_type": "code", "source": block.source, "outputs": outputs, "execution_count": None}


def _verbatim(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}text\n{text}\n{fence}"


# Most cells are the same for the whole class, so each is drawn once.
@lru_cache(maxsize=512)
def markdown(source: str) -> Markup:
    """Draws a lesson's text, or a student's from an autograded notebook."""
    return Markup(_MARKDOWN.render(source))


_highlight = lru_cache(maxsize=512)(code.highlight)


def _formula(tex: str, options: dict[str, Any]) -> str:
    """Draws a formula as MathML, which a browser shows without a script."""
    try:
        return tex2mathml(tex, as_block=options["display_mode"])
    except Exception:  # Its parser raises all sorts on a formula that is not whole.
        return f"<code>{escape(tex)}</code>"


# A comment may quote the student, so HTML stays text and no picture is fetched. Prices are no formulas.
_COMMENTS = (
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
_COMMENTS.inline.ruler.before("emphasis", "times", times)


def _comment_cell(comment: str) -> str:
    """Gives a comment as a Markdown cell's text. What the viewer might run or garble is drawn here."""
    is_plain = not re.search(rf"[<\[]|\\href|{TIMES.pattern}", comment)
    return comment if is_plain else inert(Cell("markdown", comment))
