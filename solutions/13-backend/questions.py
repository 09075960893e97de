"""The kinds of quiz question on 13-backend. The keys come from PyTorch, and from the tiers' counts."""

from collections.abc import Callable
from functools import cache
from itertools import permutations

import torch
from tvm import relax, s_tir, te

from course_utils import arena
from course_utils.authoring import Draw, ask, costs, crossed, outline, printed, question

from .helpers.counts import JUDGED_MACHINE, spending_of, why_no_tile


def _results(lines: list[str], stamp: Callable[[torch.Tensor], object]) -> list[int]:
    """Runs the lines, with an `f` that compiles again whenever the stamp of `w` has changed."""
    values, compiled, results = {"torch": torch}, [], []

    def f() -> None:
        w = values["w"]
        if not compiled or compiled[-1][0] != stamp(w):
            compiled.append((stamp(w), int(w), w))  # Keeping `w` keeps a new tensor from taking its address.
        results.append(compiled[-1][1])

    values["f"] = f
    exec("\n".join(lines), values)
    return results


@question(needs="backend_dynamo")
def frozen_weights(draw: Draw):
    first, second, *steps = draw.picks(range(2, 10), 5)
    changes = [f"w.add_({steps[0]})", f"w.data.add_({steps[1]})", f"w = torch.tensor([{10 * second}.0])"]
    changes = draw.picks([*changes, f"w{draw.pick(['', '.data'])}.sub_({steps[2]})"], 4)
    lines = [f"{line:<26}; f()" for line in (f"w = torch.tensor([{10 * first}.0])", *changes)]
    data = "A write through `.data` changes neither the address nor the version, so the old program runs."
    missed, stamp = draw.pick(
        [
            ("A change in place raises the version, so it compiles again.", lambda w: w.data_ptr()),
            ("A new tensor has another address, so it compiles again.", lambda w: w._version),
        ]
    )
    writes = [n for n, line in enumerate(lines) if ".data" in line]
    right, stale = _results(lines, lambda w: (w.data_ptr(), w._version)), _results(lines, stamp)
    fresh = _results(lines, int)
    both = [fresh[n] if n in writes else one for n, one in enumerate(stale)]
    code = "\n".join(lines)
    text = (
        "`f()` returns the weight `w`, which a backend builds into its program as a constant. The backend "
        "compiles at the first call, and again whenever `w.data_ptr()` or `w._version` has changed since "
        f"it last compiled. No tensor is freed.\n\n```\n{code}\n```\n\nWhat do the five calls return?"
    )
    return ask(text, right, {data: fresh, missed: stale, f"{data} {missed}": both})


@question
def safe_offsets(draw: Draw):
    lives = [(draw.pick([40, 64, 100, 128, 150]), first, first + draw.pick([1, 1, 2])) for first in range(4)]
    # All the choices have the same offsets, so only their order can tell.
    plans = {plan: arena.why_unsafe(lives, plan) for plan in permutations(draw.picks(range(0, 320, 64), 4))}
    safe = [plan for plan in plans if not plans[plan]]
    wrong = {why: printed(plan) for plan, why in draw.picks(plans.items(), len(plans)) if why}
    code = "\n".join(f"tensor {n}: {arena.Lifetime(*life)}" for n, life in enumerate(lives))
    text = (
        "These tensors share one arena. Each is alive at its first call, at its last, and between them.\n\n"
        f"```\n{code}\n```\n\nWhich offsets for tensors 0 to 3, in bytes, are safe?"
    )
    return ask(text, printed(draw.pick(safe)), wrong) if safe else None


@cache
def _spills(rows: int, columns: int) -> bool:
    a, b, k = te.placeholder((rows, 8)), te.placeholder((8, columns)), te.reduce_axis((0, 8))
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), "c")
    sch = s_tir.Schedule(te.create_prim_func([a, b, c]))
    i, j, k = sch.get_loops("c")
    sch.reorder(k, i, j)
    sch.unroll(i)
    sch.vectorize(j)
    (one,) = costs(sch.mod)["main"].sums
    return bool(why_no_tile(one, JUDGED_MACHINE))


@question(needs="backend_mlp")
def register_tile(draw: Draw):
    # No tile has more sums than the registers have lanes, so a count of the sums does not tell.
    tiles = [(rows, n) for rows in range(3, 17) for n in range(7, 48) if n % 8 and 98 <= rows * n <= 128]
    bad = dict(tile for tile in draw.picks(tiles, len(tiles)) if _spills(*tile))
    fitting = dict(tile for tile in draw.picks(tiles, len(tiles)) if not _spills(*tile))
    good, lanes = draw.pick(fitting.items()), JUDGED_MACHINE.lanes
    name = "{} rows of {} columns".format
    wrong = {
        f"A partly empty register counts, so that takes {rows} × {-(-n // lanes)} of them.": name(rows, n)
        for rows, n in bad.items()
        if rows != good[0]
    }
    text = (
        f"A machine has {JUDGED_MACHINE.registers} vector registers of {lanes} lanes. A product's kernel has "
        "the loop over the terms outside, then an unrolled loop over a tile's rows, and innermost a "
        "vectorized loop over its columns. Rows never share a register. Which tile's partial sums fit in "
        "the registers?"
    )
    return ask(text, name(*good), wrong)


@question(needs="backend_mlp")
def bytes_moved(draw: Draw):
    (given, made, last), own = draw.picks(range(3, 13), 3), draw.pick([4, 5, 6, 7, 9, 10, 11, 12])

    def first(x: te.Tensor) -> te.Tensor:
        held = te.compute((own, 256), lambda i, j: x[i % given, j] * 2)
        return te.compute((made, 256), lambda i, j: held[i % own, j] + 1)

    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((given, 256), "float32"))
    with bb.function("main", [x]):
        b = bb.emit(relax.op.reshape(bb.emit_te(first, x), (2 * made, 128)))
        bb.emit_func_output(
            bb.emit_te(lambda b: te.compute((last, 256), lambda i, j: -b[i % made, j // 2]), b)
        )
    spent = spending_of(outline(module := bb.get()).graph, costs(module), JUDGED_MACHINE)

    def counted(**extra: int) -> int:
        return 2 * spent.written.total() // 1024 + 2 * sum(extra.values())

    slips = {
        "A reshape is a view, and moves nothing.": {"b": made},
        "No call makes `x`, so it is not counted.": {"x": given},
        "A call makes `c`, so it counts, though it is returned.": {"c": -last},
        "A kernel's own buffer counts only if it has over 8 KB.": {"own": -own if spent.inside else own},
    }
    code = (
        f"def main(x):                # x is ({given}, 256)\n"
        f"    a = call_tir(first, x)  # ({made}, 256); `first` fills a buffer of its own, of ({own}, 256)\n"
        f"    b = reshape(a)          # ({2 * made}, 128)\n"
        f"    c = call_tir(last, b)   # ({last}, 256)\n"
        "    return c"
    )
    text = (
        "The tier *bytes moved* counts a kernel's result twice, once to write it and once to read it. A "
        "kernel's own buffer counts in the same way if it has over 8 KB. All is float32, and a KB is 1,024 "
        f"bytes.\n\n```\n{code}\n```\n\nHow many KB does the tier count for this program?"
    )
    return ask(text, *crossed(draw, counted, slips))
