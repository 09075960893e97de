"""The exercises whose answers are numbers or arrays.

No function at the top of this file gives a right result, since an answer could call it. So each table of
mistakes is made inside the hook that uses it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, inf
from numbers import Integral
from typing import Any

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Value,
    alike,
    as_numbers,
    case,
    exercise,
    explained,
    same,
)

from ..helpers.kernels import FEATURES
from .schedules import UNITS


def _close(found: Any, wanted: Any) -> bool:
    """Allows each number an error of a millionth, so that rounding shows."""
    return alike(found, wanted, tolerance=5e-7)


def _check_profile(attempt: Attempt) -> list[Finding]:
    runs, found = attempt.case.given["runs"], attempt.artefact.value
    calls = {name: [[t for other, t in run if other == name] for run in runs] for name, _ in runs[0]}
    if not isinstance(found, dict) or set(found) != set(calls):
        keys = ", ".join(f"`{name}`" for name in calls)
        message = f"It should return a dict with the keys {keys}, and returned {found!r:.80}."
        return [Finding("wrong-result", message)]

    def profile(total: Any = sum, best: Any = min) -> dict[str, float]:
        return {name: best([total(run) for run in times]) for name, times in calls.items()}

    if not (missed := [(name, time) for name, time in profile().items() if not _close(found[name], time)]):
        return []
    table = MistakeTable(profile, fits=_close)
    noise = "Noise only ever adds time, so keep each kernel's smallest total."
    slip = table.mistakes("not-the-best", noise)
    slip("Each kernel's time is the mean over the runs.", best=np.mean)
    slip("Each kernel's time is the median over the runs.", best=np.median)
    slip("Each kernel's time is the sum over all runs.", best=sum)
    slip("Each kernel's time is that of the slowest run.", best=max)
    afresh = "Start each run's totals from zero, and then keep each kernel's smallest."
    table.add("one-run", "Each kernel's time is that of the first run.", afresh, best=lambda ts: ts[0])
    slip = table.mistakes("one-run", "Any run may be a kernel's best, so look at them all.")
    slip("Each kernel's time is the best of all runs but the first.", best=lambda ts: min(ts[1:] or ts))
    slip("Each kernel's time is the best of all runs but the last.", best=lambda ts: min(ts[:-1] or ts))
    start = "No time is below 0, so a minimum cannot start from there."
    table.add("not-the-best", "Each kernel's time is 0.", start, best=lambda ts: 0)
    slip = table.mistakes("wrong-unit", "Keep it in seconds.")
    slip("Each kernel's time is in milliseconds.", best=lambda ts: 1e3 * min(ts))
    table.add("one-run", "Each kernel's time is that of the last run.", noise, best=lambda ts: ts[-1])
    apart = "Kernels can have their best times in different runs, so take a minimum for each kernel."
    slip, fastest = table.mistakes("one-run", apart), np.argmin([sum(t for _, t in run) for run in runs])
    slip("Each kernel's time is that of the run that was fastest as a whole.", best=lambda ts: ts[fastest])
    twice = "Add up a kernel's calls within each run first, and then compare the runs."
    slip = table.mistakes("repeated-kernel", twice)
    slip("Each kernel's time is that of its fastest single call.", total=min)
    slip("Each kernel's time is the mean of its calls in a run.", total=np.mean)
    slip("Each kernel's time is that of its slowest call in a run.", total=max)
    best_calls = {name: np.min(times, axis=0).sum() for name, times in calls.items()}
    slip("Each kernel's time is added up from the best calls of different runs.", best_calls)
    slip("Each kernel's time is only that of its last call in a run.", total=lambda run: run[-1])
    slip("Each kernel's time is only that of its first call in a run.", total=lambda run: run[0])

    (name, time), advice = missed[0], ""
    if isinstance(found[name], float) and any(found[name] == round(time, digits) for digits in range(1, 13)):
        advice = "Do not round the times."
    elif isinstance(found[name], list | tuple | str):
        advice = f"Each name maps to one number, and not to a `{type(found[name]).__name__}`."
    message = f"`{name}` has {found[name]!r:.40}; its best total is {time:.9g} seconds."
    return table.matching(found) or [Finding("wrong-values", message, advice=advice)]


@exercise(Value(), requires=_check_profile)
def kernel_profile(draw: Draw) -> Iterator[Case]:
    for label, kernels, count, longest in (
        ("kernels that are called once a run", "conv2d relu dense head", 9, 1e-3),
        ("a kernel that is called three times a run", "dense relu dense dense softmax", 9, 1e-3),
        ("a single run", "pad add add", 1, 1e-6),
        ("slow kernels with like names", "add add1 add matmul add add1", 6, 5e3),
    ):
        names = kernels.split()
        times = draw.uniform(0.5 * longest, longest, (count, len(names)))
        # The middle run is the fastest as a whole, but the first, second and last each beat it in one call.
        times[count // 2] = draw.uniform(0.3 * longest, 0.32 * longest, len(names))
        # A repeated kernel's slowest and fastest calls are then neither its first nor its last.
        times[count // 2, 2] = 0.33 * longest
        times[[0, 1 % count, -1], [1, 2, -1]] /= 4
        yield case(label=label, runs=[list(zip(names, run, strict=True)) for run in times.tolist()])


def _check_roofline(attempt: Attempt) -> list[Finding]:
    given, found = attempt.case.given, attempt.artefact.value
    batch, inputs, outputs, peak, bandwidth = given.values()
    x, w, y = batch * inputs, inputs * outputs, batch * outputs

    def roofline(work: int = 2 * batch * w, size: int = 4 * (x + w + y), limit: Any = max) -> tuple[Any, ...]:
        # A wrong limit may show only beside a miscount. As a part of the result, it always counts as a slip.
        return work / size, limit([work / peak, size / bandwidth]), limit

    intensity, seconds, _ = roofline()
    if _close(found, (intensity, seconds)):
        return []
    if as_numbers(found).shape != (2,):
        return [
            Finding("wrong-result", f"It should return (intensity, seconds), and returned {found!r:.80}.")
        ]
    table = MistakeTable(roofline, at_once=3, fits=lambda found, supposed: _close(found, supposed[:2]))
    rate = min(peak, intensity * bandwidth)
    table.add(
        "wrong-order", "The two results are swapped.", "The intensity comes first.", (seconds, intensity)
    )
    table.add("not-a-time", "The second result is a rate.", "Give seconds.", (intensity, rate))
    table.add("wrong-unit", "The time is in milliseconds.", "Give seconds.", (intensity, seconds * 1e3))
    table.add("rounded", "The intensity is rounded down.", "Divide with `/`.", (intensity // 1, seconds))
    slip = table.mistakes("upside-down", "Turn it over.")
    slip("The intensity is in bytes an operation.", (1 / intensity, seconds))
    advice = "Each output of each image takes `inputs` multiply-adds, of two operations each."
    slip = table.mistakes("operation-count", advice)
    slip("A multiply-add is counted as one operation.", work=batch * w)
    slip("The operations are those of a single image.", work=2 * w)
    slip("Each sum is counted with one addition fewer than it has products.", work=2 * batch * w - y)
    slip("An addition for a bias is counted, and this layer has none.", work=2 * batch * w + y)
    advice = "Count the input, the weights and the output once each, at 4 bytes an element."
    slip = table.mistakes("byte-count", advice)
    slip("Elements are counted instead of bytes.", size=x + w + y)
    slip("An element is counted as 2 bytes.", size=2 * (x + w + y))
    slip("An element is counted as 8 bytes.", size=8 * (x + w + y))
    slip("Bits are counted instead of bytes.", size=32 * (x + w + y))
    slip("Only the weights' bytes are counted.", size=4 * w)
    slip("The output's bytes are left out.", size=4 * (x + w))
    slip("The input's bytes are left out.", size=4 * (w + y))
    slip("The weights' bytes are left out.", size=4 * (x + y))
    slip("The output's bytes are counted twice.", size=4 * (x + w + 2 * y))
    slip("The weights' bytes are counted once for each image.", size=4 * (x + batch * w + y))
    slip("The input and the output are counted for a single image.", size=4 * (inputs + w + outputs))
    slip("The bytes of a bias are counted, and this layer has none.", size=4 * (x + w + y + outputs))
    advice = "Arithmetic and traffic overlap, so the longer of the two times is the kernel's."
    slip = table.mistakes("wrong-limit", advice)
    slip("The time is the sum of the two limits.", limit=sum)
    slip("The time is the arithmetic's, but the traffic takes longer here.", limit=lambda times: times[0])
    slip("The time is the traffic's, but the arithmetic takes longer here.", limit=lambda times: times[1])

    first, second = as_numbers(found)
    if _close(first, intensity):
        message = f"The intensity is right, but the time is {second:.6g} and should be {seconds:.6g} seconds"
        advice = "Operations go with `peak`, and bytes with `bandwidth`. Both are for one second."
    else:
        message = f"The intensity is {first:.6g}, and should be {intensity:.6g}"
        advice = "Count the operations and the bytes of all three arrays by hand, and compare."
    sizes = ", ".join(f"{name}={value:.6g}" for name, value in given.items())
    return table.matching(found) or [Finding("wrong-values", f"{message}, for {sizes}.", advice=advice)]


@exercise(Value(), requires=_check_roofline)
def dense_roofline(draw: Draw) -> Iterator[Case]:
    """Either limit decides once for a small batch, and once for a large one."""
    for batch, machine, peak, bandwidth in (
        (2, "", 1e11, 3e10),
        (int(draw.integers(100, 300)), "", 1e11, 3e10),
        (1, " on a slow core", 1e9, 3e10),
        (int(draw.integers(100, 300)), " with slow memory", 1e12, 1e9),
    ):
        sizes = {"inputs": int(draw.integers(400, 900)), "outputs": int(draw.integers(30, 90))}
        limits = {"peak": peak * draw.uniform(0.8, 1.2), "bandwidth": bandwidth * draw.uniform(0.8, 1.2)}
        yield case(label=f"a batch of {batch}{machine}", batch=batch, **sizes, **limits)


#: These indices take features from channels last back to PyTorch's order.
_CHANNELS_FIRST = np.arange(FEATURES).reshape(13, 13, 32).transpose(2, 0, 1).ravel()
_AN_ARRAY = (lambda packed: hasattr(packed, "__array__"), "an array")


def _packed(answer: Answer, given: Given) -> np.ndarray:
    width, panels = given["width"], -(-100 // given["width"])

    def bad_reshape(error: Exception) -> Finding | None:
        if not (match := re.match(r"cannot reshape array of size (\d+) into shape (.*)", str(error))):
            return None
        rows, rest = divmod(int(match[1]), FEATURES)
        if rest:
            message = f"The array that is reshaped has {match[1]} values, which are no whole rows of 5408."
            advice = (
                "`np.pad` needs a pair for each axis: a single pair pads them all. Only the outputs grow."
            )
        elif rows % width and str(width) in re.findall(r"\d+", match[2]):
            message = f"{rows} outputs are cut into panels of {width}, which does not divide them."
            advice = f"Pad them to the next multiple of `width` first, here {panels * width}."
        else:
            message = f"The weights of {rows} outputs do not fill the shape {match[2]}."
            advice = f"There are 5408 inputs, and 100 outputs need {panels} panels of {width}."
        return Finding("reshape-size", message, advice=advice)

    with explained(bad_reshape):
        return np.asarray(answer(given["weight"], width))


def _explain_packing(attempt: Attempt) -> Iterator[Finding]:
    found, wanted = as_numbers(attempt.artefact.value), attempt.case.expected[0]
    width = attempt.case.given["width"]
    if found.shape[1:] == wanted.shape[1:] and len(found) != len(wanted):
        message = f"There are {len(found)} panels, where 100 outputs need {len(wanted)} of {width} columns."
        yield Finding("panel-count", message, advice="Round up, and add no panel when `width` divides 100.")
    elif found.shape != wanted.shape and sorted(found.shape) == sorted(wanted.shape):
        message = f"The axes are in another order: the shape is {found.shape}, and not {wanted.shape}."
        yield Finding("axis-order", message, advice="`transpose` them to (panels, inputs, width).")
    if found.shape != wanted.shape:
        return
    table, rows = MistakeTable(fits=same), wanted.transpose(0, 2, 1).reshape(-1, FEATURES)
    order = "View the 5408 inputs as (32, 13, 13), and move the first of those axes to the end."
    slip = table.mistakes("flatten-order", order)
    slip("The inputs are still in PyTorch's order, channels first.", wanted[:, _CHANNELS_FIRST])
    backwards = wanted[:, _CHANNELS_FIRST[_CHANNELS_FIRST]]
    slip("The inputs are permuted the wrong way round, from channels last to channels first.", backwards)
    slip("The features' rows and columns are swapped.", wanted.reshape(-1, 13, 13, 32, width).swapaxes(1, 2))
    split = "Split the outputs into (panels, width) where they stand, and then transpose."
    slip = table.mistakes("weight-reshaped", split)
    slip("The weights are reshaped into panels, but not transposed.", rows)
    slip("The transposed weights are cut into panels by a reshape alone.", rows.T)
    slip = table.mistakes(
        "panels-interleaved", "Split the outputs as (panels, width), and not as (width, panels)."
    )
    dealt = rows.reshape(width, -1, FEATURES).transpose(1, 2, 0)
    slip("The outputs are dealt out to the panels in turn, so a panel does not hold neighbours.", dealt)
    slip = table.mistakes("padding", "Each pair that `np.pad` takes is (before, after).")
    shifted = np.roll(rows, -100 % width, 0).reshape(-1, width, FEATURES).transpose(0, 2, 1)
    slip("The zeros stand before the first output, and not after the last.", shifted)
    if known := table.matching(found):
        yield from known
    elif same(found.transpose(0, 2, 1).reshape(-1, FEATURES)[:100], rows[:100]):
        yield Finding(
            "padding", "The columns past the 100th are not zero.", advice="`np.pad` fills with zeros."
        )
    elif same(np.sort(found, axis=1), np.sort(wanted, axis=1)):
        message = "Each output has its own weights, but its 5408 inputs stand in another order."
        yield Finding("flatten-order", message, advice=order)
    elif not (found % 1).any():
        yield Finding("wrong-dtype", "The weights have become whole numbers.", advice="Keep them as float32.")


@exercise(Value(_packed), returns=_AN_ARRAY, changes_first=True, explain=_explain_packing)
def pack_weights(draw: Draw) -> Iterator[Case]:
    """The panels are drawn, and then unpacked, so that there is no function here that packs."""
    for width in (16, 20, int(draw.choice([8, 24, 32, 48]))):
        packed, outputs = np.zeros((-(-100 // width), FEATURES, width), "float32"), np.arange(100)
        packed[outputs // width, :, outputs % width] = rows = draw.signed(100, FEATURES)
        weight = np.ascontiguousarray(rows[:, _CHANNELS_FIRST])
        yield case(label=f"panels of {width} columns", expected=packed, weight=weight, width=width)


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
