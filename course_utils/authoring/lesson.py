"""Two shorthands for a lesson's checks: an exercise with a target nest, and the lesson's own settings."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from course_utils import lessons
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.judge.cases import place_of_caller
from course_utils.judge.exercise import Exercise, exercise
from course_utils.judge.forms import Scheduled
from course_utils.report import Property
from course_utils.settings import own_settings
from course_utils.structure.comparing import compare


def towards(
    start: Callable[[], Any],
    wanted: Kernel,
    comparison: Callable[..., Iterable[Property]] = compare,
    **options: Any,
) -> Exercise:
    """The answer schedules the PrimFunc that `start` makes, and is marked by its likeness to `wanted`."""
    made = exercise(
        Scheduled(lambda given: start()),
        structure=lambda attempt: comparison(attempt.kernel, wanted, outline(start()).kernel),
        target_nest=wanted,
        **options,
    )
    return replace(made, place=place_of_caller())


def term_settings() -> Any:
    """The lesson's own settings, as its settings.py declares them and the term's loopcraft.toml sets them."""
    module = sys._getframe(1).f_globals["__name__"]
    return own_settings(lessons.folder_of(module), lessons.settings_of(module))
