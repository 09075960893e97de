"""The kinds of quiz question on 00-tensor-programs."""

from itertools import permutations

from tvm import s_tir, te

from course_utils.authoring import Draw, ask, mistaken, outline, printed, question, which

from .checks import _CONV, _MATMUL


def _product(m: int, n: int, k: int) -> s_tir.Schedule:
    a, b, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], r), name="C")
    return s_tir.Schedule(te.create_prim_func([a, b, c]))


def _after(sizes: list[int], steps: list[str]) -> s_tir.Schedule:
    """Runs the very lines that the student reads."""
    sch = _product(*sizes)
    handles = {"sch": sch, **dict(zip("ijk", sch.get_loops("C"), strict=True))}
    exec("\n".join(steps), handles)
    return sch


def _opening(sizes: list[int], steps: list[str]) -> str:
    code = "\n".join(steps)
    return (
        "A schedule holds a matrix product `C[i, j] += A[i, k] * B[k, j]`. Its loops are, from the outside "
        f"in, `i` ({sizes[0]} turns), `j` ({sizes[1]}) and `k` ({sizes[2]}). Then this is run."
        f"\n\n```\n{code}\n```\n\n"
    )


@question
def loop_nest(draw: Draw):
    sizes, factor, split = draw.picks([12, 20, 24, 28, 36, 40], 3), draw.pick([2, 4]), draw.pick("ij")
    loops = [one for name in "ijk" for one in ([f"{name}0", f"{name}1"] if name == split else [name])]
    order = draw.pick(p for p in permutations([f"{split}0", f"{split}1", "k"]) if p[0] != f"{split}0")
    named = [name for name in loops if name in order]

    def steps(factors: str = f"None, {factor}", order: tuple[str, ...] = order) -> list[str]:
        first = f"{split}0, {split}1 = sch.split({split}, factors=[{factors}])"
        return [first, f"sch.reorder({', '.join(order)})"]

    def extents(steps: list[str]) -> str:
        (placed,) = (one for one in outline(_after(sizes, steps)).kernels["main"].blocks() if one.block.axes)
        return ", ".join(str(loop.extent) for loop in placed.loops)

    others = [name for name in loops if name not in order]
    wrong = {
        "The factors are the new loops' extents, and the outer one comes first.": steps(f"{factor}, None"),
        "`reorder` takes the loops outermost first.": steps(order=order[::-1]),
        "This is the nest before `reorder`.": steps(order=tuple(named)),
        "A loop that `reorder` does not name keeps its place.": steps(order=(*order, *others)),
    }
    text = _opening(sizes, steps()) + "What are the extents of the four loops now, from the outside in?"
    return ask(text, extents(steps()), {cause: extents(lines) for cause, lines in wrong.items()})


@question
def refused_step(draw: Draw):
    sizes, split = draw.picks([8, 12, 16, 20, 24], 3), draw.pick("ijk")
    first = f"{split}0, {split}1 = sch.split({split}, factors=[None, 4])"
    loops = [*(name for name in "ijk" if name != split), f"{split}0", f"{split}1"]
    steps = [f"sch.{mark}({name})" for mark in ("parallel", "vectorize", "unroll") for name in loops]

    def outcome(step: str) -> str:
        try:
            _after(sizes, [first, step])
        except s_tir.ScheduleError:
            return "refuses"
        return "accepts"

    def why(step: str) -> str:
        if "unroll" in step:
            return "TVM accepts it. Unrolling keeps the turns in their order, so it suits any loop."
        return "TVM accepts it. That loop's turns write different elements of `C`, so they may run at once."

    outcomes = {f"`{step}`": outcome(step) for step in draw.picks(steps, 4)}
    text = _opening(sizes, [first]) + "Each choice is tried alone as the next step. Which does TVM refuse?"
    return which(text, "refuses", outcomes, {choice: why(choice) for choice in outcomes})


@question(needs="matmul_loops")
def product_mistake(draw: Draw):
    a, b = draw.small(2, 2), draw.small(2, 2)
    wrong = mistaken(_MATMUL, a, b)[1]
    got = draw.pick(wrong.values())
    text = f"This `C` should be `A @ B`.{printed(A=a, B=b, C=got)}Which mistake gives it?"
    return which(text, got, wrong)


@question(needs="small_conv")
def convolution(draw: Draw):
    x, k = draw.small(2, 4, low=1, high=4), draw.small(2, 2, low=-2, high=2)
    text = f"A convolution slides the kernel `K` over the image `X`, with no padding.{printed(X=x, K=k)}"
    return ask(text + "What is the output?", *mistaken(_CONV, x, k), "That comes of a mistake. {}")
