"""A generated notebook carries its own digests, so any copy can tell whether someone has changed it."""

import json
from enum import Enum, auto
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from autograder.course import CourseError, read_text
from course_utils.grading.jobs import digest

KEY = "loopcraft"


class State(Enum):
    AS_BUILT = auto()
    RESAVED = auto()  #: Outputs or view settings differ; no cell's content does.
    EDITED = auto()


def stamp(notebook: NotebookNode) -> NotebookNode:
    notebook.metadata[KEY] = _digests(notebook)
    return notebook


def content_digest(notebook: NotebookNode) -> str:
    """Gives a digest of the cells' text and roles, whatever the notebook's stamp says."""
    return _digests(notebook)["cells"]


def is_stamped(notebook: NotebookNode) -> bool:
    return KEY in notebook.metadata


def read_notebook(path: Path) -> NotebookNode | None:
    """Reads a notebook. Gives None when the file is missing or is no notebook."""
    try:
        notebook = nbformat.v4.to_notebook_json(json.loads(read_text(path)))
        _digests(notebook)
    except (CourseError, ValueError, AttributeError, KeyError, TypeError):
        return None
    return notebook


def state_of(notebook: NotebookNode | None) -> State:
    stamped = notebook and notebook.metadata.get(KEY)
    if notebook is None or not isinstance(stamped, dict):
        return State.EDITED
    now = _digests(notebook)
    if stamped == now:
        return State.AS_BUILT
    return State.RESAVED if stamped.get("cells") == now["cells"] else State.EDITED


def _digests(notebook: NotebookNode) -> dict[str, str]:
    cells = [
        [cell.cell_type, cell.source, cell.get("attachments") or None]
        + [cell.metadata.get(key) or None for key in ("tags", "nbgrader")]
        for cell in notebook.cells
    ]
    metadata = {key: value for key, value in notebook.metadata.items() if key != KEY}
    return {"cells": digest(cells)[:16], "whole": digest([notebook.cells, metadata])[:16]}
