"""Finds the first layer at which a learner's values leave the reference's, then tests hypotheses about it.

Values are matched by what they hold, so names, grouping and layout play no part.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from course_utils.diagnose.mistakes import Mistake
from course_utils.diagnose.numbers import differs, region, same, same_values, samples
from course_utils.diagnose.reference import Layer, arguments, evaluate, sources, suppose
from course_utils.report import ErrorPicture, Finding


@dataclass(frozen=True, eq=False)
class Probe:
    """A value that the learner's program computed, in graph node `node`."""

    value: np.ndarray
    node: str = ""
    where: str = ""
    is_scratch: bool = False  #: A buffer inside a kernel, as opposed to a call's result.


@dataclass(frozen=True)
class Located:
    finding: Finding
    node: str = ""
    picture: ErrorPicture | None = None

    @property
    def pictures(self) -> list[ErrorPicture]:
        return [self.picture] if self.picture else []


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def hypotheses(layer: Layer) -> Iterator[Mistake]:
    """The layer's own mistakes, and those that any layer can suffer."""
    compute = layer.compute
    follow = "Follow the data through this layer, and check that the next one is given its result."
    extra = "Compare your steps with the network's, one by one."
    yield from layer.mistakes
    yield Mistake("missing-step", "is missing", lambda x, *_: x, follow)
    yield Mistake("extra-step", "is applied twice", lambda x, *rest: compute(compute(x, *rest), *rest), extra)
    yield Mistake("extra-step", "is followed by an extra ReLU", lambda *a: compute(*a).relu(), extra)
    yield Mistake("extra-step", "is followed by an extra softmax", lambda *a: compute(*a).softmax(1), extra)
    yield Mistake("wrong-sign", "has the wrong sign", lambda *a: -compute(*a))
    yield Mistake(
        "transposed",
        "has its last two axes swapped",
        lambda *a: compute(*a).transpose(-1, -2),
        "Check which index goes with which axis.",
    )
    yield Mistake(
        "fixed-batch",
        "gives every image in the batch the result of image 0",
        lambda *a: (lambda y: y[:1].expand_as(y))(compute(*a)),
        "Index the input with the batch index, not with a constant.",
    )
    index = "Go through the indices with which this step reads its input."
    for axis, word in enumerate(layer.axes):
        yield Mistake(
            "index-fixed",
            f"reads its input only at {word} 0",
            lambda x, *rest, axis=axis: compute(x.narrow(axis, 0, 1).expand_as(x), *rest),
            index,
        )
        for other in range(axis):
            yield Mistake(
                "index-swapped",
                f"reads its input with the {layer.axes[other]} and {word} indices swapped",
                lambda x, *rest, axes=(axis, other): compute(x.transpose(*axes), *rest),
                index,
            )


