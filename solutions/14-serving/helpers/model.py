"""The compiled model behind `step`: it checks the pieces, lays their tokens out as rows, and runs them."""

import time
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.packing import rotary_tables, side_by_side
from course_utils.llm.reference import require_tokens

from .attending import PAGE, sizes_for
from .layers import VARYING, Kernels, model_calls
from .pieces import Piece, pages_for
from .product import TILE
from .program import Program
from .weights import pack_model


class PagedModel:
    """Has a cache of `pages` pages, and takes at most `max_rows` tokens in a step.

    A step reads `weight_bytes` of weights, and `position_bytes` of cache for each position that a row sees.
    `seconds` says what making the model took.
    """

    page_size = PAGE

    def __init__(
        self,
        checkpoint: Checkpoint,
        kernels: Kernels,
        pages: int = 256,
        max_rows: int = 128,
        *,
        bits: int = 8,
        target: Any = None,
    ) -> None:
        if min(pages, max_rows) < 1:
            raise ValueError(f"A model needs at least one page and one row, not {pages} and {max_rows}.")
        self.config, self.tokenizer = config, _ = checkpoint.config, checkpoint.tokenizer
        self.pages, self.max_rows, self.bits = pages, max_rows, bits
        self._all_pages = frozenset(range(pages))
        began = time.perf_counter()
        forms, weights = pack_model(checkpoint, bits, target)
        unread = () if config.is_tied else ("embedding.weights", "embedding.scales")
        self.weight_bytes = sum(array.nbytes for name, array in weights.items() if name not in unread)
        held = side_by_side(weights) | side_by_side(rotary_tables(config, pages * PAGE))
        packed = time.perf_counter()

        functions = {}
        for kind in ("one", "many"):
            calls = model_calls(config, kernels, forms, pages, kind == "one", target)
            functions[f"begin_{kind}"], functions[f"finish_{kind}"] = calls
        rows = max_rows + -max_rows % TILE
        most = dict.fromkeys(VARYING, rows) | {"tiles": rows // TILE}
        self.program = program = Program(functions, held, most, target)
        self.seconds = {"quantising": packed - began, "compiling": time.perf_counter() - packed}
        a_layer = sum(len(program.bytes[f"0.{name}"]) for name in ("keys", "key_units", "values"))
        self.position_bytes = config.layers * a_layer // (pages * PAGE)

        self._tile = sizes_for(config, pages, 1, 1, True, target).tile
        self._tokens, self._positions, self._tiled, self._lone = (
            program.view(name, [rows], "int32") for name in ("tokens", "positions", "tiled", "lone")
        )
        self._tables = program.view("tables", [rows, pages], "int32")
        self._carried = [program.view(name, [rows, config.width], "float32") for name in ("stream", "floats")]
        self._logits = program.view("logits", [rows, config.vocabulary], "float32")

    def step(self, pieces: Sequence[Piece]) -> list[np.ndarray]:
        """Writes each token into its page, and gives logits of shape (wanted, vocabulary) for each piece."""
        self._require(pieces)
        rows, wanted, tiled, lone = 0, list[int](), list[int](), list[int]()
        for tokens, start, table, count in pieces:
            end, needed = rows + len(tokens), pages_for(start + len(tokens), PAGE)
            self._tokens[rows:end], self._positions[rows:end] = tokens, range(start, start + len(tokens))
            self._tables[rows:end, :needed] = table[:needed]
            # Attention takes a piece's rows in tiles, and those that are left over one by one.
            lone += range(rows, rows + len(tokens) % self._tile)
            tiled += range(rows + len(tokens) % self._tile, end, self._tile)
            wanted += range(end - count, end)
            rows = end
        self._tiled[: len(tiled)], self._lone[: len(lone)] = tiled, lone
        self._run("begin", rows, len(tiled), len(lone))
        if wanted:
            for array in self._carried if len(wanted) < rows else ():
                array[: len(wanted)] = array[wanted]
            self._run("finish", len(wanted))
        edges = accumulate((piece.wanted for piece in pieces), initial=0)
        return [self._logits[first:end].copy() for first, end in pairwise(edges)]

    def _run(self, part: str, rows: int, tiled: int = 0, lone: int = 0) -> None:
        self.program.run(f"{part}_{'one' if rows == 1 else 'many'}", rows, -(-rows // TILE), tiled, lone)

    def _require(self, pieces: Sequence[Piece]) -> None:
        """The kernels trust every index, so this is asked before anything is written."""
        if not 0 < (rows := sum(len(piece.tokens) for piece in pieces)) <= self.max_rows:
            raise ValueError(f"This step has {rows} rows, and the model takes from 1 to {self.max_rows}.")
        for tokens, start, table, wanted in pieces:
            require_tokens(tokens, self.config.vocabulary)
            if start < 0 or not 0 <= wanted <= len(tokens):
                raise ValueError(
                    f"A piece of {len(tokens)} tokens can't start at {start} and want {wanted} of them."
                )
            needed = pages_for(start + len(tokens), PAGE)
            if len(self._all_pages.intersection(table[:needed])) < needed:
                raise ValueError(
                    f"{start + len(tokens)} positions need {needed} different pages from 0 to "
                    f"{self.pages - 1}, and the table is {list(table)}."
                )
