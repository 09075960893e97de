"""One decoder block in Relax, compiled once and run at several lengths."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import dropwhile
from math import prod

import numpy as np

from course_utils.authoring import Attempt, Case, Draw, Finding, Module, Node, as_torch, case, exercise, same

from ..helpers import STAND_INS, LayerError, Layers, Weights, random_block, torch_block
from .attending import attended
from .cases import wrong_runs
from .norm import normalised
from .positions import rotated

_RESIDUAL = "Each half of the block adds its result to the value that it started from, before the norm."
_HEADS = (
    "A reshape never moves data. Between (tokens, heads, d) and (heads, tokens, d) it takes "
    "`op.permute_dims`."
)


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
    from_normed: str = "qkv",
    matrices: Callable = lambda w: w,
    split: Callable = lambda y, count: y.reshape(len(y), count, -1).transpose(1, 0, 2),
    turned: str = "qk",
    join: Callable = lambda y: y.transpose(1, 0, 2).reshape(y.shape[1], -1),
    project: Callable = lambda joined, w: joined @ w.T,
    first: Callable = lambda x, normed, branch: x + branch,
    fed: Callable = lambda x, middle, branch: middle,
    gate: Callable = lambda g, u: _silu(g) * u,
    second: Callable = lambda x, middle, normed, branch: middle + branch,
) -> dict[str, np.ndarray]:
    """Computes the block step by step, and gives the values on the way to its result too."""
    w = matrices(weights)

    def norm(y: np.ndarray, name: str | None) -> np.ndarray:
        return normalised(y, w[name]) if name else y

    normed = norm(x, norms[0])
    parts = zip("qkv", sources.split(), (heads, kv_heads, kv_heads), strict=True)
    qkv = {p: split((normed if p in from_normed else x) @ w[name].T, count) for p, name, count in parts}
    q, k, v = (rotated(y) if part in turned else y for part, y in qkv.items())
    branch = project(join(attended(q, k, v)), w["output"])
    middle = first(x, normed, branch)
    again = norm(fed(x, middle, branch), norms[1])
    result = second(x, middle, again, gate(again @ w["gate"].T, again @ w["up"].T) @ w["down"].T)
    return {"q": q, "k": k, "v": v, "middle": middle, "result": result}


def _how_far_right(attempt: Attempt) -> list[Finding]:
    """The stand-ins' inputs show how far a wrong run was right."""
    tried, _ = next(wrong_runs(attempt), (None, None))
    given = {name: [call.inputs for call in attempt.calls if call.name == name] for name in STAND_INS}
    if not tried or len(given["stand_in.attention"]) != 1:
        return []
    right = _stages(tried.inputs[0].astype("float64"), **tried.given)
    names = {"q": "queries", "k": "keys", "v": "values"}
    inputs = zip(names, given["stand_in.attention"][0], strict=True)
    if wrong := [names[part] for part, value in inputs if not same(value, right[part])]:
        message = f"The {' and the '.join(wrong)} that reach `layers.attention` differ from PyTorch's."
        advice = "Look at the norm, the projection, the split into heads, and one turn for `q` and `k`."
    elif any(same(inputs[0], right["middle"]) for inputs in given["stand_in.rms_norm"]):
        message = "It is right up to the second norm's input, so the fault is in the MLP's half."
        advice = "Look at the norm's weight, the three projections, SiLU and the residual."
    else:
        message = (
            "The attention's inputs are right, but no norm is given the sum of `x` and the attention's "
            "output."
        )
        advice = "Join the heads, project them, add `x`, and normalise that sum."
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


_ERRORS = [
    lambda error: Finding("layer-arguments", str(error)) if isinstance(error, LayerError) else None,
    (
        "layer-arguments",
        r"^Layers\.(\w+)\(\) missing",
        "`layers.{0}` was given too few arguments.",
        "Each of the layers takes `bb` first, and then its tensors.",
    ),
    (
        "projection-shape",
        "Matmul requires the reduction length",
        "A projection's weight does not fit the rows that it is applied to.",
        "Each weight is (outputs, inputs), as `op.linear` wants it. Its input is (tokens, inputs), "
        "with the heads joined.",
    ),
]


def _case(draw: Draw, heads: int, kv_heads: int, d: int, hidden: int, lengths: list[int]) -> Case:
    given = {"weights": random_block(heads, kv_heads, d, hidden, draw), "heads": heads, "kv_heads": kv_heads}

    def one(tokens: int) -> Case:
        x = draw.signed(tokens, heads * d) * 2
        expected = torch_block(x.astype("float64"), **given)
        return case(x, label=f"{tokens} token{'s' * (tokens > 1)}", expected=expected, **given)

    *others, last = map(one, lengths)
    label = f"{heads} heads on {kv_heads} key heads, at several lengths"
    return replace(last, label=label, also=tuple(others))


@exercise(
    Module(lambda answer, given: answer(*given.values(), Layers()), "IRModule"),
    secret_cases=lambda draw: [_case(draw, 8, 4, 2 * int(draw.integers(1, 6)), 11, draw.sizes(2, least=9))],
    steps=lambda x, **rest: _stages(x.numpy(), **rest)["result"],
    at_once=3,
    errors=_ERRORS,
    allows=("extern",),
    before_run=_before_run,
    requires=_true_stand_ins,
    explain=_how_far_right,
)
def decoder_block(draw: Draw) -> Iterator[Case]:
    yield _case(draw, 6, 2, 4, 20, [5, 1, 70])
    yield _case(draw, 3, 3, 6, 7, [4])


