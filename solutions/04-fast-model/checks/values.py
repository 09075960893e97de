"""04-fast-model: the exercises whose answers are numbers or arrays, and their usual mistakes."""

import re
from collections.abc import Callable, Iterator
from itertools import product
from statistics import mean, median
from typing import Any

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Wrong,
    WrongResult,
    same,
    signed,
)


def _numbers(value: Any) -> np.ndarray:
    """Empty for anything that is not an array of numbers."""
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def _close(value: Any, wanted: Any) -> bool:
    found = _numbers(value)
    return found.shape == np.shape(wanted) and bool(np.allclose(found, wanted, rtol=1e-6, atol=0))


def profile_cases(rng: np.random.Generator) -> Iterator[Case]:
    for label, names, count, longest in (
        ("kernels that are called once a run", ["conv2d", "relu", "dense", "head"], 9, 1e-3),
        (
            "a kernel that is called three times a run",
            ["dense", "relu", "dense", "dense", "softmax"],
            9,
            1e-3,
        ),
        ("a single run", ["pad", "add", "add"], 1, 1e-6),
        ("slow kernels with like names", ["add", "add1", "add", "matmul", "add", "add1"], 6, 5e3),
    ):
        times = rng.uniform(0.5 * longest, longest, (count, len(names)))
        # The middle run is the fastest as a whole, but the first, second and last each beat it in one call.
        times[count // 2] = rng.uniform(0.3 * longest, 0.32 * longest, len(names))
        # A repeated kernel's slowest and fastest calls are then neither its first nor its last.
        times[count // 2, 2] = 0.33 * longest
        times[[0, 1 % count, -1], [1, 2, -1]] /= 4
        yield Case(label, (), (), {"runs": [list(zip(names, run, strict=True)) for run in times.tolist()]})


def _best_of_each_call(times: list[list[float]]) -> float:
    return sum(map(min, zip(*times, strict=True)))


def check_profile(attempt: Attempt) -> Iterator[Finding]:
    runs, found = attempt.case.given["runs"], attempt.artefact.value
    calls = {name: [[t for other, t in run if other == name] for run in runs] for name, _ in runs[0]}
    if not isinstance(found, dict) or set(found) != set(calls):
        wanted = ", ".join(f"`{name}`" for name in calls)
        yield Finding(
            "wrong-result", f"It should return a dict with the keys {wanted}, and returned {found!r:.80}."
        )
        return

    def gives(summary: Callable[[list[list[float]]], float]) -> bool:
        return all(_close(found[name], summary(times)) for name, times in calls.items())

    if gives(lambda times: min(map(sum, times))):
        return
    noise = "Noise only ever adds time, so keep each kernel's smallest total."
    twice = "Add up a kernel's calls within each run first, and then compare the runs."
    afresh = "Start each run's totals from zero, and then keep each kernel's smallest."
    every = "Any run may be a kernel's best, so look at them all."
    apart = "Kernels can have their best times in different runs, so take a minimum for each kernel."
    best_run = min(range(len(runs)), key=lambda number: sum(t for _, t in runs[number]))
    mistakes: tuple[tuple[str, str, str, Callable[[Any], float]], ...] = (
        ("not-the-best", "the mean over the runs", noise, lambda times: mean(map(sum, times))),
        ("not-the-best", "the median over the runs", noise, lambda times: median(map(sum, times))),
        ("not-the-best", "the sum over all runs", noise, lambda times: sum(map(sum, times))),
        ("not-the-best", "that of the slowest run", noise, lambda times: max(map(sum, times))),
        ("one-run", "that of the first run", afresh, lambda times: sum(times[0])),
        ("one-run", "the best of all runs but the first", every, lambda ts: min(map(sum, ts[1:] or ts))),
        ("one-run", "the best of all runs but the last", every, lambda ts: min(map(sum, ts[:-1] or ts))),
        ("not-the-best", "0", "No time is below 0, so a minimum cannot start from there.", lambda _: 0),
        ("wrong-unit", "in milliseconds", "Keep it in seconds.", lambda times: 1e3 * min(map(sum, times))),
        ("one-run", "that of the last run", noise, lambda times: sum(times[-1])),
        ("one-run", "that of the run that was fastest as a whole", apart, lambda times: sum(times[best_run])),
        ("repeated-kernel", "that of its fastest single call", twice, lambda times: min(map(min, times))),
        ("repeated-kernel", "the mean of its calls in a run", twice, lambda times: min(map(mean, times))),
        ("repeated-kernel", "that of its slowest call in a run", twice, lambda times: min(map(max, times))),
        ("repeated-kernel", "added up from the best calls of different runs", twice, _best_of_each_call),
        ("repeated-kernel", "only that of its last call in a run", twice, lambda ts: min(t[-1] for t in ts)),
        ("repeated-kernel", "only that of its first call in a run", twice, lambda ts: min(t[0] for t in ts)),
    )
    for code, words, advice, summary in mistakes:
        if gives(summary):
            yield Finding(code, f"Each kernel's time is {words}.", advice=advice)
            return
    name, best = next((n, b) for n, ts in calls.items() if not _close(found[n], b := min(map(sum, ts))))
    advice = "Do not round the times." if _is_rounded(found[name], best) else ""
    if isinstance(found[name], list | tuple | str):
        advice = f"Each name maps to one number, and not to a `{type(found[name]).__name__}`."
    message = f"`{name}` has {found[name]!r:.40}; its best total is {best:.9g} seconds."
    yield Finding("wrong-values", message, advice=advice)


def _is_rounded(value: Any, wanted: float) -> bool:
    return isinstance(value, float) and any(value == round(wanted, digits) for digits in range(1, 13))


def roofline_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Either limit decides once for a small batch, and once for a large one."""
    for batch, machine, peak, bandwidth in (
        (2, "", 1e11, 3e10),
        (int(rng.integers(100, 300)), "", 1e11, 3e10),
        (1, " on a slow core", 1e9, 3e10),
        (int(rng.integers(100, 300)), " with slow memory", 1e12, 1e9),
    ):
        sizes = {"batch": batch, "inputs": int(rng.integers(400, 900)), "outputs": int(rng.integers(30, 90))}
        limits = {"peak": peak * rng.uniform(0.8, 1.2), "bandwidth": bandwidth * rng.uniform(0.8, 1.2)}
        yield Case(f"a batch of {batch}{machine}", (), (), sizes | limits)


def _miscounts(given: Given, found: Any) -> Iterator[Finding]:
    """Each slip in counting that gives what was `found`, alone and then together with others."""
    batch, inputs, outputs, peak, bandwidth = given.values()
    x, w, y = batch * inputs, inputs * outputs, batch * outputs
    operations = {
        "": 2 * batch * w,
        "A multiply-add is counted as one operation.": batch * w,
        "The operations are those of a single image.": 2 * w,
        "Each sum is counted with one addition fewer than it has products.": 2 * batch * w - y,
        "An addition for a bias is counted, and this layer has none.": 2 * batch * w + y,
    }
    sizes = {
        "": 4 * (x + w + y),
        "Elements are counted instead of bytes.": x + w + y,
        "An element is counted as 2 bytes.": 2 * (x + w + y),
        "An element is counted as 8 bytes.": 8 * (x + w + y),
        "Bits are counted instead of bytes.": 32 * (x + w + y),
        "Only the weights' bytes are counted.": 4 * w,
        "The output's bytes are left out.": 4 * (x + w),
        "The input's bytes are left out.": 4 * (w + y),
        "The weights' bytes are left out.": 4 * (x + y),
        "The output's bytes are counted twice.": 4 * (x + w + 2 * y),
        "The weights' bytes are counted once for each image.": 4 * (x + batch * w + y),
        "The input and the output are counted for a single image.": 4 * (inputs + w + outputs),
        "The bytes of a bias are counted, and this layer has none.": 4 * (x + w + y + outputs),
    }
    picks: dict[str, Any] = {
        "": max,
        "The time is the sum of the two limits.": sum,
        "The time is the arithmetic's, but the traffic takes longer here.": lambda times: times[0],
        "The time is the traffic's, but the arithmetic takes longer here.": lambda times: times[1],
    }
    kinds = (
        (
            "operation-count",
            "Each output of each image takes `inputs` multiply-adds, of two operations each.",
        ),
        ("byte-count", "Count the input, the weights and the output once each, at 4 bytes an element."),
        ("wrong-limit", "Arithmetic and traffic overlap, so the longer of the two times is the kernel's."),
    )
    for slips in sorted(product(operations, sizes, picks), key=lambda slips: sum(map(bool, slips)))[1:]:
        work, size = operations[slips[0]], sizes[slips[1]]
        if _close(found, (work / size, picks[slips[2]]([work / peak, size / bandwidth]))):
            code, advice = next(kind for kind, slip in zip(kinds, slips, strict=True) if slip)
            yield Finding(code, " ".join(filter(None, slips)), advice=advice)


def check_roofline(attempt: Attempt) -> Iterator[Finding]:
    """No function here returns the right pair, since an answer could call it."""
    given, found = attempt.case.given, attempt.artefact.value
    batch, inputs, outputs, peak, bandwidth = given.values()
    intensity = 1 / (2 / batch + 2 / inputs + 2 / outputs)
    rate = min(peak, intensity * bandwidth)
    seconds = 2 * batch * inputs * outputs / rate
    if _close(found, (intensity, seconds)):
        return
    if _numbers(found).shape != (2,):
        yield Finding("wrong-result", f"It should return (intensity, seconds), and returned {found!r:.80}.")
        return
    for code, message, advice, result in (
        ("wrong-order", "The two results are swapped.", "The intensity comes first.", (seconds, intensity)),
        ("not-a-time", "The second result is a rate.", "Give seconds.", (intensity, rate)),
        ("wrong-unit", "The time is in milliseconds.", "Give seconds.", (intensity, seconds * 1e3)),
        ("rounded", "The intensity is rounded down.", "Divide with `/`.", (intensity // 1, seconds)),
        ("upside-down", "The intensity is in bytes an operation.", "Turn it over.", (1 / intensity, seconds)),
    ):
        if _close(found, result):
            yield Finding(code, message, advice=advice)
            return
    if finding := next(_miscounts(given, found), None):
        yield finding
        return
    first, second = _numbers(found)
    sizes = ", ".join(f"{name}={value:.6g}" for name, value in given.items())
    if _close(first, intensity):
        message = f"The intensity is right, but the time is {second:.6g} and should be {seconds:.6g} seconds"
        advice = "Operations go with `peak`, and bytes with `bandwidth`. Both are for one second."
    else:
        message = f"The intensity is {first:.6g}, and should be {intensity:.6g}"
        advice = "Count the operations and the bytes of all three arrays by hand, and compare."
    yield Finding("wrong-values", f"{message}, for {sizes}.", advice=advice)


_K = np.arange(13 * 13 * 32)
_CHANNELS_LAST = _K % 32 * 169 + _K // 32


def packing_cases(rng: np.random.Generator) -> Iterator[Case]:
    """The panels are drawn, and then unpacked. A function that packs would be one for an answer to call."""
    for width in (16, 20, int(rng.choice([8, 24, 32, 48]))):
        packed, outputs = np.zeros((-(-100 // width), len(_K), width), "float32"), np.arange(100)
        packed[outputs // width, :, outputs % width] = rows = signed(rng, 100, len(_K))
        weight = np.ascontiguousarray(rows[:, np.argsort(_CHANNELS_LAST)])
        yield Case(f"panels of {width} columns", (), (packed,), {"weight": weight, "width": width})


def call_pack_weights(answer: Answer, given: Given) -> Any:
    weight, width = given["weight"].copy(), given["width"]
    try:
        packed = answer(weight, width)
    except ValueError as error:
        if not (match := re.match(r"cannot reshape array of size (\d+) into shape (.*)", str(error))):
            raise
        rows, rest = divmod(int(match[1]), len(_K))
        if rest:
            message = f"The array that is reshaped has {match[1]} values, which are no whole rows of 5408."
            advice = (
                "`np.pad` needs a pair for each axis: a single pair pads them all. Only the outputs grow."
            )
        elif rows % width and str(width) in re.findall(r"\d+", match[2]):
            message = f"{rows} outputs are cut into panels of {width}, which does not divide them."
            advice = f"Pad them to the next multiple of `width` first, here {-(-100 // width) * width}."
        else:
            message = f"The weights of {rows} outputs do not fill the shape {match[2]}."
            advice = f"There are 5408 inputs, and 100 outputs need {-(-100 // width)} panels of {width}."
        raise Wrong(Finding("reshape-size", message, advice=advice)) from error
    if not np.array_equal(weight, given["weight"]):
        message = "Your function changed `weight`, which the rest of the lesson still needs."
        raise Wrong(Finding("input-changed", message, advice="Return a new array, and leave that one alone."))
    if not hasattr(packed, "__array__"):
        raise WrongResult(packed, "an array")
    return np.asarray(packed)


def explain_packing(attempt: Attempt) -> Iterator[Finding]:
    width = attempt.case.given["width"]
    found, wanted = _numbers(attempt.artefact.value), attempt.case.expected[0]
    if found.shape[1:] == wanted.shape[1:] and len(found) != len(wanted):
        message = f"There are {len(found)} panels, where 100 outputs need {len(wanted)} of {width} columns."
        yield Finding("panel-count", message, advice="Round up, and add no panel when `width` divides 100.")
    elif found.shape != wanted.shape and sorted(found.shape) == sorted(wanted.shape):
        message = f"The axes are in another order: the shape is {found.shape}, and not {wanted.shape}."
        yield Finding("axis-order", message, advice="`transpose` them to (panels, inputs, width).")
    if found.shape != wanted.shape:
        return
    order = "View the 5408 inputs as (32, 13, 13), and move the first of those axes to the end."
    split = "Split the outputs into (panels, width) where they stand, and then transpose."
    by_output = wanted.transpose(0, 2, 1).reshape(-1, len(_K))
    as_given = wanted[:, np.argsort(_CHANNELS_LAST)]
    for code, message, advice, result in (
        (
            "flatten-order",
            "The inputs are still in PyTorch's order, channels first.",
            order,
            as_given,
        ),
        (
            "flatten-order",
            "The inputs are permuted the wrong way round, from channels last to channels first.",
            order,
            as_given[:, np.argsort(_CHANNELS_LAST)],
        ),
        (
            "flatten-order",
            "The features' rows and columns are swapped.",
            order,
            as_given[:, _K % 32 * 169 + _K // 32 % 13 * 13 + _K // 416],
        ),
        ("weight-reshaped", "The weights are reshaped into panels, but not transposed.", split, by_output),
        (
            "weight-reshaped",
            "The transposed weights are cut into panels by a reshape alone.",
            split,
            by_output.T,
        ),
        (
            "panels-interleaved",
            "The outputs are dealt out to the panels in turn, so a panel does not hold neighbours.",
            "Split the outputs as (panels, width), and not as (width, panels).",
            by_output.reshape(width, -1, len(_K)).transpose(1, 2, 0),
        ),
        (
            "padding",
            "The zeros stand before the first output, and not after the last.",
            "Each pair that `np.pad` takes is (before, after).",
            np.roll(by_output, -100 % width, 0).reshape(-1, width, len(_K)).transpose(0, 2, 1),
        ),
    ):
        if same(found, result):
            yield Finding(code, message, advice=advice)
            return
    if same(found.transpose(0, 2, 1).reshape(-1, len(_K))[:100], by_output[:100]):
        yield Finding(
            "padding", "The columns past the 100th are not zero.", advice="`np.pad` fills with zeros."
        )
    elif same(np.sort(found, axis=1), np.sort(wanted, axis=1)):
        message = "Each output has its own weights, but its 5408 inputs stand in another order."
        yield Finding("flatten-order", message, advice=order)
    elif not (found % 1).any():
        yield Finding("wrong-dtype", "The weights have become whole numbers.", advice="Keep them as float32.")
