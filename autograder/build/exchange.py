"""What nbgrader's own commands must also do when they hand an assignment out."""

from typing import Any

from nbgrader.exchange import abc

from autograder.build import handouts
from autograder.build.stamp import is_stamped, read_notebook
from autograder.course import Course

_stock_release = abc.ExchangeReleaseAssignment.start


def configure() -> None:
    abc.ExchangeReleaseAssignment.start = _release_assignment


def _release_assignment(exchange: Any) -> None:
    _stock_release(exchange)
    course = Course(exchange.coursedir.root)
    starter = read_notebook(course.starter(name := exchange.coursedir.assignment_id))
    if starter and is_stamped(starter):
        handouts.keep(course, name, starter, released=True)
