"""Turns a lesson's cells into nbgrader's source notebook, the one with the solutions."""

import ast
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Any, cast

from nbformat import NotebookNode, v4

from autograder import kit
from autograder.build import checks
from autograder.build.lesson import STATEMENT, LessonCell, Options, as_json, read_lesson, settings_for
from autograder.build.stamp import stamp
from autograder.course import Course, CourseError, suggest
from course_utils import lessons
from course_utils.grading import regions
from course_utils.settings import Settings

PROGRESS = "progress()"
#: A last cell that begins so stays the last, below the marks.
HAND_IN = "## Before you hand in"

_METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}

INSTALL_TAG = "install"


@dataclass(frozen=True)
class Asked:
    """What a notebook and the site show of an exercise."""

    id: str
    title: str
    points: float
    answer: str
    hints: Sequence[str]


def exercises_of(course: Course, name: str) -> dict[str, Asked]:
    """Gives the lesson's exercises at this term's points, including those that the term omits."""
    cells, settings = read_lesson(course.lesson(name), course.settings), course.settings
    if not cells or cells[0].is_code or not cells[0].source.startswith("# "):
        raise CourseError(f"{course.lesson(name)}: a lesson opens with its title, as `# Title`")
    if checks.has_own(course, name):
        return _with_points(checks.manifest(course, name, cells), settings)
    for cell in cells:
        if cell.options.answer and cell.options.points and checks.folder_of(course, name):
            raise cell.error("this lesson takes its points from the kit's checks. Set them in loopcraft.toml")
    if borrowed := kit.first_checks(course, name):
        return _with_points(lessons.manifest(borrowed), settings)
    from course_utils import exercises

    known = exercises.assignments(settings.model_copy(update={"omit": ()}))
    if name not in known:
        raise CourseError(
            f"{course.lesson(name)} has no checks.py beside it, and the kit has no checks for an assignment "
            f"{name!r}. `loopcraft new` makes a lesson to start from.{suggest(name, known)}"
        )
    return {exercise.id: cast(Asked, exercise) for exercise in known[name].exercises}


def _with_points(manifest: dict[str, Any], settings: Settings) -> dict[str, Asked]:
    found = (Asked(**entry) for entry in manifest["exercises"])
    return {asked.id: replace(asked, points=settings.points.get(asked.id, asked.points)) for asked in found}


def source_notebook(course: Course, name: str) -> NotebookNode:
    settings, exercises = course.settings, exercises_of(course, name)
    cells = read_lesson(course.lesson(name), settings)
    cells = checks.without_hints(cells) if checks.has_own(course, name) else cells
    _check_ids(cells, exercises)
    _check_answers(cells, exercises)
    cells = _with_start(_with_questions(cells, settings), course, name, list(exercises))
    kept = [cell for cell in cells if not _belongs_to(cell) & set(settings.omit)]
    nodes = [node for cell in kept for node in _nodes(cell, exercises)]
    if kept[-1].source != PROGRESS:
        nodes.insert(len(nodes) - kept[-1].source.startswith(HAND_IN), v4.new_code_cell(PROGRESS))
    if settings.colab:
        nodes.insert(0, install_cell(settings.colab.url, name))
    _name_cells(nodes)
    return stamp(v4.new_notebook(cells=nodes, metadata=_METADATA))


def points_text(points: float) -> str:
    return f"{points:g} point{'' if points == 1 else 's'}"


def _belongs_to(cell: LessonCell) -> set[str]:
    return {name for name in (*cell.options.needs, cell.options.answer, cell.options.question) if name}


