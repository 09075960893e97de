"""The exercises on rounding weights in groups, and on packing codes of four bits."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    MistakeTable,
    Value,
    as_numbers,
    case,
    exercise,
)
from course_utils.llm.packing import GROUP

#: A code may have been rounded before its scale became a float16, which moves 127 steps by 1/16 of one.
_HALF_A_STEP = 0.57
#: A tiny number that is added to every scale, to keep it from 0, does no harm.
_TINY = 2e-6
_SCALE = "A group's scale is its largest magnitude, divided by the largest code, `2 ** (bits - 1) - 1`."


def _check_quantised(attempt: Attempt) -> Iterator[Finding]:
    """Any scale will do that is as good as the lesson's, provided that each code is the nearest under it."""
    weight, bits, value = *attempt.case.given.values(), attempt.artefact.value
    pair = value if isinstance(value, list) and len(value) == 2 else (None, None)
    (codes, scales), shape = map(as_numbers, pair), (len(weight), weight.shape[1] // GROUP)
    if (codes.shape, scales.shape) == (shape, weight.shape):
        yield Finding("wrong-result", "It returns the scales first.", advice="Return `codes, scales`.")
    elif scales.shape != shape:
        message = (
            f"`scales` has shape {scales.shape}; it should have {shape}, one for each group of each row."
        )
        advice = f"A group is {GROUP} neighbours within a row. Reduce over that axis alone, and drop it."
        code = "wrong-shape"
        if scales.shape == (len(weight) // GROUP, weight.shape[1]):
            code, message = "scales-axis", f"The groups run down the columns. {message}"
        yield Finding(code, message, advice=advice)
    elif codes.shape != weight.shape:
        message = f"`codes` has shape {codes.shape}; it should have that of `weight`, {weight.shape}."
        yield Finding("wrong-shape", message, advice="`reshape` it back.")
    else:
        groups, codes = (array.reshape(*shape, GROUP).astype("float64") for array in (weight, codes))
        faults = _rounding_faults(groups, codes, scales, 2 ** (bits - 1))
        types = _wrong_type("`codes`", pair[0], "int8"), _wrong_type("`scales`", pair[1], "float16")
        yield from islice(chain(faults, *types), 1)


def _wrong_type(name: str, array: Any, wanted: str) -> Iterator[Finding]:
    if (found := np.asarray(array).dtype) != wanted:
        message = f"The numbers are right, but {name} holds {found}, and should hold {wanted}."
        yield Finding("wrong-dtype", message, advice=f'End with `.astype("{wanted}")`.')


def _rounding_faults(
    groups: np.ndarray, codes: np.ndarray, scales: np.ndarray, half: int
) -> Iterator[Finding]:
    largest = np.abs(groups).max(2)
    if not np.isfinite(scales).all() or not np.isfinite(codes).all():
        advice = "A group of zeros has a scale of 0. Divide by 1 there instead."
        yield Finding("not-finite", "Some of the scales or codes are NaN or infinite.", advice=advice)
    with np.errstate(all="ignore"):
        step = scales.astype("float16").astype("float64")[..., None]
        exact, plain = np.nan_to_num(groups / step), np.maximum(largest, 1e-30)[..., None] / (half - 1)
        error = np.square(codes * step - groups).sum(2)
        most = largest / (half - 1) * 1.002 + _TINY
        is_usual = (abs(scales) >= largest / half * 0.998) & (abs(scales) <= most)
        is_good = is_usual | (error <= np.square(np.rint(groups / plain) * plain - groups).sum(2))
    if not is_good.all():
        yield from _scale_mistakes(groups, abs(scales), half)
        row, group = np.argwhere(~is_good)[0]
        yield Finding(
            "wrong-scale",
            f"Group {group} of row {row} has the scale {scales[row, group]:.4g}. Its largest magnitude is "
            f"{largest[row, group]:.4g}, which calls for {largest[row, group] / (half - 1):.4g}.",
            advice=_SCALE,
        )
    if (codes != np.rint(codes)).any():
        advice = "Round them, and make them int8."
        yield Finding("not-rounded", "The codes are not whole numbers.", advice=advice)
    if (zeros := codes[largest == 0]).any() and (abs(codes - exact)[largest > 0] <= 1).all():
        message = f"A group of zeros gets codes of {zeros.flat[0]:g}, and should get codes of 0."
        yield Finding("zero-group", message, advice="Its scale is 0. Divide by 1 there instead.")
    nearest = exact.clip(-half, half - 1)
    is_off = (abs(codes - nearest) > _HALF_A_STEP) & (step != 0)
    if (codes.max() >= half or codes.min() < -half) or (is_off.any() and (exact[is_off] > half - 0.6).all()):
        message = f"Some codes overflow: they must lie between {-half} and {half - 1}."
        if (abs(codes - half - exact) <= 1).all():
            message = f"The codes are shifted up by {half}. They should be signed, with 0 standing for 0."
        elif codes.min() >= 0 and (abs(codes.astype("uint8").view("int8") - exact) <= 1).all():
            message = "The codes have an unsigned type, in which negative ones wrap round. Make them int8."
        elif np.mean(abs(codes - exact) <= 1) < 0.9:
            message = (
                f"The codes are not the weights divided by their scales: they reach {abs(codes).max():g}."
            )
        yield Finding("code-range", message, advice=f"{_SCALE} With a smaller scale, `clip` the codes.")
    if is_off.any():
        table = MistakeTable(fits=lambda found, supposed: np.mean(found == supposed) > 0.9)
        slip = table.mistakes("truncated", "`np.rint` rounds to the nearest.")
        slip("The codes are cut off towards 0, as `astype` does.", np.trunc(exact))
        slip("The codes are rounded down.", np.floor(exact))
        yield from table.matching(codes)
        at = tuple(np.argwhere(is_off)[0])
        yield Finding(
            "wrong-codes",
            f"The scales are right, but the weight {groups[at]:.4g} with the scale {step[at[:2]][0]:.4g} has "
            f"the code {codes[at]:g}, and not {np.rint(nearest[at]):g}.",
            advice="Divide each weight by its own group's scale, and round.",
        )


def _scale_mistakes(groups: np.ndarray, scales: np.ndarray, half: int) -> list[Finding]:
    sizes, rows = np.abs(groups), len(groups)
    table = MistakeTable(fits=lambda found, supposed: np.allclose(found, supposed, rtol=2e-3, atol=0))

    def follows(code: str, message: str, advice: str, size: np.ndarray) -> None:
        """Adds a mistake in what a scale follows. A right answer may divide by either end of the range."""
        for top in (half - 1, half):
            table.add(code, message, advice, size / top)

    largest, along = sizes.max(2), f"A group is {GROUP} neighbours within a row."
    follows("one-scale", "All the groups have one scale, that of the whole matrix.", along, sizes.max())
    follows("one-scale", "All the groups of a row have one scale.", along, sizes.max((1, 2))[:, None])
    message = "A scale follows the largest value, not the largest magnitude."
    follows("no-abs", message, _SCALE, abs(groups.max(2)))
    follows("mean", "A scale follows the mean magnitude, not the largest.", _SCALE, sizes.mean(2))
    message = "The weights that share a scale are spread along the row, and are not neighbours."
    advice = f"Reshape to (rows, groups, {GROUP}), and reduce over the last axis."
    follows("scales-axis", message, advice, sizes.reshape(rows, GROUP, -1).max(1))
    if rows % GROUP == 0:
        down = sizes.reshape(rows // GROUP, GROUP, -1).max(1)
        message = "The scales are taken along the wrong axis: their groups run down the columns."
        follows("scales-axis", message, along, down.T)
        follows("scales-axis", message, along, down.reshape(largest.shape))
    message = "The scales are upside down: a weight is code * scale."
    table.add("inverse", message, _SCALE, lambda: (half - 1) / largest)
    for top in (2 * half - 1, 2 * half):
        table.add("bits", f"The scales are made for codes up to {top}.", _SCALE, largest / top)
    table.add("bits", "The scales are those for 8 bits, whatever `bits` is.", _SCALE, largest / 127)
    table.add("bits", "The scales are those for 4 bits, whatever `bits` is.", _SCALE, largest / 7)

    advice = "Small weights need a small scale. Leave each as it is, and divide by 1 only where it is 0."
    for wanted in (largest / (half - 1), largest / half):
        floor, least = scales.min(), wanted.min()
        loss = f"so a group that calls for {least:.3g} is rounded too coarsely."
        if least < floor < wanted.max():
            message = f"The scales have a floor of {floor:.3g}, {loss}"
            table.add("scale-floor", message, advice, np.maximum(wanted, floor))
        if least < floor:
            message = f"Every scale has about {floor - least:.2g} added to it, {loss}"
            table.add("scale-raised", message, advice, wanted + floor - least)
    return table.matching(scales)


def _weight(draw: Draw, rows: int, groups: int) -> np.ndarray:
    """Draws groups of very unlike sizes, each with an outlier of either sign."""
    blocks = draw.signed(rows, groups, GROUP)
    blocks[..., 5] = np.resize([4.5, -5, -4], (rows, groups))
    blocks[0, 0, 6] = -4.49  # It rounds to the same magnitude as the largest, with the other sign.
    return (blocks * draw.uniform(0.2, 1.5, (rows, groups, 1)) ** 2).reshape(rows, -1).astype("float32")


def _call_quantise(answer: Callable, given: dict[str, Any]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return list(map(np.asarray, answer(*given.values())))


@exercise(
    Value(_call_quantise),
    returns=(lambda pair: isinstance(pair, tuple | list) and len(pair) == 2, "the pair `codes, scales`"),
    changes_first=True,
    requires=_check_quantised,
)
def quantise_groups(draw: Draw) -> Iterator[Case]:
    square = _weight(draw, 64, 2)
    for bits in (8, 4):
        yield case(label=f"a square matrix at {bits} bits", weight=square, bits=bits)
    zeroed = _weight(draw, 2, 3)
    zeroed[1, GROUP : 2 * GROUP] = 0
    yield case(label="a matrix with a group of zeros", weight=zeroed, bits=8)
    # The scales stay above 2 ** -14, below which a float16 loses digits.
    small = _weight(draw, 2, 3).reshape(2, 3, GROUP)
    small[1] *= np.array([[5.2e-4], [5.6e-4], [2e-3]]) / abs(small[1]).max(1, keepdims=True)
    yield case(label="a matrix with groups of small weights", weight=small.reshape(2, -1), bits=4)
    weight = _weight(draw, *draw.sizes(2, least=3))
    yield case(label=f"a matrix of shape {weight.shape} at 4 bits", weight=weight, bits=4)


def words_of(
    codes: np.ndarray,
    fours: Callable = lambda codes: codes.reshape(len(codes), -1, 4),
    nibble: Callable = lambda code: code % 16,
    shifts: tuple[int, ...] = (0, 4, 8, 12),
    join: Callable = np.bitwise_or.reduce,
) -> np.ndarray:
    """Packs four codes of four bits into each int16, the first in the lowest bits."""
    nibbles = nibble(fours(codes.astype("int64")))
    return join(nibbles << shifts, axis=2).astype("int16")


def _check_packed(attempt: Attempt) -> Iterator[Finding]:
    codes, found = attempt.case.given["codes"], attempt.artefact.value
    wanted = words_of(codes)
    if not isinstance(found, np.ndarray) or found.shape != wanted.shape:
        message = f"The result has shape {as_numbers(found).shape}; it should have {wanted.shape}."
        yield Finding("wrong-shape", message, advice="Four neighbours within a row make one int16.")
    elif np.array_equal(words := found.astype("int16"), wanted):
        yield from _wrong_type("the result", found, "int16")
    else:
        yield from attempt.exercise.table.matching(words, codes)
        row, word = np.argwhere(words != wanted)[0]
        had, needed = (f"{int(array[row, word]) % 2**16:#06x}" for array in (words, wanted))
        four = codes[row, 4 * word : 4 * word + 4].tolist()
        yield Finding("wrong-values", f"The codes {four} give {had}, and should give {needed}.")


@exercise(
    Value(lambda answer, given: np.asarray(answer(given["codes"]))),
    returns=(lambda words: np.asarray(words).dtype.kind in "iu", "an array of integers, of type int16"),
    requires=_check_packed,
    steps=words_of,
)
def pack_nibbles(draw: Draw) -> Iterator[Case]:
    rows, groups = draw.sizes(2)
    for shape in ((8, 12), (rows, GROUP * groups)):
        codes = draw.permutation(np.resize(np.arange(-8, 8, dtype="int8"), np.prod(shape))).reshape(shape)
        yield case(label=f"codes of shape {shape}", codes=codes)


_ORDER = "Code `s` of the four goes into bits `4 * s` to `4 * s + 3`, so the first is the lowest."
_MASK = "A negative number has ones in all its higher bits. Keep the lowest four with `& 15`, then shift."
_SIGNED = "Keep each code's own lowest four bits, so that -1 is 1111 and 0 is 0000."
_SPILLS = "Negative codes spill into the nibbles above them."

add = pack_nibbles.table.add
add("nibbles-swapped", "The nibbles are in reverse order.", _ORDER, shifts=(12, 8, 4, 0))
add("nibbles-swapped", "Each byte's nibbles are swapped.", _ORDER, shifts=(4, 0, 12, 8))
add("bytes-swapped", "The two bytes of each word are swapped.", _ORDER, shifts=(8, 12, 0, 4))
add("no-mask", _SPILLS, _MASK, nibble=lambda code: code)
add("no-mask", _SPILLS, _MASK, nibble=lambda code: code, join=np.sum)
add("no-mask", _SPILLS, _MASK, nibble=lambda code: code % 256)
add("offset", "Each nibble holds its code plus 8.", _SIGNED, nibble=lambda code: code + 8)
add("sign-lost", "The codes lose their signs.", _SIGNED, nibble=abs)
add("sign-lost", "Only three bits of each code are kept.", "Four bits are `& 15`.", nibble=lambda c: c % 8)
add("one-bit", "Code `s` moves up by only `s` bits.", _ORDER, shifts=(0, 1, 2, 3))
add("one-bit", "Code `s` moves up by only `s` bits.", _ORDER, shifts=(0, 1, 2, 3), join=np.sum)
slip = pack_nibbles.mistakes("narrow", "Convert to int16 before you shift.")
slip("Only each word's first two codes fit, in 8 bits.", lambda codes: words_of(codes).astype("int8"))
slip("Only each word's first two codes fit, in 8 bits.", lambda codes: words_of(codes) & 255)
add(
    "not-neighbours",
    "The codes that share a word are spread along the row, and are not neighbours.",
    "Word `w` holds the codes `4 * w` to `4 * w + 3`.",
    fours=lambda codes: codes.reshape(len(codes), 4, -1).swapaxes(1, 2),
)
