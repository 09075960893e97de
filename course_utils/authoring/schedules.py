"""The commonest kind of scheduling exercise: reach a given loop nest."""

from collections.abc import Callable, Iterable
from typing import Any

from course_utils.authoring.spec import Spec, exercise, place_of_caller
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.judge.forms import Scheduled
from course_utils.judge.structure import compare
from course_utils.report import Property


def towards(
    start: Callable[[], Any],
    wanted: Kernel,
    comparison: Callable[..., Iterable[Property]] = compare,
    **options: Any,
) -> Spec:
    """The answer schedules the PrimFunc that `start` makes, and is marked by its likeness to `wanted`."""
    spec = exercise(
        Scheduled(lambda given: start()),
        structure=lambda attempt: comparison(attempt.kernel, wanted, outline(start()).kernel),
        target_nest=wanted,
        **options,
    )
    spec.place = place_of_caller()
    return spec
