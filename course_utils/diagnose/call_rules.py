"""Errors from a call of an operator or a kernel, explained from their text or from the call's arguments."""

import linecache
import re

import tvm
import tvm_ffi
from tvm import te, tirx

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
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


_INT = r"(?:T\.int64\()?(-?\d+)\)?"
_AXES = "Print the tensor's shape. Its axes are numbered from 0."
_EVERY_AXIS = "List each of the tensor's axes once, in the order in which the result has them."
_WIDER = "Choose a value that the type can hold, or do this step in a wider type."

# code, pattern, cause, next step; {call} is the function that the learner called
_RULES = (
    (
        "no-such-axis",
        r"In .*?relax\.([\w.]+).*?the input axis (-?\d+) is out of range\. The input tensor has (\d+) dim",
        "`{0}` was given axis {1}, and its tensor has {2} axes.",
        _AXES,
    ),
    (
        "no-such-axis",
        r"axis=(-?\d+) is invalid for the (\d+)-dimensional",
        "`{call}` was given axis {0}, and its tensor has {1} axes.",
        _AXES,
    ),
    (
        "axis-twice",
        r"In .*?relax\.([\w.]+).*?multiple given axes referring to axis (\d+)",
        "`{0}` was given axis {1} twice.",
        "List each axis once.",
    ),
    ("axis-twice", r"repeated axis in transpose", "`transpose` was given one axis twice.", _EVERY_AXIS),
    (
        "axis-count",
        r"Tensor dimension mismatch in read ndim = (\d+), indices\.size=(\d+)",
        "`{call}` treats a tensor of {0} axes as one of {1}.",
        "Print the tensor's shape, and give one entry for each of its axes.",
    ),
    (
        "no-such-item",
        r"^Index out of range\. size: ([1-9]\d*), got index (-?\d+)",
        "Item {1} was asked of one of TVM's lists, such as a call's `args`, whose length is {0}.",
        "Items are numbered from 0. Print the list to see what it holds.",
    ),
    (
        "reshape-size",
        rf"Reshape expects.*old shape is .*?\[(.*?)\]\), with product {_INT}.*new shape is .*?\[(.*?)\]\), "
        rf"with product {_INT}",
        "A reshape turns shape ({0}), which has {1} elements, into ({2}), which has {3}.",
        "A reshape keeps every element. Look at the step before it, and at the new shape.",
    ),
    (
        "dense-inner-size",
        r"Matmul requires.*LHS \w+ has shape .*?\[(.*?)\]\), while the RHS \w+ has shape .*?\[(.*?)\]\)",
        "A matrix product is given the shapes ({0}) and ({1}), whose inner sizes differ.",
        "Check the order of its operands, and whether the weight needs transposing.",
    ),
    (
        "kernel-too-large",
        r"lead to negative output shape",
        "The convolution's kernel reaches further than its padded data, so no window fits.",
        "The data come first, and then the weight.",
    ),
    (
        "argument-type",
        r'Argument (\d+) type mismatch: expected R\.Tensor\((.*?\)), dtype="(\w+)"\), given '
        r'R\.Tensor\((.*?\)), dtype="(\w+)"',
        "The function takes {2} of shape {1} as its argument {0}, counted from 0, and was given {4} of "
        "shape {3}.",
        "Pass the arguments in the order of its parameters.",
    ),
    (
        "labels-not-integers",
        r"NLLLoss expects the dtype of targets to be int",
        "The second argument of `nll_loss` holds floats, where the labels belong.",
        "It takes the logarithms of the probabilities first, and then the labels.",
    ),
    ("constant-range", r"Literal value (\S+) exceeds m\w+ of (\w+)", "{0} does not fit in {1}.", _WIDER),
    (
        "constant-range",
        r"cannot make uint from negative value (\S+)",
        "{0} does not fit in an unsigned type.",
        _WIDER,
    ),
    (
        "number-wanted",
        r"The argument `(\w+)` of relax\.(\w+) is expected to be a PrimExpr",
        "`{1}` takes a Python number as its `{0}`, and was given a Relax value.",
        "Pass the number as it is, without `relax.const`.",
    ),
    (
        "no-such-dtype",
        r"unknown dtype `(.*?)`",
        "`{0}` stands where the name of a type belongs.",
        'A type is named as in `"float32"` or `"int64"`. Check the order of the arguments.',
    ),
    (
        "no-such-layout",
        r"Invalid layout (\w+)",
        "`{0}` is no layout.",
        "Each capital letter is an axis, and a small letter cuts the axis of the same letter into blocks.",
    ),
    (
        "target-key",
        r'Target kind "(.*?)" is not defined',
        "`{0}` is no kind of target.",
        'A target is a dict, whose `kind` is `"llvm"` for a CPU. Other keys name the machine.',
    ),
    (
        "nothing-to-fuse",
        r"'fuse' requires at least 1 loop",
        "`fuse` was given no loop.",
        "The list of loops that you unpack is empty. Print it.",
    ),
    (
        "no-kernel-to-build",
        r"^build$",
        "`build` was given something other than a PrimFunc or an IRModule first.",
        "The function comes first, and then the target.",
    ),
)


