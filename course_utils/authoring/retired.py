"""What `migration` imports into a stored course's checks, for names that are gone from the engine."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from course_utils.diagnose.mistakes import Mistake
from course_utils.diagnose.reference import Layer, evaluate, suppose
from course_utils.ir.loops import Kernel
from course_utils.judge.cases import Case, Draw

# The methods of `Draw` need nothing but a NumPy generator.
signed, sizes, with_mistakes = Draw.signed, Draw.sizes, Layer.with_mistakes
lanes_of, turns, places, tile_of = attrgetter("lanes"), attrgetter("turns"), Kernel.places, Kernel.tile


def case_of(
    label: str, inputs: Sequence[np.ndarray], layers: Sequence[Layer], dtype: str = "float32", **given: Any
) -> Case:
    return Case(label, tuple(inputs), (evaluate(layers, inputs)[-1].astype(dtype),), given, tuple(layers))


def first_match(
    mistakes: Iterable[Mistake], inputs: Sequence[np.ndarray], fits: Callable[[np.ndarray], object]
) -> Mistake | None:
    for mistake in mistakes:
        alone = Layer(mistake.code, mistake.compute, tuple(range(len(inputs))))
        if any(map(fits, suppose([alone], inputs, [], mistake.compute))):
            return mistake
    return None
