"""Packing channels into blocks, and summing what is packed."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Tensors,
    Wrong,
    alike,
    case,
    differs,
    exercise,
    same,
)

_NEIGHBOURS = "A block holds neighbouring channels: the channel is `outer * block + inner`."
_SPARE = "A place holds 0 just where its channel's number would be `channels` or more."
_RESHAPE = "A reshape renames positions and moves nothing. Say which element goes where."


def _channel_numbers(channels: int, block: int) -> np.ndarray:
    """The channel at each (outer, inner) place, with the numbers running on into the padding."""
    return np.arange(-(-channels // block) * block).reshape(-1, block)


def _packed(x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, numbers.size - x.shape[1]), (0, 0), (0, 0)])
    return np.ascontiguousarray(np.moveaxis(padded[:, numbers], 2, -1))


def _unpacked(packed: np.ndarray, numbers: np.ndarray, channels: int) -> np.ndarray:
    outer, inner = np.unravel_index(numbers.argsort(axis=None)[:channels], numbers.shape)
    return np.ascontiguousarray(np.moveaxis(packed, -1, 2)[:, outer, inner])


def _pack_case(draw: Draw, block: int, *shape: int) -> Case:
    x, numbers = draw.signed(*shape), _channel_numbers(shape[1], block)
    forth = _packed(x, numbers)
    packed = draw.signed(*forth.shape)
    expected = (forth, _unpacked(packed, numbers, shape[1]))
    return case(x, packed, label=f"{shape[1]} channels in blocks of {block}", expected=expected, block=block)


def _which_plane(plane: np.ndarray, planes: dict[str, np.ndarray]) -> str:
    """The values are random, so one image's plane of one channel shows where it was copied from."""
    if not plane.any():
        return "zeros"
    for name, other in planes.items():
        if np.array_equal(plane, other):
            return name
        if np.array_equal(plane, other.T):
            return f"{name}, with its rows and columns swapped"
    return ""


def _packed_shape(found: tuple[int, ...], wanted: tuple[int, ...], channels: int) -> Finding:
    if found[2:] == wanted[2:]:
        message = f"The packed tensor has {found[1]} blocks, and {channels} channels need {wanted[1]}."
        advice = "Round the number of blocks up, but add none when `block` divides the channels."
        return Finding("block-lost" if found[1] < wanted[1] else "block-count", message, advice=advice)
    if len(found) == 5 and found[2:4] == wanted[2:4]:
        message = f"The packed tensor has blocks of {found[4]}, and `block` is {wanted[4]}."
        return Finding("block-size", message, advice="Take the size of a block from the argument.")
    message = (
        f"The packed tensor's axes are not the layout's: it has shape {found}, and should have {wanted}."
    )
    advice = "The place within a block is the last axis, after the rows and the columns."
    return Finding("block-shape", message, advice=advice)


