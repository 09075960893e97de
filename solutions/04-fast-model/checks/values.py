"""04-fast-model: the exercises whose answers are plain values, and their usual mistakes."""

import re
from collections.abc import Callable, Iterator
from statistics import mean, median
from typing import Any

import numpy as np
from tvm import s_tir, te, tirx

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    WrongResult,
    same,
    signed,
)


def _numbers(value: Any) -> np.ndarray:
    """Empty for anything that is not an array of numbers."""
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def _close(value: Any, wanted: Any) -> bool:
    found = _numbers(value)
    return found.shape == np.shape(wanted) and bool(np.allclose(found, wanted, rtol=1e-6, atol=0))


def profile_cases(rng: np.random.Generator) -> Iterator[Case]:
    for label, names in (
        ("kernels that are called once a run", ["conv2d", "relu", "dense", "head"]),
        ("a kernel that is called twice a run", ["dense", "relu", "dense", "softmax"]),
    ):
        runs = [[(name, float(rng.uniform(1e-5, 1e-3))) for name in names] for _ in range(9)]
        yield Case(label, (), (), {"runs": runs})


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
    best_run = min(range(len(runs)), key=lambda number: sum(t for _, t in runs[number]))
    mistakes: tuple[tuple[str, str, str, Callable[[Any], float]], ...] = (
        ("not-the-best", "the mean over the runs", noise, lambda times: mean(map(sum, times))),
        ("not-the-best", "the median over the runs", noise, lambda times: median(map(sum, times))),
        ("not-the-best", "the sum over all runs", noise, lambda times: sum(map(sum, times))),
        ("not-the-best", "that of the slowest run", noise, lambda times: max(map(sum, times))),
        ("one-run", "that of the first run", noise, lambda times: sum(times[0])),
        ("one-run", "that of the last run", noise, lambda times: sum(times[-1])),
        ("one-run", "that of the run that was fastest as a whole", noise, lambda times: sum(times[best_run])),
        ("repeated-kernel", "that of its fastest single call", twice, lambda times: min(map(min, times))),
        ("repeated-kernel", "only that of its last call in a run", twice, lambda ts: min(t[-1] for t in ts)),
        ("repeated-kernel", "only that of its first call in a run", twice, lambda ts: min(t[0] for t in ts)),
    )
    for code, words, advice, summary in mistakes:
        if gives(summary):
            yield Finding(code, f"Each kernel's time is {words}.", advice=advice)
            return
    name, best = next((n, b) for n, ts in calls.items() if not _close(found[n], b := min(map(sum, ts))))
    yield Finding("wrong-values", f"`{name}` has {found[name]!r:.40}; its best total is {best:.6g} seconds.")


#: LLVM's name for a CPU: its triple, and what its multiply-add on a whole register looks like.
_CPUS = {
    "haswell": ("x86_64-linux-gnu", r"vfmadd\w+\s.*%ymm"),
    "skylake-avx512": ("x86_64-linux-gnu", r"vfmadd\w+\s.*%zmm"),
    "apple-m1": ("arm64-apple-macos", r"fmla"),
}


def target_cases(_rng: np.random.Generator) -> Iterator[Case]:
    return (
        Case(f"the CPU {cpu}", (), (), {"triple": triple, "cpu": cpu}) for cpu, (triple, _) in _CPUS.items()
    )


def call_assembly_for(answer: Answer, given: Given) -> str:
    a, b, c = (te.placeholder((64,), name=name) for name in "abc")
    sch = s_tir.Schedule(te.create_prim_func([a, b, c, te.compute((64,), lambda i: a[i] * b[i] + c[i], "y")]))
    sch.vectorize(sch.split(sch.get_loops("y")[0], [None, 16])[1])
    func: tirx.PrimFunc = sch.mod["main"]
    text = answer(func, given["triple"], given["cpu"])
    if not isinstance(text, str):
        raise WrongResult(text, "the assembly as a string")
    return str(text)


def check_assembly(attempt: Attempt) -> Iterator[Finding]:
    text, cpu = str(attempt.artefact.value), attempt.case.given["cpu"]
    triple, instruction = _CPUS[cpu]
    if re.search(instruction, text):
        return
    if "target triple" in text:
        advice = 'Ask `inspect_source` for `"asm"`.'
        yield Finding("not-assembly", "This is LLVM's intermediate language, not assembly.", advice=advice)
    elif not re.search(r"^\s*ret", text, re.MULTILINE):
        yield Finding("not-assembly", f"This is not assembly: {text!r:.60}.", advice="Build `func` first.")
    elif bool(re.search(r"%[xyz]mm", text)) != triple.startswith("x86"):
        message = f"The code is not for the instruction set of `{triple}`."
        yield Finding(
            "wrong-triple", message, advice="Without `mtriple`, a target means this machine's family."
        )
    elif "vfmadd" in text:
        message = f"The code is for another CPU than `{cpu}`: its vector registers have another width."
        yield Finding(
            "wrong-cpu", message, advice="Make the target from the arguments, not from this machine."
        )
    else:
        message = f"The code is for the oldest CPU of its family, with none of `{cpu}`'s multiply-adds."
        yield Finding("generic-cpu", message, advice="Name the CPU in the target's `mcpu`.")


def _roofline(given: Given, operations: float = 1, size: float = 0, pick: Any = max) -> tuple[float, float]:
    batch, inputs, outputs, peak, bandwidth = given.values()
    operations *= 2 * batch * inputs * outputs
    size = size or 4 * (batch * inputs + inputs * outputs + batch * outputs)
    return operations / size, pick([operations / peak, size / bandwidth])


