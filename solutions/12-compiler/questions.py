"""The kinds of quiz question on 12-compiler. The checks' own rules judge each choice."""

from itertools import combinations, product

import numpy as np

from course_utils import arena
from course_utils.authoring import Draw, ask, question

from .checks.fusion import _faults
from .checks.graphs import as_outline
from .checks.loops import _reversed_pairs
from .helpers.dag import BINARY, Dag, evaluate, example
from .helpers.loops import Use


def _graph(draw: Draw, kinds: list[str], reach: int) -> Dag:
    """Each call reads one of the `reach` latest values, and perhaps another. What is unread is returned."""
    names, rows = ["x"], []
    for name, kind in zip("abcdefghi", kinds, strict=False):
        first = draw.pick(names[-reach:])
        second = draw.pick([one for one in names if one != first][-4:] or ["w"])
        rows.append((name, kind, first, second)[: 3 + (kind in BINARY)])
        names.append(name)
    return example(*rows, outputs=[name for name in names if not any(name in row[2:] for row in rows)])


def _listing(dag: Dag) -> str:
    lines = [f"{op.name} = {op.kind}({', '.join(op.inputs)})" for op in dag.calls]
    lines.append(f"return {', '.join(dag.outputs)}")
    return "\n\n```\n" + "\n".join(lines) + "\n```\n\n"


@question(needs="merge_repeats")
def repeated_call(draw: Draw):
    kinds = draw.picks([draw.pick(["add", "multiply"]), draw.pick(["subtract", "matmul"])], 2)
    rows = [
        ("a", kinds[0], "x", "y"),
        ("b", kinds[0], "y", "x"),
        ("c", kinds[1], "x", "y"),
        ("d", kinds[1], "y", "x"),
    ]
    answer, wrong = draw.pick(pairs := ["ef", "gh", "ij", "kl"]), {}
    for (one, other), kind in zip(pairs, draw.picks(BINARY, 4), strict=True):
        for (early, late), order in draw.picks(product(["ab", "cd"], [1, -1]), 4):
            twins = [(one, kind, early, "w"), (other, kind, *(late, "w")[::order])]
            values = evaluate(example(*rows[:4], *twins, outputs=[one, other, early, late]))
            if np.allclose(*values[:2]) == (one + other == answer):
                break
        rows += twins
        if one + other != answer:
            culprit = (kind, one, other) if np.allclose(*values[2:]) else (kinds[early == "c"], early, late)
            cause = f"`{one}` is not `{other}`: the order of the operands matters in the "
            cause += "`{}` that makes `{}` and `{}`.".format(*culprit)
            wrong[cause] = f"`{one}` and `{other}`"
    text = (
        "`x`, `y` and `w` are square matrices, and `multiply` works element by "
        f"element.{_listing(example(*rows, outputs=list('efghijkl')))}A pass merges all common "
        "subexpressions, and knows which operators commute. Which of these pairs becomes one call?"
    )
    return ask(text, "`{}` and `{}`".format(*answer), wrong)


@question(needs="fusion_groups")
def fused_calls(draw: Draw):
    dag = _graph(draw, draw.picks(["matmul", "matmul", "add", "add", "multiply", "relu", "tanh"], 7), reach=3)
    found: dict[str, dict[str, str]] = {"": {}, "cycle": {}, "heavy-reads-inside": {}, "two-heavy": {}}
    for ops in combinations(dag.calls, 3):
        group = [op.name for op in ops]
        is_joined = len({(name, op.name) for op in ops for name in op.inputs if name in group}) > 1
        if is_joined and any(op.is_heavy for op in ops):
            fault = next(_faults(dag, [group, *([op.name] for op in dag.calls if op not in ops)]), None)
            found[fault.code if fault else ""][f"`{', '.join(group)}`"] = fault.message if fault else ""
    allowed, cycles = found[""], found["cycle"]
    too_heavy = {group: f"{why} Both are heavy." for group, why in found["two-heavy"].items()}
    others = found["heavy-reads-inside"] | too_heavy
    if not allowed or len(cycles) < 2 or not others:
        return None
    text = (
        "Only `matmul` is heavy here. A group may have one heavy call at most, which must read nothing that "
        f"its own group makes, and there must be an order in which the groups can run.{_listing(dag)}Which "
        "three calls may be fused into one group, if each of the others stays a group by itself?"
    )
    wrong = [*draw.picks(cycles.items(), 2), draw.pick(others.items())]
    return ask(text, draw.pick(allowed), {cause: group for group, cause in wrong})


@question(needs="live_ranges")
def shared_memory(draw: Draw):
    middle = draw.picks(["reshape", "reshape", "tanh", "add", "multiply", "subtract"], 6)
    dag = _graph(draw, ["relu", *middle, "add", "multiply"], reach=1)
    kernels = [op.name for op in dag.calls if op.kind != "reshape"]
    lives, apart, allowed, wrong = arena.lifetimes(as_outline(dag)), draw.pick([2, 2, 3]), [], {}
    # All the choices lie equally far apart, or else the farthest would be a good guess.
    for early, late in zip(lives, lives[apart:], strict=False):
        one, other, reader = (f"`{kernels[step]}`" for step in (early.first, late.first, early.last))
        if arena.why_unsafe([early, late], [0, 0]):
            view = "" if kernels[early.first] in dag[kernels[early.last]].inputs else " through a view"
            cause = f"{one} is still alive when {other} is written: the kernel of {reader} reads it{view}."
            wrong[cause] = f"{one} and {other}"
        else:
            allowed.append(f"{one} and {other}")
    text = (
        "These calls run in order, and their shapes are left out. A `reshape` is a view. Every other call "
        f"is a kernel, whose result can't lie on top of what it reads.{_listing(dag)}Which two results may "
        "share their memory?"
    )
    return (
        ask(text, draw.pick(allowed), wrong) if allowed and any("view" in cause for cause in wrong) else None
    )


@question(needs="may_swap")
def swapped_loops(draw: Draw):
    allowed, wrong = [], {}
    for _ in range(10):
        (write_i, read_i), (write_j, read_j) = draw.picks(range(5), 2), draw.picks(range(5), 2)
        uses = [Use("A", read_i, read_j, writes=False), Use("A", write_i, write_j, writes=True)]
        read, written = (str(use).partition(" ")[2] for use in uses)
        body = f"`{written} = {read} + 1`"
        if pair := next(_reversed_pairs({"uses": uses, "rows": 10, "columns": 10}), None):
            wrong[f"Here {pair}. Swapped, these two turns (i, j) run the other way round."] = body
        else:
            allowed.append(body)
    text = (
        "Each choice is the body of `for i in range(10): for j in range(10):`, and `A` is large enough. For "
        "which body may the two loops be swapped, with every dependence kept in its order?"
    )
    return ask(text, allowed[0], wrong) if allowed else None
