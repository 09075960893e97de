"""One decoder block in Relax, compiled once and run at several lengths."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from math import prod
from typing import Any

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Module,
    Node,
    Wrong,
    as_torch,
    exercise,
    same,
)

from ..helpers import STAND_INS, LayerError, Layers, Weights, random_block, torch_block
from .attending import attended
from .norm import normalised
from .positions import rotated
from .slips import Slip, matching, slips_of, wide, wrong_runs

Step = Callable[..., np.ndarray]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _silu(x: np.ndarray) -> np.ndarray:
    return x * _sigmoid(x)


def _stages(
    x: np.ndarray,
    weights: Weights,
    heads: int,
    kv_heads: int,
    norms: tuple[str | None, str | None] = ("attention_norm", "mlp_norm"),
    sources: str = "query key value",
    raw: str = "",
    flipped: str = "",
    split: Step = lambda y, count: y.reshape(len(y), count, -1).transpose(1, 0, 2),
    turned: str = "qk",
    join: Step = lambda y: y.transpose(1, 0, 2).reshape(y.shape[1], -1),
    project: bool = True,
    first: Step = lambda x, normed, branch: x + branch,
    fed: Step = lambda x, middle, branch: middle,
    gate: Step = lambda g, u: _silu(g) * u,
    second: Step = lambda x, middle, normed, branch: middle + branch,
) -> dict[str, np.ndarray]:
    def linear(y: np.ndarray, name: str) -> np.ndarray:
        return y @ (weights[name] if name in flipped else weights[name].T)

    def norm(y: np.ndarray, name: str | None) -> np.ndarray:
        return normalised(y, weights[name]) if name else y

    normed = norm(x, norms[0])
    parts = zip("qkv", sources.split(), (heads, kv_heads, kv_heads), strict=True)
    qkv = {part: split(linear(x if part in raw else normed, name), count) for part, name, count in parts}
    q, k, v = (rotated(y) if part in turned else y for part, y in qkv.items())
    joined = join(mixed := attended(q, k, v))
    middle = first(x, normed, branch := linear(joined, "output") if project else joined)
    again = norm(fed(x, middle, branch), norms[1])
    result = second(x, middle, again, linear(gate(linear(again, "gate"), linear(again, "up")), "down"))
    return {"q": q, "k": k, "v": v, "mixed": mixed, "middle": middle, "result": result}


_RESIDUAL = "Each half of the block adds its result to the value that it started from, before the norm."
_HEADS = (
    "A reshape never moves data. Between (tokens, heads, d) and (heads, tokens, d) it takes "
    "`op.permute_dims`."
)

_SLIPS = [
    *slips_of(
        "first",
        "residual",
        _RESIDUAL,
        (
            lambda x, normed, branch: branch,
            "The first residual is missing: `x` is not added to the attention's output.",
        ),
        (
            lambda x, normed, branch: normed + branch,
            "The first residual adds the normalised `x`, not `x` itself.",
        ),
        (lambda x, normed, branch: x, "The attention's output is never added to `x`."),
        (lambda x, normed, branch: x * branch, "The first residual multiplies, and should add."),
    ),
    *slips_of(
        "second",
        "residual",
        _RESIDUAL,
        (
            lambda x, middle, normed, branch: branch,
            "The second residual is missing: the MLP's output is returned alone.",
        ),
        (
            lambda x, middle, normed, branch: normed + branch,
            "The second residual adds the normalised value, not the one from before the norm.",
        ),
        (
            lambda x, middle, normed, branch: x + branch,
            "The second residual adds the block's input, so it skips the attention's output.",
        ),
        (
            lambda x, middle, normed, branch: x + middle + branch,
            "The block's input is added a second time at the end.",
        ),
        (lambda x, middle, normed, branch: middle, "The MLP's output never reaches the result."),
    ),
    *slips_of(
        "fed",
        "mlp-input",
        "The second norm takes the sum of `x` and the attention's output.",
        (
            lambda x, middle, branch: x,
            "The MLP starts from the block's input, without the attention's output.",
        ),
        (
            lambda x, middle, branch: branch,
            "The MLP starts from the attention's output alone, before `x` is added.",
        ),
    ),
    *slips_of(
        "turned",
        "block-rotary",
        "Turn the queries and the keys, and leave the values as they are.",
        ("", "Neither the queries nor the keys are turned by `rotary`."),
        ("qkv", "The values are turned by `rotary` too."),
        ("q", "The keys are not turned by `rotary`."),
        ("k", "The queries are not turned by `rotary`."),
        ("qv", "The values are turned by `rotary`, in place of the keys."),
    ),
    *slips_of(
        "split",
        "heads-split",
        f"A row is head 0's d numbers, then head 1's, and so on. {_HEADS}",
        (
            lambda y, count: y.reshape(count, len(y), -1),
            "The projections are reshaped straight to (heads, tokens, d), which mixes up tokens and heads.",
        ),
        (
            lambda y, count: y.reshape(len(y), -1, count).transpose(2, 0, 1),
            "Each row is split as (d, heads), not as (heads, d).",
        ),
    ),
    *slips_of(
        "join",
        "heads-joined",
        _HEADS,
        (
            lambda y: y.reshape(y.shape[1], -1),
            "The attention's result is reshaped straight to (tokens, width), which mixes up tokens and "
            "heads.",
        ),
        (
            lambda y: y.transpose(1, 2, 0).reshape(y.shape[1], -1),
            "The heads are joined as (d, heads), not as (heads, d).",
        ),
        (
            lambda y: y.transpose(2, 1, 0).reshape(y.shape[1], -1),
            "All three axes are reversed before the heads are joined.",
        ),
    ),
    *slips_of(
        "norms",
        "block-norm",
        "Each half starts with a norm of its own: `attention_norm`, and then `mlp_norm`.",
        (("attention_norm", "attention_norm"), "The second norm uses the first one's weight."),
        (("attention_norm", None), "The MLP's input is not normalised."),
        ((None, "mlp_norm"), "The attention's input is not normalised."),
        ((None, None), "Neither half normalises its input."),
        (("mlp_norm", "mlp_norm"), "The first norm uses the second one's weight."),
        (("mlp_norm", "attention_norm"), "The two norms have each other's weights."),
    ),
    *slips_of(
        "raw",
        "block-norm",
        "The queries, the keys and the values all come from the normalised `x`.",
        ("kv", "The keys and the values are made from `x` before its norm."),
        *(
            (name[0], f"The {name} are made from `x` before its norm.")
            for name in ("queries", "keys", "values")
        ),
    ),
    *slips_of(
        "gate",
        "mlp-gate",
        "SiLU goes on the `gate` projection alone, and that is multiplied by the `up` projection.",
        (lambda g, u: g * _silu(u), "SiLU is applied to `up`, not to `gate`."),
        (lambda g, u: _silu(g * u), "SiLU is applied to the product of `gate` and `up`."),
        (lambda g, u: g * u, "The MLP has no SiLU."),
        (lambda g, u: _silu(g) + u, "The gate is added to `up`."),
        (lambda g, u: _silu(g), "The `up` projection is not used."),
        (lambda g, u: _silu(u), "The `gate` projection is not used."),
        (lambda g, u: _silu(g) * g, "The `gate` projection is used in place of `up`."),
        (lambda g, u: _silu(g) * _silu(u), "SiLU is applied to both projections."),
        (lambda g, u: _sigmoid(g) * u, "The gate has a sigmoid in place of SiLU."),
        (lambda g, u: g.clip(0) * u, "The gate has a ReLU in place of SiLU."),
    ),
    *slips_of(
        "sources",
        "wrong-operand",
        "`layers.attention` takes the queries, the keys and the values in that order, each from its own "
        "weight.",
        ("query value key", "The keys and the values have each other's weights."),
        ("query key key", "The values are made with the `key` weight."),
        ("query value value", "The keys are made with the `value` weight."),
    ),
    *slips_of(
        "flipped",
        "weight-transposed",
        "Each matrix is (outputs, inputs), as `op.linear` wants it.",
        *((name, f"The `{name}` weight is used transposed.") for name in ("output", "query")),
    ),
    Slip(
        "project",
        False,
        "missing-step",
        "The `output` projection is missing.",
        "It comes after the heads are joined, and before the first residual.",
    ),
]


def _causes(attempt: Attempt) -> Iterator[Finding]:
    for tried, found in wrong_runs(attempt):
        stages = partial(_stages, *wide(tried), **attempt.case.given)
        yield from matching(
            _SLIPS, lambda stages=stages, **slips: stages(**slips)["result"], found
        ) or _observed(attempt, stages())
        return


def _observed(attempt: Attempt, right: dict[str, np.ndarray]) -> list[Finding]:
    """The stand-ins' inputs show how far the last run was right."""
    given = {name: [call.inputs for call in attempt.calls if call.name == name] for name in STAND_INS}
    if len(given["stand_in.attention"]) != 1:
        return []
    names = {"q": "queries", "k": "keys", "v": "values"}
    inputs = zip(names, given["stand_in.attention"][0], strict=True)
    if wrong := [names[part] for part, value in inputs if not same(value, right[part])]:
        message = f"The {' and the '.join(wrong)} that reach `layers.attention` differ from PyTorch's."
        advice = (
            "Follow steps 1 to 3: the norm, the projection, the split into heads, and one turn for `q` and "
            "`k`."
        )
    elif any(same(inputs[0], right["middle"]) for inputs in given["stand_in.rms_norm"]):
        message = "It is right up to the second norm's input, so the fault is in the MLP's half."
        advice = "Follow steps 6 and 7: the norm's weight, the three projections, SiLU and the residual."
    else:
        message = (
            "The attention's inputs are right, but no norm is given the sum of `x` and the attention's "
            "output."
        )
        advice = "Follow steps 5 and 6: join the heads, project them, add `x`, and normalise that sum."
    return [Finding("block-differs", message, advice=advice)]


