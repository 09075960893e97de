"""The small kernels between the products. Each treats every row alone, and `rows` may be a variable."""

# mypy: disable-error-code="valid-type"
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from course_utils.llm.checkpoint import Config
from course_utils.llm.lowering import exp

from .attending import PAGE, Sizes, sum_of
from .weights import Form

_LANES = 32  # Every width is a multiple of this.


def embed(rows: Any, form: Form) -> tirx.PrimFunc:
    """Starts the stream at 0, with each token's embedding as the first thing to add to it."""
    panels, groups, quads, panel = (
        form.outputs // form.panel,
        form.inputs // form.group,
        form.group // 4,
        form.panel,
    )

    @T.prim_func(s_tir=True)
    def look_up(
        tokens: T.Buffer((rows,), "int32"),
        table: T.Buffer((panels, groups, quads, panel, 4), "uint8" if form.offset else "int8"),
        scales: T.Buffer((panels, groups, panel), "float16"),
        stream: T.Buffer((rows, groups, quads, 4), "float32"),
        branch: T.Buffer((rows, groups, quads, 4), "float32"),
    ) -> None:
        for i in T.parallel(rows):
            for g, q in T.grid(groups, quads):
                for b in T.vectorized(4):
                    stream[i, g, q, b] = 0.0
                    branch[i, g, q, b] = T.float32(scales[tokens[i] // panel, g, tokens[i] % panel]) * (
                        T.float32(table[tokens[i] // panel, g, q, tokens[i] % panel, b]) - form.offset
                    )

    return look_up


def add_and_norm(rows: Any, config: Config) -> tirx.PrimFunc:
    """Adds a branch's result to the stream, in place, and norms the sum."""
    shape = (config.width // _LANES, _LANES)

    @T.prim_func(s_tir=True)
    def norm(
        stream: T.Buffer((rows, *shape), "float32"),
        branch: T.Buffer((rows, *shape), "float32"),
        gains: T.Buffer(shape, "float32"),
        out: T.Buffer((rows, *shape), "float32"),
    ) -> None:
        for i in T.parallel(rows):
            squares = T.alloc_buffer((_LANES,), "float32")
            for lane in T.vectorized(_LANES):
                squares[lane] = 0.0
            for n in range(shape[0]):
                for lane in T.vectorized(_LANES):
                    stream[i, n, lane] += branch[i, n, lane]
                    squares[lane] += stream[i, n, lane] * stream[i, n, lane]
            factor = 1 / T.sqrt(sum_of(squares) / config.width + config.epsilon)
            for n in range(shape[0]):
                for lane in T.vectorized(_LANES):
                    out[i, n, lane] = stream[i, n, lane] * factor * gains[n, lane]

    return norm


def turn(sizes: Sizes, positions: int) -> tirx.PrimFunc:
    """Rotates queries and keys, gives the queries the scores' factor, and pads each head to whole quads."""
    rows, half, turned = sizes.rows, sizes.size // 2, sizes.heads + sizes.kv_heads

    @T.prim_func(s_tir=True)
    def rotate(
        qkv: T.Buffer((rows, turned + sizes.kv_heads, 2, half), "float32"),
        at: T.Buffer((rows,), "int32"),
        cos: T.Buffer((positions, half), "float32"),
        sin: T.Buffer((positions, half), "float32"),
        out: T.Buffer((rows, turned, 4 * sizes.quads), "float32"),
    ) -> None:
        for i in T.parallel(rows):
            for h in range(turned):
                factor = T.Select(h < sizes.heads, T.float32(sizes.size**-0.5), T.float32(1))
                for side in T.unroll(2):
                    for c in T.vectorized(half):
                        out[i, h, side * half + c] = factor * (
                            qkv[i, h, side, c] * cos[at[i], c]
                            + T.float32(2 * side - 1) * qkv[i, h, 1 - side, c] * sin[at[i], c]
                        )

    return rotate


def gate(rows: Any, config: Config) -> tirx.PrimFunc:
    """SwiGLU."""
    shape = (config.hidden // _LANES, _LANES)

    @T.prim_func(s_tir=True)
    def swiglu(
        both: T.Buffer((rows, 2, *shape), "float32"), out: T.Buffer((rows, *shape), "float32")
    ) -> None:
        for i in T.parallel(rows):
            for n in range(shape[0]):
                for lane in T.vectorized(_LANES):
                    out[i, n, lane] = (
                        both[i, 0, n, lane] * both[i, 1, n, lane] / (exp(-both[i, 0, n, lane]) + 1)
                    )

    return swiglu


def write_pages(sizes: Sizes) -> tirx.PrimFunc:
    """Puts each row's rounded keys and its values into the slot that its block table gives."""
    rows, heads, kv_heads, size, pages, *_ = sizes

    @T.prim_func(s_tir=True)
    def write(
        words: T.Buffer((rows, heads + kv_heads, sizes.quads), "int32"),
        units: T.Buffer((rows, heads + kv_heads), "float32"),
        qkv: T.Buffer((rows, heads + 2 * kv_heads, size), "float32"),
        positions: T.Buffer((rows,), "int32"),
        tables: T.Buffer((rows, pages), "int32"),
        keys: T.Buffer((kv_heads, pages, sizes.quads, PAGE), "int32"),
        key_units: T.Buffer((kv_heads, pages, PAGE), "float32"),
        values: T.Buffer((kv_heads, pages, PAGE, size), "float16"),
    ) -> None:
        for k, i in T.grid(kv_heads, rows):
            page = tables[i, positions[i] // PAGE]
            slot = positions[i] % PAGE
            key_units[k, page, slot] = units[i, heads + k]
            for quad in range(sizes.quads):
                keys[k, page, quad, slot] = words[i, heads + k, quad]
            for c in T.vectorized(size):
                values[k, page, slot, c] = T.float16(qkv[i, heads + kv_heads + k, c])

    return write
