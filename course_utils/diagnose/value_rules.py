"""A value of the wrong kind, given to an expression, a constant or a compiled function."""

import re

import tvm
from tvm import te

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.plain import kind_of
from course_utils.diagnose.slips import CONDITION_ARITHMETIC
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

_SYMBOL = 'Make the symbol with `tirx.Var(name, "int64")`.'
_EXPRESSION = r"'?(?:TensorSlice|TensorLoad|Var|IterVar|Add|Sub|Mul|Div|Cast|Call|FloorDiv|FloorMod)\b"
_PARAMETER = r"ErrorContext\(fn=(\w+).*?param=(\w+).*expect Tensor with "

# code, pattern, cause, next step
_RULES = (
    (
        "symbol-not-int64",
        r"the value in ShapeType can only have dtype of int64",
        "A size in a Relax shape must be int64, and this one is not. `te.var` makes an int32 symbol.",
        _SYMBOL,
    ),
    (
        "symbol-not-int64",
        r"`relax\.ShapeExpr\(.*got `Array\[index \d+: (?:ir\.Var|ffi\.SmallStr|ffi\.String)",
        "A size in a Relax shape is a whole number or an int64 symbol, and this one is neither.",
        _SYMBOL,
    ),
    (
        "out-ty",
        r"`relax\.op\.(call_tir|call_dps_packed)\w*\(.*Expected `Array<(?:relax\.Tensor|ir\.)Type>`",
        "The third argument of `{0}` is the type of the result, not its shape.",
        "Give `out_ty=relax.TensorType(shape, dtype)`.",
    ),
    (
        "old-api",
        r"(call_tir|call_dps_packed)\(\) (?:got an unexpected keyword argument '(?:dtype|shape)'|takes 3 )",
        "`shape` and `dtype` as arguments of `{0}` are from an older TVM. Today they are one type.",
        "Give `out_ty=relax.TensorType(shape, dtype)`.",
    ),
    (
        "needs-detach",
        r"Can't call numpy\(\) on Tensor that requires grad",
        "This PyTorch tensor records gradients, so it can't be turned into a NumPy array as it is.",
        "Write `tensor.detach().numpy()`.",
    ),
    (
        "constant-for-array",
        r"'GenericConst' object has no attribute '(numpy|shape|dtype)'",
        "A Relax constant has no `{0}`: it wraps the tensor that has.",
        "That tensor is `constant.value`.",
    ),
    (
        "relax-value-in-te",
        r"dtype is only available on a Var with BufferType",
        "A Relax value was used where an array or a tensor expression belongs.",
        "A Relax value's own dtype is `value.ty.dtype`.",
    ),
    (
        "array-in-call",
        r"`relax\.op\.([\w.]+)\(.*Expected `ir\.Expr` but got `ffi\.Tensor`",
        "`{0}` was given an array, but tensors enter a Relax function only as Relax values.",
        "Wrap a NumPy array in `relax.const(...)`.",
    ),
    (
        "mixed-integers",
        r"mismatched types\. (u?int\d+) vs\. (u?int\d+)",
        "The two sides have different integer types, {0} and {1}, and this operation converts neither.",
        'Cast one with `.astype("int64")`, or compare with `==` and `<`, which convert by themselves.',
    ),
    (
        "mixed-dtypes",
        r"mismatched types\. (?:False type: )?(\w+)(?: vs\.|; True type:) (\w+)",
        "The two sides have different types, {0} and {1}, and this operation converts neither.",
        "Cast one with `.astype(dtype)`, or write a constant as `tirx.const(value, dtype)`.",
    ),
    (
        CONDITION_ARITHMETIC.code,
        r"Check failed: \(\w+\.MatchesCode\(DLDataTypeCode::kDLFloat\)\) is false:?\s*$",
        CONDITION_ARITHMETIC.message,
        CONDITION_ARITHMETIC.advice,
    ),
    (
        "not-a-condition",
        r"if_then_else only accept the condition to be boolean",
        "The first argument of `if_then_else` is a number, not a condition.",
        "Compare it with something, as in `x != 0`.",
    ),
    (
        "not-a-condition",
        r"_OpIfThenElse.*got `ffi\.Array`",
        "`if_then_else` was given a list in place of one expression.",
        "`te.all` and `te.any` take their conditions one by one: `te.all(a, b)`, or `te.all(*conditions)`.",
    ),
    (
        "python-on-expression",
        rf"(?:for \*\* or pow\(\): (?:'\w+' and )?|for abs\(\): |a real number, not ){_EXPRESSION}",
        "Python's `**`, `abs`, `int` and `float` work on numbers, and this only describes one.",
        "An index needs no `int`. Else use `a * a`, `te.sqrt`, `te.power`, `te.abs` or `.astype(dtype)`.",
    ),
    (
        "python-on-tensor",
        r"for \*\* or pow\(\): (?:'\w+' and )?'Tensor'|for abs\(\): 'Tensor'"
        r"|not supported between instances of 'Tensor' and",
        "Python's `**`, `abs`, `max`, `min` and comparisons don't work on a whole tensor expression.",
        "Use `x * x`, `topi.abs`, `topi.maximum` and the like, or work on elements inside a `te.compute`.",
    ),
    (
        "expression-for-number",
        rf"indices must be integers or slices, not {_EXPRESSION}|{_EXPRESSION}' object cannot be interpreted",
        "Python needs a number here, and was given an expression that has no value until the kernel runs.",
        "Index only TVM's tensors with it. A loop over it takes a `te.reduce_axis`.",
    ),
    (
        "reduction-without-axis",
        r"reducer\(\) missing 1 required positional argument: 'axis'",
        "This reduction does not say what it runs over.",
        "Give it `axis=`, with a `te.reduce_axis` or a list of them. `te.max(a, b)` compares two values.",
    ),
    (
        "matrix-operator",
        r"unsupported operand type\(s\) for @: '(?:Dataflow)?Var'",
        "Relax values have no `@`.",
        "Use `relax.op.matmul(a, b)`.",
    ),
    (
        "input-not-listed",
        r'The operation te\.PlaceholderOp\(name="(\w+)".*produces tensor',
        "The computation reads the placeholder `{0}`, which is not among the function's tensors.",
        "List every input, and then the outputs, in `te.create_prim_func([...])`.",
    ),
    (
        "no-such-function",
        r'Cannot find global var "(.*?)" in the Module.*candidates are: \[(.*?)\]',
        "The module has no function named `{0}`. It has {1}.",
        "",
    ),
    (
        "no-such-function",
        r"Module has no function '(\w+)'",
        "The compiled module has no function or attribute named `{0}`.",
        'A Relax function runs through a machine: `relax.VirtualMachine(executable, tvm.cpu())["main"]`.',
    ),
    (
        "input-dtype",
        _PARAMETER + r"dtype (\w+) but get (\w+)",
        "`{0}` was compiled for {2} as `{1}`, and was given {3}.",
        'Convert the array first, with `.astype("{2}")`.',
    ),
    (
        "input-shape",
        _PARAMETER + r"ndim (\d+) but get (\d+)",
        "`{0}` was compiled for {2} axes in `{1}`, and was given {3}.",
        "Reshape the array, or build the module for the shape that you pass.",
    ),
    (
        "argument-count",
        r"Invoking function (\w+) expects (\d+) arguments \((.*?)\), but (\d+) arguments",
        "`{0}` takes {1} ({2}), and was given {3} arguments.",
        "A Relax function returns its result, so it takes no tensor for the output.",
    ),
    (
        "argument-count",
        r"Expected (\d+) arguments when calling:\s*`(.*?)`",
        "This kernel takes {0} tensors: `{1}`.",
        "A PrimFunc takes its outputs as arguments too, after its inputs.",
    ),
)


