"""Makes a lesson's page for a reader with no kernel: it folds hints and solutions, and adds notes."""

import base64
import copy
import html
import shlex
from collections.abc import Iterator, Mapping, Sequence

import nbformat
from markdown_it import MarkdownIt
from nbformat import NotebookNode, v4

from autograder.build.bundle import TOP_FOLDER
from autograder.build.source import INSTALL_TAG, PROGRESS
from autograder.site.machine import Run
from course_utils.grading import regions
from course_utils.render.markup import plural

_WIDGET = "application/vnd.jupyter.widget-view+json"
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "python"},
}

ZIP = f"{TOP_FOLDER}.zip"


def page(
    executed: NotebookNode, hints: Mapping[str, Sequence[str]], top: str = "", offer: str = ""
) -> NotebookNode:
    """Makes the page of a solution or of a starter, whose page has nothing to unfold but hints.

    `top` and `offer` are Markdown, to go beneath the title and beneath the lesson's opening.
    """
    checks = {cell.metadata.get("nbgrader", {}).get("grade_id"): cell for cell in executed.cells}
    cells: list[NotebookNode] = []
    for cell in executed.cells:
        meta = cell.metadata.get("nbgrader")
        if not meta:
            if cell.source != PROGRESS and INSTALL_TAG not in cell.metadata.get("tags", ()):
                cells.append(_static(cell))
        elif cell.cell_type == "markdown":
            if regions.solutions(cell.source):
                answer = v4.new_markdown_cell(regions.unmarked(cell.source))
                cells += _fold("solution", "Model answer", answer)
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


def starter(name: str, notebook: NotebookNode, for_colab: bool) -> str:
    """Offers the lesson's starter, and says how to run it."""
    # The link holds the notebook: from disk, Chromium would show a linked one as text, and not save it.
    data = base64.b64encode(f"{nbformat.writes(notebook)}\n".encode()).decode()
    address = f"data:application/x-ipynb+json;base64,{data}"
    link = _download(address, f"{name}.ipynb", "this lesson's starter notebook")
    colab = " You can also upload it to Google Colab, where its first cell installs the rest." * for_colab
    text = (
        f"{first_steps('../../', name)}\n\n"
        f"Here is {link} by itself. It runs in `assignments/{name}/` of that folder.{colab}"
    )
    return f"````{{admonition}} Do the exercises yourself\n:class: tip starter no-search\n\n{text}\n````"


def first_steps(to_root: str = "", name: str = "") -> str:
    """Tells a reader how to get from nothing to a running notebook: the named one, or the first."""
    lab = shlex.join(["python", "run.py", "lab", *filter(None, [name])])
    archive = _download(to_root + ZIP, ZIP, "the course as a zip")
    return (
        f"Download {archive}, which has the starters and their checks. "
        "Then, in a terminal beside it, with Python 3.11 to 3.14:\n\n"
        f"```text\npython -m zipfile -e {ZIP} .\ncd {TOP_FOLDER}\n{lab}\n```\n\n"
        "The last command installs what it needs and opens JupyterLab. "
        "Next time, run only that one: unpacking again would replace your answers."
    )


def timings(run: Run | None, solutions: bool = True) -> str:
    """Says where the page's outputs come from, and how far its timings can be trusted."""
    if run is None:
        return "{.about-run .no-search}\nThis page has the lesson's text and code, without their outputs."
    limit = f", and was limited to {plural(run.threads, 'thread')}" if run.threads < run.cores else ""
    facts = f"It ran on {run.date} on {run.machine}{limit}. Software: {run.software}."
    if solutions:
        facts += " Where the text speaks of your results, the page shows the solution's, on that machine."
    if run.is_alone:
        return (
            f"{{.about-run .no-search}}\nThe timings come from a run that had the machine to itself. {facts}"
        )
    if run.at_once > 1:
        cause = f"This lesson shared the machine: {run.at_once} lessons ran at once"
    else:
        cause = f"This lesson shared the machine: {busy(run)}"
    return _caution("Do not trust this page's timings", f"{cause}. The other outputs are sound. {facts}")


def busy(run: Run) -> str:
    return f"other programs were busy for {run.busy_seconds:.0f} of the run's {run.seconds:.0f} seconds"


def _download(address: str, file: str, text: str) -> str:
    return f'<a href="{address}" download="{html.escape(file)}">{text}</a>'


def _caution(title: str, text: str) -> str:
    return f"```{{admonition}} {title}\n:class: caution about-run no-search\n\n{text}\n```"
