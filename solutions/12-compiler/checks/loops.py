"""A pass that cuts vectorized loops into whole vectors, and a test of whether two loops may be swapped."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import torch
from tvm import tirx

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    FailingCase,
    Finding,
    Given,
    LessonPicture,
    Module,
    Value,
    Wrong,
    case,
    exercise,
)
from course_utils.render import markup

from ..helpers.figures import turns
from ..helpers.loops import Use, sweeps

Spans = list[tuple[int, int, bool]]
_ROWS, _WIDTH = 2, 80


def _swept(
    x: torch.Tensor,
    spans: Spans,
    lanes: int,
    columns: Callable[..., Iterable[int]] = lambda start, stop, lanes: range(start, stop),
) -> torch.Tensor:
    y = x.clone()
    for start, stop, is_vectorized in spans:
        for i in columns(start, stop, lanes) if is_vectorized else range(start, stop):
            y[:, i] = y[:, i] * x[:, i] + 1
    return y


def _on_sweeps(answer: Answer, given: Given) -> tirx.PrimFunc:
    return answer(sweeps(_ROWS, _WIDTH, given["spans"]), given["lanes"])


class Rewritten(Module):
    """The answer rewrites loops. What TVM says of their variables is put in the words of this exercise."""

    def examine(self, attempt: Attempt) -> None:
        try:
            super().examine(attempt)
        except Wrong as wrong:
            for finding in wrong.findings[:1]:
                if finding.code == "unbound-variable":
                    message = "A loop's body still uses the old variable, but the loop has a new one."
                    advice = "`substitute` the old variable in each body, the tail's too."
                    raise Wrong(replace(finding, message=message, where="", advice=advice)) from None
                if "with a different const bound" in finding.message:
                    message = "Two of your loops have the same variable."
                    advice = "Make a new `tirx.Var` for each loop. Only one loop may keep the old variable."
                    raise Wrong(Finding("variable-shared", message, advice=advice)) from None
            raise


def _other_turns(attempt: Attempt) -> Iterator[Finding]:
    message = "Your loops don't run each turn of the old loop exactly once."
    advice = "`show` your result, and read its ranges. `tirx.For` takes a first turn and a number of turns."
    yield Finding("vector-range", message, advice=advice)


def _vector_faults(attempt: Attempt) -> Iterator[Finding]:
    spans, lanes = attempt.case.given["spans"], attempt.case.given["lanes"]
    blocks = attempt.kernel.blocks()
    widths = [loop.extent for placed in blocks for loop in placed.loops if loop.kind == "vectorized"]
    vectors = (placed for placed in blocks if placed.lanes > 1 and all(loop.extent for loop in placed.loops))
    found = sum(placed.turns for placed in vectors) // _ROWS
    wanted = sum((stop - start) // lanes * lanes for start, stop, is_vectorized in spans if is_vectorized)
    if others := [width for width in widths if width != lanes]:
        message = f"A vectorized loop has {others[0] or 'no fixed number of'} lanes, and {lanes} are wanted."
        yield Finding("vector-width", message, advice="What is left over goes into a serial loop.")
    elif found != wanted:
        message = f"Vectors do {found} of the updates to a row, and they should do {wanted}."
        advice = "Take as many whole vectors as fit in each vectorized loop, and leave the other loops alone."
        yield Finding("vector-count", message, advice=advice)


@exercise(
    Rewritten(_on_sweeps, "PrimFunc"),
    reference=_swept,
    steps=_swept,
    returns=(tirx.PrimFunc, "a PrimFunc"),
    requires=_vector_faults,
    explain=_other_turns,
    errors=[
        (
            "lone-statement",
            "A SeqStmt of length",
            "A `SeqStmt` needs two statements or more.",
            "`tirx.stmt_seq` takes any number.",
        )
    ],
)
def whole_vectors(draw: Draw) -> Iterator[Case]:
    yield case(
        draw.signed(_ROWS, _WIDTH), label="one loop of 19 turns, with 8 lanes", spans=[(0, 19, True)], lanes=8
    )
    spans = [(5, 27, True), (0, 16, True), (3, 20, False), (30, 33, True)]
    label = "four loops, with 4 lanes: one starts at 5, one has no tail, one is serial, one has 3 turns"
    yield case(draw.signed(_ROWS, _WIDTH), label=label, spans=spans, lanes=4)
    spans = [
        (int(start), int(start + draw.integers(1, 40)), bool(n))
        for n, start in enumerate(draw.integers(20, size=4))
    ]
    yield case(
        draw.signed(_ROWS, _WIDTH), label="random loops", spans=spans, lanes=int(draw.choice([4, 8, 16]))
    )


slip = whole_vectors.mistakes("vector-range", "Each turn of the old loop must run exactly once.")
slip(
    "The turns after the last whole vector are lost.",
    columns=lambda a, b, lanes: range(a, b - (b - a) % lanes),
)
slip("The loop's `min` is ignored, so it starts at 0.", columns=lambda a, b, lanes: range(b - a))
slip("The last vector runs past the loop's end.", columns=lambda a, b, lanes: range(a, b + (a - b) % lanes))
slip(
    "The serial loop starts again at the first turn.",
    columns=lambda a, b, lanes: [*range(a, b - (b - a) % lanes), *range(a, a + (b - a) % lanes)],
)
slip(
    "The tail runs too far: its `extent` is where it should stop, and not its number of turns.",
    columns=lambda a, b, lanes: range(a, min(b - (b - a) % lanes + b, _WIDTH)),
)


def _reversed_pairs(given: Given) -> Iterator[str]:
    """Runs a corner of the nest, with room for any distance here, and says what a swap would spoil."""
    visits = defaultdict(list)
    for i, j in product(range(min(given["rows"], 5)), range(min(given["columns"], 5))):
        for use in map(Use._make, given["uses"]):
            visits[use.buffer, i + use.di, j + use.dj].append(((i, j), use))
    for (buffer, *index), seen in visits.items():
        for (early, one), (late, other) in combinations(seen, 2):
            if (one.writes or other.writes) and late[::-1] < early[::-1]:
                first, second = ("writes" if use.writes else "reads" for use in (one, other))
                yield f"turn {early} {first} `{buffer}{index}`, and then turn {late} {second} it"


def _verdict_faults(attempt: Attempt) -> Iterator[Finding]:
    pair = next(_reversed_pairs(attempt.case.given), None)
    if pair and attempt.artefact.value is not False:
        yield Finding(
            "swap-unsafe", f"You allow the swap, but {pair}. Swapped, they run the other way round."
        )
    elif not pair and attempt.artefact.value is not True:
        advice = (
            "Two turns matter only if both exist, they touch one element of one buffer, and one writes it."
        )
        yield Finding("swap-refused", "You refuse the swap, but it reverses no dependence.", advice=advice)


def _nests(draw: Draw) -> Iterator[Case]:
    for number in range(120):
        uses = [
            (str(draw.choice(["A", "A", "B"])), *map(int, draw.integers(-2, 3, 2)), bool(draw.random() < 0.4))
            for _ in range(2 + number % 3)
        ]
        rows, columns = map(int, draw.choice([1, 2, 3, 4, 100_000, 100_000, 100_000], 2))
        yield case(label="random loop nests", uses=uses, rows=rows, columns=columns)


def _fewer_uses(failing: Case) -> Iterator[Case]:
    uses, rows, columns = failing.given.values()
    simpler = [(uses[:n] + uses[n + 1 :], rows, columns) for n in range(len(uses)) if len(uses) > 1]
    simpler += [(uses, min(rows - 1, 5), columns), (uses, rows, min(columns - 1, 5))]
    for uses, rows, columns in simpler:
        if rows and columns:
            body = "; ".join(str(Use(*use)) for use in uses)
            label = f"the smallest nest found that still fails: rows={rows}, columns={columns}, `{body}`"
            yield case(label=label, uses=uses, rows=rows, columns=columns)


def _both_orders(failing: FailingCase) -> Iterator[LessonPicture]:
    uses, rows, columns = failing.given.values()
    views = (turns([Use(*use) for use in uses], rows, columns, swapped) for swapped in (False, True))
    yield LessonPicture("The turns, in both orders", markup.row(*(view.html for view in views), gap=28))


may_swap = exercise(
    Value(
        lambda answer, given: bool(answer([*map(Use._make, given["uses"])], given["rows"], given["columns"]))
    ),
    cases=_nests,
    secret_cases=_nests,
    returns=(bool | np.bool_, "`True` or `False`"),
    requires=_verdict_faults,
    smaller=_fewer_uses,
    pictures=_both_orders,
)
