"""The gradient that the student registers for a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import tvm
import tvm_ffi
from torch.autograd.functional import vjp
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Module,
    alike,
    case,
    exercise,
)

_ERRORS = (
    (
        "rule-signature",
        r"(\w+)\(\) takes 2 positional arguments but 3 were given",
        "`{0}` is registered as the rule, and takes two arguments. A rule is given three.",
        "A rule takes `grad`, and then each of the kernel's inputs.",
    ),
    (
        "rule-as-kernel",
        r"swish_grad\(\) missing 1 required positional argument",
        "`swish_grad` was called with only two tensors, as the kernel is.",
        "The call is one of the kernel `swish`. It only names the rule, which `Gradient` calls later.",
    ),
    (
        "gradient-name",
        r"argument #3 when calling: `relax\.op\.call_tir_with_grad|keyword-only argument: 'te_grad_name'",
        "`call_te_with_grad` was not given the name of a rule.",
        "`te_grad_name=` takes the string under which the rule is registered.",
    ),
    (
        "relax-in-rule",
        r"Cannot convert from type `ir\.Call` to `ir\.Expr`|`relax\.op\.[\w.]+\(.*got `te\.Tensor`",
        "A Relax operator was mixed with tensor expressions, which are what a rule is given.",
        "Inside the rule use TOPI's operators, such as `topi.sigmoid` and `topi.sum`.",
    ),
)


@contextmanager
def _registry_kept() -> Iterator[None]:
    """A rule left by an earlier check would let an answer that registers none pass, until it is graded."""
    before = set(tvm_ffi.registry.list_global_func_names())
    try:
        yield
    finally:
        for name in set(tvm_ffi.registry.list_global_func_names()) - before:
            if name.startswith("tvm.relax.te_grad._register."):
                tvm_ffi.remove_global_func(name)


@_registry_kept()
def _differentiated(answer: Answer, given: Given) -> tvm.IRModule:
    """A module whose `main(x, slope, grad)` gives the answer's two gradients, with a loss before them."""
    shape = tuple(given["shape"])
    x, slope, grad = (
        relax.Var(name, relax.TensorType(dims, "float32"))
        for name, dims in (("x", shape), ("slope", shape[1:]), ("grad", shape))
    )
    builder = relax.BlockBuilder()
    with builder.function("loss", [x, slope, grad]):
        with builder.dataflow():
            y = answer(builder, x, slope)
            # With this loss, the gradient that arrives at `y` is `grad`.
            loss = builder.emit_output(relax.op.sum(relax.op.multiply(y, grad)))
        builder.emit_func_output(loss)
    module = relax.transform.Gradient("loss", [x, slope])(builder.get())
    kernels = {name: f for name, f in module.functions_items() if not isinstance(f, relax.Function)}
    return tvm.IRModule(kernels | {"main": module["loss_adjoint"].with_attr("global_symbol", "main")})


def _loss_and_gradients(x: torch.Tensor, slope: torch.Tensor, grad: torch.Tensor, shape: tuple) -> tuple:
    loss, gradients = vjp(lambda x, slope: (x * torch.sigmoid(slope * x) * grad).sum(), (x, slope))
    return loss, *gradients


def _case(draw: Draw, *shape: int) -> Case:
    x, slope, grad = draw.signed(*shape), draw.signed(shape[1]), draw.signed(*shape)
    # The terms get one sign: the loss is a single number, and must not be a small difference of large ones.
    return case(x, slope, np.copysign(grad, x), label=f"x of shape {shape}", shape=shape)


