"""Which elements a block touches in a tile, and in one step of it, worked out in Python or JavaScript."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from course_utils.ir.index import Index, Op, evaluate
from course_utils.ir.loops import Access, Axis, Block, Buffer, Kernel, Loop, Placed

MOST_STEPS = 1 << 20  #: A tile is enumerated whole, so a larger one is cut at an inner loop.


@dataclass(frozen=True, eq=False)
class Touch:
    """One access. `tile` and `lanes` have a row of indices for each element, lanes in their order."""

    buffer: str
    shape: tuple[int, ...]
    role: str
    tile: np.ndarray
    lanes: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        return np.ravel_multi_index(tuple(self.lanes.T), self.shape)

    @property
    def pieces(self) -> int:
        """How many runs of neighbouring addresses the lanes make."""
        return 1 + int((np.diff(self.offsets) != 1).sum())

    @property
    def is_broadcast(self) -> bool:
        return len(self.lanes) > 1 and len(np.unique(self.offsets)) == 1


def size(loops: Sequence[Loop]) -> int:
    return prod(loop.extent or 1 for loop in loops)


def position(loops: Sequence[Loop], number: int) -> dict[str, int]:
    """Each loop's value in the nest's iteration `number`."""
    values = {}
    for loop in reversed(loops):
        number, values[loop.var] = divmod(number, loop.extent or 1)
    return values


class Walk:
    """A block's loops in three groups: those that pick a tile, those that step through it, and the lanes."""

    def __init__(self, kernel: Kernel, block: str | None = None) -> None:
        self.kernel, self.placed = kernel, _choose(kernel, block)
        loops = self.placed.loops
        shapes = [kernel.buffer(access.buffer).shape for access in self.accesses()]
        if any(loop.extent is None for loop in loops) or any(isinstance(n, str) for s in shapes for n in s):
            raise ValueError("The tile explorer needs fixed sizes, and this function has symbolic ones.")
        self.lanes = [loop for loop in loops if loop.kind == "vectorized"]
        cut = next((n for n, loop in enumerate(loops) if self._is_inner(loop)), max(len(loops) - 1, 0))
        self.tiles = size([loop for loop in loops[:cut] if loop.kind != "vectorized"])  #: Before any cutting.
        while size(loops[cut:]) > MOST_STEPS and cut < len(loops) - 1:
            cut += 1
        self.outer = [loop for loop in loops[:cut] if loop.kind != "vectorized"]
        self.inner = [loop for loop in loops[cut:] if loop.kind != "vectorized"]
        self.parts = size(self.outer) // self.tiles  #: How many smaller tiles each is cut into.

    def _is_inner(self, loop: Loop) -> bool:
        kinds = {self.placed.block.axes[cover.axis].kind for cover in self.placed.covers(loop)}
        return loop.kind in ("unrolled", "vectorized") or "reduce" in kinds

    def accesses(self) -> dict[Access, str]:
        block = self.placed.block
        roles = {access: "read" for access in block.reads if access not in block.writes}
        return roles | {access: "updated" if access in block.reads else "written" for access in block.writes}

    def shape(self, access: Access) -> tuple[int, ...]:
        return tuple(int(n) for n in self.kernel.buffer(access.buffer).shape) or (1,)

    def iteration(self, tile: int, step: int) -> dict[str, int]:
        return position(self.outer, tile) | position(self.inner, step)

    def touches(self, tile: int, step: int) -> list[Touch]:
        now, found = self.iteration(tile, step), []
        for access, role in self.accesses().items():
            shape = self.shape(access)
            whole = self._elements(access, shape, now, [*self.inner, *self.lanes])
            distinct = np.unique(np.ravel_multi_index(tuple(whole.T), shape))
            lanes = self._elements(access, shape, now, self.lanes)
            found.append(
                Touch(access.buffer, shape, role, np.stack(np.unravel_index(distinct, shape), 1), lanes)
            )
        return found

    def _elements(
        self, access: Access, shape: tuple[int, ...], now: Mapping[str, int], moving: Sequence[Loop]
    ) -> np.ndarray:
        steps = np.ix_(*(np.arange(min(loop.extent or 1, MOST_STEPS)) for loop in moving))
        values = self.placed.at({**now, **{loop.var: s for loop, s in zip(moving, steps, strict=True)}})
        where = self.placed.block.where
        runs, *indices = np.broadcast_arrays(
            True if where is None else evaluate(where, values),
            *(evaluate(index, values) for index in access.indices or (0,)),
            *steps,
        )
        points = np.stack([index.ravel() for index in indices[: len(shape)]], 1)
        # Padding reads outside the buffer behind a condition that outlines don't keep.
        return points[runs.ravel().astype(bool) & ((points >= 0) & (points < shape)).all(1)]


