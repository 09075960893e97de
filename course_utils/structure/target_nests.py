"""Describes a wanted loop nest by its structure, so that the students' package holds no schedule.

target(loop({"rows": 8}, loop({"rows": 4, "columns": 2}, block("C", "rows columns"), kind="vectorized")))
"""

from math import prod
from typing import cast, get_args

from course_utils.ir.index import Index, Op
from course_utils.ir.loops import Axis, Block, Kernel, Loop, LoopKind

#: What a loop covers, its kind or its thread axis, and its body.
Nest = tuple[dict[str, int], str, tuple["Nest | Block", ...]]


def loop(covers: dict[str, int], *body: Nest | Block, kind: LoopKind = "serial", thread: str = "") -> Nest:
    """A loop over this many steps of each of these axes; several axes mean that it is fused.

    `thread` is what it is bound to, such as `threadIdx.x`.
    """
    return covers, thread or kind, body


def nest(extents: dict[str, int], *body: Nest | Block) -> Nest:
    """A serial loop for each of these axes, the first outermost."""
    (axis, extent), *inner = extents.items()
    return loop({axis: extent}, *((nest(dict(inner), *body),) if inner else body))


def block(name: str, spatial: str, reduce: str = "", has_init: bool = False) -> Block:
    """A block with its axes' names, apart by spaces, in the block's own order. Messages use these names."""
    if twice := set(spatial.split()) & set(reduce.split()):
        raise ValueError(
            f"`{twice.pop()}` is among the block's spatial axes and its reduction axes. Name it once."
        )
    axes = [Axis(axis, None, "spatial", 0) for axis in spatial.split()]
    return Block(
        name, (*axes, *(Axis(axis, None, "reduce", 0) for axis in reduce.split())), has_init=has_init
    )


def target(*body: Nest | Block) -> Kernel:
    taken: list[str] = []

    def build(node: Nest | Block, around: tuple[tuple[str, dict[str, int]], ...]) -> Loop | Block:
        if isinstance(node, Block):
            return Block(node.name, tuple(_bind(axis, around) for axis in node.axes), has_init=node.has_init)
        covers, kind, inside = node
        stem = "_".join(covers)
        var = f"{stem}_{taken.count(stem)}"
        taken.append(stem)
        parts = tuple(build(part, (*around, (var, covers))) for part in inside)
        if kind in get_args(LoopKind):
            return Loop(var, prod(covers.values()), cast(LoopKind, kind), parts)
        return Loop(var, prod(covers.values()), "thread", parts, thread=kind)

    return Kernel("target", (), tuple(build(node, ()) for node in body))


def _bind(axis: Axis, around: tuple[tuple[str, dict[str, int]], ...]) -> Axis:
    binding: Index = 0
    extent = 1
    for var, covers in around:
        if axis.name in covers:
            counts = list(covers.values())
            inner, count = prod(counts[list(covers).index(axis.name) + 1 :]), covers[axis.name]
            binding = Op("+", (Op("*", (binding, count)), Op("%", (Op("//", (var, inner)), count))))
            extent *= count
    return Axis(axis.name, extent, axis.kind, binding)
