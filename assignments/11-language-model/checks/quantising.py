"""11-language-model: rounding weights in groups, and packing codes of four bits."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from course_utils.authoring import Answer, Attempt, Case, Draw, Finding, Given, WrongResult

from ..helpers.packing import GROUP
from .slips import first_slip, numbers

#: A code may have been rounded before its scale became a float16, which moves 127 steps by 1/16 of one.
_HALF_A_STEP = 0.57
#: A tiny number that is added to every scale, to keep it from 0, does no harm.
_TINY = 2e-6
_SCALE = "A group's scale is its largest magnitude, divided by the largest code, `2 ** (bits - 1) - 1`."


def call_quantise(answer: Answer, given: Given) -> list[Any]:
    with np.errstate(all="ignore"):
        result = answer(given["weight"], given["bits"])
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise WrongResult(result, "the pair `codes, scales`")
    return list(map(np.asarray, result))


def _weight(draw: Draw, rows: int, groups: int) -> np.ndarray:
    """Groups of very unlike sizes, each with an outlier of either sign."""
    blocks = draw.signed(rows, groups, GROUP)
    blocks[..., 5] = np.resize([4.5, -5, -4], (rows, groups))
    blocks[0, 0, 6] = -4.49  # It rounds to the same magnitude as the largest, with the other sign.
    return (blocks * draw.uniform(0.2, 1.5, (rows, groups, 1)) ** 2).reshape(rows, -1).astype("float32")


def quantise_cases(draw: Draw) -> Iterator[Case]:
    square = _weight(draw, 64, 2)
    for bits in (8, 4):
        yield Case(f"a square matrix at {bits} bits", (), (), {"weight": square, "bits": bits})
    zeroed = _weight(draw, 2, 3)
    zeroed[1, GROUP : 2 * GROUP] = 0
    yield Case("a matrix with a group of zeros", (), (), {"weight": zeroed, "bits": 8})
    # The scales stay above 2 ** -14, below which a float16 loses digits.
    small = _weight(draw, 2, 3).reshape(2, 3, GROUP)
    small[1] *= np.array([[5.2e-4], [5.6e-4], [2e-3]]) / abs(small[1]).max(1, keepdims=True)
    yield Case("a matrix with groups of small weights", (), (), {"weight": small.reshape(2, -1), "bits": 4})
    weight = _weight(draw, *draw.sizes(2, least=3))
    yield Case(f"a matrix of shape {weight.shape} at 4 bits", (), (), {"weight": weight, "bits": 4})


def check_quantised(attempt: Attempt) -> Iterator[Finding]:
    """Any scale will do that is as good as the lesson's, provided that each code is the nearest under it."""
    weight, bits, value = *attempt.case.given.values(), attempt.artefact.value
    pair = value if isinstance(value, list) and len(value) == 2 else (None, None)
    (codes, scales), shape = map(numbers, pair), (len(weight), weight.shape[1] // GROUP)
    if attempt.artefact.changed:
        return  # The judge says so.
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
        yield from _scale_slips(groups, scales, half)
        yield from _kept_from_zero(abs(scales), largest, half)
        row, group = np.argwhere(~is_good)[0]
        yield Finding(
            "wrong-scale",
            f"Group {group} of row {row} has the scale {scales[row, group]:.4g}. Its largest magnitude is "
            f"{largest[row, group]:.4g}, which calls for {largest[row, group] / (half - 1):.4g}.",
            advice=_SCALE,
        )
    if (codes != np.rint(codes)).any():
        yield Finding(
            "not-rounded", "The codes are not whole numbers.", advice="Round them, and make them int8."
        )
    if codes[largest == 0].any():
        message = (
            f"A group of zeros gets codes of {codes[largest == 0].flat[0]:g}, and should get codes of 0."
        )
        if (abs(codes - exact)[largest > 0] <= 1).all():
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
        for cut, words in ((np.trunc, "cut off towards 0, as `astype` does"), (np.floor, "rounded down")):
            if np.mean(codes == cut(exact)) > 0.9:
                yield Finding(
                    "truncated", f"The codes are {words}.", advice="`np.rint` rounds to the nearest."
                )
        at = tuple(np.argwhere(is_off)[0])
        yield Finding(
            "wrong-codes",
            f"The scales are right, but the weight {groups[at]:.4g} with the scale {step[at[:2]][0]:.4g} has "
            f"the code {codes[at]:g}, and not {np.rint(nearest[at]):g}.",
            advice="Divide each weight by its own group's scale, and round.",
        )


def _kept_from_zero(sizes: np.ndarray, largest: np.ndarray, half: int) -> Iterator[Finding]:
    advice = "Small weights need a small scale. Leave each as it is, and divide by 1 only where it is 0."
    for wanted in (largest / (half - 1), largest / half):
        floor, least = sizes.min(), wanted.min()
        loss = f"so a group that calls for {least:.3g} is rounded too coarsely."
        if least < floor < wanted.max() and np.allclose(sizes, np.maximum(wanted, floor), 2e-3, 0):
            yield Finding("scale-floor", f"The scales have a floor of {floor:.3g}, {loss}", advice=advice)
        if least < floor and np.allclose(sizes, wanted + floor - least, 2e-3, 0):
            message = f"Every scale has about {floor - least:.2g} added to it, {loss}"
            yield Finding("scale-raised", message, advice=advice)


def _scale_slips(groups: np.ndarray, scales: np.ndarray, half: int) -> Iterator[Finding]:
    sizes, rows = np.abs(groups), len(groups)
    largest, along = sizes.max(2), f"A group is {GROUP} neighbours within a row."
    slips = [
        ("one-scale", sizes.max(), "All the groups have one scale, that of the whole matrix.", along),
        ("one-scale", sizes.max((1, 2))[:, None], "All the groups of a row have one scale.", along),
        (
            "no-abs",
            abs(groups.max(2)),
            "A scale follows the largest value, not the largest magnitude.",
            _SCALE,
        ),
        ("mean", sizes.mean(2), "A scale follows the mean magnitude, not the largest.", _SCALE),
        (
            "scales-axis",
            sizes.reshape(rows, GROUP, -1).max(1),
            "The weights that share a scale are spread along the row, and are not neighbours.",
            f"Reshape to (rows, groups, {GROUP}), and reduce over the last axis.",
        ),
    ]
    if rows % GROUP == 0:
        down = sizes.reshape(rows // GROUP, GROUP, -1).max(1)
        message = "The scales are taken along the wrong axis: their groups run down the columns."
        slips += [("scales-axis", found, message, along) for found in (down.T, down.reshape(largest.shape))]
    supposed = [(code, size / top, *words) for code, size, *words in slips for top in (half - 1, half)]
    with np.errstate(all="ignore"):
        supposed += [
            (
                "inverse",
                (half - 1) / largest,
                "The scales are upside down: a weight is code * scale.",
                _SCALE,
            ),
            (
                "bits",
                largest / (2 * half - 1),
                f"The scales are made for codes up to {2 * half - 1}.",
                _SCALE,
            ),
            ("bits", largest / (2 * half), f"The scales are made for codes up to {2 * half}.", _SCALE),
            ("bits", largest / 127, "The scales are those for 8 bits, whatever `bits` is.", _SCALE),
            ("bits", largest / 7, "The scales are those for 4 bits, whatever `bits` is.", _SCALE),
        ]
    for code, wanted, message, advice in supposed:
        if np.allclose(abs(scales), wanted, rtol=2e-3, atol=0):
            yield Finding(code, message, advice=advice)


def words_of(codes: np.ndarray) -> np.ndarray:
    """Four codes of four bits to an int16, the first in the lowest bits."""
    return (np.mod(codes, 16).reshape(len(codes), -1, 4) @ 16 ** np.arange(4)).astype("int16")


def call_pack(answer: Answer, given: Given) -> np.ndarray:
    if (result := answer(given["codes"])) is None or np.asarray(result).dtype.kind not in "iu":
        raise WrongResult(result, "an array of integers, of type int16")
    return np.asarray(result)


def nibble_cases(draw: Draw) -> Iterator[Case]:
    rows, groups = draw.sizes(2)
    for shape in ((8, 12), (rows, GROUP * groups)):
        codes = draw.permutation(np.resize(np.arange(-8, 8, dtype="int8"), np.prod(shape))).reshape(shape)
        yield Case(f"codes of shape {shape}", (), (), {"codes": codes})


def check_packed(attempt: Attempt) -> Iterator[Finding]:
    codes, found = attempt.case.given["codes"].astype("int64"), attempt.artefact.value
    wanted, fours = words_of(codes), codes.reshape(len(codes), -1, 4)
    if not isinstance(found, np.ndarray) or found.shape != wanted.shape:
        message = f"The result has shape {np.shape(numbers(found))}; it should have {wanted.shape}."
        yield Finding("wrong-shape", message, advice="Four neighbours within a row make one int16.")
        return
    if np.array_equal(words := found.astype("int16"), wanted):
        yield from _wrong_type("the result", found, "int16")
        return
    place, nibbles, joined = np.arange(4), fours % 16, np.bitwise_or.reduce
    order = "Code `s` of the four goes into bits `4 * s` to `4 * s + 3`, so the first is the lowest."
    mask = "A negative number has ones in all its higher bits. Keep the lowest four with `& 15`, then shift."
    signed = "Keep each code's own lowest four bits, so that -1 is 1111 and 0 is 0000."
    spills, narrow = "Negative codes spill into the nibbles above them.", "Convert to int16 before you shift."
    slips = [
        ("nibbles-swapped", words_of(fours[..., ::-1]), "The nibbles are in reverse order.", order),
        ("nibbles-swapped", words_of(fours[..., place ^ 1]), "Each byte's nibbles are swapped.", order),
        ("bytes-swapped", wanted.byteswap(), "The two bytes of each word are swapped.", order),
        ("no-mask", joined(fours << 4 * place, 2), spills, mask),
        ("no-mask", (fours << 4 * place).sum(2), spills, mask),
        ("no-mask", joined(fours % 256 << 4 * place, 2), spills, mask),
        ("offset", words_of(codes + 8), "Each nibble holds its code plus 8.", signed),
        ("sign-lost", words_of(abs(codes)), "The codes lose their signs.", signed),
        ("sign-lost", words_of(codes % 8), "Only three bits of each code are kept.", "Four bits are `& 15`."),
        ("one-bit", joined(nibbles << place, 2), "Code `s` moves up by only `s` bits.", order),
        ("one-bit", (nibbles << place).sum(2), "Code `s` moves up by only `s` bits.", order),
        ("narrow", wanted.astype("int8"), "Only each word's first two codes fit, in 8 bits.", narrow),
        ("narrow", wanted & 255, "Only each word's first two codes fit, in 8 bits.", narrow),
        (
            "not-neighbours",
            words_of(codes.reshape(len(codes), 4, -1).swapaxes(1, 2)),
            "The codes that share a word are spread along the row, and are not neighbours.",
            "Word `w` holds the codes `4 * w` to `4 * w + 3`.",
        ),
    ]
    yield from first_slip(words, ((code, array.astype("int16"), *text) for code, array, *text in slips))
    row, word = np.argwhere(words != wanted)[0]
    had, needed = (f"{int(array[row, word]) % 2**16:#06x}" for array in (words, wanted))
    yield Finding(
        "wrong-values", f"The codes {fours[row, word].tolist()} give {had}, and should give {needed}."
    )