def _choose(kernel: Kernel, name: str | None) -> Placed:
    blocks = [placed for placed in kernel.blocks() if placed.block.writes]
    # `decompose_reduction` renames a block, which its author still knows by the old name.
    named = [p for p in blocks if name is None or p.block.name in (name, f"{name}_update")]
    if not named:
        names = ", ".join(placed.block.name for placed in blocks) or "none"
        raise ValueError(f"There is no block `{name}` that writes anything. Those that do: {names}.")
    return max(named, key=lambda placed: (size(placed.loops), len(placed.block.reads)))


def _product(factors: Sequence[Index]) -> Index:
    return reduce(lambda a, b: Op("*", (a, b)), factors) if factors else 1


def _tile_counts(extents: Sequence[int], tile: Sequence[Index]) -> list[Index]:
    return [Op("//", pair) for pair in zip(extents, tile, strict=True)]


def conv_extents(extents: Sequence[int], tile: Sequence[Index]) -> dict[str, Index]:
    """The extents of those loops of `tiled_conv` that depend on the tile."""
    return {"t": _product(_tile_counts(extents, tile)), "u": _product(tile[:2]), "v": _product(tile[2:])}


def tiled_conv(extents: Sequence[int], tile: Sequence[int], variables: Sequence[str] = ()) -> Kernel:
    """A 3×3 convolution's update under the classic schedule, made without TVM.

    With `variables`, its indices hold those in place of the tile's factors, for sliders to set.
    """

    def digit(var: str, sizes: Sequence[Index], n: int) -> Index:
        return Op("%", (Op("//", (var, _product(sizes[n + 1 :]))), sizes[n]))

    factors: Sequence[Index] = variables or tile
    counts = _tile_counts(extents, factors)
    within = [digit(var, part, n) for var, part in (("u", factors[:2]), ("v", factors[2:])) for n in (0, 1)]
    axes = [
        Axis(name, extents[n], "spatial", Op("+", (Op("*", (digit("t", counts, n), factors[n])), within[n])))
        for n, name in enumerate(("nn", "ff", "yy", "xx"))
    ]
    axes += [Axis("ry", 3, "reduce", "p"), Axis("rx", 3, "reduce", "q")]
    out = Access("conv", ("nn", "ff", "yy", "xx"))
    image = Access("x", ("nn", 0, Op("+", ("yy", "ry")), Op("+", ("xx", "rx"))))
    block = Block("conv", tuple(axes), (out, image, Access("weight", ("ff", 0, "ry", "rx"))), (out,))
    turns = {var: int(evaluate(extent, {})) for var, extent in conv_extents(extents, tile).items()}
    unrolled = Loop("u", turns["u"], "unrolled", (Loop("v", turns["v"], "vectorized", (block,)),))
    window = Loop("p", 3, "serial", (Loop("q", 3, "serial", (unrolled,)),))
    images, channels, rows, columns = extents
    buffers = (
        Buffer("x", (images, 1, rows + 2, columns + 2), "float32"),
        Buffer("weight", (channels, 1, 3, 3), "float32"),
        Buffer("conv", tuple(extents), "float32"),
    )
    return Kernel("conv", buffers, (Loop("t", turns["t"], "parallel", (window,)),))