def bad_argument(raised: Raised) -> Finding | None:
    call = raised.entry[0]
    # A bare `assert` has no text, so the call stands in for it.
    return first_match(_RULES, raised.text or call, call=call) if raised.in_tvm else None


_TENSORIZE = r"doesn't match the tensor intrin.*"

# code, pattern, cause, next step; the pattern's groups fill in the cause
_OPERATOR_RULES = (
    (
        "no-out-dtype",
        r"same datatype for both operands\. +However, R\.(nn\.conv2d|matmul)\(.*?"
        r"datatype T\.(u?int8) on the LHS.*?datatype T\.(u?int8) on the RHS",
        "`{0}` multiplies {1} by {2}, and has not been told which type to accumulate in.",
        'Give it `out_dtype="int32"`.',
    ),
    (
        "mixed-dtypes",
        r"same datatype for both operands\. +However, R\.([\w.]+)\(.*?"
        r"datatype T\.(\w+) on the LHS.*?datatype T\.(\w+) on the RHS",
        "The operands of `{0}` are {1} and {2}. Relax never converts a type by itself.",
        "Convert one with `relax.op.astype`, or give the constant its dtype: `relax.const(value, dtype)`.",
    ),
    (
        "broadcast",
        r'name="relax\.([\w.]+)".*first input shape at dim (\d+) is (?:T\.int64\()?(\w+).*?'
        r"second input shape at dim (\d+) is (?:T\.int64\()?(\w+).*not broadcastable",
        "The operands of `{0}` do not line up: axis {1} of the first has size {2}, and it meets axis {3} "
        "of the second, of size {4}.",
        "Shapes are matched from the right, so one value a channel of an NCHW tensor needs (channels, 1, 1).",
    ),
    (
        "untyped-value",
        r"The type is not populated",
        "This needs the shape of a value that has not been emitted, and so has no type yet.",
        "Write `value = bb.emit(value)` first, or state the whole shape yourself.",
    ),
    (
        "bare-number",
        r"Please convert (\S+) with `const` first",
        "`{0}` is a Python number, and the other operand is a Relax value.",
        "Wrap it in `relax.const(value, dtype)`, with the other operand's dtype.",
    ),
    (
        "constant-range",
        r"Python integer (\S+) out of bounds for (\w+)",
        "{0} does not fit in {1}.",
        "Do this step in a wider type, and convert afterwards.",
    ),
    (
        "pad-width",
        r"Illegal pad_width",
        "`pad` was given the wrong number of widths.",
        "It takes two for every axis, before and after: eight for an NCHW tensor.",
    ),
    (
        "pad-width",
        r"`relax\.op\.nn\.pad\(.*got `Array\[index \d+: ffi\.Array\]`",
        "`pad` was given its widths in pairs, as NumPy takes them. Relax takes one flat list.",
        "It takes two for every axis, before and after: eight for an NCHW tensor.",
    ),
    (
        "wants-sequence",
        r"name=\"relax\.(\w+)\".*? requires the (\w+) argument to be a tuple",
        "`{0}` takes a list of integers as its `{1}`, even for a single axis.",
        "Write `[1]` in place of `1`, in each argument that has an entry for each axis.",
    ),
    (
        "nested-tuple",
        r"\.Tuple\(.*got `Array\[index (\d+): ffi\.Array\]`",
        "Item {0} of this tuple is itself a Python list, where one Relax value belongs.",
        "Spread it out: `[first, *others]`.",
    ),
    (
        "conv-channels",
        r"data channel size is (?:T\.int64\()?(\d+)\)? while the weight input channel size and number of "
        r"groups are (?:T\.int64\()?(\d+)\)? and 1\b",
        "The convolution's data have {0} channels, but its weight expects {1}.",
        "Axis 1 must be the same in both. If you pad one, pad the other.",
    ),
    (
        "tensorize-init",
        _TENSORIZE + r"with T\.init\(\)",
        "`tensorize` was given a sum that still sets itself to 0, and the intrinsic only adds.",
        "Call `decompose_reduction` before `tensorize`, at the outermost loop of the sum.",
    ),
    (
        "tensorize-loops",
        _TENSORIZE,
        "The loops from this one inwards are not those of the intrinsic's description.",
        "`show(sch)` just before this step: they must agree in number, in order and in extent.",
    ),
)


def operator_error(raised: Raised) -> Finding | None:
    return first_match(_OPERATOR_RULES, raised.text)
