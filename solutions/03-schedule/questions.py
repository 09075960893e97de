"""The kinds of quiz question on 03-schedule. They use the lesson's filter, which no exercise schedules."""

from itertools import combinations

from tvm import s_tir, te

from course_utils.authoring import Draw, ask, crossed, outline, question, which

#: Why TVM accepts a step, when it does.
_ACCEPTED = {
    "fuse": "The two loops are neighbours.",
    "decompose_reduction": "No reduction loop lies outside that loop, so each sum is cleared just once.",
    "unroll": "Any loop may be unrolled, as long as no `split` has used up its handle.",
    "parallel": "The turns of `i` write different rows. Only those of `k` add to the same element.",
    "compute_inline": "`bright` has no sum, so its formula can stand wherever it is read.",
}


def _after(rows: int, columns: int, window: int, steps: list[str]) -> s_tir.Schedule:
    """Runs the very lines that the student reads."""
    image, k = te.placeholder((rows + window - 1, columns), name="image"), te.reduce_axis((0, window), "k")
    bright = te.compute(image.shape, lambda i, j: image[i, j] * 2, "bright")
    blur = te.compute((rows, columns), lambda i, j: te.sum(bright[i + k, j], k), "blur")
    sch = s_tir.Schedule(te.create_prim_func([image, blur]), error_render_level="none")
    handles = {name: sch.get_sblock(name) for name in ("bright", "blur")}
    exec("\n".join(steps), {"sch": sch, **handles, **dict(zip("ijk", sch.get_loops("blur"), strict=True))})
    return sch


def _opening(rows: int, columns: int, window: int, steps: list[str]) -> str:
    code = "\n".join(steps)
    return (
        "The block `bright` doubles an image, and the block `blur` computes `blur[i, j] += bright[i + k, "
        f"j]`. The loops of `blur` are, from the outside in, `i` ({rows} turns), `j` ({columns}) and `k` "
        f"({window}). Then this is run.\n\n```\n{code}\n```\n\n"
    )


def _split(loop: str, factors: str) -> str:
    return f"{loop}0, {loop}1 = sch.split({loop}, factors=[{factors}])"


@question
def refused_step(draw: Draw):
    sizes, order = (*draw.picks([8, 12, 16, 20, 24], 2), 3), draw.picks(["i", "j0", "j1", "k"], 4)
    first = [_split("j", "None, 4"), f"sch.reorder({', '.join(order)})"]
    steps = [
        *(f"sch.fuse({a}, {b})" for a, b in combinations(order, 2) if "k" not in (a, b)),
        *(f"sch.decompose_reduction(blur, {loop})" for loop in order),
        *(f"sch.unroll({loop})" for loop in ("j", "k")),
        *(f"sch.parallel({loop})" for loop in ("i", "k")),
        *(f"sch.compute_inline({block})" for block in ("bright", "blur")),
    ]

    def outcome(step: str) -> str:
        try:
            _after(*sizes, [*first, step])
        except (s_tir.ScheduleError, ValueError):
            return "refuses"
        return "accepts"

    text = _opening(*sizes, first) + "Each choice is tried alone as the next step. Which does TVM refuse?"
    outcomes = {f"`{step}`": outcome(step) for step in draw.picks(steps, 4)}
    causes = {
        one: f"TVM accepts it. {why}" for one in outcomes for name, why in _ACCEPTED.items() if name in one
    }
    return which(text, "refuses", outcomes, causes)


@question
def moved_producer(draw: Draw):
    sizes = (*draw.picks([24, 36, 48, 60], 2), draw.pick([3, 4, 5]))
    (down, across), (outer, loop) = draw.picks([2, 3, 4, 6, 12], 2), draw.picks(["i0", "j0"], 2)

    def steps(at: str = loop, factors: str = "None, {}") -> list[str]:
        splits = [_split("i", factors.format(down)), _split("j", factors.format(across))]
        return [*splits, f"sch.reorder({outer}, {loop}, i1, j1)", f"sch.compute_at(bright, {at})"]

    def part(window: int = sizes[2], **changed: str) -> str:
        placed = outline(_after(*sizes[:2], window, steps(**changed))).kernels["main"].find("bright")
        return "{} rows × {} columns".format(*(own.extent for own in placed.loops[-2:]))

    in_loops = {
        "`bright` makes only what one turn of the named loop needs, which is one tile.": {"at": outer},
        "The last factor of a `split` is the inner loop's extent.": {"factors": "{}, None"},
    }
    in_window = {
        "The sums of a tile's last rows read further down, by one row less than `k` has turns.": {
            "window": 1
        },
        "The first term of a sum reads the output's own row, so it adds no row.": {"window": sizes[2] + 1},
    }
    text = _opening(*sizes, steps()) + f"How much of `bright` is computed in each turn of `{loop}`?"
    return ask(text, *crossed(draw, part, in_loops, in_window))


@question
def lane_distance(draw: Draw):
    sizes, lane = dict(zip("cij", draw.picks(range(3, 10), 3), strict=True)), draw.pick("cij")
    read, written = draw.picks(["cij", "icj", "ijc", "jci", "cji", "jic"], 2)

    def distances(x_axes: str = read, y_axes: str = written) -> str:
        x = te.placeholder([sizes[axis] for axis in x_axes], name="x")
        rule = eval(f"lambda {', '.join(y_axes)}: x[{', '.join(x_axes)}] * 2", {"x": x})
        y = te.compute([sizes[axis] for axis in y_axes], rule, "y")
        kernel = outline(te.create_prim_func([x, y])).kernels["main"]
        placed = kernel.find("y")
        loop, accesses = placed.loops[y_axes.index(lane)], (*placed.block.reads, *placed.block.writes)
        offsets = (placed.offsets(loop, access, kernel.buffer(access.buffer)) for access in accesses)
        return "{} in `x`, and {} in `y`".format(*(places[1] - places[0] for places in offsets))

    slips = {
        f"In `{name}`, a step along `{lane}` skips the product of the sizes after that axis.": {
            f"{name}_axes": draw.pick([axes[::-1], axes[1:] + axes[0], axes[2] + axes[:2]])
        }
        for name, axes in (("x", read), ("y", written))
    }
    x_shape, y_shape = (tuple(sizes[axis] for axis in axes) for axes in (read, written))
    text = (
        f"A block computes `y[{', '.join(written)}] = x[{', '.join(read)}] * 2`, where `x` has shape "
        f"{x_shape} and `y` has shape {y_shape}. The loop over `{lane}` is vectorized. From one lane to "
        "the next, by how many elements does the place in memory move on?"
    )
    return ask(text, *crossed(draw, distances, slips))