_FORMS = {sign: f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "<", "<=", ">", ">=", "==", "!=")} | {
    "//": "div({}, {})",
    "%": "mod({}, {})",
    "min": "Math.min({}, {})",
    "max": "Math.max({}, {})",
    "and": "(!!{} && !!{})",
    "or": "(!!{} || !!{})",
    "not": "(!{})",
    "select": "({} ? {} : {})",
}
# Division is NumPy's: it rounds down, and gives 0 for a divisor of 0. An offset outside its buffer is -1.
_HELPERS = """
const div = (a, b) => b && Math.floor(a / b), mod = (a, b) => b && a - b * div(a, b);
const into = (offset, index, extent) =>
  offset < 0 || index < 0 || index >= extent ? -1 : offset * extent + index;
"""


def _expression(index: Index, names: Mapping[str, str]) -> str:
    """What `evaluate` does, as source."""
    if isinstance(index, int):
        return str(int(index))
    if isinstance(index, str):
        return names.get(index, "0")
    return _FORMS.get(index.name, "0").format(*(_expression(arg, names) for arg in index.args))


def _list(indices: Sequence[Index], names: Mapping[str, str]) -> str:
    return f"[{', '.join(_expression(index, names) for index in indices)}]"


def _offset(walk: Walk, access: Access, names: Mapping[str, str]) -> str:
    offset = "0"
    for index, extent in zip(access.indices or (0,), walk.shape(access), strict=False):
        offset = f"into({offset}, {_expression(index, names)}, {extent})"
    return offset


def _functions(walk: Walk, accesses: Sequence[Access], names: dict[str, str]) -> dict[str, str]:
    """Writes two functions of the loops' counters: one gives the block's axes, and the other notes each
    access's offset."""
    block, loops = walk.placed.block, [*walk.outer, *walk.inner, *walk.lanes]
    counters = {loop.var: f"counters[{n}]" for n, loop in enumerate(loops)}
    lines: list[str] = []
    for node in (*walk.placed.path, block):
        if isinstance(node, Loop):
            values = {node.var: f"{_expression(node.start, names)} + {counters[node.var]}"}
        else:
            values = {axis.name: _expression(axis.binding, names) for axis in node.axes}
        for name, value in values.items():
            names[name] = f"v{len(lines)}"
            lines.append(f"const {names[name]} = {value};")
    axes = _list([axis.name for axis in block.axes], names)
    runs = _expression(1 if block.where is None else block.where, names)
    notes = "".join(f"note({n}, {_offset(walk, access, names)});" for n, access in enumerate(accesses))
    return {
        "axes": f"counters => {{{''.join(lines)}return {axes}}}",
        "touch": f"(counters, note) => {{{''.join(lines)}if ({runs}) {{{notes}}}}}",
    }


def walk_script(
    walk: Walk, accesses: Sequence[Access], sliders: Sequence[str], extents: Mapping[str, Index]
) -> str:
    """A function from the sliders' values to the walk that tiles.js draws.

    Sliders named `tile` and `step` pick the moment. Any other is a variable of the block's indices and of
    `extents`, which stand in for the loops' own.
    """
    names = {name: f"values[{n}]" for n, name in enumerate(sliders)}
    fields = {name: names.pop(name, "0") for name in ("tile", "step")}
    for name, loops in (("outer", walk.outer), ("inner", walk.inner), ("lanes", walk.lanes)):
        fields[name] = _list([extents.get(loop.var, loop.extent or 1) for loop in loops], names)
    fields |= _functions(walk, accesses, names)
    listed = ", ".join(f"{name}: {value}" for name, value in fields.items())
    return f"values => {{{_HELPERS}return {{values, {listed}}}}}"
