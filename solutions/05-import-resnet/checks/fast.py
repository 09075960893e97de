"""The exercises of 05-import-resnet that make the convolutions fast: layout, schedule and algorithm."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Placed,
    Property,
    Scheduled,
    Tensors,
    Value,
    Wrong,
    as_torch,
    case,
    exercise,
    same,
    vector_lanes,
)

from ..helpers import conv_kernel

_IMAGE, _ROW, _COLUMN, _FILTER = range(4)  # These are the first axes of the block `conv`.
_WINDOWS = "A row of `size` pixels holds `(size - window) // stride + 1` windows, and a column likewise."


def _convolved(x: torch.Tensor, panels: torch.Tensor, stride: int) -> torch.Tensor:
    weight = panels.permute(0, 4, 3, 1, 2).flatten(0, 1)
    return F.conv2d(x.permute(0, 3, 1, 2), weight, stride=stride).permute(0, 2, 3, 1)


def _one_sum(attempt: Attempt) -> Iterator[Finding]:
    """The schedule of the next exercise relies on these loops."""
    blocks, wanted = attempt.kernel.blocks(), list(attempt.case.inputs[1].shape[1:4])
    terms = [axis for axis in blocks[-1].block.axes if axis.kind == "reduce"]
    panels = attempt.kernel.params[1].name
    window = next((access.indices[1:3] for access in blocks[-1].block.reads if access.buffer == panels), ())
    order = "Give `te.sum` the window's rows, its columns and then the channels, as a panel stores them."
    if len(names := [placed.block.name for placed in blocks if placed.block.writes]) != 1:
        message = f"The numbers are right, but they come from {', '.join(f'`{name}`' for name in names)}."
        advice = "Write one `te.compute` that reads `x` and `panels` just as they are stored."
        yield Finding("not-one-block", message, advice=advice)
    elif (found := [axis.extent for axis in terms]) != wanted:
        message = f"The numbers are right, but the sum's axes have the extents {found}, and not {wanted}."
        yield Finding("sum-order", message, advice=order)
    elif wanted[0] > 1 and window == (terms[1].name, terms[0].name):
        message = "The numbers are right, but the sum runs over the window's columns before its rows."
        yield Finding("sum-order", message, advice=order)


def _shape(attempt: Attempt) -> Iterator[Finding]:
    found, wanted = attempt.kernel.params[-1].shape, attempt.case.expected[0].shape
    if found != wanted:
        advice = _WINDOWS if found[-1:] == wanted[-1:] else "The last axis has the filters of all the panels."
        yield Finding("wrong-shape", f"The result has shape {found}; it should have {wanted}.", advice=advice)


@exercise(Tensors(("x", "panels")), reference=_convolved, before_run=_shape, requires=_one_sum)
def panel_conv(draw: Draw) -> Iterator[Case]:
    for label, x, panels, stride in (
        # As many panels as a panel has filters: with the two swapped, the indices stay in bounds.
        ("2 panels of 2 filters", (2, 6, 6, 3), (2, 3, 3, 3, 2), 1),
        ("a 1 x 1 window, stride 2", (1, 7, 7, 2), (1, 1, 1, 2, 4), 2),
        ("8 x 11 pixels, stride 2", (2, 8, 11, 5), (3, 3, 3, 5, 4), 2),
        ("a 2 x 2 window, stride 3", (1, 10, 6, 4), (2, 2, 2, 4, 3), 3),
    ):
        yield case(draw.signed(*x), draw.signed(*panels), stride=stride, label=label)


_PLACE = "Filter `f` is in panel `f // width`, at place `f % width`."
_WINDOW, _CHANNELS = "A panel has the rows first.", "They come after the window's two axes."
for code, words, advice, misread in (
    (
        "panels-interleaved",
        "takes neighbouring filters from different panels",
        _PLACE,
        lambda p: p.transpose(0, 4),
    ),
    ("one-panel", "takes every filter from the first panel", _PLACE, lambda p: p[:1].expand_as(p)),
    ("window-transposed", "has the window's rows and columns swapped", _WINDOW, lambda p: p.transpose(1, 2)),
    ("channels-first", "reads a panel with the channels first", _CHANNELS, lambda p: p.movedim(1, 3)),
):
    panel_conv.add_mistake(code, words, advice, panels=misread)


@panel_conv.mistake("moves its window by 1", advice="The window of output row `i` starts at `i * stride`.")
def _stride_ignored(x: torch.Tensor, panels: torch.Tensor, stride: int) -> torch.Tensor:
    _, rows, columns, _ = _convolved(x, panels, stride).shape
    return _convolved(x, panels, 1)[:, :rows, :columns]


def _block(attempt: Attempt, name: str) -> Placed:
    if found := attempt.kernel.computing(name):
        return found
    advice = "Keep both blocks, and move the second under the first one's loops."
    raise Wrong(Finding("block-missing", f"The schedule has no block `{name}` left.", advice=advice))


def _lanes(attempt: Attempt, placed: Placed, name: str) -> Property:
    lanes = attempt.case.given["lanes"]
    advice = "Split that block's own loop over the filters by `lanes`, and vectorize the inner piece."
    verdict = replace(vector_lanes(attempt.kernel, placed, name), advice=advice)
    return replace(verdict, ok=placed.lanes == lanes, wanted=f"{lanes} lanes") if verdict.ok else verdict


def _tiled(attempt: Attempt) -> Iterator[Property]:
    given = attempt.case.given
    conv, last = _block(attempt, "conv"), _block(attempt, given["last"])
    (rows, columns, vectors), tile = given["tile"], attempt.kernel.tile(conv)
    sizes = [conv.span(axis, tile.loops) for axis in range(4)]
    shape = "{} × {} pixels of {} filters"
    found, wanted = shape.format(*sizes[1:]), shape.format(rows, columns, vectors * given["lanes"])
    found += f" of {sizes[_IMAGE]} images" * (sizes[_IMAGE] > 1)
    advice = "Split the rows, the columns and the filters, and move the inner pieces inside the sum's loops."
    if prod(sizes) > 1:
        advice = "The tile has the last factors given to `split`. Take them from `tile` and `lanes`."
    if found == wanted and tile.rolled:
        found += f", with the loop `{tile.rolled[0].var}` not unrolled"
        advice = "A register cannot be picked by a loop variable: `unroll` the tile's loops."
    yield Property("Register tile", found == wanted, found, f"{wanted}, unrolled", advice, weight=2)
    yield _lanes(attempt, conv, "Lanes of `conv`")

    loops = [(loop, [cover.axis for cover in conv.covers(loop)]) for loop in conv.loops if loop.extent != 1]
    summing = next(number for number, (_, axes) in enumerate(loops) if max(axes, default=0) > _FILTER)
    outer = [axis for _, axes in loops[:summing] for axis in axes if axis != _IMAGE]
    is_outermost = _FILTER in outer and _FILTER not in outer[outer.count(_FILTER) :]
    found = "the panels outermost" if is_outermost else "no loop over all the panels around the pixels"
    wanted = "all of an image's pixels for one panel, before the next panel"
    advice = "Put the loop over the panels outside those over the tiles, and all three outside the sum."
    yield Property("Order of the tiles", is_outermost, found, wanted, advice)

    shared = sum(loop.var in (own.var for own in last.loops) for loop, _ in loops)
    found = "it after each tile's sum"
    if shared != summing:
        found = "it inside the sum, where it runs for every term"
    if shared < summing:
        found = "it under a loop around several tiles" if shared else "it in a loop nest of its own"
    advice = "`reverse_compute_at` it under the innermost loop that stands outside the sum."
    yield Property("Epilogue", shared == summing, found, "it after each tile's sum", advice, weight=2)
    yield _lanes(attempt, last, "Lanes of the epilogue")

    found = "`T.init()` inside the sum" if conv.block.has_init else "a block of its own"
    is_ok = not conv.block.has_init
    advice = "End with `decompose_reduction`, at the outermost of the sum's loops."
    init = attempt.kernel.find("conv_init")
    if init and {loop.var for loop, _ in loops[:summing]} - {loop.var for loop in init.loops}:
        found, is_ok = "several tiles zeroed at once", False
    yield Property("Init", is_ok, found, "each tile zeroed just before its sum", advice)


def _start(given: Given) -> Any:
    return conv_kernel(given["size"], 3, given["filters"], given["last"])


def _tile(answer: Answer, sch: Any, given: Given) -> None:
    answer(sch, given["last"], tuple(given["tile"]), given["lanes"])


@exercise(Scheduled(_start, _tile), structure=_tiled)
def conv_tile(draw: Draw) -> Iterator[Case]:
    for size, filters, tile, lanes, last in (
        (8, 32, (1, 4, 2), 8, "relu"),
        (6, 32, (2, 2, 2), 4, "out"),
        (7, 48, (1, 7, 1), 16, "y"),
    ):
        shapes = (1, size + 2, size + 2, 3), (3, 3, 3, filters), (filters,), (1, size, size, filters)
        inputs = tuple(draw.signed(*shape) for shape in shapes)
        x, weight, bias, shortcut = map(as_torch, inputs)
        wanted = (_convolved(x, weight[None], 1) + bias + shortcut).relu()
        label = f"the tile {tile} with {lanes} lanes, on {filters} filters"
        given = {"size": size, "filters": filters, "tile": tile, "lanes": lanes, "last": last}
        yield case(*inputs, label=label, expected=wanted, **given)


def _mix_error(error: Exception) -> Finding | None:
    text = str(error) if isinstance(error, RuntimeError) else ""
    if "shapes cannot be multiplied" in text or "Expected size for first two" in text:
        advice = "The matrix is 4 x 3. It stands on the left as it is, and on the right transposed."
        return Finding("matrix-shape", "The sizes of a matrix product do not fit.", advice=advice)
    if any(name in text for name in ("Long", "long int", "Double", "double")):
        message = "The weights are float32, and were multiplied by a matrix of another type."
        advice = "Write the matrix with decimal points, or give `torch.tensor` the `dtype` of `weight`."
        return Finding("wrong-dtype", message, advice=advice)
    return None


def _mix_causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted, table = attempt.artefact.value, attempt.case.expected[0], MistakeTable(fits=same)
    axes = "`permute` the axes to (row product, column product, filter, channel)."
    slip = table.mistakes("axis-order", axes)
    slip("The filters and the channels still come first.", wanted.transpose(2, 3, 0, 1))
    slip("The rows and the columns are swapped.", wanted.swapaxes(0, 1))
    slip("The filters and the channels are swapped.", wanted.swapaxes(2, 3))
    halves = "The two middle mixtures are halved, once along the rows and once more along the columns."
    inner, swap = np.array([1, 2, 2, 1]).reshape(4, 1, 1), [0, 2, 1, 3]
    slip = table.mistakes("not-halved", halves)
    slip("The mixtures are not halved.", unhalved := wanted * inner * inner[:, None])
    slip("The mixtures are halved along the rows only.", wanted * inner)
    slip("The mixtures are halved along the columns only.", wanted * inner[:, None])
    table.add("all-halved", "`g0` and `g2` are halved too.", halves, unhalved / 4)
    slip = table.mistakes("wrong-sign", "`m2` subtracts `g1`.")
    slip("`m1` and `m2` have each other's weights.", wanted[swap][:, swap])
    if known := table.matching(found):
        yield from known
    elif found.shape == wanted.shape:
        wrong = [f"[{p}, {q}]" for p, q in np.ndindex(4, 4) if not same(found[p, q], wanted[p, q])]
        first, advice = "".join(wrong[:1]), "Compare that entry's mixtures with the table, sign by sign."
        message = f"{len(wrong)} of the 16 entries differ from the table's, the first being {first}."
        yield Finding("wrong-mixture", message, advice=advice)
    elif found.size == wanted.size // 4 * 3:
        advice = "Mix what you have along the window's other axis as well."
        yield Finding("one-axis", "The window is mixed along only one of its two axes.", advice=advice)


@exercise(
    Value(lambda answer, given: answer(torch.tensor(given["weight"])).detach().numpy()),
    errors=[_mix_error],
    returns=(torch.Tensor, "a PyTorch tensor"),
    changes_first=True,
    explain=_mix_causes,
)
def winograd_weights(draw: Draw) -> Iterator[Case]:
    def along(weight: np.ndarray) -> np.ndarray:
        """This is half of an answer, so it is kept in here, where a student's code can't call it."""
        first, middle, last = np.moveaxis(weight, -1, 0)
        return np.stack([first, (first + middle + last) / 2, (first - middle + last) / 2, last])

    for filters, channels in ((5, 2), (1, 1), draw.sizes(2, least=5)):
        weight = draw.signed(filters, channels, 3, 3)
        yield case(weight=weight, expected=along(along(weight)), label=f"a weight of shape {weight.shape}")
