"""Reshapes an executed lesson for a reader with no kernel: hints and solutions fold under each exercise."""

import copy
from collections.abc import Iterator, Mapping, Sequence

from markdown_it import MarkdownIt
from nbformat import NotebookNode, v4

from autograder.build.source import PROGRESS
from course_utils.grading import regions

_WIDGET = "application/vnd.jupyter.widget-view+json"
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "python"},
}


def page(
    executed: NotebookNode, hints: Mapping[str, Sequence[str]], top: str = "", offer: str = ""
) -> NotebookNode:
    """`executed` is a solution or a starter; a starter's page has nothing to unfold but hints.

    `top` and `offer` are Markdown, to go beneath the title and beneath the lesson's opening.
    """
    checks = {cell.metadata.get("nbgrader", {}).get("grade_id"): cell for cell in executed.cells}
    cells: list[NotebookNode] = []
    for cell in executed.cells:
        meta = cell.metadata.get("nbgrader")
        if not meta:
            if cell.source != PROGRESS and "install" not in cell.metadata.get("tags", ()):
                cells.append(_static(cell))
        elif cell.cell_type == "markdown":
            if regions.solutions(cell.source):
                cells += _fold(
                    "solution", "Model answer", v4.new_markdown_cell(regions.unmarked(cell.source))
                )
        elif meta.solution:
            cells += _exercise(cell, checks[f"{meta.grade_id}_check"], hints[meta.grade_id])
    if top or offer:
        title, _, rest = cells[0].source.partition("\n")
        cells[0].source = "\n\n".join([title, top, rest, offer])
    return v4.new_notebook(cells=cells, metadata=_METADATA)


def _exercise(answer: NotebookNode, check: NotebookNode, hints: Sequence[str]) -> Iterator[NotebookNode]:
    yield v4.new_code_cell(regions.stubbed(answer.source), metadata={"tags": ["starter"]})
    markdown = MarkdownIt("commonmark", {"html": False})
    for number, hint in enumerate(hints, start=1):
        text = " ".join(markdown.renderInline(hint).split())
        yield from _fold("hint", f"Hint {number} of {len(hints)}", v4.new_markdown_cell(f"<p>{text}</p>"))
    if regions.solutions(answer.source):
        solution, report = _static(answer), _static(check)
        solution.source = regions.unmarked(answer.source)
        report.source = check.source.splitlines()[-1]
        # The bare score is there for nbgrader; the report above it says the same.
        report.outputs = [output for output in report.outputs if output.output_type != "execute_result"]
        yield from _fold("solution", "Solution", solution, report)


def _fold(kind: str, label: str, *cells: NotebookNode) -> list[NotebookNode]:
    opening = f'<details class="fold fold-{kind}"><summary>{label}</summary>'
    return [v4.new_markdown_cell(opening), *cells, v4.new_markdown_cell("</details>")]


def _static(cell: NotebookNode) -> NotebookNode:
    """A widget needs a kernel and a script from the network, so only its HTML form stays."""
    if cell.cell_type == "markdown":
        return v4.new_markdown_cell(cell.source)
    outputs = []
    for output in copy.deepcopy(cell.outputs):
        data = output.get("data", {})
        if data.pop(_WIDGET, None) is None or set(data) - {"text/plain"}:
            outputs.append(output)
    return v4.new_code_cell(cell.source, outputs=outputs)
