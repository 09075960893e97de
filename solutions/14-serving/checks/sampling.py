"""Temperature and top-p. The check tests what must hold of the result, so ties may go either way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from course_utils.authoring import Attempt, Case, Draw, Finding, Value, as_numbers, case, exercise

SLACK = 5e-4  #: What float32 may lose in a sum of a whole vocabulary's chances.
_APART = "Treat a temperature of 0 apart."


def _is_pair(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    tokens, chances = map(np.asarray, value)
    return (
        tokens.ndim == 1 and tokens.shape == chances.shape and (tokens.dtype.kind in "iu" or not tokens.size)
    )


def _chances(logits: np.ndarray, temperature: float) -> np.ndarray:
    scaled = logits.astype("float64") / temperature
    return np.exp(scaled - np.logaddexp.reduce(scaled))


def _wrong_set(kept: np.ndarray, chances: np.ndarray, top_p: float) -> Finding | None:
    total, least, others = chances[kept].sum(), chances[kept].min(), np.delete(chances, kept)
    holds = f"You keep {len(kept):,} of {len(chances):,} tokens, with {total:.4f} of the chance"
    if others.max(initial=0) > least * 1.001 + 1e-9:
        message = f"A token with a chance of {least:.3g} is kept, and one with {others.max():.3g} is not."
        return Finding("not-likeliest", message, advice="Keep the likeliest, under their own numbers.")
    if total < top_p - SLACK:
        advice = "The token that takes the sum to `top_p` or beyond is kept too, however many that makes."
        advice = (
            "Rounding can keep a sum just below 1, and then every token is kept." if top_p == 1 else advice
        )
        return Finding("too-few", f"{holds}, which is less than {top_p}.", advice=advice)
    if total - least > top_p + SLACK:
        return Finding("too-many", f"{holds}. Without the least likely, they would still reach {top_p}.")
    return None


def _faults(attempt: Attempt) -> Iterator[Finding]:
    (logits, temperature, top_p), result = attempt.case.given.values(), attempt.artefact.value
    tokens, found = (np.asarray(result[0]), as_numbers(result[1])) if _is_pair(result) else ((), ())
    if not len(tokens) or len(found) != len(tokens):
        advice = "The likeliest is kept, whatever `top_p` is." if temperature else _APART
        yield Finding("too-few", "No token is kept.", advice=advice)
    if len({*tokens}) < len(tokens) or tokens.min() < 0 or tokens.max() >= len(logits):
        yield Finding(
            "no-such-token", f"The tokens must all differ, and lie between 0 and {len(logits) - 1}."
        )
    if not np.isfinite(found).all():
        advice = "Subtract the largest logit before `exp`." if temperature else _APART
        yield Finding("not-finite", "A chance is NaN or infinite.", advice=advice)
    if found.min() < 0 or abs(found.sum() - 1) > SLACK:
        message = f"The chances add up to {found.sum():.4f}, and the least is {found.min():.3g}."
        yield Finding("sum-not-1", message, advice="Divide those that you keep by their own sum.")
    kept, found = tokens[found > 0], found[found > 0]
    if temperature == 0:
        if len(kept) > 1 or logits[kept[0]] < logits.max():
            yield Finding("not-greedy", "At a temperature of 0, the likeliest token must be the only option.")
        return
    if not np.allclose(found, _chances(logits[kept], temperature), rtol=2e-3, atol=1e-7):
        causes = {
            1: "The temperature has no effect on them.",
            1 / temperature: "You multiply by the temperature.",
        }
        cause = next(
            (c for t, c in causes.items() if np.allclose(found, _chances(logits[kept], t), 2e-3)), ""
        )
        message = "The chances are not in proportion to exp(logit / temperature)."
        yield Finding("wrong-chances", message, advice=cause or "`chances[n]` belongs to `tokens[n]`.")
    if fault := _wrong_set(kept, _chances(logits, temperature), top_p):
        if fault.code != "not-likeliest" and not _wrong_set(kept, _chances(logits, 1), top_p):
            yield Finding(fault.code, fault.message, advice="Is the temperature applied before you cut?")
        yield fault


def _first_fault(attempt: Attempt) -> Iterator[Finding]:
    logits, temperature, top_p = attempt.case.given.values()
    if fault := next(_faults(attempt), None):
        shown = logits.tolist() if len(logits) < 9 else "logits"
        yield replace(fault, message=f"`nucleus({shown}, {temperature}, {top_p})`: {fault.message}")


def _case(logits: Any, temperature: float, top_p: float, label: str = "a few logits") -> Case:
    return case(label=label, logits=np.array(logits, "float32"), temperature=temperature, top_p=top_p)


def _vocabularies(draw: Draw) -> Iterator[Case]:
    for spread, temperature, top_p in ((4, 0.7, 0.9), (1, 1.3, 0.95), (3, 1.0, 1.0), (3, 0, 0.9)):
        yield _case(spread * draw.signed(49_152), temperature, top_p, "49,152 logits")


@exercise(
    Value(lambda answer, given: [np.asarray(part) for part in answer(*given.values())]),
    secret_cases=_vocabularies,
    returns=(_is_pair, "a pair of arrays of one length: the tokens as integers, and their chances"),
    requires=_first_fault,
)
def nucleus(draw: Draw) -> Iterator[Case]:
    few = [0.5, 2.0, -1.0, 1.5, 0.0]
    for temperature, top_p in (
        (1.0, 0.7),
        (0.5, 0.9),
        (2.0, 0.7),
        (1.0, 0.1),
        (0.5, 1.0),
        (0, 0.9),
        (0, 1.0),
    ):
        yield _case(few, temperature, top_p)
    yield _case([1.0, 1.0, 1.0, 1.0], 1.0, 0.6, "equal logits")
    yield _case([95.0, -np.inf, 96.0, 90.0], 0.1, 1.0, "extreme logits")
    yield _case([-300.0, -301.0, -305.0], 0.3, 0.99, "extreme logits")
    for count in range(20, 30):  # In some of these, a running sum of the chances ends below 1.
        yield _case(draw.signed(count), 1.0, 1.0, "twenty or thirty logits")
    yield from _vocabularies(draw)
