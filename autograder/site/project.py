"""Lays lessons out as a Sphinx project, and builds it."""

import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode, v4

from autograder.build import needed
from autograder.build.needed import PAGES
from autograder.build.source import exercises_of
from autograder.course import Course, CourseError, read_text
from autograder.site import front, practice
from autograder.site.execute import run_of
from autograder.site.page import page, starter, timings
from course_utils.files import write_whole

_THEME = Path(__file__).parent / "theme"


def lay_out(
    course: Course,
    notebooks: Mapping[str, NotebookNode],
    starters: Mapping[str, NotebookNode],
    project: Path,
    solved: Collection[str],
    pad: str,
) -> None:
    """The project mirrors the course folder, so a link that works in JupyterLab works in the site."""
    lessons = []
    for name, notebook in notebooks.items():
        path = project / course.starter(name).relative_to(course.root)
        path.parent.mkdir(parents=True)
        exercises = [e for e in exercises_of(course, name).values() if e.id not in course.settings.omit]
        hints = {exercise.id: exercise.hints for exercise in exercises}
        run = run_of(notebook)
        offer = starter(name, starters[name], for_colab=course.settings.colab is not None)
        shown = page(notebook, hints, timings(run, name in solved), offer)
        if questions := practice.section(course, name):
            shown.cells.append(v4.new_markdown_cell(questions))
        nbformat.write(shown, path)
        for file in needed.side_files(course, name, solved=name in solved):
            write_whole(path.parent / file, (course.solutions / name / file).read_bytes())
        title = shown.cells[0].source.splitlines()[0].removeprefix("# ")
        link, titles = path.relative_to(project).as_posix(), [exercise.title for exercise in exercises]
        lessons.append(front.Lesson(name, title, link, titles, ran=bool(run), solved=name in solved))
    for file in (PAGES / file for file in needed.pages(course)):
        source = course.root / file  # Sphinx reads only UTF-8.
        write_whole(
            project / file, read_text(source).encode() if file.suffix == ".md" else source.read_bytes()
        )
    (project / "index.md").write_text(front.page(project, lessons, pad), encoding="utf-8")


def build(project: Path, built: Path) -> list[str]:
    """Runs Sphinx in a process of its own, because it changes docutils and logging for good."""
    options = ["--quiet", "--no-color", "--conf-dir", _THEME, "--doctree-dir", project.parent / "doctrees"]
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-m", "sphinx", *map(str, [*options, project, built])],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        raise CourseError(f"Sphinx could not build the site:\n{result.stderr}")
    return [line.replace(f"{project}/", "") for line in result.stderr.splitlines() if line.strip()]