def value_error(raised: Raised) -> Finding | None:
    return _constant(raised) or _rule_indices(raised) or first_match(_RULES, raised.text)


def _constant(raised: Raised) -> Finding | None:
    name, arguments = raised.entry
    if name != "const" or not arguments:
        return None
    if isinstance(arguments[0], str):
        message = f'`const` was given "{arguments[0]:.20}" first, where the value belongs.'
        return Finding("const-order", message, advice="The value comes first: `const(value, dtype)`.")
    if isinstance(arguments[0], tvm.ir.Expr | te.Tensor):
        message = "`const` takes a number or a NumPy array, and was given one of TVM's own values."
        advice = "A Relax value needs no `const`. For a size from a shape, write `int(size)`."
        return Finding("const-of-expression", message, advice=advice)
    if type(arguments[0]).__module__.split(".")[0] != "torch":
        return None
    return Finding(
        "torch-in-const",
        "`relax.const` takes a NumPy array, and was given a PyTorch tensor.",
        advice="Convert it with `tensor.detach().numpy()`, or use the lesson's own helper if it has one.",
    )


def _rule_indices(raised: Raised) -> Finding | None:
    call = raised.inside("compute")
    if "required positional" not in raised.text or "arg_names" not in call:
        return None
    if len(call["arg_names"]) <= len(call["shape"]):
        return None
    return Finding(
        "rule-indices",
        f"The rule takes {len(call['arg_names'])} indices, and the shape given to `te.compute` has room "
        f"for {len(call['shape'])}.",
        advice="It takes one for each axis of the result, and none for an axis that is summed.",
    )


def wrong_kind(raised: Raised) -> Finding | None:
    """What is left of the refusals at the border between Python and TVM's C++."""
    pattern = (
        r"Expected `(?P<wanted>.*?)` but got `(?P<given>.*?)`|from type `(?P<has>.*?)` to `(?P<needs>.*?)`"
    )
    if not raised.in_tvm or not (match := re.search(pattern, raised.text)):
        return None
    wanted, given, place = match["wanted"] or match["needs"], match["given"] or match["has"], ""
    inner, item = re.search(r"Array<(.*?)>", wanted), re.match(r"Array\[index \d+: (.*)\]", given)
    if inner and item:
        wanted, given, place = inner[1], item[1], "In a list, "
    if kind_of(wanted) == kind_of(given):
        return None
    subject = f"`{raised.entry[0]}`" if raised.entry[0] else "TVM"
    message = f"{place}{subject} needs {kind_of(wanted)}, and was given {kind_of(given)}."
    return Finding(f"raised-{type(raised.error).__name__}", message)
