"""Whether the lanes of a statement's vectors are neighbours in memory. This is the same on every CPU."""

import numpy as np

from course_utils.ir.index import evaluate, variables
from course_utils.ir.loops import Kernel, Loop, Placed
from course_utils.report import Property

_SAMPLED_VECTORS, _MOST_LANES = 256, 4096


def lane_step(kernel: Kernel, placed: Placed, loop: Loop) -> dict[str, int | None]:
    """Says how far apart a loop's lanes lie in each buffer that a block touches, or None if unevenly."""
    # The first vector alone would not show those that run over the end of a row.
    rng = np.random.default_rng(0)
    iteration = {v.var: rng.integers(v.extent or 1, size=(_SAMPLED_VECTORS, 1)) for v in placed.loops}
    lanes = np.arange(min(loop.extent or 2, _MOST_LANES))
    values = placed.at({**iteration, loop.var: lanes})
    steps: dict[str, int | None] = {}
    for access in (*placed.block.writes, *placed.block.reads):
        offsets = np.zeros((_SAMPLED_VECTORS, len(lanes)), dtype=np.int64)
        for size, index in zip(kernel.buffer(access.buffer).shape, access.indices, strict=False):
            offsets = offsets * (size if isinstance(size, int) else 1024) + evaluate(index, values)
        gaps = np.unique(np.diff(offsets))
        step = int(gaps[0]) if len(gaps) == 1 else 0 if len(gaps) == 0 else None
        if steps.get(access.buffer, 0) in (0, 1):
            steps[access.buffer] = step
    return steps


def contiguous_lanes(
    kernel: Kernel, placed: Placed, least: int = 4, name: str = "Contiguous lanes"
) -> Property:
    """A vectorized loop of `least` or more lanes: in each buffer, neighbours or one shared element."""
    wanted = f"a vectorized loop of {least} or more lanes that are neighbours in every buffer"
    advice = "Vectorize a loop that moves only along the last axis of the buffers."
    loop = next(
        (loop for loop in reversed(placed.loops) if loop.kind == "vectorized" and loop.extent != 1), None
    )
    if loop is None:
        if any(loop.kind == "vectorized" for loop in placed.loops):
            return Property(name, False, "a vector of one lane", wanted, "Vectorize a longer loop.")
        # A statement outside any block goes by the buffer that it writes.
        statement = placed.block.name or next((access.buffer for access in placed.block.writes), "")
        return Property(name, False, f"no vectorized loop around `{statement}`", wanted, advice)
    if placed.block.where is not None and loop.var in variables(placed.block.where):
        advice = "Under such a guard TVM runs the lanes one by one. Split by a factor that divides."
        return Property(name, False, f"{loop.extent} lanes under a `T.where` guard", wanted, advice)
    apart = [
        f"{'unevenly spaced' if step is None else f'{step} elements apart'} in `{buffer}`"
        for buffer, step in lane_step(kernel, placed, loop).items()
        if step not in (0, 1)
    ]
    found = f"{loop.extent} lanes, {' and '.join(apart) or 'all neighbours'}"
    return Property(name, not apart and (loop.extent or 0) >= least, found, wanted, advice)


def vector_lanes(kernel: Kernel, placed: Placed, name: str, least: int = 4) -> Property:
    """`contiguous_lanes`, for vectors that are written out (`C[i, 0:16]`) as well as for vectorized loops."""
    looped = contiguous_lanes(kernel, placed, least, name)
    lanes = max((access.lanes for access in placed.block.writes), default=1)
    if lanes == 1:
        return looped
    apart = [a for a in (*placed.block.writes, *placed.block.reads) if a.lanes > 1 and a.stride != 1]
    spacing = f"{apart[0].stride} elements apart in `{apart[0].buffer}`" if apart else "all neighbours"
    return Property(
        name, lanes >= least and not apart, f"{lanes} lanes, {spacing}", looped.wanted, looped.advice
    )
