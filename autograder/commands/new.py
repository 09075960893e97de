"""`loopcraft new`."""

import re
from pathlib import Path

import click

from autograder.course import Course, CourseError
from course_utils import lessons

_TEMPLATES = Path(__file__).parents[1] / "new_lesson"


@click.command()
@click.argument("name")
def command(name: str) -> None:
    """Make a small working lesson in solutions/NAME/, to edit."""
    course, name = Course.find(), Path(name).name
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", name, re.ASCII):
        raise CourseError(f"{name!r} can't name a lesson. Use letters, digits and hyphens, as in 09-pooling.")
    folder, package = course.solutions / name, lessons.package_name(name)
    if folder.exists():
        raise CourseError(f"{folder} exists already. Choose another name.")
    for other in {*course.lessons(), *lessons.stock()}:
        if lessons.package_name(other) == package:
            raise CourseError(
                f"{name} and the lesson {other} would both be {package!r} in Python. Choose another name."
            )
    folder.mkdir(parents=True)
    for template in _TEMPLATES.glob("*.txt"):
        text = template.read_text(encoding="utf-8").replace("NAME", name).replace("PACKAGE", package)
        (folder / template.stem).write_text(text, encoding="utf-8")
    click.echo(f"Made {folder}. Edit lesson.md and checks.py there, then run `loopcraft build {name}`,")
    click.echo(f"and `loopcraft verify {name}` to prove the lesson.")