class _Search:
    def __init__(
        self, layers: Sequence[Layer], inputs: Sequence[np.ndarray], probes: Sequence[Probe], tol: float
    ):
        self.layers, self.inputs, self.probes, self.tolerance = layers, inputs, probes, tol
        self.right = evaluate(layers, inputs)
        self.parts = [
            part.numpy()
            for number, layer in enumerate(layers)
            for part in (layer.parts(*arguments(layers, number, inputs, self.right)) if layer.parts else ())
        ]

    def holder(self, value: np.ndarray, any_order: bool = False) -> int | None:
        """The first probe that holds this value."""
        test = same_values if any_order else same
        return next(
            (i for i, probe in enumerate(self.probes) if test(probe.value, value, self.tolerance)), None
        )

    def first_wrong(self) -> tuple[int, int]:
        """The first layer that is not confirmed by its own value or a later one, and the first probe after
        those."""
        numbers = {layer.name: number for number, layer in enumerate(self.layers)}
        confirmed: set[int] = set()
        after = 0
        for number in reversed(range(len(self.layers) - 1)):
            if (
                number not in confirmed
                and (held := self.holder(self.right[number], any_order=True)) is not None
            ):
                confirmed.add(number)
                after = max(after, held + 1)
            if number in confirmed:
                confirmed.update(numbers[s] for s in sources(self.layers, number) if isinstance(s, str))
        return min(set(range(len(self.layers))) - confirmed), min(after, len(self.probes) - 1)

    def fit(self) -> tuple[int, int]:
        """How well this order of the layers describes the learner's program."""
        number, after = self.first_wrong()
        return number, self.probes[after].value.size == self.right[number].size

    def best_hypothesis(self, first: int) -> tuple[int, Mistake, int] | None:
        """The mistake that explains the learner's values furthest, and the probe where it first shows."""
        best, best_fit = None, (-1, False)
        # Layers just before the first wrong one may have had the right values in a wrong order, or an extra
        # step.
        for number in (
            *range(first, min(first + 3, len(self.layers))),
            *range(first - 1, max(first - 4, -1), -1),
        ):
            right = self.right[number]
            is_seen = number < len(self.layers) - 1 and any(
                p.value.shape == right.shape and same(p.value, right, self.tolerance) for p in self.probes
            )
            for mistake in hypotheses(self.layers[number]):
                if is_seen and mistake.code != "extra-step":
                    continue
                values = suppose(self.layers, self.inputs, self.right[:number], mistake.compute)
                shown = [
                    (later, held)
                    for later in range(max(number, first), len(values))
                    if self.is_telling(values[later], later)
                    and (held := self.holder(values[later])) is not None
                ]
                if not shown:
                    continue
                # A later layer can hide the difference between two mistakes, so its own value counts too.
                own = self.holder(values[number])
                if (fit := (shown[-1][0], own is not None)) > best_fit:
                    is_news = own is not None and self.is_telling(values[number], number)
                    best, best_fit = (
                        (number, mistake, own if own is not None and is_news else shown[0][1]),
                        fit,
                    )
                    if fit == (len(self.layers) - 1, True):
                        return best
        return best

    def is_telling(self, value: np.ndarray, number: int) -> bool:
        """Whether finding this value would be evidence: it is not constant, nor one that a right answer holds
        too."""
        if value.size == 0 or (value == value.flat[0]).all():
            return False
        if number == len(self.layers) - 1:
            output = self.probes[-1].value
            return value.shape == output.shape and same(output, value, self.tolerance)
        return not self.is_right(value)

    def is_right(self, value: np.ndarray) -> bool:
        return any(same(value, right, self.tolerance) for right in (*self.inputs, *self.right, *self.parts))

    def nearest(self, number: int, after: int) -> Probe | None:
        """The learner's version of a layer's value: of the next probes of its size, the one most like it."""
        right = self.right[number]
        if number == len(self.layers) - 1:
            return self.probes[-1] if self.probes[-1].value.size == right.size else None
        candidates = [probe for probe in self.probes[after:] if probe.value.size == right.size][:2]
        return min(candidates, key=lambda p: differs(p.value.ravel(), right.ravel()).sum(), default=None)


def _orders(layers: Sequence[Layer], inputs: Sequence[np.ndarray]) -> Iterator[Sequence[Layer]]:
    """The layers as given, and with one of them put off where that changes nothing, as a ReLU after a
    max-pool."""
    yield layers
    if any(layer.inputs for layer in layers[1:]):
        return
    right = evaluate(layers, inputs)
    for number in range(1, len(layers) - 2):
        for past in range(number + 1, len(layers) - 1):
            order = [*layers[:number], *layers[number + 1 : past + 1], layers[number]]
            values = suppose(order, inputs, right[:number], order[number].compute)
            if len(values) <= past or not same(values[past], right[past]):
                break
            yield [*order, *layers[past + 1 :]]


def locate(
    layers: Sequence[Layer], inputs: Sequence[np.ndarray], probes: Sequence[Probe], tolerance: float
) -> Located:
    """`probes` stand in the order of computation, and the last is the output, which is known to be wrong."""
    searches = (_Search(order, inputs, probes, tolerance) for order in _orders(layers, inputs))
    search = max(searches, key=_Search.fit)
    layers = search.layers
    number, after = search.first_wrong()
    hypothesis = search.best_hypothesis(number)
    if hypothesis:
        number, mistake, held = hypothesis
        probe: Probe | None = probes[held]
        message = f"{sentence(layers[number].name)} {mistake.message}."
        code, advice = mistake.code, mistake.advice
    else:
        probe = search.nearest(number, after)
        first = "is the first layer whose values differ" if len(layers) > 1 else "differs"
        message = f"{sentence(layers[number].name)} {first} from PyTorch's."
        code, advice = "wrong-values", "Work one of these elements out by hand, and follow your code for it."

    right, picture = search.right[number], None
    if probe is None:
        probe = probes[-1] if number == len(layers) - 1 else probes[after]
        message += (
            f" PyTorch's result has shape {right.shape}; your value here has shape {probe.value.shape}."
        )
        advice = "Work out the shape that each step should give."
    elif probe.value.shape == right.shape and (wrong := differs(probe.value, right, tolerance)).any():
        message += f" Wrong in {region(wrong, layers[number].axes)}: {samples(probe.value, right, wrong)}."
        picture = ErrorPicture(sentence(layers[number].name), probe.value, right, wrong)
    if layers[number].parts:
        probe = next((p for p in probes[after:] if not search.is_right(p.value)), probe)
    return Located(Finding(code, message, probe.where, advice), probe.node, picture)
