"""What the attention kernel is made with: its sizes, the dot product on words, and the softmax."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import tirx
from tvm.script import tirx as T

from course_utils.intrinsics import signed_dot
from course_utils.llm.checkpoint import Config
from course_utils.llm.lowering import exp
from course_utils.speed.cpu import vector_unit

#: The positions in a page. They are the 16 lanes of the dot product.
PAGE = 16
#: A score that no real one is below.
LOWEST = -1e30


class Sizes(NamedTuple):
    """`rows` and `tiles` may be variables, which the kernel reads from its arguments' shapes."""

    rows: Any
    heads: int
    kv_heads: int
    size: int
    pages: int
    tiles: Any = 1
    tile: int = 1  #: Attention takes so many neighbouring rows of one request at once.
    strip: int = 16  #: It mixes so many of a head's elements at once.

    @property
    def quads(self) -> int:
        """The words of four codes that a query or a key takes."""
        return -(-self.size // 4)

    @property
    def share(self) -> int:
        """The query heads that use one key head."""
        return self.heads // self.kv_heads


def sizes_for(config: Config, pages: int, rows: Any, tiles: Any, is_tiled: bool, target: Any = None) -> Sizes:
    """Chooses tiles of about six queries, and the widest strip whose sums fit most of the registers."""
    sizes, unit = (
        Sizes(rows, config.heads, config.kv_heads, config.head_size, pages, tiles),
        vector_unit(target),
    )
    tile = max(2, 6 // sizes.share) if is_tiled else 1
    room = unit.lanes * max(1, unit.registers * 3 // 4 // (tile * sizes.share))
    return sizes._replace(tile=tile, strip=max(n for n in range(1, room + 1) if sizes.size % n == 0))


def dot_of_words(target: Any = None) -> Callable[..., Any]:
    """Gives `dot(sums, query, keys)`: 16 sums, each plus the product of one word of codes with its own word.

    Like the weights, each code of the keys counts with the target's offset added.
    """
    best = signed_dot(target)

    def dot(sums: Any, query: Any, keys: Any) -> None:
        for first in range(0, PAGE, best.lanes):
            here, there = (
                [*(axis.min for axis in region[:-1]), tirx.Ramp(region[-1].min + first, 1, best.lanes)]
                for region in (list(sums.region), list(keys.region))
            )
            words = tirx.BufferLoad(keys.source, there)
            if best.offset:
                words ^= tirx.Broadcast(tirx.const(-0x7F7F7F80, "int32"), best.lanes)  # Each byte's top bit.
            added = best.step(tirx.BufferLoad(sums.source, here), tirx.Broadcast(query, best.lanes), words)
            T.buffer_store(sums.source, added, here)

    return dot


def sum_of(lanes: Any) -> Any:
    """Adds up a small buffer in pairs. The order is fixed, so the result is the same in every kernel."""
    terms = [lanes[n] for n in range(int(lanes.shape[0]))]
    while len(terms) > 1:
        terms = [a + b for a, b in zip(terms[: len(terms) // 2], terms[len(terms) // 2 :], strict=True)]
    return terms[0]


@T.inline
def soften(scores: Any, totals: Any, m: Any, seen: Any, end: Any) -> None:
    """Turns query `m`'s first `seen` scores into weights, and the others up to `end` into 0.

    The weights are not yet divided by their sum, which goes to `totals[m]`.
    """
    lanes = T.alloc_buffer((PAGE,), "float32")
    for slot in T.vectorized(PAGE):
        lanes[slot] = LOWEST
    for n in range((seen + PAGE - 1) // PAGE):
        for slot in T.vectorized(PAGE):
            lanes[slot] = T.max(
                lanes[slot], T.Select(n * PAGE + slot < seen, scores[m, n * PAGE + slot], LOWEST)
            )
    top = T.float32(LOWEST)
    for slot in range(PAGE):
        top = T.max(top, lanes[slot])
    for slot in T.vectorized(PAGE):
        lanes[slot] = 0.0
    for n in range((end + PAGE - 1) // PAGE):
        for slot in T.vectorized(PAGE):
            scores[m, n * PAGE + slot] = T.Select(
                n * PAGE + slot < seen, exp(scores[m, n * PAGE + slot] - top), 0.0
            )
            lanes[slot] += scores[m, n * PAGE + slot]
    totals[m] = sum_of(lanes)
