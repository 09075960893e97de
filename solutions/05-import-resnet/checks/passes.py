"""The exercises of 05-import-resnet that fold batch norms: one into a convolution, then all of a graph's."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Property,
    Value,
    Wrong,
    as_torch,
    case,
    exercise,
    explained,
    note,
    same,
)

from .layers import FORMULA, errors_with, normalised, with_quiet_channel
from .networks import (
    BRANCHES,
    CHANNELS,
    DOTTED_PATH,
    NO_CONV,
    OTHER_READER,
    SHARED,
    in_float64,
    nodes_calling,
    random_network,
    rebuild,
    traced,
)

_FILTERS = "There is one factor for each filter, and filters lie along axis 0 of the weight."
_WHOLE = "The batch norm acts on all that the convolution gives: its sum and its bias."
_PAPER = "Put `sum + bias` in place of `x` in the batch norm's formula, and multiply out."


def _fold(answer: Answer, given: Given) -> tuple[np.ndarray, np.ndarray]:
    conv, norm = rebuild(given)
    with errors_with(conv):
        folded = answer(conv, norm)
    for name in ("stride", "padding", "dilation", "groups", "padding_mode"):
        if (found := getattr(folded, name)) != (wanted := getattr(conv, name)):
            message = f"The folded convolution has the {name} {found!r}, and the original has {wanted!r}."
            raise Wrong(Finding("setting-lost", message, advice="Start from `copy.deepcopy(conv)`."))
    bias = torch.zeros(conv.out_channels) if folded.bias is None else folded.bias
    for name, value, shape, advice in (
        ("weight", folded.weight, conv.weight.shape, _FILTERS),
        ("bias", bias, norm.bias.shape, "Only the factor that meets the weight needs more axes."),
    ):
        if value.shape != shape:
            message = f"The folded {name} has shape {tuple(value.shape)}; it should have {tuple(shape)}."
            raise Wrong(Finding("wrong-shape", message, advice=advice))
        if value.dtype != conv.weight.dtype:
            message = f"The folded {name} holds {value.dtype}, so the layer can't take a float32 image."
            raise Wrong(Finding("wrong-dtype", message, advice="Give it the `dtype` of `conv.weight`."))
    return folded.weight.detach().numpy(), bias.detach().numpy()


def _fold_causes(attempt: Attempt) -> Iterator[Finding]:
    """Looks for a mistake in the formula that explains both parameters, and then for one in either."""
    conv, norm = in_float64(attempt.case.given)
    kernel, mean, offset = conv.weight.numpy(), norm.running_mean.numpy(), norm.bias.numpy()
    own = np.zeros(len(kernel)) if conv.bias is None else conv.bias.numpy()

    def line(**steps: Any) -> tuple[np.ndarray, np.ndarray]:
        """Gives each channel's slope and its value at 0."""
        at_0, at_1 = (normalised(torch.full((1, len(own), 1, 1), x), norm, **steps) for x in (0, 1))
        return (at_1 - at_0).flatten().numpy(), at_0.flatten().numpy()

    def folded(**steps: Any) -> tuple[np.ndarray, np.ndarray]:
        """This is an answer, so it is kept in here, where a student's code can't call it."""
        slope, shift = line(**steps)
        return kernel * slope.reshape(-1, 1, 1, 1), slope * own + shift

    (weight, bias), (slope, shift) = attempt.artefact.value, line()
    both = MistakeTable(folded, fits=lambda *pairs: all(map(same, *pairs)), rows=FORMULA.rows)
    if causes := both.matching((weight, bias)):
        subject = "The folded convolution"
    elif not same(weight, folded()[0]):
        table = MistakeTable(lambda **steps: folded(**steps)[0], fits=same)
        table.add("weight-unscaled", "is still the original one", _WHOLE, kernel)
        table.add("weight-divided", "is divided by the factor", _PAPER, kernel / slope.reshape(-1, 1, 1, 1))
        table.rows += FORMULA.rows
        for axis, word in ((1, "input channel"), (2, "kernel row"), (3, "kernel column")):
            if kernel.shape[axis] == len(slope):
                scaled = kernel * slope.reshape(-1, *[1] * (3 - axis))
                table.add("wrong-axis", f"is scaled by {word}", _FILTERS, scaled)
        subject, causes = "The folded weight", table.matching(weight)
    else:
        table = MistakeTable(lambda **steps: folded(**steps)[1], fits=same)
        table.add("bias-dropped", "has lost the original convolution's", _WHOLE, shift)
        table.add("bias-unscaled", "keeps the original convolution's unscaled", _WHOLE, shift + own)
        table.add("bias-unchanged", "is still the original one", _PAPER, own)
        table.add("bias-of-norm", "is only the batch norm's", _PAPER, offset)
        table.add("mean-unscaled", "has the mean subtracted unscaled", _PAPER, own * slope - mean + offset)
        table.add("bias-unscaled", "is not scaled at all", _PAPER, own - mean + offset)
        table.add("shift-scaled", "scales the batch norm's `bias` too", _PAPER, (own - mean + offset) * slope)
        table.rows += FORMULA.rows
        subject, causes = "The weight is right, but the bias", table.matching(bias)
    for cause in causes or [Finding("wrong-values", "differs from the right one", advice=_PAPER)]:
        yield replace(cause, message=f"{subject} {cause.message}.")


