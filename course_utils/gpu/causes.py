"""The mistakes that show in a PrimFunc's loops. Some are harmless at times, and only explain a fault."""

from dataclasses import replace

from course_utils.diagnose.errors import explain
from course_utils.diagnose.schedule_rules import unknown_axis
from course_utils.gpu.places import Places
from course_utils.ir.device_code import Apply, Body, Store, within
from course_utils.ir.loops import Block, Buffer, Kernel, Loop, Placed, place
from course_utils.report import Finding

_BIND = '`sch.bind(loop, "blockIdx.x")` and `sch.bind(loop, "threadIdx.x")`'
_AXES = {f"{kind}.{axis}" for kind in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"} | {"vthread"}


def _bound(placed: Placed) -> list[Loop]:
    return [loop for loop in placed.loops if "Idx." in loop.thread]


def _writers(kernel: Kernel, buffer: str) -> list[Placed]:
    return [p for p in kernel.blocks() if p.block.stores(buffer)]


def _named(block: Block) -> str:
    return f"block `{block.name}`" if block.name else f"the store to `{block.writes[0].buffer}`"


def _nests(kernel: Kernel) -> list[list[Placed]]:
    """The blocks that store, for each outermost loop."""
    return [[p for p in place((nest,), ()) if p.block.writes] for nest in kernel.body]


def always_wrong(kernel: Kernel, places: Places) -> Finding | None:
    return _parallel_loop(kernel, places) or _unknown_axis(kernel, places)


def _unknown_axis(kernel: Kernel, places: Places) -> Finding | None:
    for placed in kernel.blocks():
        for loop in (loop for loop in placed.loops if loop.thread and loop.thread not in _AXES):
            return unknown_axis(
                loop.thread, places.of_binding(loop.thread) or places.of_lines(placed.block.line)
            )
    return None


def _parallel_loop(kernel: Kernel, places: Places) -> Finding | None:
    for placed in kernel.blocks():
        if any(loop.kind == "parallel" for loop in placed.loops):
            return Finding(
                "parallel-on-gpu",
                f"A loop around {_named(placed.block)} is marked `parallel`, which means a CPU's threads. "
                "It gives a GPU's threads no work.",
                places.of_kind("Parallel") or places.of_lines(placed.block.line),
                f"Leave out `parallel`, and bind the loop instead: {_BIND}.",
            )
    return None


def not_on_the_gpu(kernel: Kernel, buffer: str, places: Places) -> Finding:
    """`buffer` is written or kept outside all kernels."""
    if not any(map(_bound, kernel.blocks())):
        of = "" if kernel.name == "main" else f" of `{kernel.name}`"
        return Finding(
            "nothing-bound",
            f"No loop{of} is bound to blocks or threads, so there is no kernel for a GPU to launch.",
            advice=f"Split a loop over the output, and bind its parts: {_BIND}.",
        )
    outside = [p.block for p in kernel.blocks() if p.block.writes and not _bound(p)]
    for init in (p for p in _writers(kernel, buffer) if p.block.name.endswith("_init") and _bound(p)):
        if all(
            other.path[:1] != init.path[:1]
            for other in _writers(kernel, buffer)
            if other.block is not init.block
        ):
            return Finding(
                "init-in-own-kernel",
                f"Block `{init.block.name}` stands before all the bound loops, so it is a kernel of its "
                f"own. But `{buffer}`, which it zeroes, lasts only as long as one kernel.",
                places.of_kind("DecomposeReduction"),
                "Give `decompose_reduction` the outermost reduction loop.",
            )
    axes = [{loop.thread[:-2] for placed in nest for loop in _bound(placed)} for nest in _nests(kernel)]
    is_tvms = places.of_buffer(buffer) or all(own.name != buffer for own in kernel.buffers)
    users = sum(any(p.block.loads(buffer) or p.block.stores(buffer) for p in nest) for nest in _nests(kernel))
    if not outside and is_tvms and users <= 1 and {"threadIdx"} in axes:
        return Finding(
            "no-block-loop",
            "A kernel has a loop that is bound to threads, but none bound to blocks around it. TVM then puts "
            f"the memory that its threads work in, here `{buffer}`, outside the kernel.",
            advice='Bind an outer loop to "blockIdx.x". If there is none, `sch.add_unit_loop` makes one.',
        )
    block = next((b for b in outside if b.writes[0].buffer == buffer), outside[0] if outside else None)
    touched = [buffer, *(access.buffer for access in (block.reads if block else ()))]
    is_init = block is not None and block.name.endswith("_init")
    for cache in () if is_init else kernel.buffers:
        if cache.name in touched and cache.scope != "global":
            return _unattached(cache, block, cache.name == buffer, places)
    name = _named(block) if block else f"the store to `{buffer}`"
    where = places.of_lines(block.line if block else 0) or places.of_buffer(buffer)
    advice = "Bind its loops too, or inline it, or move it under a bound loop of another block."
    if is_init:
        where = places.of_kind("DecomposeReduction")
        advice = "Call `decompose_reduction` last, with the outermost reduction loop."
    message = f"No loop around {name} is bound to blocks or threads, so it is part of no kernel."
    return Finding("unbound-block", message, where, advice)


def _unattached(cache: Buffer, outside: Block | None, is_filled_outside: bool, places: Places) -> Finding:
    owner = "thread" if cache.scope == "local" else "block of threads"
    start = f"`{cache.name}` is in {cache.scope} memory, which belongs to one {owner}, but it is"
    if cache.name.endswith((f"_{cache.scope}", "_local")) or places.of_buffer(cache.name):
        done, other = ("filled", "uses") if is_filled_outside else ("read", "fills")
        step = "compute_at" if is_filled_outside else "reverse_compute_at"
        message = f"{start} {done} outside the kernel that {other} it, for the whole array at once."
        advice = f"Attach the copying block under a loop of that kernel, with `{step}`."
        return Finding("unattached-cache", message, places.of_buffer(cache.name), advice)
    message = f"{start} made outside the loops that are bound to blocks and threads."
    advice = f"Move the line that makes `{cache.name}` inside those loops."
    if cache.shape == (1,) and cache.scope == "local":
        advice += (
            " In TVMScript a plain assignment makes such a variable; a constant can go before the PrimFunc."
        )
    return Finding("unattached-cache", message, places.of_lines(outside.line if outside else 0), advice)


def loop_on_the_host(kernel: Kernel, places: Places) -> Finding | None:
    for nest in _nests(kernel):
        for placed in filter(_bound, nest):
            outside = placed.loops[: placed.loops.index(_bound(placed)[0])]
            if loop := next((loop for loop in outside if loop.extent != 1 and not loop.thread), None):
                return Finding(
                    "loop-on-the-host",
                    f"The loop `{loop.var}` stands outside the bound loops around {_named(placed.block)}, so "
                    "the CPU runs it, and launches the kernel anew for each of its steps.",
                    places.of_lines(placed.block.line),
                    "Bind that loop to `blockIdx`, or `fuse` it with one that is, or `reorder` it inside.",
                )
    return None


def lanes_collide(kernel: Body, places: Places) -> Finding | None:
    for store in within(kernel, Store):
        index, value = (
            isinstance(part, Apply) and part.op == "Broadcast" for part in (store.index, store.value)
        )
        if index and not value:
            return Finding(
                "lanes-collide",
                f"`{store.memory.name}` is filled under a vectorized loop, and all the lanes write one "
                "element of it, so only one lane's value is kept.",
                places.of_buffer(store.memory.name, "ComputeAt") or places.of_lines(store.line),
                "Fill it under a loop outside the vectorized one, or do not vectorize that loop.",
            )
    return None


def refusal(error: Exception, kernel: Kernel, places: Places) -> Finding:
    """Explains an error that one of TVM's passes raised."""
    finding = explain(error)
    if finding.code != "barrier-needed-in-branch":
        return finding
    if not places.is_a_schedule:
        suspects = [
            block.line
            for block in (placed.block for placed in kernel.blocks())
            for access in (*block.reads, *block.writes)
            if access.conditional and kernel.buffer(access.buffer).scope.startswith("shared")
        ]
        return replace(finding, where=places.of_lines(*suspects))
    return replace(
        finding,
        message="TVM needs a barrier at a place that stands under a condition, such as the guard that an "
        "uneven split leaves, and it puts none there.",
        advice="Try factors that divide, or attach the shared buffer's block under another loop.",
    )


def unrolled_reduction(places: Places) -> Finding:
    return Finding(
        "unrolled-reduction",
        "A sum across threads stands inside an unrolled loop, which TVM cannot compile.",
        places.of_kind("Unroll") or places.of_kind("Annotate"),
        "Leave that loop as a loop, or bind it. The loops inside the sum may be unrolled.",
    )


def global_inside(buffer: str, places: Places) -> Finding:
    return Finding(
        "global-inside-kernel",
        f"`{buffer}` is in global memory, and is allocated inside a kernel, which a GPU cannot do.",
        places.of_buffer(buffer, "ComputeAt", "ReverseComputeAt"),
        'Give it the scope "shared" or "local", as with `sch.set_scope(block, 0, "local")`.',
    )


def odd_binding(kernel: Kernel, places: Places) -> Finding | None:
    """A way of binding loops that TVM accepts, and that nearly always goes wrong."""
    return (
        _bound_twice(kernel, places) or _copy_across_blocks(kernel, places) or _extents_differ(kernel, places)
    )


def _copy_across_blocks(kernel: Kernel, places: Places) -> Finding | None:
    for nest in _nests(kernel):
        for writer in (p for p in nest if kernel.buffer(p.block.writes[0].buffer).scope != "global"):
            buffer = writer.block.writes[0].buffer
            readers = [p for p in nest if p.block.loads(buffer)]
            for loop in (loop for loop in _bound(writer) if "block" in loop.thread and loop.extent != 1):
                if any(loop.var not in {other.var for other in reader.loops} for reader in readers):
                    return Finding(
                        "copy-across-blocks",
                        f"A loop that fills `{buffer}` is bound to `{loop.thread}`. Each block has "
                        "a copy of its own, and so gets only a part of what it reads.",
                        places.of_binding(loop.thread, loop.extent, last=True),
                        "Share it out among the threads of one block: bind its loops to `threadIdx` only.",
                    )
    return None


def _bound_twice(kernel: Kernel, places: Places) -> Finding | None:
    """A copy into shared memory may stand under a thread's loop and bind its own, but nothing else may."""
    for placed in kernel.blocks():
        if any(kernel.buffer(access.buffer).scope == "global" for access in placed.block.writes):
            axes = [loop.thread for loop in _bound(placed) if loop.extent != 1]
            for axis in (axis for axis in axes if axes.count(axis) > 1):
                return Finding(
                    "bound-twice",
                    f"Two loops around {_named(placed.block)}, one inside the other, are both bound to "
                    f"`{axis}`. They then always have the same value, so most pairs of steps never run.",
                    places.of_binding(axis, last=True) or places.of_lines(placed.block.line),
                    "`fuse` the two and bind the result, or bind one of them to another axis.",
                )
    return None


def _extents_differ(kernel: Kernel, places: Places) -> Finding | None:
    for nest in _nests(kernel):
        seen: dict[str, dict[int | None, Block]] = {}
        for placed in reversed(nest):
            for loop in _bound(placed):
                seen.setdefault(loop.thread, {}).setdefault(loop.extent, placed.block)
        for thread, blocks in seen.items():
            if len(blocks) > 1:
                (usual, other), (odd, one), *_ = blocks.items()
                return Finding(
                    "extents-differ",
                    f"`{thread}` is bound to a loop of {odd} steps around {_named(one)}, and to one of "
                    f"{usual} around {_named(other)}. A kernel is launched with one number for each axis.",
                    places.of_binding(thread, odd) or places.of_lines(one.line),
                    f"Give both loops one extent: `sch.split(loop, [None, {usual}])`, and bind the inner "
                    "part. That also covers a tile which is longer, as one with a border is.",
                )
    return None


def cooperative_local(kernel: Kernel, buffer: str, places: Places) -> Finding | None:
    """A local buffer that is filled under a thread's loop which its reader is not under."""
    if not any(b.name == buffer and b.scope == "local" for b in kernel.buffers):
        return None
    readers = [p for p in kernel.blocks() if p.block.loads(buffer)]
    for writer in _writers(kernel, buffer):
        own = {loop.var for loop in _bound(writer) if loop.thread.startswith("thread")}
        if any(own - {loop.var for loop in reader.loops} for reader in readers):
            return Finding(
                "cooperative-local",
                f"The threads share the work of filling `{buffer}`, but it is in local memory: each "
                "thread has a copy of its own, and sees only the part that it wrote.",
                places.of_buffer(buffer) or places.of_lines(writer.block.line),
                'Give it the scope "shared". Or keep it local, and bind none of the loops that fill it.',
            )
    return None


def shared_by_mistake(kernel: Kernel, buffer: str, places: Places) -> Finding | None:
    """Why several threads of a scheduled kernel write one element of `buffer`."""
    for nest in _nests(kernel):
        axes = {loop.thread: (loop, placed) for placed in nest for loop in _bound(placed) if loop.extent != 1}
        writers = [placed for placed in nest if placed.block.name and placed.block.writes[0].buffer == buffer]
        for writer in writers:
            block = writer.block
            for loop in _bound(writer) if not block.has_init else ():
                if any(block.axes[cover.axis].kind == "reduce" for cover in writer.covers(loop)):
                    return Finding(
                        "decomposed-across-threads",
                        f"The threads along `{loop.thread}` each add their terms straight into `{buffer}`. "
                        "TVM combines threads' sums only for a block that still has its `T.init()`.",
                        places.of_kind("DecomposeReduction"),
                        "Leave out `decompose_reduction` where a reduction loop is bound to threads.",
                    )
        for writer in writers[::-1] if kernel.buffer(buffer).scope == "global" else ():
            for axis in sorted(axes.keys() - {loop.thread for loop in writer.loops}):
                loop, other = axes[axis]
                where, made = places.of_binding(axis), other.block.writes[0].buffer
                advice = f"Bind one of its loops to `{axis}` too, or use only the axes that it has."
                if writer.block.loads(made) and kernel.buffer(made).scope == "local":
                    where = places.of_buffer(made, "ReverseComputeAt")
                    advice = f"Attach it under the loop that is bound to `{axis}`, with `reverse_compute_at`."
                return Finding(
                    "not-shared-out",
                    f"`{axis}` is bound around {_named(other.block)} but not around {_named(writer.block)}, "
                    f"so all {loop.extent} along that axis repeat all of that block's work.",
                    where,
                    advice,
                )
    return None
