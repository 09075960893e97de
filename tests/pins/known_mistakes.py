"""Lists a lesson's known mistakes, each with its sentence, its advice and fingerprints of its results."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any
from unittest import mock

import numpy as np

from course_utils.diagnose import faults
from course_utils.diagnose.mistakes import Mistake, MistakeTable, tried
from course_utils.diagnose.numbers import as_numbers
from course_utils.diagnose.reference import arguments, as_torch, evaluate
from course_utils.judge.cases import Case
from course_utils.judge.exercise import Exercise
from course_utils.judge.verdict import cases_of
from tests.pins.files import Entries


class KnownMistakes:
    """Starts with the mistakes of these exercises' tables and layers, worked out on the visible cases."""

    def __init__(self, exercises: Iterable[Exercise]) -> None:
        self._advice: dict[str, set[str]] = defaultdict(set)
        self._fingerprints: dict[str, set[float]] = defaultdict(set)
        for exercise in exercises:
            for case in cases_of(exercise):
                for one in (case, *case.also):
                    self._add_case(exercise, one)
        self._declared = set(self._fingerprints)

    @contextmanager
    def watching(self, exercise: str) -> Iterator[None]:
        """Adds the further mistakes of each table that is searched meanwhile, since hooks have their own."""
        search = MistakeTable.matching

        def matching(table: MistakeTable, found: Any, /, *inputs: Any, **given: Any) -> Any:
            with faults.collecting():  # What these extra runs raise must stay out of the report.
                for mistake in table.rows:
                    if _heading(exercise, mistake) not in self._declared:
                        self._add(exercise, mistake, table.result([mistake], *inputs, **given))
            return search(table, found, *inputs, **given)

        with mock.patch.object(MistakeTable, "matching", matching):
            yield

    def entries(self) -> Entries:
        return {
            heading: [
                *(f"advice: {text}" for text in sorted(advice) if text),
                f"results: {' '.join(_distinct(self._fingerprints[heading])) or 'none'}",
            ]
            for heading, advice in self._advice.items()
        }

    def _add_case(self, exercise: Exercise, case: Case) -> None:
        table = exercise.table_for(case)
        for inputs, mistake in product(_inputs_of_each_run(case), table.rows):
            self._add(exercise.id, mistake, table.result([mistake], *map(as_torch, inputs), **case.given))
        values = evaluate(case.layers, case.inputs)
        for number, layer in enumerate(case.layers):
            for mistake in layer.mistakes:
                result = tried(
                    "A mistake", mistake.compute, *arguments(case.layers, number, case.inputs, values)
                )
                self._add(exercise.id, replace(mistake, message=f"{layer.name} {mistake.message}"), result)

    def _add(self, exercise: str, mistake: Mistake, result: Any) -> None:
        heading = _heading(exercise, mistake)
        self._advice[heading].add(" ".join(mistake.advice.split()))
        if result is not None:
            self._fingerprints[heading].add(fingerprint(result))


def _heading(exercise: str, mistake: Mistake) -> str:
    return " ".join(f"{exercise}: [{mistake.code}] {mistake.message}".split())


def _inputs_of_each_run(case: Case) -> Iterator[tuple[np.ndarray, ...]]:
    if not case.calls:
        yield case.inputs
    state = case.state
    for call in case.calls:
        yield (*call.inputs, *state)
        state = call.state or state


def fingerprint(result: Any) -> float:
    """A number that changes with a result's values and their order, but hardly with their last digits."""
    values = np.arcsinh(np.nan_to_num(_numbers(result), nan=-7, posinf=1e30, neginf=-1e30))
    length = np.linalg.norm(values) + 1e-6
    # A random direction tells orders apart. Without `exp` it could come near 0, where no digit is steady.
    direction = np.random.RandomState(0).standard_normal(values.size) @ values / length
    return float(length / math.sqrt(values.size or 1) * np.exp(direction))


def _numbers(value: Any) -> np.ndarray:
    """Flattens plain data. Text counts as its checksum, and any other object as the name of its class."""
    if (numbers := as_numbers(value)).size:
        return numbers.ravel()
    if isinstance(value, dict | set | frozenset):
        value = sorted(value.items() if isinstance(value, dict) else value, key=str)
    if isinstance(value, list | tuple):
        return np.concatenate([np.zeros(0), *map(_numbers, value)])
    text = value if isinstance(value, str) else type(value).__name__
    return np.array([zlib.crc32(text.encode()) / 2**30])


def _distinct(fingerprints: set[float]) -> Iterator[str]:
    last = -1.0
    for number in sorted(fingerprints):
        if not math.isclose(number, last, rel_tol=1e-3, abs_tol=1e-6):
            yield f"{number:#.5g}"
        last = number
