"""The kinds of quiz question on 04-fast-model."""

import tvm
from tvm import s_tir, te

from course_utils.authoring import Draw, KernelCost, ask, costs, crossed, question

from .checks.values import _Core


def _cost(rows: int, others: int, terms: int) -> KernelCost:
    """Counts a kernel that compares each row of one table with each row of another."""
    a, b, k = te.placeholder((rows, terms)), te.placeholder((others, terms)), te.reduce_axis((0, terms))
    scores = te.compute((rows, others), lambda i, j: te.sum(a[i, k] * b[j, k], k))
    return costs(tvm.IRModule({"main": te.create_prim_func([a, b, scores])}))["main"]


@question
def roofline(draw: Draw):
    (m, n, k), peak, bandwidth = draw.picks([2, 4, 6, 8, 10], 3), draw.pick([2, 4, 8]), draw.pick([2, 4])
    cost = _cost(m, n, k)

    def times(work: int = cost.operations, moved: int = cost.read + cost.written) -> str:
        return f"{work / peak:g} ns for arithmetic, {moved / bandwidth:g} ns for memory"

    in_work = {
        "A multiply-add is two operations.": {"work": cost.operations // 2},
        "A multiply-add is two operations, and its loads are none.": {"work": cost.operations * 2},
    }
    in_bytes = {
        "A float32 has 4 bytes.": {"moved": (cost.read + cost.written) // 4},
        "The output has to move too.": {"moved": cost.read},
        "The output counts once, like the other arrays.": {"moved": cost.read + 2 * cost.written},
        "Each array counts once, however often it is read.": {"moved": 4 * cost.operations + cost.written},
    }
    text = (
        f"A kernel computes `y = a @ b.T` in float32, where `a` has shape {m, k} and `b` has "
        f"shape {n, k}. The core's peak is {peak} operations a nanosecond, and its bandwidth is {bandwidth} "
        "bytes a nanosecond. By the roofline, how long does each part of its work take?"
    )
    return ask(text, *crossed(draw, times, in_work, in_bytes))


@question
def packed_place(draw: Draw):
    width, inputs, outputs = draw.pick([4, 8, 16]), draw.pick([20, 30, 40, 50]), int(draw.integers(33, 100))
    o, k = int(draw.integers(width, outputs - width)), int(draw.integers(1, 16))
    layout = s_tir.sbijective_layout("OI", f"OI{width}o")
    count = int(layout.forward_shape((outputs, inputs))[0])
    place = list(map(int, layout.forward_index((o, k))))
    if not outputs % width:
        return None  # Every form has a last panel that is only partly filled.

    def choice(panels: int = count, place: list[int] = place) -> str | None:
        # An index outside the array would give a wrong choice away.
        return f"{panels} panels, and `packed{place}`" if place[0] < panels and place[2] < width else None

    in_count = {
        "The outputs that are left over need a panel too, filled up with zeros.": {"panels": count - 1},
        "The outputs that are left over all fit into one more panel.": {"panels": count + 1},
    }
    in_place = {
        "A panel holds neighbouring outputs, not some from all over.": {"place": [o % count, k, o // count]},
        "The quotient picks the panel, and the remainder the place in it.": {"place": place[::-1]},
    }
    text = (
        f"A `weight` of {outputs} outputs × {inputs} inputs is packed as (panels, inputs, width), with a "
        f"width of {width}. The inputs keep their order. How many panels are there, and where is "
        f"`weight[{o}, {k}]`?"
    )
    return ask(text, *crossed(draw, choice, in_count, in_place))


@question
def bytes_between_uses(draw: Draw):
    (rows, size), terms = draw.picks([2, 3, 4, 5, 6, 8], 2), draw.pick([10, 20, 50, 100])
    photographs, others = rows * draw.pick([3, 4, 5]), size * draw.pick([6, 8, 10])
    text = (
        "The arrays `a` and `b` hold float32 numbers. How many bytes of the two together does one turn "
        "of the loop over `tile` read? Count each element once.\n\n```\nfor block in "
        f"range({others // size}):\n  for tile in range({photographs // rows}):\n    for i in "
        f"range({rows}):\n      for j in range({size}):\n        for k in range({terms}):\n          y[tile "
        f"* {rows} + i, block * {size} + j] += a[tile * {rows} + i, k] * b[block * {size} + j, k]\n```"
    )
    read = _cost(rows, size, terms).read
    wrong = {
        "Everything that a turn reads counts, the tile of `a` too.": read - 4 * rows * terms,
        "A turn reads several rows of `a`.": _cost(1, size, terms).read,
        "A float32 has 4 bytes.": read // 4,
        "A turn reads only one block of `b`.": _cost(rows, others, terms).read,
        "That is a turn of the loop over `block`.": _cost(photographs, size, terms).read,
        "An element that is read again takes no more room in the cache.": 8 * rows * size * terms,
    }
    return ask(text, read, wrong)


@question(needs="plan_tile")
def tile_cycles(draw: Draw):
    rows, vectors, lanes = int(draw.integers(2, 8)), draw.pick([2, 3, 4]), draw.pick([4, 8])
    batch, outputs = int(draw.integers(9, 30)), draw.pick([50, 60, 70, 90, 100])
    if not batch % rows or not outputs % (vectors * lanes):
        return None  # Every form has partly filled tiles both ways.

    def choice(**fields) -> str:
        core = _Core(**fields)
        each = core.slowest(core.limits(rows, vectors, lanes).values())
        return (
            f"{core.cycles((batch, outputs, lanes, 32), rows, vectors) / each:g} tiles, {each:g} cycles each"
        )

    in_count = {
        "The images that are left over need a whole tile.": {"tiles": int},
        "The outputs that are left over need a whole tile.": {"panels": int},
        "A tile's outputs are its vectors times their lanes.": {"panels": lambda _: -(-outputs // lanes)},
    }
    in_cycles = {
        "The four limits overlap, so only the slowest counts.": {"slowest": sum},
        "The slowest of the four limits decides, not the fastest.": {"slowest": min},
        "Two multiply-adds start in a cycle.": {"starts": 1},
        "A weight has 4 bytes.": {"fetches": 16},
    }
    text = (
        "In a cycle, a core starts 2 vector multiply-adds, makes 2 loads (each of one image's feature or of "
        "one vector of weights), and gets 16 bytes of float32 weights from the cache. It can add to the same "
        f"accumulator only every 4 cycles. A dense layer with {batch} images and {outputs} outputs runs in "
        f"tiles of {rows} images × {vectors} vectors of {lanes} lanes. How many tiles are there, and how "
        "long does a tile take to add one term to all its sums?"
    )
    right, wrong = crossed(draw, choice, in_count, in_cycles)
    # Half a cycle would set a choice apart.
    return None if "." in "".join([right, *wrong.values()]) else ask(text, right, wrong)