def _packing(x: np.ndarray, packed: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> Iterator[Finding]:
    channels, block, table = x.shape[1], wanted.shape[-1], MistakeTable(fits=same)
    dealt = _packed(x, _channel_numbers(channels, block).reshape(block, -1).T)
    slip = table.mistakes("wrong-source", "It is `x` that must be packed.")
    slip("The first result is `packed` itself.", packed)
    table.add("block-order", "Packing deals the channels out to the blocks in turn.", _NEIGHBOURS, dealt)
    table.add("reshape-only", "The packed tensor is still in NCHW order.", _RESHAPE, x)
    image, outer, _, _, inner = np.argwhere(differs(found, wanted))[0].tolist()
    channel, plane = outer * block + inner, found[image, outer, :, :, inner]
    planes = {f"channel {c} of image {n}": x[n, c] for n, c in np.ndindex(*x.shape[:2])}
    if known := table.matching(found):
        yield from known
    elif not np.isfinite(plane).all():
        return  # It has read stray memory, and the judge says where.
    elif channel >= channels:
        yield Finding("block-padding", "The spare places of the last block are not 0.", advice=_SPARE)
    elif source := _which_plane(plane, planes):
        holds = f"In image {image}, place {inner} of block {outer} holds {source}."
        advice = _SPARE if source == "zeros" else f"Only the channel's index changes. {_NEIGHBOURS}"
        yield Finding("wrong-place", f"{holds} It should hold channel {channel}.", advice=advice)


def _unpacking(x: np.ndarray, packed: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> Iterator[Finding]:
    channels, block, table = x.shape[1], packed.shape[-1], MistakeTable(fits=same)
    dealt = _unpacked(packed, _channel_numbers(channels, block).reshape(block, -1).T, channels)
    unmoved = packed.ravel()[: found.size]
    table.add("wrong-source", "The second result has the values of `x`.", "Unpack the argument `packed`.", x)
    table.add("block-order", "Unpacking takes one channel from each block in turn.", _NEIGHBOURS, dealt)
    table.add("reshape-only", "The unpacked tensor is still in the blocked order.", _RESHAPE, unmoved)
    image, channel = np.argwhere(differs(found, wanted))[0, :2].tolist()
    planes = {
        f"place {inner} of block {outer} of image {n}": packed[n, outer, :, :, inner]
        for n, outer, inner in np.ndindex(*packed.shape[:2], block)
    }
    if known := table.matching(found):
        yield from known
    elif source := _which_plane(found[image, channel], planes):
        holds = f"In image {image}, unpacked channel {channel} holds {source}."
        due = f"It should come from place {channel % block} of block {channel // block}."
        advice = "The block is the channel `// block`, and the place is what remains."
        yield Finding("wrong-place", f"{holds} {due}", advice=advice)


def _pack_causes(attempt: Attempt) -> Iterator[Finding]:
    (x, packed), (forth, back), wanted = attempt.case.inputs, attempt.outputs, attempt.case.expected
    channels, places = x.shape[1], packed.shape[1] * packed.shape[4]
    if (forth.ndim, back.ndim) == (4, 5):
        advice = "Return the packed one first."
        yield Finding("result-order", "The unpacked tensor comes first.", advice=advice)
    elif forth.shape != packed.shape:
        yield _packed_shape(forth.shape, packed.shape, channels)
    elif not same(forth, wanted[0]):
        yield from _packing(x, packed, forth, wanted[0])
    elif back.shape[1:2] == (places,) != (channels,):
        message = f"Unpacking keeps the padding: it gives {places} channels, not {channels}."
        yield Finding("block-padding", message, advice="The unpacked tensor has the shape of `x`.")
    elif back.shape == x.shape and not same(back, wanted[1]):
        yield from _unpacking(x, packed, back, wanted[1])


def _pair(answer: Answer, given: Given) -> object:
    result = answer(given["block"])
    if result is not None and not (isinstance(result, list | tuple) and len(result) == 2):
        message = "Your function does not return two tensors."
        raise Wrong(Finding("wrong-result", message, advice="Return the packed, then the unpacked."))
    return result


@exercise(
    Tensors(("x", "packed"), _pair),
    secret_cases=lambda draw: [_pack_case(draw, 8, 3, int(draw.integers(17, 24)), *draw.sizes(2))],
    explain=_pack_causes,
)
def pack_unpack(draw: Draw) -> Iterator[Case]:
    # Square images come first: swapped rows and columns then show in the values, and not as stray reads.
    yield _pack_case(draw, 16, 2, 48, 5, 5)
    yield _pack_case(draw, 4, 2, 10, 5, 6)
    yield _pack_case(draw, 8, 1, 3, 4, 2)
    yield _pack_case(draw, 5, 1, 6, 2, 3)


def _sum_case(draw: Draw, axes: tuple[int, ...], keepdims: bool, block: int, *shape: int) -> Case:
    x = draw.signed(*shape)
    packed = _packed(x, _channel_numbers(shape[1], block))
    total = (x if 1 in axes else packed).sum(axes, keepdims=keepdims)
    label = f"axes={axes}" + " with keepdims" * keepdims + " of one image" * (len(x) == 1)
    return case(packed, label=label, expected=total, axes=axes, keepdims=keepdims)


def _sum_causes(attempt: Attempt) -> list[Finding]:
    (packed,), found, (expected,) = attempt.case.inputs, attempt.outputs[0], attempt.case.expected
    axes, keepdims = attempt.case.given.values()
    call = f"With `axes={axes}` and `keepdims={keepdims}`"
    if alike(found.squeeze(), expected.squeeze()):
        if keepdims and found.ndim == 5 and 1 in axes:
            message = (
                "The sums are right, but `keepdims` has kept two axes of size 1 for the one channel axis."
            )
            return [Finding("keepdims-twice", message, advice="Drop the last of them.")]
        advice = "With `keepdims`, and only then, each summed axis of `x` stays, with size 1."
        advice += " A `topi.squeeze` with no `axis` drops every axis of size 1." * (1 not in found.shape)
        message = f"{call}, the sums are right, but have shape {found.shape}, not {expected.shape}."
        return [Finding("keepdims", message, advice=advice)]

    right = tuple(sorted({*axes, 4} if 1 in axes else axes))
    table = MistakeTable(lambda over=right: packed.sum(over).squeeze())
    if 1 in axes:
        both = "The channels lie along axes 1 and 4, so a channel sum covers both."
        both += " The 1 may stand anywhere in `axes`." * (axes[0] != 1)
        slip = table.mistakes("block-axis-missed", both)
        slip(f"{call}, the sum runs over the blocks, but not over the channels within a block.", over=axes)
        slip(f"{call}, the sum runs within each block, but not across them.", over=(*{*axes, 4} - {1},))
    else:
        message = f"{call}, the channels of a block are added together, although `axes` does not name them."
        table.add("block-axis-summed", message, "Axis 4 is summed only when axis 1 is.", over=(*axes, 4))
    advice = "Every entry of `axes` counts, in any order. Summing one axis away renumbers the later ones."
    for over in (over for count in range(1, 6) for over in combinations(range(5), count)):
        message = f"{call}, the sum runs over axes {list(over)} of `packed`, not over {list(right)}."
        table.add("wrong-axes", message, advice, over=over)
    return table.matching(found.squeeze())


def _stays_packed(attempt: Attempt) -> Iterator[Finding]:
    packed = attempt.case.inputs[0]
    for buffer in attempt.kernel.buffers:
        is_whole = prod(size for size in buffer.shape if isinstance(size, int)) >= packed.size
        is_turned = Counter(buffer.shape) == Counter(packed.shape) and buffer.shape != packed.shape
        if is_whole and not buffer.is_param and (is_turned or buffer.shape[-1] != packed.shape[-1]):
            yield Finding(
                "unpacked",
                f"The sums are right, but the whole tensor is first copied out of its blocked layout, into "
                f"shape {buffer.shape}. The exercise asks for a sum without unpacking.",
                advice="Sum `packed` as it lies: decide which of its five axes stand for `axes`.",
            )
            return


@exercise(
    Tensors(("packed",)),
    errors=[
        (
            "axes-tuple",
            r"'tuple' object has no attribute '(?:append|extend)'|can only concatenate (?:tuple|list)",
            "`axes` is a tuple, and is used here as a list.",
            "Make a new list from it, such as `list(axes)`.",
        ),
        (
            "no-such-axis",
            r"^Index (\d+) out of bounds (\d+)|exceeds the maximum dimension",
            "This step names an axis that its tensor does not have.",
            "Without `keepdims` a summed axis is gone, and the later ones are renumbered.",
        ),
    ],
    secret_cases=lambda draw: [
        _sum_case(draw, (0, 1, 2), False, 8, 3, int(draw.integers(9, 24)), *draw.sizes(2))
    ],
    explain=_sum_causes,
    requires=_stays_packed,
)
def packed_sum(draw: Draw) -> Iterator[Case]:
    for axes in ((1,), (2, 3), (1, 2), (3, 0), (2, 0, 1)):
        yield _sum_case(draw, axes, False, 16, 2, 44, 5, 6)
    for axes in ((1,), (0, 3), (3, 1), (1, 3, 2)):
        yield _sum_case(draw, axes, True, 4, 2, 12, 5, 6)
    # An axis that has size 1 from the start must not go with those that are summed.
    yield _sum_case(draw, (1, 3), False, 4, 1, 12, 5, 6)