def _check_ids(cells: list[LessonCell], exercises: dict[str, Asked]) -> None:
    checks = {f"{name}_check" for name in exercises}
    seen: set[str] = set()
    for cell in cells:
        answer, question = cell.options.answer, cell.options.question
        if answer and answer not in exercises:
            raise cell.error(f"this assignment has no exercise {answer!r}.{suggest(answer, exercises)}")
        if graded := answer or question:
            if graded in seen | checks or question in exercises:
                raise cell.error(f"the id {graded!r} is used twice")
            seen.add(graded)
    for name in exercises:
        if name not in seen:
            raise cells[0].error(f"the exercise {name!r} has no cell with `:answer: {name}`")
    for cell in cells:
        for name in cell.options.needs:
            if name not in seen:
                raise cell.error(f"`needs` names {name!r}, which this lesson lacks.{suggest(name, seen)}")


def _check_answers(cells: list[LessonCell], exercises: dict[str, Asked]) -> None:
    for cell in cells:
        if not cell.options.answer:
            continue
        function = exercises[cell.options.answer].answer
        if function not in _names(cell, cell.source):
            raise cell.error(f"the answer to {cell.options.answer!r} must define `{function}`")
        if function not in _names(cell, regions.stubbed(cell.source)):
            raise cell.error(f"the starter would lack `{function}`: put `def` above `{regions.BEGIN}`")


def _names(cell: LessonCell, source: str) -> set[str]:
    """Gives the names that the code binds at its top level."""
    try:
        body = ast.parse(source).body
    except SyntaxError as error:
        which = "cell" if source == cell.source else "cell's starter"
        raise cell.error(f"the {which} is not Python: {error.msg}, in its line {error.lineno}") from None
    names = set()
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Assign):
            names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    return names


def _with_questions(cells: list[LessonCell], settings: Settings) -> list[LessonCell]:
    """Give each written question this term's points, and tie the cell that asks it to its answer."""
    cells = list(cells)
    for index, cell in enumerate(cells):
        if not (question := cell.options.question):
            continue
        asking = cells[index - 1]
        if index < 2 or asking.is_code or asking.options.question:
            raise cell.error(f"the question {question!r} must be asked in a prose cell just before this")
        points = settings.points.get(question, cell.options.points or 0)
        needs = tuple(dict.fromkeys((*asking.options.needs, *cell.options.needs, question)))
        source = f"{asking.source}\n\n*Written answer, {points_text(points)}.*"
        cells[index - 1] = replace(asking, source=source, options=Options(needs=needs))
        cells[index] = replace(cell, options=Options(question=question, points=points, needs=needs))
    return cells


def _with_start(cells: list[LessonCell], course: Course, name: str, ids: list[str]) -> list[LessonCell]:
    """Hand this term's settings to the notebook's `start` call: students have no loopcraft.toml."""
    first = next((cell for cell in cells if cell.is_code), cells[0])
    call = re.compile(rf"^start\([\"']{re.escape(name)}[\"']\)", re.MULTILINE)
    if "setup" not in first.options.tags or first.options.needs or not call.search(first.source):
        raise first.error(f'the first code cell must have `:tags: [setup]` and a line `start("{name}")`')
    if missing := {"check", "hint", "progress", "start"} - _names(first, first.source):
        raise first.error(f"import {', '.join(sorted(missing))} from course_utils in this cell")
    settings = course.settings
    ours, usual = (settings_for(course.solutions / name, given) for given in (settings, Settings()))
    changed = {
        "points": {key: settings.points[key] for key in ids if key in settings.points},
        "omit": [key for key in ids if key in settings.omit],
    }
    changed = {key: value for key, value in changed.items() if value}
    changed |= {key: as_json(value) for key, value in ours.items() if value != usual[key]}
    if not changed:
        return cells
    # One item a line with trailing commas, which is a form that formatters leave alone.
    arguments = json.dumps([name, changed], indent=4)[1:-1]
    arguments = re.sub(r"(?<=[^\[{,])\n", ",\n", arguments)
    words = {"true": "True", "false": "False", "null": "None"}
    arguments = re.sub(r"(?<= )(true|false|null)(?=,\n)", lambda match: words[match[0]], arguments)
    source = call.sub(lambda _: f"start({arguments})", first.source)
    return [replace(cell, source=source) if cell is first else cell for cell in cells]


