"""Attention over a block table. It runs with the portable dot product, so every CPU gives the same mark."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tvm import tirx

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Module,
    Property,
    case,
    exercise,
    note,
    vector_lanes,
)

from ..helpers.attending import PAGE, Sizes, dot_of_words
from .rounding import doubts, strays

#: What to do when a buffer that the exercise provides is read before it is written.
_UNWRITTEN = {
    "scores": "Assign the scores of all `(end + PAGE - 1) // PAGE` pages. The last may be only partly full.",
    "totals": "`soften` fills it, so call that for every query.",
}


@dataclass(frozen=True)
class DotCalled:
    pass


def _dot(*arguments: Any) -> None:
    note(DotCalled())
    dot_of_words("llvm")(*arguments)


def _call(answer: Answer, given: Given) -> Any:
    varying = {name: tirx.Var(name, "int32") for name in ("rows", "tiles")}
    return answer(Sizes(*given["sizes"])._replace(**varying), _dot)


def _attend(
    arrays: tuple[np.ndarray, ...],
    sizes: Sizes,
    key_page: Callable[..., Any] = lambda table, n: table[n],
    unit_page: Callable[..., Any] = lambda table, n: table[n],
    value_page: Callable[..., Any] = lambda table, n: table[n],
    mixed: Callable[..., int] = lambda end: end,
    sees: Callable[..., int] = lambda own, end: own,
    excess_left: int = 0,
    unit: Callable[..., Any] = np.multiply,
) -> np.ndarray:
    _, words, units, excess, positions, tables, keys, key_units, values = arrays
    queries, keys = words.view("int8"), np.ascontiguousarray(keys.swapaxes(2, 3)).view("int8")
    out = np.zeros((sizes.rows, sizes.heads, sizes.size))
    for i, h in np.ndindex(out.shape[:2]):
        end = positions[i - i % sizes.tile] + sizes.tile
        k, (n, slot) = h // sizes.share, np.divmod(np.arange(sees(positions[i] + 1, end)), PAGE)
        sums = keys[k, key_page(tables[i], n), slot] @ queries[i, h].astype("float64")
        sums += excess_left * excess[i, h]
        scores = sums * unit(units[i, h], key_units[k, unit_page(tables[i], n), slot])
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
        out[i, h] = weights[: mixed(end)] @ values[k, value_page(tables[i], n), slot][: mixed(end)]
    return out


_TABLE = MistakeTable(_attend, at_once=2)
_slip = _TABLE.mistakes("table-ignored", "A user's `n`th page is `tables[first, n]`.")
for _what, _steps in {
    "The keys and their units": ("key_page", "unit_page"),
    "The keys": ("key_page",),
    "The keys' units": ("unit_page",),
    "The values": ("value_page",),
}.items():
    _slip(
        f"{_what} come from the cache's `n`th page, and not the user's.",
        **dict.fromkeys(_steps, lambda _, n: n),
    )
_slip = _TABLE.mistakes("last-page", "There are `(end + PAGE - 1) // PAGE` pages.")
_slip("The values of a last page that is partly full are left out.", mixed=lambda end: end - end % PAGE)
_slip = _TABLE.mistakes("excess", "Subtract `query_excess[m]` from each sum, before it is scaled.")
_slip("The excess is still in the sums.", excess_left=1)
_slip("The excess is added to the sums.", excess_left=2)
_slip = _TABLE.mistakes("units", "Multiply each sum by `query_units[m]` and by its own slot's key unit.")
_slip("The scores lack the key's unit.", unit=lambda query, _: query)
_slip("The scores lack the query's unit.", unit=lambda _, key: key)
_slip = _TABLE.mistakes("mask", "Give `soften` each query's own `seen[m]`, and then `end`.")
_slip("Each query sees as far as `end`, so a row sees the rows after it.", sees=lambda _, end: end)


def _strays(attempt: Attempt) -> Iterator[Finding]:
    """The line that reads may be one of `soften`, which the student has not got."""
    for finding in strays(attempt):
        names = [name for name in _UNWRITTEN if f"`{name}` is read before" in finding.message]
        yield replace(finding, where="", advice=_UNWRITTEN[names[0]]) if names else finding


def _explain(attempt: Attempt) -> list[Finding]:
    known = _TABLE.matching(attempt.outputs[0], attempt.case.inputs, Sizes(*attempt.case.given["sizes"]))
    return known or doubts(attempt)


def _budget(attempt: Attempt) -> Iterator[Property]:
    kernel, sizes = attempt.kernel, Sizes(*attempt.case.given["sizes"])

    def on_vectors(name: str, number: int) -> Property:
        reading = [p for p in kernel.blocks() if p.block.loads(kernel.params[number].name)]
        return min((vector_lanes(kernel, placed, name) for placed in reading), key=lambda found: found.ok)

    is_dotted, wanted = bool(attempt.noted(DotCalled)) and on_vectors("", 6).ok, "only `dot` reads the keys"
    advice = "`dot` takes a word of the query, and that quad of all the slots of a page, where they lie."
    found = wanted if is_dotted else "keys that are read without it"
    yield Property("Keys through `dot`", is_dotted, found, wanted, advice)
    yield on_vectors("Values on vectors", 8)
    if sizes.pages < _LARGE:
        return
    run, queries = attempt.watch(attempt.case.inputs, attempt.case.expected), sizes.tile * sizes.share
    # A pass over the whole cache, or a buffer that grows with it, stands out from all that two pages need.
    most = sizes.kv_heads * sizes.tiles * queries * sizes.pages * PAGE
    found, advice = (
        f"{run.turns:,} turns of loops",
        "End each loop at the page that holds position `end - 1`.",
    )
    yield Property("Only the user's pages", run.turns < most, found, f"fewer than {most:,}", advice)
    large = [name for name, size in run.allocated.items() if size >= sizes.pages * PAGE]
    found, advice = f"{len(large)} as long as the cache", "Index `keys` and `values` where you use them."
    yield Property("No copy", len(large) <= 1, found, "only `scores` as long as the cache", advice)


def _case(draw: Draw, label: str, starts: list[int], sizes: Sizes) -> Case:
    """Each tile is another user's. The tiles are listed backwards, and every slot holds something."""
    sizes = sizes._replace(rows=len(starts) * sizes.tile, tiles=len(starts))
    rows, heads, kv_heads, size, pages, _, tile, _ = sizes
    codes = draw.integers(-127, 128, (rows, heads + kv_heads, size), dtype="int8")
    arrays = (
        np.arange(0, rows, tile, dtype="int32")[::-1].copy(),
        codes.view("int32"),
        draw.uniform(0.005, 0.01, codes.shape[:2]).astype("float32"),
        128 * codes.sum(2, "int32"),
        np.add.outer(starts, range(tile)).astype("int32").ravel(),
        np.repeat([draw.permutation(pages) for _ in starts], tile, 0).astype("int32"),
        draw.integers(-127, 128, (kv_heads, pages, sizes.quads, 4 * PAGE), dtype="int8").view("int32"),
        draw.uniform(0.003, 0.01, (kv_heads, pages, PAGE)).astype("float32"),
        draw.signed(kv_heads, pages, PAGE, size).astype("float16"),
    )
    return case(*arrays, label=label, expected=_attend(arrays, sizes), sizes=list(sizes))


_LARGE = 1024


@exercise(Module(_call, returns="PrimFunc"), before_run=_strays, explain=_explain, structure=_budget)
def paged_attention(draw: Draw) -> Iterator[Case]:
    yield _case(
        draw,
        "tiles of 2 rows, from positions 37, 15, 0 and 78",
        [37, 15, 0, 78],
        Sizes(0, 4, 2, 32, 5, tile=2),
    )
    yield _case(draw, f"lone rows in a cache of {_LARGE} pages", [20, 15], Sizes(0, 3, 1, 8, _LARGE, strip=8))
