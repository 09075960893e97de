"""The exercise on rotary positions, for tokens that follow those in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Tensors,
    as_torch,
    case,
    differs,
    exercise,
    same,
)

from .cache import position

_POSITION = "Row `i` has the position `start[0] + i`."
_TURN = "With a from the first half and b from the second, they become a cos - b sin and b cos + a sin."


def _rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, start: Any) -> torch.Tensor:
    positions = start + torch.arange(len(x))
    (a, b), cos, sin = x.chunk(2, -1), cos[positions, None], sin[positions, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def _spliced(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Takes the first half of each head from one result, and the second half from another."""
    return torch.cat([first.chunk(2, -1)[0], second.chunk(2, -1)[1]], -1)


def _explain(attempt: Attempt) -> Iterator[Finding]:
    found, (wanted,) = attempt.outputs[0], attempt.case.expected
    if found.shape == wanted.shape:
        columns, half = np.flatnonzero(differs(found, wanted).any((0, 1))).tolist(), wanted.shape[2] // 2
        if columns in ([half], [half - 1]):
            message = f"Only element {columns[0]} of each head is wrong, where the two halves meet."
            yield Finding("halves-meet", message, advice="The first half is `c < half`.")
        # Known mistakes are tried only after the bounds, which would say less about this one.
        x, cos, sin, start = map(as_torch, attempt.case.inputs)
        if same(found, _spliced(_rotated(x, cos, sin, start), _rotated(x, cos, sin, start + 1)).numpy()):
            message = "The second half reads past the last column of `cos` and `sin`."
            yield Finding("column-past", message, advice="A pair's column is `c % half`.")


@exercise(Tensors(("x", "cos", "sin", "start")), reference=_rotated, explain=_explain)
def rotate_at(draw: Draw) -> Iterator[Case]:
    later = int(draw.integers(300, 500))
    for rows, heads, half, start in ((3, 2, 4, 5), (4, 3, 6, 0), (1, 5, int(draw.integers(7, 10)), later)):
        angles = np.arange(512)[:, None] * draw.uniform(0.3, 1, half)
        tables = (wave(angles).astype("float32") for wave in (np.cos, np.sin))
        label = f"{rows} row{'s' * (rows > 1)} from position {start}"
        yield case(draw.signed(rows, heads, 2 * half), *tables, position(start), label=label)


add = rotate_at.add_mistake
add("start-ignored", "is turned as if every call began at position 0", _POSITION, start=torch.zeros_like)
add("one-too-high", "is turned for a position that is one too high", _POSITION, start=lambda at: at + 1)
add("one-too-low", "is turned for a position that is one too low", _POSITION, start=lambda at: at - 1)


@rotate_at.mistake("has every row turned for the first row's position", _POSITION)
def one_position(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return torch.cat([_rotated(row, cos, sin, start) for row in x.split(1)])


@rotate_at.mistake("takes the position from the head's number, and not the row's", _POSITION)
def position_of_head(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return _rotated(x.transpose(0, 1), cos, sin, start).transpose(0, 1)


add("backwards", "is turned the other way round", _TURN, sin=torch.neg)


@rotate_at.mistake("has the sine and the cosine in each other's places", _TURN)
def waves_swapped(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return _rotated(x, sin, cos, start)


@rotate_at.mistake("adds the partner's term in both halves, where the first should subtract it", _TURN)
def no_minus(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return _spliced(_rotated(x, cos, -sin, start), _rotated(x, cos, sin, start))


@rotate_at.mistake("subtracts the partner's term in both halves, where the second should add it", _TURN)
def no_plus(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return no_minus(x, cos, -sin, start)


@rotate_at.mistake("multiplies the sine by the element itself, and not by its partner", _TURN)
def no_partner(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    return _spliced(*(_rotated(half.tile(2), cos, sin, start) for half in x.chunk(2, -1)))


@rotate_at.mistake(
    "pairs neighbouring elements, which is the other convention",
    "This model was trained with element `c` paired with element `c + half`.",
)
def neighbours(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    halves = torch.cat([x[..., 0::2], x[..., 1::2]], -1)
    return torch.stack(_rotated(halves, cos, sin, start).chunk(2, -1), -1).flatten(2)


@rotate_at.mistake("takes the angle of element `c` from column `c // 2`", "A pair's column is `c % half`.")
def column_halved(x: Any, cos: Any, sin: Any, start: Any) -> torch.Tensor:
    columns = (torch.arange(x.shape[2]) // 2).chunk(2)
    return _spliced(*(_rotated(x, cos[:, own], sin[:, own], start) for own in columns))
