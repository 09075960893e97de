"""The exercises on unpacking the codes, and on the product with a scale for each group."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    MistakeTable,
    Property,
    Tensors,
    case,
    exercise,
)
from course_utils.llm.packing import GROUP, PANEL, interleave

from .quantising import words_of


def _stages(attempt: Attempt) -> dict[str, tuple[list[Any], list[Any]]]:
    """Gives the extents of each block's spatial axes, and of those that it sums over."""
    return {
        placed.block.name: tuple(
            [axis.extent for axis in placed.block.axes if (axis.kind == "reduce") == summed]
            for summed in (False, True)
        )
        for placed in attempt.kernel.blocks()
    }


def _named(attempt: Attempt, *names: str) -> Iterator[Property]:
    found = list(_stages(attempt))
    advice = "The schedules would leave any other stage stored in memory. Work it into these."
    yield Property("Stages", len(found) == len(names), str(len(found)), str(len(names)), advice)
    had, needed = (", ".join(f"`{name}`" for name in some) for some in (found, names))
    advice = "The schedules find each stage by the `name` that you give `te.compute`."
    yield Property("Names", found == list(names), had, needed, advice)


def _unpacking_mistakes(packed: np.ndarray, wanted: np.ndarray) -> MistakeTable:
    (inputs, outputs), k, nibbles = wanted.shape, np.arange(len(wanted)), wanted % 16
    table = MistakeTable()
    advice = "Element [k, j] is input k of output j."
    table.add("transposed", "The result is (outputs, inputs).", advice, wanted.T)
    advice = "Output `j` is in panel `j // PANEL`, at lane `j % PANEL`."
    table.add("panels", "It reads only the first panel.", advice, wanted[:, np.arange(outputs) % PANEL])
    if packed.dtype != np.int16:
        advice = 'Only where `packed.dtype` is "int16" does an element hold several codes.'
        for result in (nibbles, (wanted + 8) % 16 - 8):
            table.add("nibble-of-byte", "It takes a nibble out of 8-bit codes too.", advice, result)
        return table

    words = np.repeat(packed.swapaxes(0, 1).reshape(-1, outputs), 4, axis=0)
    place = (k % 4).astype("int16")[:, None]
    order = "Input `k` is in word `k // 4`, in the four bits from `4 * (k % 4)` up."
    slip = table.mistakes("nibbles-swapped", order)
    slip("It takes each word's nibbles in reverse order.", wanted[k ^ 3])
    slip("It takes the nibbles in reverse order, and unsigned.", nibbles[k ^ 3])
    slip("It swaps the two nibbles of each byte.", wanted[k ^ 1])
    sign = "A nibble of 8 or more stands for that number minus 16."
    table.add("unsigned", "The codes lose their signs, and run from 0 to 15.", sign, nibbles)
    table.add("offset", "It subtracts 8 from every nibble, so that 0000 becomes -8.", sign, nibbles - 8)
    table.add("minus-eight", "It reads the nibble 1000 as 8, not -8.", sign, wanted + 16 * (wanted == -8))
    table.add("sign", "Each negative code is 1 too high.", sign, wanted + (wanted < 0))
    advice = (
        'Keep only four bits. To shift the others out, the count needs `.astype("int16")`: '
        "a wider count makes the word wider too."
    )
    table.add("no-mask", "The nibbles above each code are still there.", advice, words >> 4 * place)
    table.add("no-nibble", "It gives whole words, and takes no nibble out of them.", order, words)
    table.add("not-back", "Each nibble is left at the top of its word.", order, words << 12 - 4 * place)
    for result in (words << 12 - place >> 12, (words >> place) % 16):
        table.add("one-bit", "It moves by one bit for each code, and not by four.", order, result)
    table.add("one-nibble", "It takes the lowest nibble for all four inputs.", order, wanted[k // 4 * 4])
    table.add(
        "word", "It picks the word by a remainder of `k`.", order, wanted[k % (inputs // 4) * 4 + k % 4]
    )
    return table


def _explain_unpacking(attempt: Attempt) -> Iterator[Finding]:
    (packed,), (wanted,), found = attempt.case.inputs, attempt.case.expected, attempt.outputs[0]
    inputs, outputs = wanted.shape
    if found.shape == (inputs // 4, outputs):
        message = f"It gives a row for each of the {inputs // 4} words, and each word holds four inputs."
        yield Finding("wrong-shape", message, advice='The codes are packed where `packed.dtype == "int16"`.')
    elif found.shape == wanted.shape and found.dtype != wanted.dtype:
        message = f"The codes are {found.dtype}, and `dtype` is {wanted.dtype}."
        yield Finding("wrong-dtype", message, advice="End with `.astype(dtype)`.")
    else:
        yield from _unpacking_mistakes(packed, wanted).matching(found)


@exercise(
    Tensors(("packed",)), explain=_explain_unpacking, structure=lambda attempt: _named(attempt, "codes")
)
def unpack_codes(draw: Draw) -> Iterator[Case]:
    for bits, dtype, outputs, inputs in (
        (8, "float32", 64, 64),
        (4, "float32", 64, 64),
        (8, "int16", 96, 32),
        (4, "int16", 32, 32 * int(draw.integers(2, 5))),
    ):
        codes = draw.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (outputs, inputs), dtype="int8")
        packed = interleave(codes if bits == 8 else words_of(codes))
        label = f"{outputs} outputs and {inputs} inputs, from {bits} bits to {dtype}"
        yield case(packed, label=label, expected=codes.T.astype(dtype), dtype=dtype)


def _product(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    # Left in 64 bits, it would be given the type of the first float input, which may be the scales' float16.
    return (x.double() @ (codes * scales.transpose(0, 1).flatten(1).repeat_interleave(GROUP, 0))).float()


def _product_structure(attempt: Attempt) -> Iterator[Property]:
    (rows, inputs), outputs = attempt.case.inputs[0].shape, attempt.case.inputs[1].shape[1]
    wanted = [([rows, outputs, inputs // GROUP], [GROUP]), ([rows, outputs], [inputs // GROUP])]
    found = list(_stages(attempt).values())

    def text(stages: list[Any]) -> str:
        return ", then ".join(
            f"{tuple(shape)} " + (f"summed over {sums[0]}" if sums else "") for shape, sums in stages
        )

    advice = "Sum a group's products in `dots`, with no scale. Then scale and add those sums in `product`."
    if found[:1] == [([rows, inputs // GROUP, outputs], [GROUP])]:
        advice = "The axes of `dots` are row, output and group, in that order. The schedules rely on it."
    elif found[:1] == [(wanted[0][0], [])]:
        advice = (
            "The schedules need a plain loop over a group's terms. Use one `te.sum` over a `te.reduce_axis` "
            "from 0 to `GROUP`, and add the group's start in the index."
        )
    scales, blocks = attempt.kernel.params[2].name, [placed.block for placed in attempt.kernel.blocks()]
    is_once = [block for block in blocks if any(read.buffer == scales for read in block.reads)] == blocks[-1:]
    described = text(found) if found != wanted or is_once else "`scales` read for every weight"
    yield Property(
        "One scaling a group", found == wanted and is_once, described, text(wanted), advice, weight=2
    )
    yield from _named(attempt, "dots", "product")
    if found == wanted:
        summed = attempt.kernel.buffer(blocks[0].writes[0].buffer).dtype
        own, advice = attempt.case.inputs[0].dtype.name, "Convert to float32 only in `product`."
        yield Property("Type of `dots`", summed == own, summed, f"that of `x`, {own}", advice)


@exercise(Tensors(("x", "codes", "scales")), reference=_product, structure=_product_structure)
def grouped_product(draw: Draw) -> Iterator[Case]:
    for dtype, of_scales, (rows, groups, panels) in (
        ("float32", "float16", (3, 2, 2)),
        ("int16", "float32", (1, 3, 2)),
        ("int16", "float16", (2, 3, 2)),
        ("float32", "float16", draw.sizes(3)),
    ):
        inputs, outputs = groups * GROUP, panels * PANEL
        x, codes = draw.uniform(-127, 127, (rows, inputs)), draw.integers(-8, 8, (inputs, outputs))
        scales = draw.uniform(0.002, 0.02, (panels, groups, PANEL)).astype(of_scales)
        label = f"{rows} × {inputs} inputs of {dtype}, {outputs} outputs and scales of {of_scales}"
        yield case(x.astype(dtype), codes.astype(dtype), scales, label=label)


def _with_lane_of_input(x: Any, codes: Any, scales: Any) -> torch.Tensor:
    return x @ (codes * scales.flatten(1).T.repeat_interleave(PANEL, 1))


def _scaled_in_float16(x: Any, codes: Any, scales: Any) -> torch.Tensor:
    dots = torch.einsum("igk,gkj->igj", x.unflatten(1, (-1, GROUP)), codes.unflatten(0, (-1, GROUP)))
    return (dots.half() * scales.transpose(0, 1).flatten(1).half()).double().sum(1)


def _first(axis: int) -> Callable:
    return lambda scales: scales.narrow(axis, 0, 1).expand_as(scales)


def _reading(index: Callable, *names: str) -> dict[str, Callable]:
    """These operands are read at `index(g, k, groups)`, in place of term `k` of group `g`."""

    def read(rows: torch.Tensor) -> torch.Tensor:
        inputs = torch.arange(len(rows))
        return rows[index(inputs // GROUP, inputs % GROUP, len(rows) // GROUP)]

    return {name: read if name == "codes" else lambda x: read(x.T).T for name in names}


add = grouped_product.add_mistake
advice = "Group `g` of output `j` has the scale `scales[j // PANEL, g, j % PANEL]`."
add("no-scale", "leaves out the scales", advice, scales=torch.ones_like)
add("divides", "divides by the scales", "A weight is its code times its scale.", scales=torch.reciprocal)
_WRONG_AXIS = "takes the scales along the wrong axis"
add("scales-axis", f"{_WRONG_AXIS}, with panel and group swapped", advice, scales=lambda s: s.transpose(0, 1))
add("lane-of-input", f"{_WRONG_AXIS}, with the lane picked by the input", advice, _with_lane_of_input)
add("first-group", "uses the first group's scale for every group", advice, scales=_first(1))
add("first-lane", "uses one scale for all the outputs of a panel", advice, scales=_first(2))
add("first-panel", "uses the first panel's scales for every panel", advice, scales=_first(0))
add("twice", "applies each scale twice", "`dots` takes no scale.", scales=torch.square)
add(
    "half-product",
    "multiplies `dots` by the scales in float16, which keeps only three digits",
    'An int16 times a float16 is a float16. Give each factor `.astype("float32")` before you multiply.',
    _scaled_in_float16,
)
advice = "`codes[k, j]` is input `k` of output `j`."
add("transposed", "reads `codes` as (outputs, inputs)", advice, codes=torch.t)

advice = "Term `k` of group `g` is input `g * GROUP + k`, in `x` and in `codes` alike."
for name in ("x", "codes"):
    words = f"reads the first group of `{name}` for every group"
    add(f"{name}-not-moved", words, advice, **_reading(lambda g, k, groups: k, name))
for code, words, index in (
    ("not-moved", "sums the first group's inputs for every group", lambda g, k, groups: k),
    ("overlapping", "starts group `g` at input `g`", lambda g, k, groups: g + k),
    ("strided", "makes its groups of inputs that are not neighbours", lambda g, k, groups: g + k * groups),
):
    add(code, words, advice, **_reading(index, "x", "codes"))
