"""Finds why an attention is wrong, by its known mistakes or by inputs that isolate one part of it."""

from collections.abc import Iterator
from itertools import islice
from math import isclose, log

import numpy as np

from course_utils.authoring import Attempt, Case, Finding, MistakeTable, differs

from . import large_scores
from .attending import (
    GROUP,
    GROUPINGS,
    HIDE,
    KNOWN,
    MASK,
    MASKS,
    SCALE,
    SOFTMAX,
    attended,
    heads_read,
    visible,
)
from .cases import LARGE, run_on, wrong_runs
from .tile_slips import tile_mistakes


def causes(attempt: Attempt) -> Iterator[Finding]:
    if finding := _stray_head(attempt) or _wrong_shape(attempt):
        yield finding
        return
    for tried, found in wrong_runs(attempt):
        if attempt.case.label == LARGE:
            yield large_scores.cause(attempt, tried, found)
            return
        scale = _scale(attempt)
        yield from _known_mistakes(tried, found, scale) or islice(_observed(attempt, scale), 1)


def head_too_high(name: str, kv_heads: int, where: str = "") -> Finding:
    message = (
        f"The query heads are not grouped rightly: `{name}` is read past the last of its {kv_heads} heads."
    )
    return Finding("heads-not-grouped", message, where, GROUP)


def _stray_head(attempt: Attempt) -> Finding | None:
    """Unlike the judge's own search for stray indices, this one looks under a condition too."""
    kernel, (q, k, _) = attempt.kernel, attempt.case.inputs
    shared = {buffer.name: buffer for buffer in kernel.params[1:3]}
    for placed in kernel.blocks():
        for loop in (loop for loop in placed.loops if loop.extent == len(q)):
            for access in (access for access in placed.block.reads if access.buffer in shared):
                if placed.offsets(loop, access, shared[access.buffer]).max() >= k.size:
                    return head_too_high(access.buffer, len(k))
    return None


def _wrong_shape(attempt: Attempt) -> Finding | None:
    (heads, new, d), (kv_heads, total, _) = (x.shape for x in attempt.case.inputs[:2])
    known = {
        (heads, new, total): "a number for each key: the weights have not been multiplied with `v`",
        (heads, total, d): "a row for every token, and only the new ones have a query",
        (kv_heads, new, d): "one head for each key head, and each query head needs its own",
        (kv_heads, total, d): "the shape of `v`, and should have that of `q`",
        (new, heads, d): "its heads and tokens swapped",
        (new, heads * d): "its heads joined, and they should stay apart",
    }
    shape = attempt.outputs[0].shape if len(attempt.outputs) == 1 else None
    if shape == (heads, new, d) or shape not in known:
        return None
    message = f"The result, of shape {shape}, has {known[shape]}."
    return Finding("wrong-shape", message, advice=f"It should be (heads, new, d), here {(heads, new, d)}.")


def _known_mistakes(tried: Case, found: np.ndarray, scale: float | None) -> list[Finding]:
    """The table is put together for each answer, since its first row has the scale that was measured."""
    q, k, v = (x.astype("float64") for x in tried.inputs)
    scale, tile = 1 if scale is None else scale, tried.given.get("tile")
    scales, said = MistakeTable(attended), _wrong_scale(scale, tried)
    scales.add(said.code, said.message, said.advice, scale=lambda d: scale)
    slip = scales.mistakes("scale-after-softmax", SCALE)
    late = "The scale is applied after the softmax, to the weights or to the result."
    slip(late, scale=lambda d: 1, mix=lambda weights, v: weights @ v / v.shape[2] ** 0.5)
    # An answer may go key by key, whatever the tile.
    for step in dict.fromkeys([tile or 1, 1]):
        rows = [*scales.rows, *(tile_mistakes(tile, step).rows if tile else ()), *KNOWN.rows]
        if findings := MistakeTable(attended, at_once=3, rows=rows).matching(found, q, k, v):
            return findings
    return []


def _scale(attempt: Attempt) -> float | None:
    """Measures what the scores are multiplied by, from the weights that the last query gives to two keys."""
    measured = []
    for size in (0.25, 0.75):
        q, k, v = (np.zeros(x.shape) for x in attempt.case.inputs)
        if min(v.shape[1:]) < 2:
            return None
        q[:, :, 0], k[:, 1, 0], v[:, 0, 0], v[:, 1, 1] = size, size, 1, 1
        first, second = map(float, run_on(attempt, q, k, v)[0, -1, :2])
        if not (0 < first < np.inf and 0 < second < np.inf):
            return None
        measured.append(log(second / first) / size**2)
    return measured[1] if isclose(*measured, rel_tol=1e-3, abs_tol=1e-5) else None


