"""04-fast-model: what is asked of the schedules of single kernels.

A case names the lanes, registers, cache and threads to schedule for, so no mark depends on the grader's CPU.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import mul

from tvm import s_tir

from course_utils.authoring import (
    Answer,
    Attempt,
    Finding,
    Given,
    Kernel,
    Placed,
    Property,
    Wrong,
    changes_program,
    lanes_of,
    outline,
    turns,
    vector_lanes,
)

from ..helpers.kernels import features_kernel
from .network import SCRATCH, stored

_BALANCE = 0.9


def block_of(attempt: Attempt, name: str) -> Placed:
    """The block that does the work of `name`, even after `decompose_reduction` has renamed it."""
    found = [p for p in attempt.kernel.blocks() if p.block.name.startswith(name) and p.block.writes]
    if not found:
        raise Wrong(Finding("block-missing", f"The schedule has no block `{name}` left."))
    return max(found, key=lambda placed: (placed.block.reduces, turns(placed)))


def _lanes(attempt: Attempt, block: str, name: str = "Contiguous lanes") -> Property:
    placed = block_of(attempt, block)
    lanes = vector_lanes(attempt.kernel, placed, name, least=2)
    axis = "the columns of a panel" if block == "dense" else "the channels"
    if lanes_of(placed) == 1:
        return replace(
            lanes, advice=f"Split {axis} of `{block}` by `lanes`, and `vectorize` the inner piece."
        )
    if "guard" not in lanes.found:
        return replace(lanes, advice=f"Only {axis} are neighbours. Vectorize the inner piece of that loop.")
    return lanes


def _one_register(attempt: Attempt, block: str) -> Property:
    lanes, found = attempt.case.given["lanes"], lanes_of(block_of(attempt, block))
    text = f"{found} lanes" if found > 1 else "no vector"
    advice = "Split by `[None, lanes]`, with the argument `lanes` last, and vectorize only the inner piece."
    return Property("Vector width", found == lanes, text, f"{lanes} lanes, which fill one register", advice)


def dense_lanes(attempt: Attempt) -> Property:
    lanes = _lanes(attempt, "dense")
    return replace(_one_register(attempt, "dense"), name=lanes.name) if lanes.ok else lanes


def _loops_around(kernel: Kernel | None, name: str) -> list[tuple[int | None, str]]:
    placed = kernel.find(name) if kernel else None
    return [(loop.extent, loop.kind) for loop in placed.loops] if placed else []


def channels_last(attempt: Attempt) -> Iterator[Property]:
    yield replace(_lanes(attempt, "conv"), weight=2)
    yield _one_register(attempt, "conv")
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
    before = outline(features_kernel(attempt.case.given["batch"])).kernel
    for name in ("bias", "relu", "pool"):
        if _loops_around(attempt.kernel, name) != _loops_around(before, name):
            advice = "This exercise is about `conv` alone. The others get their turn in the next one."
            yield Property("Other blocks", False, f"`{name}` changed", "them left as they were", advice)


def _reader_advice(sch: s_tir.Schedule) -> str:
    """Which block reads `conv` depends on what has been inlined so far."""
    kernel = outline(sch).kernel
    blocks = [placed.block for placed in kernel.blocks()] if kernel else []
    readers = [b.name for b in blocks if any(access.buffer == "conv" for access in b.reads)]
    between = [block.name for block in blocks if block.name in ("bias", "relu")]
    if reader := next((name for name in readers if name in between), None):
        names = " and ".join(f"`{name}`" for name in between)
        return f"`conv` is read by `{reader}`, and not by `pool`. Inline {names} first."
    return "Choose a loop that stands around every block that reads the moved one."


def call_fuse_features(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    """Once `conv` is under `pool`, neither nest is what it was."""
    try:
        answer(sch, given["lanes"])
    except Exception as error:
        is_moved = any(step.kind.name == "ComputeAt" for step in sch.trace.insts)
        if "'compute-at'" in str(error) and "all the consumer(s)" in str(error):
            message = (
                "A block was moved under a loop, but the block that reads it still stands outside that loop."
            )
            raise Wrong(Finding("consumer-outside", message, advice=_reader_advice(sch))) from error
        if is_moved and "values to unpack" in str(error):
            message = f"After `compute_at`, a block has another number of loops ({error})."
            advice = (
                "They include those of `pool` around it. Count from the end, as in `*_, c, dy, dx = ...`."
            )
            raise Wrong(Finding("loop-count", message, advice=advice)) from error
        raise


def fused(attempt: Attempt) -> Iterator[Property]:
    kernel, pool = attempt.kernel, {loop.var for loop in block_of(attempt, "pool").loops}
    for names, title, advice, weight in (
        (("bias", "relu"), "Bias and ReLU", "`compute_inline` puts a block into the one that reads it.", 1),
        (("conv",), "Convolution", "`compute_at` moves it under a loop of `pool`.", 2),
    ):
        blocks = [p for p in kernel.blocks() if p.block.name.startswith(names) and p.block.writes]
        kept, largest = max(
            ((stored(kernel, p)[0], p) for p in blocks), key=lambda e: e[0], default=(0, None)
        )
        found = f"{kept:,} values stored at a time" if kept else "nothing stored"
        if largest and len(names) > 1:
            found += f" by `{largest.block.name}`"
        if largest and pool.intersection(loop.var for loop in largest.loops):
            advice = "It stands under a loop of `pool`, but one turn of that needs too much. Go further in."
        yield Property(title, kept <= SCRATCH, found, f"at most {SCRATCH:,} (32 KB)", advice, weight)
    lanes, steps = _lanes(attempt, "conv", "Lanes of `conv`"), attempt.steps
    if "ComputeAt" in steps and "Vectorize" in steps and lanes.found.startswith("no vectorized"):
        advice = (
            "`compute_at` gives a block new, plain loops. Fetch them afterwards, and vectorize the channels."
        )
        lanes = replace(lanes, advice=advice)
    yield lanes
    yield _lanes(attempt, "pool", "Lanes of `pool`")


def _balance(tasks: int, threads: int) -> float:
    return tasks / (-(-tasks // threads) * threads)


def call_spread(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    answer(sch, list(sch.get_loops("dense"))[: given["loops"]], given["threads"])
    if not any(changes_program(step.kind.name) for step in sch.trace.insts):
        advice = "If no choice reaches 90%, fuse all of `loops`. Either way, call `parallel` on the result."
        raise Wrong(Finding("not-parallel", "Your function made no loop parallel.", advice=advice))


def threaded(attempt: Attempt) -> Iterator[Property]:
    dense, given = block_of(attempt, "dense"), attempt.case.given
    loops = [loop for loop in dense.loops if loop.extent != 1 or loop.kind == "parallel"]
    parallel = [loop for loop in loops if loop.kind == "parallel"]
    is_first = len(parallel) == 1 and parallel[0] is loops[0]
    found = "the outermost" if is_first else ", ".join(f"`{loop.var}`" for loop in parallel) or "none"
    advice = "Each start of a parallel loop wakes the threads, so have one, with nothing around it."
    if not parallel:
        advice = "Call `parallel` on the loop that `fuse` returns, also when no choice reaches 90%."
    yield Property("Parallel loop", is_first, found, "one, the outermost", advice)

    sizes, threads = [axis.extent or 1 for axis in dense.block.axes[: given["loops"]]], given["threads"]
    counts = list(accumulate(sizes, mul))
    enough = next((count for count in counts if _balance(count, threads) >= _BALANCE), counts[-1])
    tasks = (parallel[0].extent or 1) if parallel else 1
    share, is_reached = _balance(tasks, threads), _balance(enough, threads) >= _BALANCE
    found = f"{tasks} for {threads} threads, which are busy {share:.1%} of the time"
    wanted = (
        f"at least {_BALANCE:.0%}" if is_reached else f"all {enough}, since no fewer reach {_BALANCE:.0%}"
    )
    advice = "`fuse` the next loop in as well: the turns are the product of the fused loops' extents."
    is_whole = tasks in counts or tasks > counts[-1] or not is_first
    if not is_whole:
        wanted = f"{enough}, from fusing whole loops of {' × '.join(map(str, sizes))}"
        advice = "Take the loops whole and in their order. `parallel` deals out the turns by itself."
    is_enough = is_whole and (tasks >= enough or share >= _BALANCE)
    yield Property("Turns", is_enough, found, wanted, advice, weight=2)

    wanted = f"{enough}, which keep {threads} threads busy {_balance(enough, threads):.1%} of the time"
    needed = sizes[: counts.index(enough) + 1]
    advice = f"The outermost loop's {enough} turns are enough by themselves, so stop there."
    if len(needed) > 1:
        product = f"{' × '.join(map(str, needed))} = {enough}"
        advice = f"The turns are the product of all the extents so far. {product} is enough, so stop there."
    if _balance(enough, threads) == _BALANCE:
        advice += f" Exactly {_BALANCE:.0%} counts as enough."
    if tasks > counts[-1]:
        wanted, advice = f"at most the {counts[-1]} of `loops`", "Fuse only the loops that you are given."
    found = f"{tasks} turns in parallel" if parallel else "no parallel loop"
    yield Property("No more than needed", bool(parallel) and tasks <= enough, found, wanted, advice)
