"""Finds the checks that belong to a starter. For a release of an earlier kit, it looks for copies."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from autograder import kit
from autograder.build import checks
from autograder.build.lesson import STATEMENT
from autograder.build.release import built_starter, is_starter, starter_notebook
from autograder.build.source import source_notebook
from autograder.build.stamp import content_digest, is_stamped, read_notebook
from autograder.build.versions import Edition, statement
from autograder.course import LESSON_FILE, Course, CourseError
from autograder.store import read_files
from course_utils import lessons
from course_utils.archives import Unreadable, listing
from course_utils.grading.release import STARTER, KeptStarter, Release
from course_utils.migration import migrated


def built_solution(course: Course, name: str) -> NotebookNode | None:
    """Reads the solution of the last build. Gives None where a starter stands in for it."""
    solution = read_notebook(course.solution(name))
    return None if solution and is_starter(solution) else solution


def as_built(course: Course, name: str, starter: NotebookNode) -> Edition | None:
    """Gives the checks that go with the starter, if it is the last build's or the one lesson.md now gives."""
    if not (files := checks.files(course, name)):
        return None
    if _is_same(starter, built_starter(course, name)):
        if not checks.are_edited(course, name):
            return Edition.of(files, built_solution(course, name))
        built = _for_judging(read_files(course.assignments / name))
        # git leaves these copies alone, so they may be of an earlier build than the solution.
        last = read_files(course.solutions / name).get(lessons.MANIFEST, b"").splitlines()
        if built and built[lessons.MANIFEST].splitlines() == last:
            return Edition.of(built, built_solution(course, name))
    with suppress(CourseError):
        if _is_same(starter, starter_notebook(solution := source_notebook(course, name))):
            return Edition.of(checks.fresh_files(course, name), solution)
    return None


def as_handed_out(course: Course, name: str, starter: NotebookNode) -> Edition | None:
    if edition := as_built(course, name, starter):
        return edition
    for found, copy in copies(course, name):
        if _is_same(starter, found) and (files := _for_judging(copy)):
            return Edition.of(files)
    release = Release(name, starter)
    asked = {line for key in release.answers for line in statement(release, key).splitlines()}
    for text, files in _kits(course, name):
        if all(STATEMENT.match(line) for line in asked.difference(migrated(text.decode()).splitlines())):
            return Edition.of(files | {lessons.MANIFEST: _manifest(release)})
    return None


def has_gone_out(course: Course, name: str, starter: NotebookNode) -> bool:
    """Says whether a course folder from before releases were kept shows traces that this one went out."""
    if (course.state / "results" / name).exists() or any(course.root.glob(f"submitted/*/{name}")):
        return True
    return any(_is_same(starter, found) for found, _ in copies(course, name, "*.zip"))


def copies(
    course: Course, name: str, zips: str = "loopcraft-course.zip"
) -> Iterator[tuple[NotebookNode, dict[str, bytes]]]:
    """Yields each starter, with its lesson's files, that lies in the exchange or in a bundle.

    A zip of any other name in the course's folder may be a student's, whose checks must never be run.
    """
    bundles = [*course.root.glob(zips), *course.state.glob("releases/*.zip")]
    found = [read_files(path) for path in course.root.glob(f"exchange/*/outbound/{name}")]
    for files in (*found, *(_members(path, f"loopcraft-course/assignments/{name}/") for path in bundles)):
        with suppress(KeyError, ValueError):
            if is_stamped(starter := nbformat.reads(files[f"{name}.ipynb"], 4)):
                yield starter, files


def _is_same(starter: NotebookNode, other: NotebookNode | None) -> bool:
    return other is not None and content_digest(starter) == content_digest(other)


def _kits(course: Course, name: str) -> Iterator[tuple[bytes, dict[str, bytes]]]:
    """Yields the text and checks of the kit's lesson, as the course last got it and as first released."""
    inside = f"solutions/{name}/"
    base = _members(course.root / kit.BASE, inside)
    first = _members(kit.folder() / kit.FIRST_BASE, inside)
    for files in base, first | _members(kit.folder() / kit.FIRST_CHECKS, f"{name}/"):
        if any(file.startswith("checks") for file in files):
            yield files[LESSON_FILE], {file: data for file, data in files.items() if _is_code(file)}


def _for_judging(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Picks the judge's files from those beside a starter. Gives none if the checks are not among them."""
    kept = KeptStarter.read(files.get(STARTER, b""))
    wanted = {lessons.MANIFEST, *(kept.files if kept else ())}
    found = {file: data for file, data in files.items() if file in wanted or _is_code(file)}
    return found if lessons.MANIFEST in found else {}


def _is_code(file: str) -> bool:
    is_ours = file.partition("/")[0].removesuffix(".py") in lessons.PARTS
    return is_ours and file.endswith(".py") and "/." not in file


def _manifest(release: Release) -> bytes:
    exercises = [
        {"id": key, "title": key, "points": release.points[key], "answer": function, "hints": []}
        for key, function in release.answers.items()
    ]
    return json.dumps({"name": release.name, "title": release.name, "exercises": exercises}).encode()


def _members(path: Path, inside: str) -> dict[str, bytes]:
    """Reads the files under one folder of a zip, which may be missing, damaged or a student's."""
    with suppress(Unreadable), listing(path) as entries:
        files = (entry for entry in entries if entry.open and entry.written.startswith(inside))
        return {entry.written.removeprefix(inside): entry.read() for entry in files}
    return {}
