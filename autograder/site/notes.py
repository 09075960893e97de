"""What the site adds to a lesson's page, as Markdown."""

import base64
import html
import shlex

import nbformat
from nbformat import NotebookNode

from autograder.build.bundle import TOP_FOLDER
from autograder.site.machine import Run, count

ZIP = f"{TOP_FOLDER}.zip"


def starter(name: str, notebook: NotebookNode, for_colab: bool) -> str:
    """Offers the lesson's starter, and says how to run it."""
    # The link holds the notebook: from disk, Chromium would show a linked one as text, and not save it.
    data = base64.b64encode(f"{nbformat.writes(notebook)}\n".encode()).decode()
    link = _download(
        f"data:application/x-ipynb+json;base64,{data}", f"{name}.ipynb", "this lesson's starter notebook"
    )
    colab = " You can also upload it to Google Colab, where its first cell installs the rest." * for_colab
    text = (
        f"{first_steps('../../', name)}\n\n"
        f"Here is {link} by itself. It runs in `assignments/{name}/` of that folder.{colab}"
    )
    return f"````{{admonition}} Do the exercises yourself\n:class: tip starter no-search\n\n{text}\n````"


def first_steps(to_root: str = "", name: str = "") -> str:
    """From nothing to a running notebook: the named one, or the first."""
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
    """Where the page's outputs come from, and how far its timings can be trusted."""
    if run is None:
        return _caution(
            "This lesson was not run",
            "So the page has its text, code and hints, but no outputs, pictures or timings. "
            "Run the notebook yourself to see them. In the course folder that made this site, "
            "`loopcraft site` runs every lesson and fills in its page.",
        )
    limit = f", and was limited to {count(run.threads, 'thread')}" if run.threads < run.cores else ""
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
