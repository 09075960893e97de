"""Rotary positions, with the pairs of Hugging Face's Llama: column i goes with column i + d / 2."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from course_utils.authoring import Attempt, Case, Draw, Finding, Tensors, Wrong, case, exercise

from ..helpers import BASE, torch_rotary
from .cases import run_on, wrong_runs

_TURN = "A pair (a, b) becomes (a cos - b sin, b cos + a sin), where a is in the first half."
_PAIRS = "Here column i goes with column i + d / 2, and both turn at the speed of pair i."
_SPEED = "Pair i turns by `base` to the power -2 i / d for each position."


def _halves(c: np.ndarray, half: int, middle: int) -> tuple[np.ndarray, ...]:
    """Says of each column whether it is the first of its pair, which pair that is, and its partner."""
    return c < middle, c % half, np.where(c < middle, c + half, c - half)


def rotated(
    x: ArrayLike,
    offset: int = 0,
    base: float = BASE,
    middle: Callable = lambda half: half,
    pairing: Callable = _halves,
    pair: Callable = lambda i, c, half: i,
    partner: Callable = lambda p, c, half: p,
    position: Callable = lambda t, offset, h: offset + t,
    speed: Callable = lambda i, d, base: base ** (-2 * i / d),
    angle: Callable = lambda place, speed, offset: place * speed,
    signs: tuple[int, int] = (-1, 1),
    mix: Callable = lambda own, other, cos, sin, first: own * cos + other * sin,
) -> np.ndarray:
    x = np.asarray(x)
    h, t, c = np.indices(x.shape, sparse=True)
    d, half = x.shape[2], x.shape[2] // 2
    first, i, p = pairing(c, half, middle(half))
    # A column outside its row lands in the next row, as it does in compiled code.
    place = (h * x.shape[1] + t) * d + partner(p, c, half)
    other = np.where((place >= 0) & (place < x.size), x.take(place, mode="wrap"), np.nan)
    turn = angle(position(t, offset, h), speed(pair(i, c, half), d, base), offset)
    return mix(x, other * np.where(first, *signs), np.cos(turn), np.sin(turn), first)


def _observed(attempt: Attempt, tried: Case) -> Iterator[Finding]:
    """Follows the point (1, 0) of one pair after another, which shows the angle that it is turned by."""
    shape, offset = tried.inputs[0].shape, tried.given["offset"]
    half = shape[2] // 2
    for i in range(half):
        x = np.zeros(shape)
        x[:, :, i] = 1
        found, wanted = run_on(attempt, x)[0], rotated(x, **tried.given)[0]
        for t in np.flatnonzero(~np.isclose(found, wanted, atol=1e-4).all(1))[:1]:
            others = [c for c in np.flatnonzero(found[t]) if c % half != i]
            a, b = found[t, i::half]
            if others:
                message = (
                    f"Column {i} of `x` reaches column {others[0]} of the result, which is not in its pair."
                )
                yield Finding("rotary-pairs", message, advice=_PAIRS)
            elif np.isclose(np.hypot(a, b), 1, atol=1e-4):
                angles = np.arctan2(b, a), np.arctan2(*wanted[t, i::half][::-1])
                message = (
                    f"The angle is wrong. At position {offset + t}, pair {i} is turned by {angles[0]:.4g} "
                    f"radians, and should be turned by {angles[1]:.4g} (leaving out whole turns)."
                )
                yield Finding("rotary-angle", message, advice=f"{_SPEED} The position is `offset + t`.")
            else:
                message = (
                    f"At position {offset + t}, pair {i} goes from (1, 0) to ({a:.4g}, {b:.4g}), but a turn "
                    "keeps its length."
                )
                yield Finding("rotary-formula", message, advice=f"{_TURN} Both use the same angle.")
            return


def _causes(attempt: Attempt) -> Iterator[Finding]:
    for tried, _ in wrong_runs(attempt):
        yield from _observed(attempt, tried)


_ROUNDED = Finding(
    "rotary-speed",
    "A negative integer is divided with `//`. In the speed's exponent, that rounds to a whole number.",
    advice='Convert with `.astype("float32")`, and then use `/`.',
)


class Turning(Tensors):
    def why_it_failed(self, attempt: Attempt, case: Case, wrong: Wrong) -> Wrong:
        # This is how TVM fails to compile `//` of an index that may be negative.
        if any("Binding of variable rmod" in finding.detail for finding in wrong.findings):
            return Wrong(_ROUNDED)
        return super().why_it_failed(attempt, case, wrong)


@exercise(Turning(), reference=torch_rotary, steps=rotated, at_once=3, explain=_causes)
def rotary(draw: Draw) -> Iterator[Case]:
    # A small base, so that even the last pair turns far enough to show a wrong speed.
    yield case(draw.signed(2, 5, 8), offset=3, base=20.0, label="5 tokens from position 3, with base 20")
    yield case(draw.signed(4, 3, 6), offset=0, base=BASE, label="3 tokens from position 0, with base 100,000")
    heads, half = draw.sizes(2, least=5)
    offset = int(draw.integers(20, 50))
    yield case(
        draw.signed(heads, 1, 2 * half), offset=offset, base=1e4, label=f"one token at position {offset}"
    )


slip = rotary.mistakes("rotary-pairs", _PAIRS)
slip(
    "Neighbouring columns are paired, 0 with 1 and 2 with 3. That is the other convention, "
    "and this model's weights were not made for it.",
    pairing=lambda c, half, middle: (c % 2 == 0, c // 2, c ^ 1),
)

slip = rotary.mistakes("rotary-partner", "The first half is the columns below d // 2.")
slip("Column d / 2 is counted in the first half.", middle=lambda half: half + 1)
slip("Column d / 2 - 1 is counted in the second half.", middle=lambda half: half - 1)

slip = rotary.mistakes(
    "rotary-position", "Row t of `x` is the token at position `offset + t`, and positions start at 0."
)
slip("`offset` is ignored: the first row is taken to be at position 0.", position=lambda t, offset, h: t)
slip("Every position is one too high.", position=lambda t, offset, h: offset + t + 1)
slip("Every position is one too low.", position=lambda t, offset, h: offset + t - 1)
slip("`offset` is ignored, and positions are counted from 1.", position=lambda t, offset, h: t + 1)
slip("Every token is turned as if it were at position `offset`.", position=lambda t, offset, h: offset)
slip("`offset` is subtracted from the row's index.", position=lambda t, offset, h: t - offset)
slip("The row's index is subtracted from `offset`.", position=lambda t, offset, h: offset - t)
slip("`offset` is multiplied by the row's index.", position=lambda t, offset, h: offset * t)
slip("The head's index is used as the position, not the token's.", position=lambda t, offset, h: offset + h)
slip("The angle is the same for every token: the position plays no part.", position=lambda t, offset, h: 1)

slip = rotary.mistakes("rotary-sign", _TURN)
slip("The pairs turn the wrong way: the signs of the two sine terms are swapped.", signs=(1, -1))
slip("Both halves add their sine term: the minus sign in the first half is missing.", signs=(1, 1))
slip("Both halves subtract their sine term, and only the first should.", signs=(-1, -1))
slip("The sine terms are missing, so no column takes anything from its partner.", signs=(0, 0))

slip = rotary.mistakes("rotary-speed", _PAIRS)
slip(
    "The speed is worked out from the column, so the two halves of a pair turn by different angles.",
    pair=lambda i, c, half: c,
)
slip(
    "The speed is that of pair column // 2, which belongs to the convention with neighbouring pairs.",
    pair=lambda i, c, half: c // 2,
)
slip(
    "The pairs are counted from 1, so each turns at the next one's speed.",
    pair=lambda i, c, half: c % half + 1,
)
slip(
    "The speed is worked out from column % 2, not from the column's place in its half.",
    pair=lambda i, c, half: c % 2,
)
slip(
    "The speed is worked out from which half the column is in, not from its place there.",
    pair=lambda i, c, half: c // half,
)

slip = rotary.mistakes("rotary-speed", _SPEED)
slip(
    "The exponent of the speed is -i / d: its factor 2 is missing.", speed=lambda i, d, base: base ** (-i / d)
)
slip(
    "The exponent of the speed is positive, so later pairs turn faster, not slower.",
    speed=lambda i, d, base: base ** (2 * i / d),
)
slip(
    "The exponent of the speed is twice too large, as when 2 i is divided by d / 2.",
    speed=lambda i, d, base: base ** (-4 * i / d),
)
slip(
    "The exponent of the speed is i / d: its sign and its factor 2 are missing.",
    speed=lambda i, d, base: base ** (i / d),
)
slip("Every pair turns at speed 1, as when the exponent is rounded to 0 by `//`.", speed=lambda i, d, base: 1)
slip(
    "The exponent of the speed is rounded to a whole number, as `//` does.",
    speed=lambda i, d, base: base ** (-2.0 * i // d),
)
slip("The exponent of the speed is not divided by d.", speed=lambda i, d, base: base ** (-2.0 * i))
slip("The speed is a power of e: `base` plays no part.", speed=lambda i, d, base: np.exp(-2 * i / d))
slip("A fixed 10,000 stands in place of `base`.", speed=lambda i, d, base: 1e4 ** (-2 * i / d))
slip("A fixed 100,000 stands in place of `base`.", speed=lambda i, d, base: 1e5 ** (-2 * i / d))

slip = rotary.mistakes(
    "rotary-position", "The speed multiplies the whole position: put `offset + t` in brackets."
)
slip(
    "`offset` is added to the angle, not to the position.",
    angle=lambda place, speed, offset: offset + (place - offset) * speed,
)

slip = rotary.mistakes(
    "rotary-partner",
    "The partner of a column in the first half is d / 2 to its right, and in the second half d / 2 to "
    "its left.",
)
slip("Each column is mixed with itself, not with its partner.", partner=lambda p, c, half: c)
slip(
    "The second half looks for its partner to the right, outside the row.",
    partner=lambda p, c, half: c + half,
)
slip(
    "The first half looks for its partner to the left, outside the row.", partner=lambda p, c, half: c - half
)
slip(
    "Each half looks for its partner on the wrong side.",
    partner=lambda p, c, half: np.where(c < half, c - half, c + half),
)
slip(
    "Each column is paired with its mirror image, column d - 1 - i.",
    partner=lambda p, c, half: 2 * half - 1 - c,
)
slip("The first half is mixed with itself, not with the second half.", partner=lambda p, c, half: c % half)
slip(
    "The second half is mixed with itself, not with the first half.",
    partner=lambda p, c, half: c % half + half,
)

slip = rotary.mistakes("rotary-formula", _TURN)
slip("Sine and cosine are swapped.", mix=lambda a, b, cos, sin, first: a * sin + b * cos)
slip(
    "In the second half, sine and cosine are swapped.",
    mix=lambda a, b, cos, sin, first: np.where(first, a * cos + b * sin, a * sin + b * cos),
)
slip(
    "Only the first half of each pair is changed.",
    mix=lambda a, b, cos, sin, first: np.where(first, a * cos + b * sin, a),
)
slip("The cosine is used for both terms.", mix=lambda a, b, cos, sin, first: (a + b) * cos)
slip("The sine is used for both terms.", mix=lambda a, b, cos, sin, first: (a + b) * sin)
slip("The result is `x` itself: nothing is turned.", mix=lambda a, b, cos, sin, first: a)