def _pair_case(draw: Draw, label: str, eps: float, channels: int, filters: int, **options: Any) -> Case:
    options = {"in_channels": channels, "out_channels": filters, **options}
    given = with_quiet_channel(random_network(draw, "conv_norm", options, eps))
    folded = fuse_conv_bn_eval(*in_float64(given))
    return case(label=label, expected=(folded.weight, folded.bias), **given)


def _secret_pairs(draw: Draw) -> Iterator[Case]:
    yield _pair_case(draw, "other sizes", 0.003, 4, int(draw.integers(5, 9)), kernel_size=(1, 2))


@exercise(
    Value(_fold),
    secret_cases=_secret_pairs,
    returns=(nn.Conv2d, "an `nn.Conv2d`"),
    changes_first=True,
    explain=_fold_causes,
)
def fold_weights(draw: Draw) -> Iterator[Case]:
    # The weight is 3 x 3 x 3 x 3, so a factor on any wrong axis runs, and can be named.
    yield _pair_case(draw, "a convolution with a bias", 1e-5, 3, 3, kernel_size=3)
    options = {"kernel_size": 3, "stride": 2, "padding": 1, "bias": False}
    yield _pair_case(draw, "one without, and another eps", 0.01, 2, 5, **options)
    options = {"kernel_size": (1, 2), "dilation": 2, "groups": 2, "padding_mode": "reflect"}
    yield _pair_case(draw, "one with dilation and groups", 1e-3, 4, 6, **options)


#: This many batch norms may be left. The second of two in a row follows no convolution at first.
_LEFT = dict.fromkeys((*NO_CONV, *OTHER_READER, "bn2(bn1(conv(x)))", "bn1(conv(x)) * bn1(x)"), 1)
_LEFT["y = conv(x); bn1(y) * bn2(y)"] = 2


@dataclass
class _AfterPass:
    """This holds what was seen of the answer's work, and of the graph that it returned."""

    norms: list[str]  #: These are the targets of the batch norms that are left.
    is_stranded: bool  #: Whether one of them has no reader.
    convolutions: int
    other_steps: int
    pairs: list[tuple[str, str]]  #: These name the convolution and the batch norm of each call of `fold`.
    is_used: bool  #: Whether a node calls the module that `fold` returned last.
    is_stale: bool  #: Whether `forward` still has the old graph's code.