def _before_run(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    for name in set(attempt.outline.externs) - set(STAND_INS):
        message = f"The module calls the registered function `{name}`, and only `layers` may call out of TVM."
        yield Finding("outside-call", message, advice="Build the rest from Relax's operators.")
    # TVM can't refuse a reshape whose two sizes would agree for a length of 0.
    for node in (node for node in graph.calls if node.callee == "relax.reshape"):
        shapes = graph.node(node.inputs[0]).shape or (), node.shape or ()
        symbols = [[size for size in shape if isinstance(size, str)] for shape in shapes]
        before, after = (prod(size for size in shape if isinstance(size, int)) for shape in shapes)
        if len(symbols[0]) == 1 and symbols[0] == symbols[1] and before != after:
            yield _bad_reshape(attempt, node, before, after)
            return


def _bad_reshape(attempt: Attempt, node: Node, before: int, after: int) -> Finding:
    given, lines = attempt.case.given, attempt.artefact.lines
    heads, kv_heads = given["heads"], given["kv_heads"]
    d = len(given["weights"]["attention_norm"]) // heads
    message = f"A reshape takes {before} numbers for each token, and declares {after}"
    if before % d == after % d == 0 and d in (node.shape or ()):
        message += f": too {'few' if after < before else 'many'} heads, {after // d} for {before // d}"
    advice = (
        f"The queries have `heads` heads of d numbers, and the keys and the values `kv_heads`. Here `heads` "
        f"is {heads}, `kv_heads` is {kv_heads} and d is {d}: take them from the arguments."
    )
    # An operator inside another has no line of its own. It is emitted just before the one that holds it.
    later = dropwhile(lambda other: other.name != node.name, attempt.graph.calls)
    where = next((lines[other.name] for other in later if other.name in lines), "")
    return Finding("heads-split", f"{message}.", where, advice)


def _true_stand_ins(attempt: Attempt) -> Iterator[Finding]:
    for call in attempt.calls:
        try:
            is_true = same(call.outputs[0], STAND_INS[call.name](*map(as_torch, call.inputs)).numpy())
        except (TypeError, RuntimeError, IndexError, ValueError):
            is_true = False
        if not is_true:
            message = f"Another function has been registered as `{call.name}`."
            yield Finding("outside-call", message, advice="Remove that, and restart the kernel.")
            return


def _with_layers(answer: Answer, given: Given) -> Any:
    try:
        return answer(*given.values(), Layers())
    except LayerError as error:
        raise Wrong(Finding("layer-arguments", str(error))) from error
    except TypeError as error:
        if not (call := re.match(r"Layers\.(\w+)\(\) missing", str(error))):
            raise
        message = f"`layers.{call[1]}` was given too few arguments."
        advice = "Each of the layers takes `bb` first, and then its tensors."
        raise Wrong(Finding("layer-arguments", message, advice=advice)) from error
    except ValueError as error:
        if "Matmul requires the reduction length" not in str(error):
            raise
        message = "A projection's weight does not fit the rows that it is applied to."
        advice = (
            "Each weight is (outputs, inputs), as `op.linear` wants it. Its input is (tokens, inputs), "
            "with the heads joined."
        )
        raise Wrong(Finding("projection-shape", message, advice=advice)) from error


def _case(draw: Draw, heads: int, kv_heads: int, d: int, hidden: int, lengths: list[int]) -> Case:
    given = {"weights": random_block(heads, kv_heads, d, hidden, draw), "heads": heads, "kv_heads": kv_heads}

    def one(tokens: int) -> Case:
        x = draw.signed(tokens, heads * d) * 2
        expected = torch_block(x.astype("float64"), **given).astype("float32")
        return Case(f"{tokens} token{'s' * (tokens > 1)}", (x,), (expected,), given)

    *others, last = map(one, lengths)
    label = f"{heads} heads on {kv_heads} key heads, at several lengths"
    return replace(last, label=label, also=tuple(others))


decoder_block = exercise(
    Module(_with_layers, "IRModule"),
    cases=lambda draw: [_case(draw, 6, 2, 4, 20, [5, 1, 70]), _case(draw, 3, 3, 6, 7, [4])],
    secret_cases=lambda draw: [_case(draw, 8, 4, 2 * int(draw.integers(1, 6)), 11, draw.sizes(2, least=9))],
    allows=("extern",),
    before_run=_before_run,
    requires=_true_stand_ins,
    explain=_causes,
)
