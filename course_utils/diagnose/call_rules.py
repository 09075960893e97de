"""Errors that say too little by themselves, explained from the arguments of the call that failed."""

import linecache
import re

import tvm
import tvm_ffi
from tvm import te, tirx

from course_utils.diagnose.frames import Raised
from course_utils.ir.read_kernel import read_shape
from course_utils.report import Finding


def dense_operands(raised: Raised) -> Finding | None:
    if not isinstance(raised.error, AssertionError):
        return None
    call = raised.inside("matmul")
    data, weight, bias = call.get("tensor_a"), call.get("tensor_b"), call.get("bias")
    if not isinstance(data, te.Tensor) or not isinstance(weight, te.Tensor):
        return None
    if isinstance(bias, te.Tensor) and len(bias.shape) != 1:
        outputs = read_shape(weight.shape)[0 if call.get("transpose_b") else -1]
        return Finding(
            "dense-bias-shape",
            f"TOPI's dense layer wants a bias of shape ({outputs},), and was given shape "
            f"{read_shape(bias.shape)}.",
            advice="It broadcasts the bias by itself: pass it without reshaping.",
        )
    left, right = read_shape(data.shape), read_shape(weight.shape)
    if len(left) != 2 or len(right) != 2:
        return Finding(
            "dense-rank",
            f"This dense layer was given data of shape {left} and a weight of shape {right}, "
            "which do not fit: "
            "it multiplies rows of features by a matrix.",
            advice="Check that each image is flattened to one row before this layer.",
        )
    return None


def pool_arguments(raised: Raised) -> Finding | None:
    call = raised.inside("pool2d")
    for name, count in {"kernel": 2, "stride": 2, "dilation": 2, "padding": 4}.items():
        value = call.get(name, (0,) * count)
        if not hasattr(value, "__len__") or len(value) != count:
            meaning = "top, left, bottom and right" if name == "padding" else "rows and columns"
            return Finding(
                "pool-argument",
                f"The pooling layer `pool2d` wants {count} values for `{name}` ({meaning}), and "
                f"was given {value if hasattr(value, '__len__') else 'a single number instead of a tuple'}.",
                advice=(
                    "Its arguments are data, kernel, stride, dilation, padding and pool_type, in that order."
                ),
            )
    return None


def prim_func_in_emit_te(raised: Raised) -> Finding | None:
    if not isinstance(raised.inside("call_te").get("func"), tirx.PrimFunc):
        return None
    message = "`emit_te` takes a Python function of tensor expressions, and was given a finished PrimFunc."
    return Finding(
        "prim-func-in-emit-te", message, advice="A PrimFunc takes `bb.add_func`, then `relax.call_tir`."
    )


def kernel_arguments(raised: Raised) -> Finding | None:
    """The builder calls the function, so Python's complaint points into TVM."""
    count = re.match(r"(\S+)\(\) (missing \d+ required|takes .* given|got an unexpected)", raised.text)
    function = raised.inside("call_te", "call_te_with_grad").get("func")
    if not count or count[1] != getattr(function, "__qualname__", None):
        return None
    return Finding(
        "kernel-arguments",
        f"`{raised.entry[0]}` hands its arguments to `{count[1]}`, and they don't fit: {raised.text}.",
        advice="Name the function that computes the result, and then give each of its arguments.",
    )


def expression_as_array(raised: Raised) -> Finding | None:
    """NumPy's habits, used on a tensor expression or on one element of it."""
    error = raised.error
    is_iterated = "PrimType does not support subscript" in raised.text
    if isinstance(error, AttributeError):
        is_summed = error.name in ("sum", "max", "min") and isinstance(
            error.obj, tvm.ir.Expr | te.TensorSlice
        )
        is_whole = error.name == "T" and isinstance(error.obj, te.Tensor)
    else:
        is_summed = is_iterated
        is_refusal = isinstance(error, TypeError) and "Tensor" in raised.text and not raised.in_tvm
        is_whole = is_refusal and any(isinstance(value, te.Tensor) for value in raised.operands)
    if is_summed and raised.inside("compute"):
        message = "Python's `sum` and NumPy's `.sum()` and `.max()` take many values, and this is one term."
        advice = "Reduce it with `te.sum(term, axis=k)` or `te.max(term, axis=k)`, for a `te.reduce_axis`."
        return Finding("python-reduction", message, advice=advice)
    if is_whole:
        message = "A tensor expression was used as if it were NumPy's or PyTorch's array. It holds no values."
        advice = (
            "Say what each element of the result is, with `te.compute(shape, rule)`. Or use TOPI's operator, "
            "such as `topi.maximum`. A square is `x * x`."
        )
        return Finding("expression-as-array", message, advice=advice)
    return None


def tvm_tensor_in_torch(raised: Raised) -> Finding | None:
    error = raised.error
    if "Array only support set from numpy array" in raised.text:
        fits = True
    elif isinstance(error, AttributeError):
        fits = isinstance(error.obj, tvm_ffi.Tensor) and error.name not in ("asnumpy", "to_dlpack")
    else:
        is_refusal = isinstance(error, TypeError) and "Tensor" in raised.text and not raised.in_tvm
        is_named = re.search(r"must be (torch\.)?Tensor, not (tvm\S*)?Tensor", raised.text)
        fits = is_refusal and bool(
            is_named or any(isinstance(value, tvm_ffi.Tensor) for value in raised.operands)
        )
    if not fits:
        return None
    return Finding(
        "tvm-tensor-in-torch",
        "One of TVM's tensors was used as if it were PyTorch's or NumPy's.",
        advice="View it first, with `torch.from_dlpack(tensor)` or `np.from_dlpack(tensor)`.",
    )


def script_error(raised: Raised) -> Finding | None:
    """TVMScript's parser reports its own position."""
    match = re.match(r"error: (.*?)\n.*?--> ([^\n]*):(\d+):\d+\n", raised.text, re.DOTALL)
    if not match:
        return None
    text = linecache.getline(match[2], int(match[3])).strip()
    message = f"TVMScript could not read this function: {match[1][:300]}"
    return Finding("tvmscript", message, where=f"line {match[3]}" + (f": `{text}`" if text else ""))