def _fold_one(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    if not isinstance(norm, nn.BatchNorm2d):
        advice = "It takes the modules, the convolution first. `traced.get_submodule(node.target)` gives one."
    elif not isinstance(conv, nn.Conv2d):
        advice = "Fold only when the batch norm's input calls a `Conv2d`."
    else:
        return fuse_conv_bn_eval(conv, norm)
    found = f"a `{type(conv).__name__}` and a `{type(norm).__name__}`"
    message = f"`fold` takes a `Conv2d` and a `BatchNorm2d`, and was given {found}."
    raise Wrong(Finding("fold-arguments", message, advice=advice))


def _graph_of(given: Given) -> str:
    return f"`{given['arguments'][0]}`" if given["network"] == "wired" else "a residual block"


def _cause(error: Exception, graph: str) -> Finding | None:
    text = str(error)
    if text.startswith("Tried to erase Node"):
        message = f"In {graph}, the node `{text.split()[4]}` was erased while another still read it."
        advice = "First `replace_all_uses_with` the node that takes its place, and only then erase it."
        return Finding("erased-too-early", message, advice=advice)
    if isinstance(error, AttributeError) and re.search("has no attribute (`|'split')", text):
        message = f"In {graph}, a module was fetched for a target that names none ({text:.80})."
        advice = (
            "Only a `call_module` node has one, as `calls` tests. A new one must be added before it is used."
        )
        return Finding("no-module", message, advice=advice)
    if isinstance(error, KeyError):
        advice = (
            "Only a `call_module` node has a module. `traced.get_submodule` also finds those that you add."
        )
        return Finding("no-module", f"In {graph}, {text:.60} was looked up and not found.", advice=advice)
    return None


def _other_steps(graph: fx.GraphModule) -> int:
    """Counts the calls that are no convolution, no batch norm and no `Identity`."""
    known = nodes_calling(graph, nn.Conv2d | nn.BatchNorm2d | nn.Identity)
    return sum(node.op.startswith("call_") and node not in known for node in graph.graph.nodes)


def _check_targets(result: fx.GraphModule, given: Given) -> None:
    held = dict(result.named_modules(remove_duplicate=False))
    for node in (node for node in result.graph.find_nodes(op="call_module") if node.target not in held):
        message = f"The node `{node.name}` has the target `{node.target!s:.60}`, which names no module."
        advice = "Store the module with `traced.add_submodule(name, module)`, and make that name the target."
        raise Wrong(Finding("no-module", message, advice=advice))
    targets = Counter(node.target for node in nodes_calling(result, nn.Conv2d))
    if given["network"] == "residual" and max(targets.values(), default=0) > 1:  # It has no shared module.
        message = f"Several convolutions of a residual block now call `{targets.most_common(1)[0][0]}`."
        advice = "Each folded module needs a name of its own. Make it from a node's `name`, which is unique."
        raise Wrong(Finding("same-name", message, advice=advice))


def _broken(result: fx.GraphModule, given: Given) -> Finding:
    lines = result.graph.python_code("self").src.splitlines()[4:]
    steps = "; ".join(line.split(";")[0].strip() for line in lines)
    message = f"After your pass, {_graph_of(given)} no longer runs. It has become `{steps:.200}`."
    advice = "Each node must come after those that it reads. A folded convolution reads what the old one did."
    return Finding("broken-graph", message, advice=advice)


def _run_pass(answer: Answer, given: Given) -> np.ndarray:
    """Gives the output of the network that the answer returns, which PyTorch itself runs."""
    graph = traced(given)
    before, norms_before = str(graph.graph), len(nodes_calling(graph, nn.BatchNorm2d))
    names, pairs, made = {module: name for name, module in graph.named_modules()}, [], []

    def fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
        made.append(_fold_one(conv, norm))
        pairs.append((names.get(conv, ""), names.get(norm, "")))
        return made[-1]

    with explained(lambda error: _cause(error, _graph_of(given)), DOTTED_PATH):
        result = answer(graph, fold)
    _check_targets(result, given)
    old_code = result.code
    try:
        result.graph.lint()
        result.recompile()
        called = [result.get_submodule(node.target) for node in nodes_calling(result, nn.Conv2d)]
        is_used = not made or any(conv.weight.equal(made[-1].weight) for conv in called)
        output = result.eval().double()(as_torch(given["x"])).detach().numpy()
    except (RuntimeError, AttributeError, TypeError):
        raise Wrong(_broken(result, given)) from None
    norms = nodes_calling(result, nn.BatchNorm2d)
    if result is not graph and len(norms) < norms_before and str(graph.graph) == before:
        message = "Your pass folds a copy, and leaves `traced` as it was. It should edit the network itself."
        raise Wrong(Finding("edits-a-copy", message, advice="Work on `traced`, and return that."))
    left, is_stranded = [str(node.target) for node in norms], any(not node.users for node in norms)
    is_stale = old_code != result.code
    note(_AfterPass(left, is_stranded, len(called), _other_steps(result), pairs, is_used, is_stale))
    return output


def _why_it_differs(given: Given, after: _AfterPass) -> tuple[str, str, str]:
    """Gives a code, the words that complete "The result has changed:", and advice."""
    norms, wiring = nodes_calling(traced(given), nn.BatchNorm2d), given["arguments"][0]
    sources = [(str(node.args[0].target), node.target) for node in norms]
    gone = "a batch norm that must stay is gone, since"
    if wiring in NO_CONV and len(after.norms) < _LEFT[wiring]:
        advice = "Test what the batch norm's own input, `node.args[0]`, calls."
        return "unsafe-fold", f"{gone} `bn1` does not read a `Conv2d`", advice
    if wiring in OTHER_READER and len(after.norms) < _LEFT[wiring]:
        advice = "Fold only when the convolution's node has no other user, of any kind."
        return "unsafe-fold", f"{gone} another node reads `y` too, and now gets the normalised values", advice
    if not after.pairs and len(after.norms) < len(norms):
        return "not-folded", "a batch norm is gone, and `fold` was not called", "Its work must go somewhere."
    if stray := next((pair for pair in after.pairs if all(pair) and pair not in sources), None):
        cause = f"`{stray[1]}` was folded into `{stray[0]}`, which it does not read"
        return "wrong-pair", cause, "A batch norm's input is `node.args[0]`, and not the node before it."
    if wiring in SHARED:
        advice = (
            "Replacing or changing a module affects every node that calls it. Store each folded one under a "
            "new name, such as a node's unique `name` with a suffix, and leave the old modules as they are."
        )
        return "shared-module", "two nodes call the same module here", advice
    if not after.is_used:
        advice = (
            "`fold` returns a new module. Add it to the network, and make the convolution's node call it."
        )
        return "fold-unused", "no node calls the module that `fold` returned", advice
    if twice := [norm for _, norm in after.pairs if norm in after.norms]:
        advice = "Make the batch norm's readers read the convolution instead, and erase its node."
        return "applied-twice", f"`{twice[0]}` was folded, and is still applied as well", advice
    advice = "Print `traced.code`: the batch norm's readers should now read the folded convolution."
    return "wrong-values", "the network no longer computes what it did", advice


def _findings(attempt: Attempt) -> Iterator[Finding]:
    given, [after] = attempt.case.given, attempt.noted(_AfterPass)
    graph, before = _graph_of(given), len(nodes_calling(traced(given), nn.Conv2d))
    is_right = same(attempt.artefact.value, in_float64(given)(as_torch(given["x"])).numpy())
    if after.convolutions > before and (is_right or given["arguments"][0] not in SHARED):
        message = f"There are now {after.convolutions} convolutions in {graph}, which had {before}."
        advice = "The folded one takes the old one's place. Don't fold one that has another user."
        yield Finding("extra-convolution", message, advice=advice)
    elif not is_right:
        code, cause, advice = _why_it_differs(given, after)
        yield Finding(code, f"The result of {graph} has changed: {cause}.", advice=advice)
    elif after.other_steps > _other_steps(traced(given)):
        message = f"The numbers are right, but your pass has added a step to {graph}."
        advice = "The batch norm's work is still done there. Only the `Conv2d` from `fold` does it for free."
        yield Finding("extra-step", message, advice=advice)


def _norms_left(attempt: Attempt) -> Iterator[Property]:
    given, [after] = attempt.case.given, attempt.noted(_AfterPass)
    most = _LEFT.get(given["arguments"][0], 0)
    advice = "Fold each one whose input, `node.args[0]`, is a convolution's node with no other user."
    if after.is_stranded:
        advice = "One that nothing reads is still in the graph: erase its node."
    elif given["arguments"][0] in SHARED:
        advice = "A module that is called twice can be folded too, if each call gets a new module of its own."
    elif after.pairs:
        advice += " Go on until every node has been seen."
    is_ok, left = len(after.norms) <= most, ", ".join(f"`{name}`" for name in after.norms)
    found = "none that can be folded" if is_ok else f"{left} in {_graph_of(given)}"
    yield Property(f"Batch norms left, for {attempt.case.label}", is_ok, found, str(most or "none"), advice)
    if after.is_stale:
        advice = (
            "The graph has changed, but the network still runs its old code: end with `traced.recompile()`."
        )
        yield Property("The code of `forward`", False, "that of the old graph", "it up to date", advice)


def _graph_case(draw: Draw, label: str, *network: Any) -> Case:
    return case(label=label, **random_network(draw, *network), x=draw.signed(2, CHANNELS, 6, 7))


def _secret_graphs(draw: Draw) -> Iterator[Case]:
    yield _graph_case(draw, "a residual block", "residual", int(draw.integers(5, 8)), 1, 2)


@exercise(
    Value(_run_pass),
    secret_cases=_secret_graphs,
    returns=(fx.GraphModule, "the traced network, an `fx.GraphModule`"),
    requires=_findings,
    structure=_norms_left,
)
def fold_graph(draw: Draw) -> Iterator[Case]:
    yield _graph_case(draw, "a chain", "wired", "bn1(conv(x))")
    yield _graph_case(draw, "a residual block", "residual", 4, 2)
    for label, wirings in (
        ("batch norms that must stay", NO_CONV | OTHER_READER),
        ("branches and repeats", BRANCHES),
        ("modules that are called twice", SHARED),
    ):
        yield from (_graph_case(draw, label, "wired", wiring) for wiring in wirings)
