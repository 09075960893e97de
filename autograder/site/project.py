"""Lays lessons out as a Sphinx project, and builds it."""

import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

import jinja2
import nbformat
from nbformat import NotebookNode

from autograder.build import needed
from autograder.build.needed import PAGES
from autograder.build.source import exercises_of
from autograder.course import Course, CourseError, read_text
from autograder.site.execute import run_of
from autograder.site.page import first_steps, page, starter, timings
from course_utils.files import write_whole

_THEME = Path(__file__).parent / "theme"


def lay_out(
    course: Course,
    notebooks: Mapping[str, NotebookNode],
    starters: Mapping[str, NotebookNode],
    project: Path,
    solved: Collection[str],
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
        nbformat.write(shown := page(notebook, hints, timings(run, name in solved), offer), path)
        for file in needed.side_files(course, name, solved=name in solved):
            write_whole(path.parent / file, (course.solutions / name / file).read_bytes())
        title = shown.cells[0].source.splitlines()[0].removeprefix("# ")
        # Lessons refer to one another by the number in their names.
        if (number := name.partition("-")[0]).isdecimal() and number not in title:
            title = f"{number} · {title}"
        link = path.relative_to(project).as_posix()
        lessons.append(
            {"title": title, "path": link, "exercises": exercises, "ran": run, "solved": name in solved}
        )
    for file in (PAGES / file for file in needed.pages(course)):
        source = course.root / file  # Sphinx reads only UTF-8.
        write_whole(
            project / file, read_text(source).encode() if file.suffix == ".md" else source.read_bytes()
        )
    pages = [path.relative_to(project).as_posix() for path in sorted((project / PAGES).glob("*.md"))]
    pages.sort(key=lambda path: not path.endswith("/syllabus.md"))
    template = jinja2.Template((_THEME / "index.md.jinja").read_text(encoding="utf-8"), trim_blocks=True)
    index = template.render(lessons=lessons, pages=pages, first_steps=first_steps())
    (project / "index.md").write_text(index, encoding="utf-8")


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
