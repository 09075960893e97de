"""07-layout-int8: packing channels into blocks, and summing what is packed."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Finding,
    Tensors,
    Wrong,
    differs,
    exercise,
    explained,
    signed,
    sizes,
)


def _equal(found: np.ndarray, wanted: np.ndarray) -> bool:
    return found.shape == wanted.shape and not differs(found, wanted).any()


def _channel_numbers(channels: int, block: int) -> np.ndarray:
    """The channel at each (outer, inner) place, with the numbers running on into the padding."""
    return np.arange(-(-channels // block) * block).reshape(-1, block)


def _packed(x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, numbers.size - x.shape[1]), (0, 0), (0, 0)])
    return np.ascontiguousarray(np.moveaxis(padded[:, numbers], 2, -1))


def _unpacked(packed: np.ndarray, numbers: np.ndarray, channels: int) -> np.ndarray:
    outer, inner = np.unravel_index(numbers.argsort(axis=None)[:channels], numbers.shape)
    return np.ascontiguousarray(np.moveaxis(packed, -1, 2)[:, outer, inner])


def _pack_case(rng: np.random.Generator, block: int, *shape: int) -> Case:
    x, numbers = signed(rng, *shape), _channel_numbers(shape[1], block)
    forth = _packed(x, numbers)
    packed = signed(rng, *forth.shape)
    expected = (forth, _unpacked(packed, numbers, shape[1]))
    return Case(f"{shape[1]} channels in blocks of {block}", (x, packed), expected, {"block": block})


_Cause = tuple[str, str, str]  #: A code, a message and a next step.
_NEIGHBOURS = "A block holds neighbouring channels: the channel is `outer * block + inner`."
_SPARE = "A place holds 0 just where its channel's number would be `channels` or more."
_RESHAPE = "A reshape renames positions and moves nothing. Say which element goes where."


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


def _packing_cause(x: np.ndarray, packed: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> _Cause | None:
    channels, (blocks, *_, block) = x.shape[1], wanted.shape[1:]
    if found.shape != wanted.shape:
        shapes = f"it has shape {found.shape}, and should have {wanted.shape}"
        if found.ndim == 5 and found.shape[2:] == wanted.shape[2:]:
            code = "block-lost" if found.shape[1] < blocks else "block-count"
            message = f"The packed tensor has {found.shape[1]} blocks, and {channels} channels need {blocks}."
            return (
                code,
                message,
                "Round the number of blocks up, but add none when `block` divides the channels.",
            )
        if found.ndim == 5 and found.shape[2:4] == wanted.shape[2:4]:
            message = f"The packed tensor has blocks of {found.shape[4]}, and `block` is {block}."
            return "block-size", message, "Take the size of a block from the argument."
        advice = "The place within a block is the last axis, after the rows and the columns."
        return "block-shape", f"The packed tensor's axes are not the layout's: {shapes}.", advice
    if _equal(found, packed):
        return "wrong-source", "The first result is `packed` itself.", "It is `x` that must be packed."
    if _equal(found, _packed(x, _channel_numbers(channels, block).reshape(block, -1).T)):
        return "block-order", "Packing deals the channels out to the blocks in turn.", _NEIGHBOURS
    if np.array_equal(found.ravel(), x.ravel()):
        return "reshape-only", "The packed tensor is still in NCHW order.", _RESHAPE
    image, outer, _, _, inner = np.argwhere(differs(found, wanted))[0].tolist()
    channel = outer * block + inner
    if not np.isfinite(found[image, outer, :, :, inner]).all():
        return None  # It has read stray memory, and the judge says where.
    if channel >= channels:
        return "block-padding", "The spare places of the last block are not 0.", _SPARE
    planes = {f"channel {c} of image {n}": x[n, c] for n, c in np.ndindex(*x.shape[:2])}
    if source := _which_plane(found[image, outer, :, :, inner], planes):
        message = (
            f"In image {image}, place {inner} of block {outer} holds {source}. It should hold channel "
            f"{channel}."
        )
        other = f"Only the channel's index changes. {_NEIGHBOURS}"
        return "wrong-place", message, _SPARE if source == "zeros" else other
    return None


def _unpacking_cause(
    x: np.ndarray, packed: np.ndarray, found: np.ndarray, wanted: np.ndarray
) -> _Cause | None:
    channels, block = x.shape[1], packed.shape[-1]
    numbers = _channel_numbers(channels, block)
    if found.shape != wanted.shape:
        kept = found.shape[1:2] == (numbers.size,) != (channels,)
        message = f"Unpacking keeps the padding: it gives {numbers.size} channels, not {channels}."
        return ("block-padding", message, "The unpacked tensor has the shape of `x`.") if kept else None
    if _equal(found, x):
        return "wrong-source", "The second result has the values of `x`.", "Unpack the argument `packed`."
    if _equal(found, _unpacked(packed, numbers.reshape(block, -1).T, channels)):
        return "block-order", "Unpacking takes one channel from each block in turn.", _NEIGHBOURS
    if np.array_equal(found.ravel(), packed.ravel()[: found.size]):
        return "reshape-only", "The unpacked tensor is still in the blocked order.", _RESHAPE
    image, channel = np.argwhere(differs(found, wanted))[0, :2].tolist()
    planes = {
        f"place {inner} of block {outer} of image {n}": packed[n, outer, :, :, inner]
        for n, outer, inner in np.ndindex(*packed.shape[:2], block)
    }
    if source := _which_plane(found[image, channel], planes):
        message = (
            f"In image {image}, unpacked channel {channel} holds {source}. It should come from place "
            f"{channel % block} of block {channel // block}."
        )
        return "wrong-place", message, "The block is the channel `// block`, and the place is what remains."
    return None


def _pack_causes(attempt: Attempt) -> Iterator[Finding]:
    (x, packed), (forth, back), wanted = attempt.case.inputs, attempt.outputs, attempt.case.expected
    if (forth.ndim, back.ndim) == (4, 5):
        cause: _Cause | None = (
            "result-order",
            "The unpacked tensor comes first.",
            "Return the packed one first.",
        )
    elif not _equal(forth, wanted[0]):
        cause = _packing_cause(x, packed, forth, wanted[0])
    else:
        cause = _unpacking_cause(x, packed, back, wanted[1]) if not _equal(back, wanted[1]) else None
    if cause:
        yield Finding(cause[0], cause[1], advice=cause[2])


class _Pair(Tensors):
    def produce(self, answer: Answer, request: Build) -> Artefact:
        def both(*arguments: object) -> object:
            result = answer(*arguments)
            if result is not None and not (isinstance(result, list | tuple) and len(result) == 2):
                message = "Your function does not return two tensors."
                raise Wrong(Finding("wrong-result", message, advice="Return the packed, then the unpacked."))
            return result

        return super().produce(both, request)


pack_unpack = exercise(
    _Pair(("x", "packed")),
    # Square images come first: swapped rows and columns then show in the values, and not as stray reads.
    cases=lambda rng: [
        _pack_case(rng, 16, 2, 48, 5, 5),
        _pack_case(rng, 4, 2, 10, 5, 6),
        _pack_case(rng, 8, 1, 3, 4, 2),
        _pack_case(rng, 5, 1, 6, 2, 3),
    ],
    secret_cases=lambda rng: [_pack_case(rng, 8, 3, int(rng.integers(17, 24)), *sizes(rng, 2))],
    explain=_pack_causes,
)


def _sum_case(rng: np.random.Generator, axes: tuple[int, ...], keepdims: bool, *shape: int) -> Case:
    *plain, block = shape
    x = signed(rng, *plain)
    packed = _packed(x, _channel_numbers(plain[1], block))
    total = (x if 1 in axes else packed).sum(axes, keepdims=keepdims)
    given = {"axes": axes, "keepdims": keepdims}
    return Case(
        f"axes={axes}" + " with keepdims" * keepdims + " of one image" * (len(x) == 1),
        (packed,),
        (total,),
        given,
    )


def _sum_cases(rng: np.random.Generator) -> Iterator[Case]:
    for axes in ((1,), (2, 3), (1, 2), (3, 0), (2, 0, 1)):
        yield _sum_case(rng, axes, False, 2, 44, 5, 6, 16)
    for axes in ((1,), (0, 3), (3, 1), (1, 3, 2)):
        yield _sum_case(rng, axes, True, 2, 12, 5, 6, 4)
    # An axis that has size 1 from the start must not go with those that are summed.
    yield _sum_case(rng, (1, 3), False, 1, 12, 5, 6, 4)


def _sum_causes(attempt: Attempt) -> Iterator[Finding]:
    (packed,), found = attempt.case.inputs, attempt.outputs[0]
    axes, keepdims = tuple(attempt.case.given["axes"]), attempt.case.given["keepdims"]

    def is_sum(*over: int) -> bool:
        return _equal(found.squeeze(), packed.sum(over).squeeze())

    both = "The channels lie along axes 1 and 4, so a channel sum covers both."
    expected, call = attempt.case.expected[0], f"With `axes={axes}` and `keepdims={keepdims}`"
    if 1 in axes and axes[0] != 1:
        both += " The 1 may stand anywhere in `axes`."
    if _equal(found.squeeze(), expected.squeeze()):
        if keepdims and found.ndim == 5 and 1 in axes:
            message = (
                "The sums are right, but `keepdims` has kept two axes of size 1 for the one channel axis."
            )
            yield Finding("keepdims-twice", message, advice="Drop the last of them.")
        else:
            advice = "With `keepdims`, and only then, each summed axis of `x` stays, with size 1."
            if 1 not in found.shape:
                advice += " A `topi.squeeze` with no `axis` drops every axis of size 1."
            message = f"{call}, the sums are right, but have shape {found.shape}, not {expected.shape}."
            yield Finding("keepdims", message, advice=advice)
    elif 1 in axes and is_sum(*axes):
        message = f"{call}, the sum runs over the blocks, but not over the channels within a block."
        yield Finding("block-axis-missed", message, advice=both)
    elif 1 in axes and is_sum(*(4 if axis == 1 else axis for axis in axes)):
        message = f"{call}, the sum runs within each block, but not across them."
        yield Finding("block-axis-missed", message, advice=both)
    elif 1 not in axes and is_sum(*axes, 4):
        message = f"{call}, the channels of a block are added together, although `axes` does not name them."
        yield Finding("block-axis-summed", message, advice="Axis 4 is summed only when axis 1 is.")
    else:
        wanted = sorted({*axes, 4} if 1 in axes else axes)
        for over in (
            over for count in range(1, 6) for over in combinations(range(5), count) if is_sum(*over)
        ):
            message = f"{call}, the sum runs over axes {list(over)} of `packed`, not over {wanted}."
            advice = (
                "Every entry of `axes` counts, in any order. Summing one axis away renumbers the later ones."
            )
            yield Finding("wrong-axes", message, advice=advice)
            return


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


class _Sum(Tensors):
    @explained(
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
    )
    def produce(self, answer: Answer, request: Build) -> Artefact:
        return super().produce(answer, request)


packed_sum = exercise(
    _Sum(("packed",)),
    cases=_sum_cases,
    secret_cases=lambda rng: [
        _sum_case(rng, (0, 1, 2), False, 3, int(rng.integers(9, 24)), *sizes(rng, 2), 8)
    ],
    explain=_sum_causes,
    requires=_stays_packed,
)