def roofline_cases(rng: np.random.Generator) -> Iterator[Case]:
    for batch in (2, int(rng.integers(100, 300))):
        sizes = {"batch": batch, "inputs": int(rng.integers(200, 900)), "outputs": int(rng.integers(30, 90))}
        limits = {"peak": float(rng.uniform(8e10, 12e10)), "bandwidth": float(rng.uniform(2e10, 4e10))}
        yield Case(f"a batch of {batch}", (), (), sizes | limits)


def check_roofline(attempt: Attempt) -> Iterator[Finding]:
    given, found = attempt.case.given, attempt.artefact.value
    batch, inputs, outputs, peak, bandwidth = given.values()
    intensity, seconds = _roofline(given)
    if _close(found, (intensity, seconds)):
        return
    if _numbers(found).shape != (2,):
        yield Finding("wrong-result", f"It should return (intensity, seconds), and returned {found!r:.80}.")
        return
    elements = batch * inputs + inputs * outputs + batch * outputs
    traffic = "Count the input, the weights and the output once each, at 4 bytes an element."
    slower = "Arithmetic and traffic overlap, and the kernel is done when the slower of the two is."
    for code, message, advice, result in (
        (
            "operation-count",
            "A multiply-add is counted as one operation.",
            "It is two.",
            _roofline(given, 0.5),
        ),
        ("byte-count", "Elements are counted instead of bytes.", traffic, _roofline(given, size=elements)),
        (
            "byte-count",
            "Only the weights' bytes are counted.",
            traffic,
            _roofline(given, 1, 4 * inputs * outputs),
        ),
        (
            "byte-count",
            "The output is left out.",
            traffic,
            _roofline(given, 1, 4 * (elements - batch * outputs)),
        ),
        ("wrong-limit", "The time is the sum of the two limits.", slower, _roofline(given, pick=sum)),
        (
            "wrong-limit",
            "The time is the arithmetic's, but the traffic takes longer here.",
            slower,
            _roofline(given, pick=lambda t: t[0]),
        ),
        (
            "wrong-limit",
            "The time is the traffic's, but the arithmetic takes longer here.",
            slower,
            _roofline(given, pick=lambda t: t[1]),
        ),
        ("wrong-order", "The two results are swapped.", "The intensity comes first.", (seconds, intensity)),
        (
            "not-a-time",
            "The second result is a rate.",
            "Give seconds.",
            (intensity, min(peak, intensity * bandwidth)),
        ),
    ):
        if _close(found, result):
            yield Finding(code, message, advice=advice)
            return
    first, second = _numbers(found)
    message = f"It gives ({first:.6g}, {second:.6g}) for {given}; right is ({intensity:.6g}, {seconds:.6g})."
    yield Finding("wrong-values", message)


def _packed(weight: np.ndarray, width: int, source: np.ndarray) -> np.ndarray:
    """Element by element, with feature `k` taken from PyTorch's input `source[k]`."""
    panel, k, column = np.indices((-(-len(weight) // width), len(source), width))
    output = panel * width + column
    return np.where(output < len(weight), weight[output % len(weight), source[k]], 0)


_K = np.arange(13 * 13 * 32)
_CHANNELS_LAST = _K % 32 * 169 + _K // 32


def packing_cases(rng: np.random.Generator) -> Iterator[Case]:
    for width in (16, 20, int(rng.choice([8, 24, 32]))):
        weight = signed(rng, 100, len(_K))
        given = {"weight": weight, "width": width}
        yield Case(f"panels of {width} columns", (), (_packed(weight, width, _CHANNELS_LAST),), given)


def explain_packing(attempt: Attempt) -> Iterator[Finding]:
    weight, width = attempt.case.given.values()
    found, wanted = _numbers(attempt.artefact.value), attempt.case.expected[0]
    if found.shape[1:] == wanted.shape[1:] and len(found) != len(wanted):
        message = f"There are {len(found)} panels, where 100 outputs need {len(wanted)} of {width} columns."
        yield Finding("panel-count", message, advice="Round up, and add no panel when `width` divides 100.")
    if found.shape != wanted.shape:
        return
    order = "View the 5408 inputs as (32, 13, 13), and move the first of those axes to the end."
    split = "Split the outputs into (panels, width) where they stand, and then transpose."
    by_output = wanted.transpose(0, 2, 1).reshape(-1, len(_K))
    for code, message, advice, result in (
        (
            "flatten-order",
            "The inputs are still in PyTorch's order, channels first.",
            order,
            _packed(weight, width, _K),
        ),
        (
            "flatten-order",
            "The inputs are permuted the wrong way round, from channels last to channels first.",
            order,
            _packed(weight, width, np.argsort(_CHANNELS_LAST)),
        ),
        (
            "flatten-order",
            "The features' rows and columns are swapped.",
            order,
            _packed(weight, width, _K % 32 * 169 + _K // 32 % 13 * 13 + _K // 416),
        ),
        ("weight-reshaped", "The weights are reshaped into panels, but not transposed.", split, by_output),
        (
            "weight-reshaped",
            "The transposed weights are cut into panels by a reshape alone.",
            split,
            by_output.T,
        ),
    ):
        if same(found, result):
            yield Finding(code, message, advice=advice)
            return
    if same(found.transpose(0, 2, 1).reshape(-1, len(_K))[:100], by_output[:100]):
        yield Finding(
            "padding", "The columns past the 100th are not zero.", advice="`np.pad` fills with zeros."
        )
