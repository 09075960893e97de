"""A tile for any layer, judged by the lesson's model of a core."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, inf
from numbers import Integral
from typing import Any

import numpy as np

from course_utils.authoring import Attempt, Case, Draw, Finding, MistakeTable, Value, case, exercise

from .schedules import UNITS

_Layer = tuple[int, int, int, int]  #: The batch, the outputs, the lanes and the registers.


@dataclass(frozen=True)
class _Core:
    """The lesson's model. A mistake replaces one of its fields."""

    starts: float = 2  #: The multiply-adds that start in one cycle.
    latency: float = 4  #: The cycles until an accumulator can be used again.
    loads: float = 2  #: The operands that are loaded in one cycle.
    fetches: float = 16 / 4  #: The weights that arrive in one cycle.
    slowest: Callable[[Any], float] = max
    tiles: Callable[[float], float] = ceil
    panels: Callable[[float], float] = ceil
    reserved: int = 1  #: The registers that hold neither sums nor weights.

    def limits(self, rows: int, vectors: int, lanes: int) -> dict[str, float]:
        """Gives the cycles that each limit takes for one term of one tile."""
        return {
            "starting multiply-adds": rows * vectors / self.starts,
            "waiting for an accumulator": self.latency,
            "loading operands": (rows + vectors) / self.loads,
            "fetching weights": vectors * lanes / self.fetches,
        }

    def cycles(self, layer: _Layer, rows: int, vectors: int) -> float:
        batch, outputs, lanes, _ = layer
        count = self.tiles(batch / rows) * self.panels(outputs / (vectors * lanes))
        return count * self.slowest(self.limits(rows, vectors, lanes).values())

    def least(self, layer: _Layer) -> float:
        free = layer[3] - self.reserved
        sizes = ((rows, vectors) for vectors in range(1, free) for rows in range(1, free // vectors))
        return min(self.cycles(layer, *size) for size in sizes)

    def is_best(self, layer: _Layer, plan: tuple[int, int]) -> bool:
        return bool(np.isclose(self.cycles(layer, *plan), self.least(layer)))


_MODELS = MistakeTable(_Core, fits=lambda plans, core: all(core.is_best(*pair) for pair in plans))


def _slip(belief: str, advice: str, **fields: Any) -> None:
    _MODELS.add("model-slip", f"Your tiles are those that would be best if {belief}.", advice, **fields)


_WHOLE = "A tile that is only partly filled costs as much as a full one: round their number up."
_ROUND_UP = "The batch may be rounded up to whole tiles."
_slip("an accumulator never had to wait", "A term takes 4 cycles at least.", latency=0)
_slip("loads took no time", "Count the features and the vectors of weights.", loads=inf)
_slip("the weights arrived at once", "They come at 16 bytes a cycle.", fetches=inf)
_slip("a weight had one byte", "It has four.", fetches=16)
_slip("multiply-adds took no time", "The core starts two in a cycle.", starts=inf)
_slip("the four limits added up", "They overlap, so only the slowest counts.", slowest=sum)
_slip("the last tile of images cost only its share", _WHOLE, tiles=float)
_slip("the last panel cost only its share", _WHOLE, panels=float)
_slip("partly filled tiles cost only their share", _WHOLE, tiles=float, panels=float)
_slip("`rows` had to divide the batch", _ROUND_UP, tiles=lambda count: inf if count % 1 else count)
_slip("one more register had to stay free", "A tile may use every register.", reserved=2)


def _asked(layer: _Layer, plan: Any) -> str:
    return f"`plan_tile{tuple(layer)}` gives {plan!r:.60}"


def _check_plans(attempt: Attempt) -> list[Finding]:
    core, plans = _Core(), list(zip(attempt.case.given["layers"], attempt.artefact.value, strict=True))
    for layer, plan in plans:
        is_pair = isinstance(plan, list | tuple | np.ndarray) and np.ndim(plan[:1]) == 1 and len(plan) == 2
        if not (is_pair and all(isinstance(size, Integral) and 0 < int(size) < 10**6 for size in plan)):
            advice = "Return `(rows, vectors)`: two whole numbers, each 1 or more."
            return [Finding("wrong-result", f"{_asked(layer, plan)}.", advice=advice)]
        if (needed := (plan[0] + 1) * plan[1] + 1) > layer[3]:
            message = f"{_asked(layer, plan)}. That tile needs {needed} registers, so it would spill."
            advice = "Besides the accumulators, count one for each vector of weights and one for a feature."
            return [Finding("spills", message, advice=advice)]
    if not (missed := [pair for pair in plans if not core.is_best(*pair)]):
        return []
    layer, (rows, vectors) = max(
        missed, key=lambda pair: core.cycles(pair[0], *pair[1]) / core.least(pair[0])
    )
    limit, each = max(core.limits(rows, vectors, layer[2]).items(), key=lambda entry: entry[1])
    total = core.cycles(layer, rows, vectors)
    message = f"{_asked(layer, (rows, vectors))}. That tile spends {each:g} cycles of a term on {limit}, so "
    message += (
        f"the layer takes {total / each:g} × {each:g} = {total:g}. Another tile needs {core.least(layer):g}."
    )
    advice = "Work out those cycles for every tile that fits the registers, and compare."
    return [*_MODELS.matching([*missed, *plans]), Finding("slow-tile", message, advice=advice)]


@exercise(Value(lambda answer, given: [answer(*layer) for layer in given["layers"]]), requires=_check_plans)
def plan_tile(draw: Draw) -> Iterator[Case]:
    batches = [1, 2, 3, 7, 14, 67, 120, *draw.integers(4, 200, 2).tolist()]
    outputs = [100, 10, 24, 64, int(draw.integers(30, 1000))]
    layers = [(batch, size, *unit) for unit, size, batch in product(UNITS.values(), outputs, batches)]
    yield case(label=f"{len(layers) // 3} layers on each of the three kinds of CPU", layers=layers)
