"""The import paths of earlier releases, and the fingerprint that must follow the code wherever it lies."""

import ast
from importlib import import_module
from pathlib import Path

import pytest
from traitlets.utils.importstring import import_item

from autograder import moved
from autograder.grading import jobs

PACKAGE = Path(moved.__file__).parent


@pytest.mark.parametrize(("old", "new"), moved.MODULES.items())
def test_a_patch_through_an_old_path_reaches_the_module(old, new, monkeypatch):
    monkeypatch.setattr(f"{old}.__doc__", "patched")
    module = import_module(new)
    assert module is import_module(old) and module.__doc__ == "patched" and module.__spec__.name == new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("grading.gradebook_csv.GradebookCsv", "export.gradebook_csv.GradebookCsv"),
        ("grading.publish.publish", "export.publish.publish"),
        ("grading.jobs.Verdict", "grading.jobs.JobOutcome"),
        ("grading.kernel.Kernel", "grading.runner.NotebookRunner"),
        ("grading.race.Race", "grading.answer_timing.AnswerTimer"),
    ],
)
def test_an_old_name_is_found_as_nbgrader_looks_for_it(old, new):
    assert import_item(f"autograder.{old}") is import_item(f"autograder.{new}")


def test_the_package_uses_no_old_path():
    """Neither import-linter nor mypy would see through one."""
    used = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                used |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    assert "autograder.course" in used and not used & {*moved.MODULES, *moved.NAMES}


@pytest.mark.parametrize(
    "name",
    ["record/batch.py", "export/feedback.html.j2", "../course_utils/sandbox/session.py", "encoding.py"],
)
def test_the_fingerprint_follows_what_marks_and_feedback_depend_on(name, monkeypatch):
    before, read = jobs.fingerprint.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: b"" if path == (PACKAGE / name).resolve() else read(path)
    )
    assert jobs.fingerprint.__wrapped__() != before