def _wrong_scale(scale: float, tried: Case) -> Finding:
    (heads, new, d), (kv_heads, total, _) = (x.shape for x in tried.inputs[:2])
    if isclose(scale, 1, rel_tol=1e-3):
        return Finding("no-scale", "The scores reach the softmax with no scale.", advice=SCALE)
    if abs(scale) < 1e-5:
        message = "The scores make no difference: all the keys that a query sees get the same weight."
        advice = f"Is the key read with the query's index, or the scale rounded to 0? {SCALE}"
        return Finding("wrong-scores", message, advice=advice)
    names = {
        "divided by d, or twice by sqrt(d)": 1 / d,
        "multiplied by sqrt(d)": d**0.5,
        "given the wrong sign": -(d**-0.5),
        "divided by sqrt(d) rounded down to a whole number": 1 / int(d**0.5),
        "divided by the root of heads × d": (heads * d) ** -0.5,
        "divided by the root of the number of keys": total**-0.5,
        "divided by the root of the number of queries": new**-0.5,
        "divided by the root of the number of heads": heads**-0.5,
        "divided by the root of the number of key heads": kv_heads**-0.5,
    }
    how = next((name for name, value in names.items() if isclose(scale, value, rel_tol=1e-4)), None)
    how = how or f"multiplied by {scale:.4g}, and for d = {d} that should be {d**-0.5:.4g}"
    return Finding("wrong-scale", f"The scale is wrong: the scores are {how}.", advice=SCALE)


def _even_weights(attempt: Attempt) -> np.ndarray:
    """Reads off the weights when all scores are 0, by giving each key a column of `v` to itself."""
    q, k, _ = (np.zeros(x.shape) for x in attempt.case.inputs)
    _, total, d = k.shape
    parts = [run_on(attempt, q, k, k + np.eye(total, d, -start)) for start in range(0, total, d)]
    return np.concatenate(parts, 2)[..., :total]


def _observed(attempt: Attempt, scale: float | None) -> Iterator[Finding]:
    """Yields what can be seen to be wrong where no known mistake fits. Only the first finding is sure."""
    q, k, v = attempt.case.inputs
    (heads, new, d), (kv_heads, total, _), tile = q.shape, k.shape, attempt.case.given.get("tile")
    seen, weights = visible(new, total), _even_weights(attempt)
    if (lost := ~np.isfinite(weights).all((0, 2)) | (np.abs(weights).max((0, 2)) > 1e6)).any():
        yield _not_finite(attempt, lost, seen)
    changed = q.copy()
    changed[0, 0] += 1
    if differs(*(run_on(attempt, x, k, v).reshape(-1, d)[1:] for x in (changed, q))).any():
        message = "A change to the first query changes the results of other queries."
        afresh = "Start the peak and the running sum and mix afresh for each query. " if tile else ""
        advice = f"{afresh}Read `q`, the maximum and the sum at the result's own head and query."
        yield Finding("queries-mixed", message, advice=advice)
    if tile and 1 < tile < total and np.array_equal(weights[0, -1] != 0, np.arange(total) >= tile - 1):
        message = (
            "Of the first tile only the last key counts, as when the mix is rescaled for every key of a tile."
        )
        advice = "Apply the factor once for each tile, before its keys are added."
        yield Finding("wrong-rescaling", message, advice=advice)
    yield from _mask(weights[0], seen, tile)
    if not np.allclose(sums := weights[0].sum(1), 1, atol=1e-4):
        row = np.abs(sums - 1).argmax()
        message = (
            f"When all scores are equal, the weights of query {row} add up to {sums[row]:.4g}, not to 1."
        )
        advice = "Divide the running mix by the running sum once, after the last tile." if tile else SOFTMAX
        yield Finding("not-normalised", message, advice=advice)
    picked = run_on(attempt, 0 * q, 0 * k, 0 * v + np.arange(kv_heads)[:, None, None])[:, -1, 0].round(2)
    if (picked != heads_read(heads, kv_heads)[1]).any():
        yield from GROUPINGS.matching(picked, heads, kv_heads)
        message = f"The query heads read `v` at heads {', '.join(f'{head:g}' for head in picked)}."
        yield Finding("wrong-heads", message, advice=GROUP)
    if scale is not None and not isclose(scale, d**-0.5, rel_tol=1e-4):
        yield _wrong_scale(scale, attempt.case)
    if not differs(run_on(attempt, 0 * q, 0 * k, v), attended(0 * q, k, v)).any():
        advice = (
            "A score sums query times key over the d columns. Check its indices, and what each `exp` "
            "subtracts."
        )
        message = "It is right when all scores are equal, and wrong when they differ."
        advice += " The factor goes on once for each tile." if tile else ""
        yield Finding("wrong-scores", message, advice=advice)