def _mistakes(x: np.ndarray, slope: np.ndarray, grad: np.ndarray) -> MistakeTable:
    """A mistake's result is a pair of gradients, and it fits if the answer has either one."""
    table = MistakeTable(fits=lambda found, supposed: any(map(alike, found, supposed)))
    paper = "Differentiate one element on paper. Each gradient has its input's shape, and carries `grad`."

    def for_x(code: str, words: str, result: np.ndarray, advice: str = paper) -> None:
        table.add(code, f"The gradient for `x` {words}.", advice, (result, None))

    def for_slope(code: str, words: str, result: np.ndarray, advice: str = paper) -> None:
        table.add(code, f"The gradient for `slope` {words}.", advice, (None, result))

    gate, plain = 1 / (1 + np.exp(-slope * x)), 1 / (1 + np.exp(-x))
    bend = gate * (1 - gate)
    outer, inner, terms = grad * gate, grad * x * bend, grad * x * bend * x
    order, swapped = "Return them in the order of the kernel's inputs.", (terms.sum(0), outer + inner * slope)
    table.add("gradient-order", "The two gradients are in the wrong order.", order, swapped)
    for_x("chain-rule", "lacks the factor `slope` that comes out of the sigmoid", outer + inner)
    for_x("chain-rule", "has `x`, not `slope`, as the factor from inside the sigmoid", outer + terms)
    for_x("product-rule", "lacks the factor `x` in the sigmoid's term", outer + grad * bend * slope)
    for_x("grad-ignored", "multiplies only one of its two terms by `grad`", gate + inner * slope)
    for_x("grad-ignored", "multiplies only one of its two terms by `grad`", outer + x * bend * slope)
    of_x = grad * plain * (1 + x * (1 - plain) * slope)
    for_x("sigmoid-argument", "takes the sigmoid of `x`, not of `slope * x`", of_x)
    derivatives = {"s": gate, "1 - s": 1 - gate, "s * (1 + s)": gate * (1 + gate), "s * (s - 1)": -bend}
    for text, value in derivatives.items():
        words = f"has `{text}` as the sigmoid's derivative, not `s * (1 - s)`"
        for_x("sigmoid-derivative", words, outer + grad * x * value * slope)
    two = "there is one outside the sigmoid and one from inside"
    for_slope("chain-rule", f"has only one factor `x`: {two}", inner.sum(0))
    words = "has `slope`, not `x`, as the factor from inside the sigmoid"
    for_slope("chain-rule", words, (inner * slope).sum(0))
    for_slope("chain-rule", f"has no factor `x`: {two}", (grad * bend).sum(0))
    for_slope("grad-misaligned", "is summed over the features, not over the batch", terms.sum(1))
    for_slope("grad-misaligned", "is summed over the features as well as the batch", terms.sum())
    for_slope("grad-shape", "keeps the batch's axis, with length 1", terms.sum(0, keepdims=True))
    for_slope("grad-one-copy", "comes from the first row alone", terms[0])
    chain = "The chain rule multiplies each element's derivative by that element of `grad`."
    for_x("grad-ignored", "does not use `grad`", gate + x * bend * slope, chain)
    for_slope("grad-ignored", "does not use `grad`", (x * x * bend).sum(0), chain)
    both = "`x` is a factor, and it is also inside the sigmoid. Both uses contribute."
    for_x("product-rule", "has only one of its two terms", outer, both)
    for_x("product-rule", "has only one of its two terms", inner * slope, both)
    return table


def _causes(attempt: Attempt) -> list[Finding]:
    if len(attempt.outputs) != 3:
        return []
    (loss, for_x, for_slope), right = attempt.outputs, attempt.case.expected
    if not alike(loss, right[0]):
        code, message = "wrong-forward", "The forward value is not that of `swish(x, slope)`."
        advice = "Emit the kernel as it is given, on `x` and `slope` in that order."
    elif known := _mistakes(*attempt.case.inputs).matching((for_x, for_slope)):
        return known
    elif not alike(for_x, right[1]):
        code, message = "wrong-values", "The gradient for `x` (output 1) differs from PyTorch's."
        advice = "Differentiate one element on paper. The chain rule brings a factor out of the sigmoid."
    elif for_slope.shape == for_x.shape:
        code = "grad-axes-missed"
        message = f"The gradient for `slope` has shape {for_x.shape}, but `slope` has shape {right[2].shape}."
        advice = "`slope` was broadcast over the batch. What is the gradient of a broadcast?"
    elif alike(for_slope * len(for_x), right[2]):
        code, message = "grad-scaled", "The gradient for `slope` averages over the batch."
        advice = "Every row uses the same slopes, so their gradients add up."
    else:
        code = "wrong-values"
        message = "The gradient for `x` is right. That for `slope` (output 2) differs from PyTorch's."
        advice = "Differentiate one element with respect to its slope, then gather every use of that slope."
    return [Finding(code, message, advice=advice)]


def _uses_a_kernel(attempt: Attempt) -> Iterator[Finding]:
    """`Gradient` accepts a kernel on the way to the loss only with a registered rule."""
    graph = attempt.graph
    forward = [graph.node(name) for name in graph.sources(graph.outputs[0])]
    # The check's own loss has a product and a sum.
    moves = ("relax.reshape", "relax.expand_dims", "relax.broadcast_to")
    if sum(node.kind == "op" and node.callee not in moves for node in forward) > 2:
        yield Finding(
            "no-kernel",
            "The numbers are right, but Relax operators compute some or all of them, with TVM's own "
            "gradients.",
            advice="Emit the kernel `swish` with `call_te_with_grad`, so that your rule is the one used.",
        )


@exercise(
    Module(_differentiated),
    reference=_loss_and_gradients,
    errors=_ERRORS,
    returns=(
        lambda y: isinstance(getattr(y, "ty", None), relax.TensorType),
        "the Relax value that `bb.emit` gives",
    ),
    secret_cases=lambda draw: [_case(draw, *draw.sizes(2))],
    explain=_causes,
    requires=_uses_a_kernel,
)
def swish_grad(draw: Draw) -> list[Case]:
    return [_case(draw, 4, 4), _case(draw, 3, 7)]
