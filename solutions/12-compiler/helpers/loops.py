"""Small loop nests for the lesson's passes and tests to work on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import s_tir, te, tirx
from tvm.script import tirx as T


class Use(NamedTuple):
    """In turn (i, j) of two nested loops, the body reads or writes `buffer[i + di, j + dj]`."""

    buffer: str
    di: int
    dj: int
    writes: bool

    def __str__(self) -> str:
        i, j = (
            f"{axis} {'+-'[by < 0]} {abs(by)}" if by else axis
            for axis, by in zip("ij", self[1:3], strict=True)
        )
        return f"{'write' if self.writes else 'read'} {self.buffer}[{i}, {j}]"


def sweeps(rows: int, width: int, spans: Sequence[Sequence[Any]]) -> tirx.PrimFunc:
    """Copies X to Y. For each `(start, stop, is_vectorized)`, a loop then updates those columns of Y."""
    lines = [
        "@T.prim_func(s_tir=True)",
        f"def main(X: T.Buffer(({rows}, {width})), Y: T.Buffer(({rows}, {width}))):",
        f"    for r in range({rows}):",
        f"        for c in range({width}):",
        "            Y[r, c] = X[r, c]",
    ]
    for start, stop, is_vectorized in spans:
        lines.append(f"        for i in {'T.vectorized' if is_vectorized else 'range'}({start}, {stop}):")
        lines.append("            Y[r, i] = Y[r, i] * X[r, i] + 1.0")
    return tvm.script.from_source("\n".join(lines), {"T": T})


def elementwise(rule: Callable[[Any], Any], count: int, lanes: int = 16) -> tirx.PrimFunc:
    """Makes a kernel that applies a rule to `count` floats, in vectors. `lanes` must divide `count`."""
    x = te.placeholder((count,), "float32", name="x")
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute(x.shape, lambda i: rule(x[i]), name="y")]))
    sch.vectorize(sch.split(*sch.get_loops("y"), [None, lanes])[1])
    return sch.mod["main"]
