"""The kinds of quiz question on 07-layout-int8."""

import numpy as np
import torch
from tvm import relax, s_tir
from tvm.relax import op

from course_utils.authoring import Draw, ask, crossed, mistaken, printed, question, which

from .checks.quantise import Stage, _wrapped
from .checks.rules import _shift_mistakes
from .helpers.programs import module_of


@question
def blocked_place(draw: Draw):
    block, blocks, (height, width) = draw.pick([2, 4, 8]), draw.pick([3, 5]), draw.picks([3, 4, 5, 6], 2)
    shape = (1, block * blocks, height, width)
    index = [0, *(int(draw.integers(low, size)) for low, size in zip((block, 1, 1), shape[1:], strict=True))]

    def place(name: str, index: list[int] = index) -> int:
        layout = s_tir.sbijective_layout("NCHW", name)
        at, sizes = (
            list(map(int, part)) for part in (layout.forward_index(index), layout.forward_shape(shape))
        )
        return int(np.ravel_multi_index(at, sizes))

    wrong = {
        "That is its place in NCHW.": place("NCHW"),
        "That is its place in NHWC.": place("NHWC"),
        f"The {block} in the name is the size of a block, not the number of blocks.": place(f"NCHW{blocks}c"),
        "The rows come before the columns.": place(f"NCWH{block}c"),
        "A block holds neighbouring channels: they are not dealt out in turn.": place(
            f"NCHW{block}c", [0, index[1] % blocks * block + index[1] // blocks, *index[2:]]
        ),
    }
    text = (
        f"A tensor `x` has shape {shape} in NCHW, and is copied into the layout NCHW{block}c. "
        f"How many elements then lie before `x{index}` in memory?"
    )
    return ask(text, place(f"NCHW{block}c"), wrong)


@question
def converted_sum(draw: Draw):
    sizes, axes = draw.picks(range(2, 10), 4), sorted(draw.picks(range(4), 2))
    # None of these is its own inverse, so that reading it backwards gives another answer.
    layout = draw.pick(["NHWC", "NWCH", "CHWN", "HWCN", "CHNW", "HNCW"])
    backwards = "".join("NCHW"[layout.index(axis)] for axis in "NCHW")

    def converted(layout: str) -> tuple[tuple[int, ...], list[int]]:
        def network(x, weight):
            return op.sum(op.nn.conv2d(x, weight), axis=axes, keepdims=True)

        module = module_of(
            network, np.empty(sizes, "float32"), np.empty((sizes[1], sizes[1], 1, 1), "float32")
        )
        module = relax.transform.ConvertLayout({"relax.nn.conv2d": [layout, "OIHW"]})(module)
        calls = [binding.value for binding in module["main"].body.blocks[0].bindings]
        (total,) = (call for call in calls if hasattr(call, "op") and call.op.name == "relax.sum")
        return tuple(map(int, total.args[0].ty.shape)), sorted(map(int, total.attrs.axis))

    (shape, right), (other_shape, inverse) = converted(layout), converted(backwards)

    def choice(shape: tuple[int, ...] = shape, summed: list[int] = right) -> str:
        return f"`{shape}` and `axis={summed}`"

    in_shape = {"The sizes stand in the order of the new layout's letters.": {"shape": other_shape}}
    in_axes = {
        "The sum must be renumbered to name the same axes as before.": {"summed": axes},
        "An axis's new number is the place of its letter in the new layout.": {"summed": inverse},
    }
    text = (
        f"In NCHW, a convolution's result `y` has shape {tuple(sizes)}, and `op.sum(y, axis={axes})` "
        f"follows. `ConvertLayout` moves both to the layout {layout}. What is the shape of `y` then, and "
        "which axes are summed?"
    )
    return ask(text, *crossed(draw, choice, in_shape, in_axes))


@question(needs="unsigned_conv")
def shift_mistake(draw: Draw):
    x, weight = draw.small(1, 1, 1, 2, low=-9, high=9), draw.small(1, 1, 1, 2)
    if abs(weight.sum()) < 2:
        return None  # The compensation would vanish, or look like its factor.
    table = _shift_mistakes(is_signed=False)
    plain = "padded with 0", "is added", "lacks its factor", "is missing", "factor of 256"
    table.rows = [row for row in table.rows if any(words in row.message for words in plain)]
    right, results = mistaken(table, x, weight, {"padding": (0, 1, 0, 1), "strides": (1, 1)})
    wrong = {words: result.flatten() for words, result in results.items()}
    got = draw.pick(wrong.values())
    shown = printed(x=x.ravel(), weight=weight.ravel(), wanted=right.flatten(), found=got)
    text = (
        "An int8 image of one row is convolved with a window of two, with one element of padding at each "
        f"end. A rule shifts the image by 128 to make it unsigned, and compensates for that.{shown}What is "
        "its mistake?"
    )
    return which(text, got, wrong)


@question
def quantised_steps(draw: Draw):
    scale = draw.pick([0.1, 0.2, 0.5, 2])
    # One value lies beyond the limit, and the other two tell the ways of rounding apart.
    inside = draw.integers(2, 20, 2) + draw.choice([0.7, 0.8], 2)
    exact = draw.permutation([inside[0], -inside[1], -10 * draw.integers(14, 25)])
    x, exact = torch.tensor(exact * scale), torch.tensor(exact)

    def steps(rounded=torch.round, cut=lambda steps: steps.clamp(-127, 127)) -> torch.Tensor:
        return cut(rounded(exact))

    in_rounding = {
        "Each value takes its nearest step: the fraction is not dropped.": {"rounded": torch.trunc},
        "Each value takes its nearest step, and is not rounded down.": {"rounded": torch.floor},
        "Each value takes its nearest step, and is not rounded up.": {"rounded": torch.ceil},
    }
    in_range = {
        "A value beyond the limit gets the last step, and does not wrap round.": {"cut": _wrapped},
        "The steps go from -127 to 127, as far down as up.": {"cut": lambda n: n.clamp(-128, 128)},
        "A value beyond the limit gets the last step, not 0.": {"cut": lambda n: n * (n.abs() < 128)},
    }
    text = (
        f"The values {printed(x)} are quantised to int8, symmetrically about 0. The limit, for which the "
        f"last step stands, is {127 * scale:g}. Which steps are stored?"
    )
    return ask(text, Stage("", x, x, 127 * scale).steps, crossed(draw, steps, in_rounding, in_range)[1])
