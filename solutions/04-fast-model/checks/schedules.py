"""What the exercises on schedules share, and the two that schedule the features' kernel.

A case names the lanes, registers, cache and threads to schedule for, so no mark depends on the grader's CPU.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from tvm import s_tir, tirx

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Kernel,
    Layer,
    Placed,
    Property,
    Scheduled,
    Wrong,
    case,
    exercise,
    explained,
    layers,
    outline,
    vector_lanes,
)
from course_utils.render.charts import duration

from ..helpers.kernels import features_kernel

#: Each kind of CPU has so many lanes in a register, and so many registers.
UNITS = {"AVX2": (8, 16), "AVX-512": (16, 32), "NEON": (4, 32)}
#: A scratch buffer of up to this many float32 values (32 KB) stays in the nearest cache.
SCRATCH = 8192


def _blocks(kernel: Kernel, *names: str) -> list[Placed]:
    """Gives the blocks of these names, with those that primitives have made from them."""
    return [
        placed for placed in kernel.blocks() if placed.block.name.startswith(names) and placed.block.writes
    ]


def block_of(attempt: Attempt, name: str) -> Placed:
    """Gives the block that does most of the work of `name`, however the schedule has divided it."""
    if not (found := _blocks(attempt.kernel, name)):
        raise Wrong(Finding("block-missing", f"The schedule has no block `{name}` left."))
    return max(found, key=lambda placed: (placed.block.reduces, placed.turns))


def contiguous(attempt: Attempt, block: str, name: str = "Contiguous lanes") -> Property:
    placed = block_of(attempt, block)
    lanes = vector_lanes(attempt.kernel, placed, name, least=2)
    axis = "the columns of a panel" if block == "dense" else "the channels"
    if placed.lanes == 1:
        return replace(
            lanes, advice=f"Split {axis} of `{block}` by `lanes`, and `vectorize` the inner piece."
        )
    if "guard" not in lanes.found:
        return replace(lanes, advice=f"Only {axis} are neighbours. Vectorize the inner piece of that loop.")
    return lanes


def one_register(attempt: Attempt, block: str, name: str = "Vector width") -> Property:
    lanes, found = attempt.case.given["lanes"], block_of(attempt, block).lanes
    text = f"{found} lanes" if found > 1 else "no vector"
    advice = "Split by `[None, lanes]`, with the argument `lanes` last, and vectorize only the inner piece."
    return Property(name, found == lanes, text, f"{lanes} lanes, which fill one register", advice)


def speed(attempt: Attempt, terms: int) -> Iterator[str]:
    """Times a kernel that has this many useful multiply-adds for each image."""
    seconds, operations = attempt.time(0.03), 2 * terms * attempt.case.given["batch"]
    yield (
        f"Not marked: for {attempt.case.label}, one run took {duration(seconds)} on one thread of this "
        f"machine, which is {operations / seconds / 1e9:.3g} GFLOP/s of useful operations."
    )


_FEATURES = (
    Layer("the convolution", lambda x, w: torch.conv2d(x, w.permute(2, 0, 1)[:, None]), (0, 1)),
    layers.bias(inputs=("the convolution", 2), axes=layers.IMAGE_AXES),
    layers.relu(),
    layers.max_pool(),
    Layer("channels last", lambda x: x.permute(0, 2, 3, 1), axes=("image", "row", "column", "channel")),
)


def _features_cases(draw: Draw) -> Iterator[Case]:
    for batch, (name, (lanes, _)) in zip((4, 3, 1), UNITS.items(), strict=True):
        inputs = draw.signed(batch, 1, 28, 28), draw.signed(3, 3, 32), draw.signed(32)
        label = f"{lanes} lanes ({name}), batch {batch}"
        yield case(*inputs, label=label, expected=_FEATURES, batch=batch, lanes=lanes)
    # A split may be too short for a batch, or store too much of it. That shows with nothing run.
    yield case(label="a batch of 4096", batch=4096, lanes=4)


_features_exercise = partial(
    exercise,
    secret_cases=lambda draw: [one for one in _features_cases(draw) if one.inputs][-1:],
    notes=partial(speed, terms=26 * 26 * 32 * 9),
)


def _start(given: Given) -> tirx.PrimFunc:
    return features_kernel(given["batch"])


def _loops_around(kernel: Kernel | None, name: str) -> list[tuple[int | None, str]]:
    placed = kernel.find(name) if kernel else None
    return [(loop.extent, loop.kind) for loop in placed.loops] if placed else []


def _vectorized(attempt: Attempt) -> Iterator[Property]:
    yield replace(contiguous(attempt, "conv"), weight=2)
    yield one_register(attempt, "conv")
    conv = block_of(attempt, "conv")
    innermost = [loop for loop in conv.loops if loop.extent != 1][-1]
    is_outside = innermost.kind == "vectorized"
    is_window = any(conv.block.axes[cover.axis].kind == "reduce" for cover in conv.covers(innermost))
    found = "a loop over the window" if is_window else f"`{innermost.var}`"
    yield Property(
        "Loop order",
        is_outside,
        "the lanes innermost" if is_outside else f"{found} innermost",
        "the vectorized loop innermost, inside the window's loops",
        "`reorder` takes the loops from the outermost to the innermost.",
    )
    before = outline(_start(attempt.case.given)).kernel
    for name in ("bias", "relu", "pool"):
        if _loops_around(attempt.kernel, name) != _loops_around(before, name):
            advice = "This exercise is about `conv` alone. The others get their turn in the next one."
            yield Property("Other blocks", False, f"`{name}` changed", "them left as they were", advice)


_WITH_LANES = Scheduled(_start, lambda answer, sch, given: answer(sch, given["lanes"]))
channels_last = _features_exercise(_WITH_LANES, structure=_vectorized)(_features_cases)


def _why_not_fused(sch: s_tir.Schedule, error: Exception) -> Finding | None:
    if "'compute-at'" in str(error) and "all the consumer(s)" in str(error):
        # Which block reads `conv` depends on what has been inlined so far.
        kernel = outline(sch).kernel
        between = [p.block for p in kernel.blocks() if p.block.name in ("bias", "relu")] if kernel else []
        advice = "Choose a loop that stands around every block that reads the moved one."
        if readers := [block.name for block in between if any(read.buffer == "conv" for read in block.reads)]:
            names = " and ".join(f"`{block.name}`" for block in between)
            advice = f"`conv` is read by `{readers[0]}`, and not by `pool`. Inline {names} first."
        message = (
            "A block was moved under a loop, but the block that reads it still stands outside that loop."
        )
        return Finding("consumer-outside", message, advice=advice)
    if "values to unpack" in str(error) and any(step.kind.name == "ComputeAt" for step in sch.trace.insts):
        message = f"After `compute_at`, a block has another number of loops ({error})."
        advice = "They include those of `pool` around it. Count from the end, as in `*_, c, dy, dx = ...`."
        return Finding("loop-count", message, advice=advice)
    return None


def _fuse(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    with explained(partial(_why_not_fused, sch)):
        answer(sch, given["lanes"])


def _fused(attempt: Attempt) -> Iterator[Property]:
    kernel, pool = attempt.kernel, {loop.var for loop in block_of(attempt, "pool").loops}
    for names, title, advice, weight in (
        (("bias", "relu"), "Bias and ReLU", "`compute_inline` puts a block into the one that reads it.", 1),
        (("conv",), "Convolution", "`compute_at` moves it under a loop of `pool`.", 2),
    ):
        sizes = [(kernel.stored(placed)[0], placed) for placed in _blocks(kernel, *names)]
        kept, largest = max(sizes, key=lambda entry: entry[0], default=(0, None))
        found = f"{kept:,} values stored at a time" if kept else "nothing stored"
        if largest and len(names) > 1:
            found += f" by `{largest.block.name}`"
        if largest and pool.intersection(loop.var for loop in largest.loops):
            advice = "It stands under a loop of `pool`, but one turn of that needs too much. Go further in."
        yield Property(title, kept <= SCRATCH, found, f"at most {SCRATCH:,} (32 KB)", advice, weight)
    lanes, steps = contiguous(attempt, "conv", "Lanes of `conv`"), attempt.steps
    if "ComputeAt" in steps and "Vectorize" in steps and lanes.found.startswith("no vectorized"):
        advice = (
            "`compute_at` gives a block new, plain loops. Fetch them afterwards, and vectorize the channels."
        )
        lanes = replace(lanes, advice=advice)
    yield lanes
    yield contiguous(attempt, "pool", "Lanes of `pool`")


fuse_features = _features_exercise(Scheduled(_start, _fuse), structure=_fused)(_features_cases)