def _nodes(cell: LessonCell, exercises: dict[str, Asked]) -> Iterator[NotebookNode]:
    options, source = cell.options, cell.source
    metadata: dict[str, Any] = {key: list(v) for key in ("tags", "needs") if (v := getattr(options, key))}
    if options.question:
        metadata["nbgrader"] = _nbgrader(options.question, solution=True, points=options.points)
    elif options.answer:
        metadata["nbgrader"] = _nbgrader(options.answer, solution=True)
    elif not cell.is_code and options.needs and options.needs[0] in exercises:
        points = points_text(exercises[options.needs[0]].points)
        source = STATEMENT.sub(lambda match: f"{match[0]} ({points})", source)
    yield (v4.new_code_cell if cell.is_code else v4.new_markdown_cell)(source, metadata=metadata)
    if options.answer:
        exercise = exercises[options.answer]
        yield v4.new_code_cell(
            f'# Stuck? Run hint("{exercise.id}") in a new cell.\ncheck("{exercise.id}", {exercise.answer})',
            metadata={"nbgrader": _nbgrader(f"{exercise.id}_check", solution=False, points=exercise.points)},
        )


def _nbgrader(grade_id: str, *, solution: bool, points: float | None = None) -> dict[str, Any]:
    metadata = {
        "grade": points is not None,
        "grade_id": grade_id,
        "locked": not solution,
        "schema_version": 3,
        "solution": solution,
        "task": False,
    }
    if points is None:
        return metadata
    return metadata | {"points": int(points) if points == int(points) else points}


def _name_cells(nodes: list[NotebookNode]) -> None:
    """Gives each cell an id that follows from it alone, so that a new cell changes no other cell."""
    seen: Counter[str] = Counter()
    for node in nodes:
        key = node.metadata.get("nbgrader", {}).get("grade_id", node.source)
        seen[key] += 1
        node.id = hashlib.sha256(f"{seen[key]} {key}".encode()).hexdigest()[:12]


# pip insists that a wheel's version be in its name, so the file is fetched first and named from its contents.
# The address can then stay the same all term. It is plain Python in one function, so that grading has no
# magic to skip and no answer can come to rely on its imports.
_INSTALL = Template("""\
# @title On Colab, run this first to install the course. Where it is installed already, this does nothing.
def _install_course(url, lesson):
    import importlib.util
    import io
    import pathlib
    import subprocess
    import sys
    import tempfile
    import urllib.request
    import zipfile

    if importlib.util.find_spec("course_utils"):
        return
    print("Installing the course. This takes a minute or so.")
    try:
        data = urllib.request.urlopen(url, timeout=60).read()
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
        (name,) = [n.removesuffix(".dist-info/WHEEL") for n in names if n.endswith(".dist-info/WHEEL")]
    except Exception as error:
        cause = f"{url} did not give the course's package ({error})."
        raise RuntimeError(f"{cause} Run this cell again, or tell your instructor.") from None
    with tempfile.TemporaryDirectory() as folder:
        wheel = pathlib.Path(folder, f"{pathlib.Path(name).name}-py3-none-any.whl")
        wheel.write_bytes(data)
        pip = subprocess.run([sys.executable, "-m", "pip", "install", wheel], capture_output=True, text=True)
    if pip.returncode:
        raise RuntimeError(f"pip could not install the course:\\n{pip.stderr[-2000:]}")
    importlib.invalidate_caches()
    importlib.import_module("course_utils.lessons").unpack(lesson)
    print("The course is installed.")
_install_course(
    $url,
    $lesson,
)""")


def install_cell(url: str, lesson: str) -> NotebookNode:
    """Makes the cell that opens each notebook of a course that has `[colab]` in its settings."""
    source = _INSTALL.substitute(url=json.dumps(url), lesson=json.dumps(lesson, ensure_ascii=False))
    # Colab and JupyterLab each have their own way to fold it down to its first line.
    metadata = {"tags": [INSTALL_TAG], "cellView": "form", "jupyter": {"source_hidden": True}}
    return v4.new_code_cell(source, metadata=metadata)
