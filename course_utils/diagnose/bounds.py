"""Finds accesses outside a buffer. Compiled code does not check, so their only symptom is stray numbers,
and an answer that has one could pass by luck on one run and fail on the next."""

from collections.abc import Mapping
from math import prod

import numpy as np

from course_utils.diagnose.locate import Located
from course_utils.diagnose.places import block_place
from course_utils.ir.index import evaluate, is_known
from course_utils.ir.loops import Block, Kernel, Loop, Placed
from course_utils.ir.outline import Outline
from course_utils.report import Finding

_MOST_LOOPS = 12
_MOST_ITERATIONS = 1 << 18


def out_of_bounds(outline: Outline, lines: Mapping[str, str]) -> Located | None:
    graph = outline.graph
    calls = (
        [(node.name, node.callee) for node in graph.calls if node.kind == "kernel"]
        if graph
        else [("", outline.entry)]
    )
    for node, kernel in ((node, outline.kernels[name]) for node, name in calls if name in outline.kernels):
        for placed in kernel.blocks():
            if message := _stray_access(kernel, placed):
                advice = "Check which index goes with that axis, and how far that index runs."
                where = block_place(kernel, placed.block, node, lines)
                return Located(Finding("out-of-bounds", message, where, advice), node)
    return None


def _stray_access(kernel: Kernel, placed: Placed) -> str:
    """Tries every iteration of a small nest, and each loop of a large one at its two ends. Those iterations
    really happen, so there are no false alarms."""
    loops = [loop for loop in placed.loops if loop.extent != 1]
    known: set[str] = set()
    for node in (*placed.path, placed.block):
        if isinstance(node, Loop) and node.extent and node.extent > 0 and is_known(node.start, known):
            known.add(node.var)
        elif isinstance(node, Block) and node.where is None:
            known.update(axis.name for axis in node.axes if is_known(axis.binding, known))
        else:
            return ""
    if len(loops) > _MOST_LOOPS:
        return ""
    extents = [min(loop.extent or 1, 1 << 62) for loop in loops]
    is_small = prod(extents) <= _MOST_ITERATIONS
    steps = np.meshgrid(*(np.arange(n) if is_small else [0, n - 1] for n in extents), sparse=True)
    values = placed.at({loop.var: step for loop, step in zip(loops, steps, strict=True)})
    for verb, accesses in (("read", placed.block.reads), ("written", placed.block.writes)):
        for access in (access for access in accesses if is_known(access.guard, known)):
            shape = kernel.buffer(access.buffer).shape
            for axis, (index, size) in enumerate(zip(access.indices, shape, strict=False)):
                if isinstance(size, int) and is_known(index, known):
                    reached = np.ravel(np.where(evaluate(access.guard, values), evaluate(index, values), 0))
                    if len(outside := reached[(reached < 0) | (reached >= size)]):
                        return (
                            f"`{access.buffer}` is {verb} out of bounds: it has shape {shape}, "
                            "and the index of "
                            f"its axis {axis} reaches {outside[np.abs(outside).argmax()]}."
                            + " Its condition lets that index through."
                            * access.conditional
                        )
    return ""
