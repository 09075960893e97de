"""Keeps the import paths of earlier releases working, for people's scripts and nbgrader_config.py."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "autograder.export.matching": "autograder.sheets.matching",
    "autograder.export.sheets": "autograder.sheets.grade_sheet",
    "autograder.export.table": "autograder.sheets.table",
    "autograder.grading.batch": "autograder.record.batch",
    "autograder.grading.book": "autograder.record.gradebook",
    "autograder.grading.choosing": "course_utils.submission.find_notebook",
    "autograder.grading.feedback": "autograder.export.feedback",
    "autograder.grading.gradebook_csv": "autograder.export.gradebook_csv",
    "autograder.grading.kernel": "course_utils.marking.runner",
    "autograder.grading.layout": "course_utils.submission.cell_roles",
    "autograder.grading.publish": "autograder.export.publish",
    "autograder.grading.race": "autograder.grading.answer_timing",
    "autograder.grading.store": "autograder.store",
    "autograder.sandbox.walls": "course_utils.sandbox.bubblewrap",
    "autograder.sandbox": "course_utils.sandbox",
    **{
        f"autograder.sandbox.{name}": f"course_utils.sandbox.{name}"
        for name in ("bubblewrap", "inside", "launch", "namespaces", "session", "trial")
    },
    **{
        f"autograder.grading.{name}": f"course_utils.submission.{name}"
        for name in ("cell_roles", "find_notebook", "plan", "reading", "statements")
    },
    **{f"autograder.grading.{name}": f"course_utils.marking.{name}" for name in ("examine", "runner")},
}
#: Names that left a module which is still there, each with the module that it went to.
NAMES = {
    **{
        f"autograder.grading.jobs.{name}": "course_utils.submission.basics"
        for name in ("Code", "Refused", "Role", "clip")
    },
    **{
        f"autograder.grading.jobs.{name}": "course_utils.marking.jobs"
        for name in ("Job", "JobOutcome", "Judged", "Terms", "Verdict")
    },
    **{
        f"autograder.grading.lesson.{name}": "course_utils.submission.release"
        for name in ("grade_id", "normal")
    },
}


class Forwarder(MetaPathFinder, Loader):
    """An old path gives the very module of the new one, so that a patch through either reaches both."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


def names_of(module: str) -> Callable[[str], Any]:
    """The `__getattr__` for a module that is in `NAMES`."""

    def find(name: str) -> Any:
        if home := NAMES.get(f"{module}.{name}"):
            return getattr(import_module(home), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
