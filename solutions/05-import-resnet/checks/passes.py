"""The exercise of 05-import-resnet that folds a graph's batch norms. PyTorch itself runs the result."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Property,
    Value,
    Wrong,
    WrongResult,
    as_torch,
    exercise,
    same,
    signed,
)

from .networks import CHANNELS, dotted_path, draw, in_float64, nodes_calling, traced

_NO_CONV = "`bn1` does not read a `Conv2d`", "Test what the batch norm's own input, `node.args[0]`, calls."
_OTHER_READER = (
    "another node reads `y` too, and now gets the normalised values",
    "Fold only when the convolution's node has no other user, of any kind.",
)
#: The wirings in which a batch norm must stay, and why.
_STAYING = {
    "bn2(other(bn1(relu(conv(x)))))": _NO_CONV,
    "conv(bn1(x))": _NO_CONV,
    "bn1(conv(x) + x)": _NO_CONV,
    "bn1(transposed_conv(x))": _NO_CONV,
    "y = conv(x); bn1(y) + y": _OTHER_READER,
    "y = conv(x); bn1(y) * y.relu()": _OTHER_READER,
    "y = conv(x); other(y) - bn1(y)": _OTHER_READER,
    "y = conv(x); cat([bn1(y), y])": _OTHER_READER,
    "y = conv(x); bn1(y) * bn2(y)": _OTHER_READER,
}
_BRANCHES = ("a = conv(x); b = other(x); bn1(a) - bn2(b)", "y = bn1(conv(x)); cat([y.relu(), y])")
_SHARED = (
    "bn1(conv(x)) + bn2(conv(relu(x)))",
    "bn1(conv(x)) + conv(relu(x))",
    "bn1(conv(x)) * bn1(other(x))",
    "bn1(conv(x)) * bn1(x)",
)
#: How many batch norms may be left. The second of two in a row follows no convolution at first.
_LEFT = dict.fromkeys((*_STAYING, "bn2(bn1(conv(x)))", _SHARED[3]), 1) | {"y = conv(x); bn1(y) * bn2(y)": 2}


def _fold_one(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    if not isinstance(conv, nn.Conv2d) or not isinstance(norm, nn.BatchNorm2d):
        found = f"a `{type(conv).__name__}` and a `{type(norm).__name__}`"
        advice = "Fold only when the batch norm's input calls a `Conv2d`."
        if not isinstance(norm, nn.BatchNorm2d):
            advice = (
                "It takes the modules, the convolution first. `traced.get_submodule(node.target)` gives one."
            )
        message = f"`fold` takes a `Conv2d` and a `BatchNorm2d`, and was given {found}."
        raise Wrong(Finding("fold-arguments", message, advice=advice))
    return fuse_conv_bn_eval(conv, norm)


def _graph_of(given: Given) -> str:
    return f"`{given['arguments'][0]}`" if given["network"] == "wired" else "a residual block"


def _cause(error: Exception, given: Given) -> Finding | None:
    text, graph = str(error), _graph_of(given)
    if text.startswith("Tried to erase Node"):
        message = f"In {graph}, the node `{text.split()[4]}` was erased while another still read it."
        advice = "First `replace_all_uses_with` the node that takes its place, and only then erase it."
        return Finding("erased-too-early", message, advice=advice)
    no_module = "has no attribute `" in text or "has no attribute 'split'" in text
    if isinstance(error, AttributeError) and no_module:
        message = f"In {graph}, a module was fetched for a target that names none ({text:.80})."
        advice = (
            "Only a `call_module` node has one, as `calls` tests. A new one must be added before it is used."
        )
        return Finding("no-module", message, advice=advice)
    if isinstance(error, KeyError):
        message = f"In {graph}, {text:.60} was looked up and not found."
        advice = (
            "Only a `call_module` node has a module. `traced.get_submodule` also finds those that you add."
        )
        return Finding("no-module", message, advice=advice)
    return dotted_path(error)


def _other_steps(graph: fx.GraphModule) -> int:
    """The calls that are no convolution, no batch norm and no `Identity`."""
    known = nodes_calling(graph, nn.Conv2d | nn.BatchNorm2d | nn.Identity)
    return sum(node.op.startswith("call_") and node not in known for node in graph.graph.nodes)


def _fold_graph(answer: Answer, given: Given) -> dict[str, Any]:
    graph = traced(given)
    before, norms_before = str(graph.graph), len(nodes_calling(graph, nn.BatchNorm2d))
    names = {module: name for name, module in graph.named_modules()}
    folds: list[tuple[list[str], nn.Conv2d]] = []

    def fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
        folded = _fold_one(conv, norm)
        folds.append(([names.get(conv, ""), names.get(norm, "")], folded))
        return folded

    try:
        result = answer(graph, fold)
    except (RuntimeError, AttributeError, KeyError) as error:
        if finding := _cause(error, given):
            raise Wrong(finding) from error
        raise
    if not isinstance(result, fx.GraphModule):
        raise WrongResult(result, "the traced network, an `fx.GraphModule`")
    held = dict(result.named_modules(remove_duplicate=False))
    for node in result.graph.find_nodes(op="call_module"):
        if node.target not in held:
            message = f"The node `{node.name}` has the target `{node.target!s:.60}`, which names no module."
            advice = (
                "Store the module with `traced.add_submodule(name, module)`, and make that name the target."
            )
            raise Wrong(Finding("no-module", message, advice=advice))
    targets = Counter(node.target for node in nodes_calling(result, nn.Conv2d))
    if given["network"] == "residual" and max(targets.values(), default=0) > 1:  # It has no shared module.
        message = f"Several convolutions of a residual block now call `{targets.most_common(1)[0][0]}`."
        advice = "Each folded module needs a name of its own. Make it from a node's `name`, which is unique."
        raise Wrong(Finding("same-name", message, advice=advice))
    code = result.code
    try:
        result.graph.lint()
        result.recompile()
        called = [held[node.target] for node in nodes_calling(result, nn.Conv2d)]
        is_used = all(any(conv.weight.equal(folded.weight) for conv in called) for _, folded in folds[-1:])
        output = result.eval().double()(as_torch(given["x"])).detach().numpy()
    except (RuntimeError, AttributeError, TypeError) as error:
        steps = "; ".join(
            line.split(";")[0].strip() for line in result.graph.python_code("self").src.splitlines()[4:]
        )
        message = f"After your pass, {_graph_of(given)} no longer runs. It has become `{steps:.200}`."
        advice = (
            "Each node must come after those that it reads. A folded convolution reads what the old one did."
        )
        raise Wrong(Finding("broken-graph", message, advice=advice, detail=str(error))) from None
    norms = nodes_calling(result, nn.BatchNorm2d)
    if result is not graph and len(norms) < norms_before and str(graph.graph) == before:
        message = "Your pass folds a copy, and leaves `traced` as it was. It should edit the network itself."
        raise Wrong(Finding("edits-a-copy", message, advice="Work on `traced`, and return that."))
    return {
        "output": output,
        "norms": [str(node.target) for node in norms],
        "is_stranded": any(not node.users for node in norms),
        "convolutions": len(called),
        "others": _other_steps(result),
        "pairs": [pair for pair, _ in folds],
        "is_used": is_used,
        "is_stale": code != result.code,
    }


def _why_it_differs(given: Given, found: dict[str, Any]) -> tuple[str, str, str]:
    """A code, what completes "The result has changed:", and advice."""
    graph, wiring = traced(given), given["arguments"][0]
    norms = nodes_calling(graph, nn.BatchNorm2d)
    sources = [[str(node.args[0].target), node.target] for node in norms]
    if wiring in _STAYING and len(found["norms"]) < _LEFT[wiring]:
        cause, advice = _STAYING[wiring]
        return "unsafe-fold", f"a batch norm that must stay is gone, since {cause}", advice
    if not found["pairs"] and len(found["norms"]) < len(norms):
        return "not-folded", "a batch norm is gone, and `fold` was not called", "Its work must go somewhere."
    if stray := next((pair for pair in found["pairs"] if all(pair) and pair not in sources), None):
        cause = f"`{stray[1]}` was folded into `{stray[0]}`, which it does not read"
        return "wrong-pair", cause, "A batch norm's input is `node.args[0]`, and not the node before it."
    if wiring in _SHARED:
        advice = (
            "Replacing or changing a module affects every node that calls it. Store each folded one under a "
            "new name, such as a node's unique `name` with a suffix, and leave the old modules as they are."
        )
        return "shared-module", "two nodes call the same module here", advice
    if not found["is_used"]:
        advice = (
            "`fold` returns a new module. Add it to the network, and make the convolution's node call it."
        )
        return "fold-unused", "no node calls the module that `fold` returned", advice
    if twice := [norm for _, norm in found["pairs"] if norm in found["norms"]]:
        advice = "Make the batch norm's readers read the convolution instead, and erase its node."
        return "applied-twice", f"`{twice[0]}` was folded, and is still applied as well", advice
    advice = "Print `traced.code`: the batch norm's readers should now read the folded convolution."
    return "wrong-values", "the network no longer computes what it did", advice


def _findings(attempt: Attempt) -> Iterator[Finding]:
    given, found = attempt.case.given, attempt.artefact.value
    before = len(nodes_calling(traced(given), nn.Conv2d))
    wanted = in_float64(given)(as_torch(given["x"])).numpy()
    is_right = same(found["output"], wanted)
    if found["convolutions"] > before and (is_right or given["arguments"][0] not in _SHARED):
        yield Finding(
            "extra-convolution",
            f"There are now {found['convolutions']} convolutions in {_graph_of(given)}, which had {before}.",
            advice="The folded one takes the old one's place. Don't fold one that has another user.",
        )
    elif not is_right:
        code, cause, advice = _why_it_differs(given, found)
        yield Finding(code, f"The result of {_graph_of(given)} has changed: {cause}.", advice=advice)
    elif found["others"] > _other_steps(traced(given)):
        message = f"The numbers are right, but your pass has added a step to {_graph_of(given)}."
        advice = "The batch norm's work is still done there. Only the `Conv2d` from `fold` does it for free."
        yield Finding("extra-step", message, advice=advice)


def _norms_left(attempt: Attempt) -> Iterator[Property]:
    given, found = attempt.case.given, attempt.artefact.value
    wanted, left = _LEFT.get(given["arguments"][0], 0), found["norms"]
    advice = "Fold each one whose input, `node.args[0]`, is a convolution's node with no other user."
    if found["is_stranded"]:
        advice = "One that nothing reads is still in the graph: erase its node."
    elif given["arguments"][0] in _SHARED:
        advice = "A module that is called twice can be folded too, if each call gets a new module of its own."
    elif found["pairs"]:
        advice += " Go on until every node has been seen."
    text = f"{', '.join(f'`{name}`' for name in left)} in {_graph_of(given)}"
    is_ok = len(left) <= wanted
    text = "none that can be folded" if is_ok else text
    yield Property(f"Batch norms left, for {attempt.case.label}", is_ok, text, str(wanted or "none"), advice)
    if found["is_stale"]:
        advice = (
            "The graph has changed, but the network still runs its old code: end with `traced.recompile()`."
        )
        yield Property("The code of `forward`", False, "that of the old graph", "it up to date", advice)


def _case(rng: np.random.Generator, label: str, *network: Any) -> Case:
    return Case(label, (), (), {**draw(rng, *network), "x": signed(rng, 2, CHANNELS, 6, 7)})


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _case(rng, "a chain", "wired", "bn1(conv(x))")
    yield _case(rng, "a residual block", "residual", 4, 2)
    for label, wirings in (
        ("batch norms that must stay", _STAYING),
        ("branches and repeats", (*_BRANCHES, "bn2(bn1(conv(x)))")),
        ("modules that are called twice", _SHARED),
    ):
        yield from (_case(rng, label, "wired", wiring) for wiring in wirings)


fold_graph = exercise(
    Value(_fold_graph),
    cases=_cases,
    secret_cases=lambda rng: [_case(rng, "a residual block", "residual", int(rng.integers(5, 8)), 1, 2)],
    requires=_findings,
    structure=_norms_left,
)