def _not_finite(attempt: Attempt, lost: np.ndarray, seen: np.ndarray) -> Finding:
    start = f"Even when all scores are 0, the result of query {lost.argmax()} is NaN or huge."
    if not (tile := attempt.case.given.get("tile")):
        advice = f"That comes of 0 × infinity, of a query that sees no key, or of dividing by 0. {HIDE}"
        return _from_stages(attempt, seen) or Finding("not-finite", start, advice=advice)
    if not lost.all() and (lost == ~seen[:, (seen.shape[1] - 1) // tile * tile]).all():
        message = f"{start} That happens to just those queries that have a tile with every key hidden."
        advice = "The new peak is the larger of the old peak and the tile's maximum. Subtract that one."
        return Finding("hidden-tile", message, advice=advice)
    watched = attempt.watch([np.zeros_like(x) for x in attempt.case.inputs], attempt.case.expected)
    if overflow := watched.doubts.get("overflow"):
        message = (
            "This `exp` overflows in the first tile: it subtracts the old peak, which is still the lowest "
            "float."
        )
        advice = (
            "Subtract the new peak: the factor is exp(old peak - new peak), and a term is exp(score - new "
            "peak)."
        )
        return Finding("wrong-rescaling", message, overflow.where, advice)
    advice = "Look for 0 × infinity, -inf minus -inf, or a sum that is still 0."
    return Finding("not-finite", start, advice=advice)


def _from_stages(attempt: Attempt, seen: np.ndarray) -> Finding | None:
    """Looks at the first stage that holds an enormous number or a NaN, when all scores are 0."""
    zeros = Case("", tuple(map(np.zeros_like, attempt.case.inputs)), attempt.case.expected)
    planes = [
        x.reshape(-1, *seen.shape)[0] for x in attempt.probe(zeros).arrays if x.shape[-2:] == seen.shape
    ]
    odd = next((plane for plane in planes if not (np.abs(plane) < 1e6).all()), None)
    if odd is None:
        return None
    if (odd < -1e6).all():
        message = "The mask hides every key. Is its offset the wrong way round?"
        return Finding("wrong-mask", message, advice=MASK)
    if np.isnan(odd).any() and not (np.isnan(odd[seen]).all() and np.isnan(odd[~seen]).all()):
        message = "The mask is applied by multiplying with infinity, and 0 × infinity is NaN."
        return Finding("mask-by-multiplying", message, advice=HIDE)
    if (odd[~seen] > 1e6).all() and (odd[seen] == 0).all():
        return Finding("wrong-hiding", "Hidden keys are given a huge positive score.", advice=HIDE)
    if not (odd[~seen] < -1e6).all():
        return None
    if any((plane[seen] > 0).all() and (plane[~seen] < -1e6).all() for plane in planes):
        message = "The mask comes after the softmax's `exp`, so a hidden key gets a huge negative weight."
        return Finding("mask-after-softmax", message, advice=HIDE)
    if any(np.isposinf(plane[~seen]).all() and (plane[seen] == 1).all() for plane in planes):
        message = "The subtraction in the `exp` is the wrong way round: the score is taken from the maximum."
        return Finding("wrong-shift", message, advice="Take the `exp` of the score minus the maximum.")
    if any(np.isposinf(plane[seen]).any() for plane in planes):
        message = "The keys are hidden rightly, but what is subtracted before `exp` is not the largest score."
        return Finding("wrong-shift", message, advice=SOFTMAX)
    return None


def _mask(weights: np.ndarray, seen: np.ndarray, tile: int | None) -> Iterator[Finding]:
    used = np.abs(weights) > 1e-7
    if (used == seen).all():
        return
    if used.all() and (weights[0, ~seen[0]] < 0.5 * weights[0, 0]).all():
        yield large_scores.FINITE_MASK
    if used.all():
        yield Finding("no-mask", "Later keys are not hidden: they get weight too.", advice=f"{MASK} {HIDE}")
    if used.any():
        yield from MASKS.matching(used, *seen.shape)
    if seen.shape[0] > 1 and (used == np.eye(*seen.shape)).all():
        message = "Query i takes only row i of `v`, as when `v` is read with the query's index."
        yield Finding("wrong-operand", message, advice="The weight of key j multiplies row j of `v`.")
    row = (used != seen).any(1).argmax()
    message = (
        f"When all scores are equal, query {row} mixes the values of {_keys(used[row])}. "
        f"It should mix those of {_keys(seen[row])}."
    )
    other = "where each tile starts and stops" if tile else "how far the sums over the keys run"
    yield Finding("wrong-mask", message, advice=f"Check the mask, and {other}. {MASK}")


def _keys(used: np.ndarray) -> str:
    keys = np.flatnonzero(used).tolist()
    if len(keys) > 1 and keys[-1] - keys[0] == len(keys) - 1:
        return f"keys {keys[0]} to {keys[-1]}"
    listed = ", ".join(map(str, keys[:12])) + " and more" * (len(keys) > 12)
    return f"key{'s' * (len(keys) > 1)} {listed}" if keys else "no key"