slip = decoder_block.mistakes("residual", _RESIDUAL)
slip(
    "The first residual is missing: `x` is not added to the attention's output.",
    first=lambda x, normed, branch: branch,
)
slip(
    "The first residual adds the normalised `x`, not `x` itself.",
    first=lambda x, normed, branch: normed + branch,
)
slip("The attention's output is never added to `x`.", first=lambda x, normed, branch: x)
slip("The first residual multiplies, and should add.", first=lambda x, normed, branch: x * branch)
slip(
    "The second residual is missing: the MLP's output is returned alone.",
    second=lambda x, middle, normed, branch: branch,
)
slip(
    "The second residual adds the normalised value, not the one from before the norm.",
    second=lambda x, middle, normed, branch: normed + branch,
)
slip(
    "The second residual adds the block's input, so it skips the attention's output.",
    second=lambda x, middle, normed, branch: x + branch,
)
slip(
    "The block's input is added a second time at the end.",
    second=lambda x, middle, normed, branch: x + middle + branch,
)
slip("The MLP's output never reaches the result.", second=lambda x, middle, normed, branch: middle)

slip = decoder_block.mistakes("mlp-input", "The second norm takes the sum of `x` and the attention's output.")
slip(
    "The MLP starts from the block's input, without the attention's output.", fed=lambda x, middle, branch: x
)
slip(
    "The MLP starts from the attention's output alone, before `x` is added.",
    fed=lambda x, middle, branch: branch,
)

slip = decoder_block.mistakes(
    "block-rotary", "Turn the queries and the keys, and leave the values as they are."
)
slip("Neither the queries nor the keys are turned by `rotary`.", turned="")
slip("The values are turned by `rotary` too.", turned="qkv")
slip("The keys are not turned by `rotary`.", turned="q")
slip("The queries are not turned by `rotary`.", turned="k")
slip("The values are turned by `rotary`, in place of the keys.", turned="qv")

slip = decoder_block.mistakes(
    "heads-split", f"A row is head 0's d numbers, then head 1's, and so on. {_HEADS}"
)
slip(
    "The projections are reshaped straight to (heads, tokens, d), which mixes up tokens and heads.",
    split=lambda y, count: y.reshape(count, len(y), -1),
)
slip(
    "Each row is split as (d, heads), not as (heads, d).",
    split=lambda y, count: y.reshape(len(y), -1, count).transpose(2, 0, 1),
)

slip = decoder_block.mistakes("heads-joined", _HEADS)
slip(
    "The attention's result is reshaped straight to (tokens, width), which mixes up tokens and heads.",
    join=lambda y: y.reshape(y.shape[1], -1),
)
slip(
    "The heads are joined as (d, heads), not as (heads, d).",
    join=lambda y: y.transpose(1, 2, 0).reshape(y.shape[1], -1),
)
slip(
    "All three axes are reversed before the heads are joined.",
    join=lambda y: y.transpose(2, 1, 0).reshape(y.shape[1], -1),
)

slip = decoder_block.mistakes(
    "block-norm", "Each half starts with a norm of its own: `attention_norm`, and then `mlp_norm`."
)
slip("The second norm uses the first one's weight.", norms=("attention_norm", "attention_norm"))
slip("The MLP's input is not normalised.", norms=("attention_norm", None))
slip("The attention's input is not normalised.", norms=(None, "mlp_norm"))
slip("Neither half normalises its input.", norms=(None, None))
slip("The first norm uses the second one's weight.", norms=("mlp_norm", "mlp_norm"))
slip("The two norms have each other's weights.", norms=("mlp_norm", "attention_norm"))

slip = decoder_block.mistakes(
    "block-norm", "The queries, the keys and the values all come from the normalised `x`."
)
slip("The keys and the values are made from `x` before its norm.", from_normed="q")
for name in ("queries", "keys", "values"):
    slip(f"The {name} are made from `x` before its norm.", from_normed="qkv".replace(name[0], ""))

slip = decoder_block.mistakes(
    "mlp-gate", "SiLU goes on the `gate` projection alone, and that is multiplied by the `up` projection."
)
slip("SiLU is applied to `up`, not to `gate`.", gate=lambda g, u: g * _silu(u))
slip("SiLU is applied to the product of `gate` and `up`.", gate=lambda g, u: _silu(g * u))
slip("The MLP has no SiLU.", gate=lambda g, u: g * u)
slip("The gate is added to `up`.", gate=lambda g, u: _silu(g) + u)
slip("The `up` projection is not used.", gate=lambda g, u: _silu(g))
slip("The `gate` projection is not used.", gate=lambda g, u: _silu(u))
slip("The `gate` projection is used in place of `up`.", gate=lambda g, u: _silu(g) * g)
slip("SiLU is applied to both projections.", gate=lambda g, u: _silu(g) * _silu(u))
slip("The gate has a sigmoid in place of SiLU.", gate=lambda g, u: _sigmoid(g) * u)
slip("The gate has a ReLU in place of SiLU.", gate=lambda g, u: g.clip(0) * u)

slip = decoder_block.mistakes(
    "wrong-operand",
    "`layers.attention` takes the queries, the keys and the values in that order, each from its own weight.",
)
slip("The keys and the values have each other's weights.", sources="query value key")
slip("The values are made with the `key` weight.", sources="query key key")
slip("The keys are made with the `value` weight.", sources="query value value")

slip = decoder_block.mistakes(
    "weight-transposed", "Each matrix is (outputs, inputs), as `op.linear` wants it."
)
for name in ("output", "query"):
    slip(f"The `{name}` weight is used transposed.", matrices=lambda w, name=name: w | {name: w[name].T})

slip = decoder_block.mistakes(
    "missing-step", "It comes after the heads are joined, and before the first residual."
)
slip("The `output` projection is missing.", project=lambda joined, w: joined)
