"""Errors that their text alone identifies. A pattern's groups fill in the message and the advice."""

import re
from collections.abc import Iterable

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.plain import without_int64
from course_utils.report import Finding

# code, pattern, cause, next step
_RULES = (
    (
        "call-tir-extern",
        r"call_tir expects the first argument to be a GlobalVar.*?\"([^\"]*)\"",
        "`call_tir` calls only a PrimFunc of the module, and `{0}` is a registered function's name. "
        "`call_dps_packed` is the call for a registered function.",
        "Use `relax.call_dps_packed(name, args, out_ty)`.",
    ),
    (
        "reduction-not-whole",
        r"Reductions are only allowed at the top level",
        "A reduction must be the whole body of its `te.compute`: nothing can be added to it or "
        "applied to it there.",
        "Give the reduction a `te.compute` of its own, and do the rest in a second one that reads it.",
    ),
    (
        "missing-emit-output",
        r"DataflowVar (\w+) is used outside DataflowBlock",
        "The module is ill-formed: `{0}` lives only inside its dataflow block, and is used after "
        "the block ends.",
        "Pass it through `bb.emit_output(...)` inside the block, and use what that returns.",
    ),
    (
        "missing-func-output",
        r"emit_func_output must be called",
        "The function was closed without saying what it returns.",
        "Call `bb.emit_func_output(...)` after the dataflow block, still inside `with bb.function(...)`.",
    ),
    (
        "output-outside-dataflow",
        r"EmitOutput has to be called inside dataflow block",
        "`bb.emit_output` was called outside a dataflow block.",
        "Indent it under `with bb.dataflow():`.",
    ),
    (
        "dense-inner-size",
        r"Reduction dimensions of \w+ do not match\. (?:T\.int64\()?(\w+)\)? vs (?:T\.int64\()?(\w+)",
        "A matrix product's operands disagree on the axis that is summed: the data has {0} and the "
        "weight has {1}.",
        "Check the shape that reaches this layer, and which way round the weight is stored.",
    ),
    (
        "broadcast",
        r"Incompatible broadcast dims: \S+ and \S+ in: (\(.*?\)) and (\(.*\))",
        "Shapes {0} and {1} do not broadcast. Axes are lined up from the right, and each pair must "
        "be equal or hold a 1.",
        "Give the smaller operand axes of length 1, so that its values line up with the axis that you mean.",
    ),
    (
        "conv-bias-shape",
        r"expected bias to be 1-dimensional with (\d+) elements, but got bias of size \[(.*?)\]",
        "PyTorch's convolution wants a bias of shape ({0},), and was given shape ({1}).",
        "It broadcasts the bias by itself: pass it without reshaping.",
    ),
    (
        "index-count",
        r"Need to provide (\d+) index in tensor but (\d+) was provided",
        "A tensor with {0} axes was indexed with {1}.",
        "A tensor expression reads one element, so give one index for each axis.",
    ),
    (
        "python-condition",
        r"Cannot use and / or / not operator to Expr",
        "Python's `if`, `and`, `or`, `max` and `min` need a value now, but this expression has "
        "none until it runs.",
        "Use `te.max`, `te.min`, `te.if_then_else`, `te.all` or `te.any`, which build expressions.",
    ),
    (
        "reduce-axis-range",
        r"dom need to be Range",
        "`te.reduce_axis` takes a pair: where the axis starts, and where it ends.",
        "Write `te.reduce_axis((0, n))` for the values 0 to n - 1.",
    ),
    (
        "whole-tensor",
        r"Expected `Array<ir\.Expr>` but got `Array\[index \d+: te\.Tensor",
        "A whole tensor was used as an index.",
        "Take one element of it, such as `start[0]`.",
    ),
    (
        "float-divisor",
        r"Check failed: \(\w\.ty\(\)\.MatchesCode\(DLDataTypeCode::kDLInt, DLDataTypeCode::kDLUInt\)\)",
        "An operation for integers, such as `//` or `%`, was given a float.",
        "In Python `/` always gives a float: work sizes out with `//`.",
    ),
    (
        "zero-divisor",
        r"Divide by zero",
        "Something is divided by the constant 0.",
        "Print the divisor: `a // b` is 0 when `a` is below `b`.",
    ),
    (
        "whole-tensor",
        r"got `te\.Tensor`|from type `te\.Tensor` to `ir\.\w*Expr`",
        "A whole tensor was used where the rule needs one element.",
        "Index it, as in `x[i, j]`.",
    ),
    (
        "duplicate-main",
        r"duplicate global symbol: (\w+)",
        "Two functions of the module carry the public name `{0}`: `te.create_prim_func` gives it to each.",
        'Take it from the helper with `.without_attr("global_symbol")`.',
    ),
    (
        "integer-division",
        r"TVM supports multiple types of integer divisions",
        "`/` was applied to integers, and TVM does not guess how to round.",
        'Use `//` for an index, or convert with `.astype("float32")` first.',
    ),
    (
        "size-for-number",
        r"real number, not '?IntImm|of type IntImm which has no callable|pow\(\): 'IntImm'",
        "A size from `.shape` is one of TVM's integers, which `math`, NumPy, `float` and `**` don't take.",
        "Convert it with `int(...)` first.",
    ),
    (
        "integer-for-float",
        r"(?:possible type mismatch: llvm\.|tirx\.(?=\w+ only supports float)|(?=power only applies))(\w+)",
        "`{0}` was given an integer, and works only on floats.",
        'Convert it with `.astype("float32")`, or with `float(...)` if it is a Python number.',
    ),
    (
        "numpy-on-expression",
        r"ufunc does not support argument \d+ of type \w+ which has no callable (\w+)|"
        r"must be real number, not (?:TensorSlice|TensorLoad|Var|Add|Sub|Mul|Div|Cast|Call)",
        "NumPy and `math` work on numbers, but a tensor expression only describes one.",
        "Use TVM's function of the same name, such as `te.exp` or `te.sqrt`.",
    ),
    (
        "unbound-variable",
        r"variables [(\[](.*?),?[)\]] are used, but are not passed in as API arguments",
        "Nothing gives `{0}` a value: no loop or reduction runs over it.",
        "A `te.reduce_axis` must be listed in the `axis=` of the reduction whose body uses it.",
    ),
    (
        "call-not-emitted",
        r"not supported type in emit_te: <class '[\w.]+\.Call'>",
        "`emit_te` was handed a call that has not been emitted, so there is no variable for its result yet.",
        "Pass the call to `bb.emit(...)` first, and use what that returns.",
    ),
    (
        "prim-func-not-added",
        r"Do not have a default for tirx\.PrimFunc",
        "`call_tir` was given a PrimFunc itself, but calls one by its name in the module.",
        "`bb.add_func(function, name)` adds it, and returns the name to call.",
    ),
    (
        "relax-value-in-te",
        r"Cannot convert from type `(?:ir|relax[\w.]*)\.(?:Dataflow)?Var` to `ir\.Expr`",
        "A Relax value was used where a tensor expression belongs.",
        "Let `bb.emit_te(function, value)` call the function.",
    ),
    (
        "array-in-emit-te",
        r"not supported type in emit_te: <class '([\w.]+)'>",
        "`emit_te` was handed a `{0}`, but tensors enter a Relax function only as Relax values.",
        "Wrap a NumPy array in `relax.const(...)`. A PyTorch tensor needs `.detach().numpy()` first.",
    ),
    (
        "no-tensor-returned",
        r"only support te.tensor or tuple/list/Array of te.tensor as function output",
        "The function given to `emit_te` did not return a tensor expression.",
        "Check that it is written, and ends with `return`.",
    ),
    (
        "relax-value-in-te",
        r"shape is only available on a Var with BufferType",
        "A Relax value was used where a tensor expression belongs.",
        "Let `bb.emit_te(function, value)` call the function. A Relax value's own shape is `value.ty.shape`.",
    ),
    (
        "wants-sequence",
        r"Cannot convert from type `int` to `Array",
        "This call was given one number where it wants one for each axis.",
        "Write a tuple, such as `(3, 3)` in place of `3`.",
    ),
    (
        "stale-handle",
        r"The (loop|block) no longer exists in the IRModule",
        "That {0} no longer exists: an earlier step replaced it.",
        "`split` and `fuse` return the loops that replace their arguments. Use those, or fetch them again.",
    ),
    (
        "split-factors",
        r'In "Schedule\.split", "factors" has wrong type',
        "`split` takes a list of factors, one for each new loop.",
        "Write, say, `factors=[None, 8]`: TVM works out the `None`.",
    ),
    (
        "slice-in-compute",
        r"ffi\.OpaquePyObject",
        "TVM was handed a Python object where it needs an expression, such as a slice used as an index.",
        "A tensor expression reads one element at a time. A range of elements takes a `te.reduce_axis`.",
    ),
    (
        "func-output-inside-dataflow",
        r"no block is being built",
        "The builder has no open block. Either the function was closed inside its dataflow block, or a "
        "value was emitted outside `with bb.function(...)`.",
        "`bb.emit_func_output(...)` comes just after `with bb.dataflow():`, and nothing is emitted after it.",
    ),
    (
        "numpy-integer",
        r"Cannot convert .* with type <class 'numpy\.u?int\d+'> to",
        "Relax takes Python's integers and lists here, not NumPy's.",
        "Convert with `int(...)` or `.tolist()`.",
    ),
    (
        "unknown-shape",
        r"emit_te now only supports Tensor that has ShapeExpr|CodeGenVM cannot emit this Relax operator",
        "An operator could not be lowered to loops. That happens when the shape of its argument is unknown.",
        "Make the shape known first, or state it with `bb.match_cast`.",
    ),
    (
        "layout-mismatch",
        r"Could not parse mapping as sum of iterators",
        "A change of layout does not fit the tensor that it is applied to.",
        "An index map must give each element a place of its own. After `ConvertLayout`, look instead for a "
        "channel sum with `keepdims=True`.",
    ),
    (
        "undefined-variable",
        r"Var (\w+) is not defined",
        "`{0}` is used, but nothing defines it. Two variables of the same name are still two objects.",
        "Make it once, and use that object everywhere.",
    ),
    (
        "array-in-call",
        r"Cannot convert .* with type <class '(numpy\.ndarray|torch\.Tensor)'>",
        "A call's argument is a `{0}`, but tensors enter a Relax function only as Relax values.",
        "Wrap a NumPy array in `relax.const(...)`.",
    ),
    (
        "function-for-name",
        r"call_dps_packed.*got `ffi\.Function`",
        "`call_dps_packed` takes the name under which a function is registered, not the function.",
        "Pass that name as a string.",
    ),
    (
        "loops-in-a-list",
        r'In "Schedule\.(\w+)", "\w+\[0\]" has wrong type\. Expected "LoopRV", but gets: "(?:List|Tuple)',
        "`sch.{0}` takes its loops one by one, and was given a list of them.",
        "Unpack it: `sch.{0}(*loops)`.",
    ),
    (
        "float-factor",
        r'In "Schedule\.(\w+)", .* has wrong type\..*but gets: "float"',
        "`sch.{0}` was given a float where it needs a whole number.",
        "Divide with `//`: `/` gives a float even when it divides evenly.",
    ),
    (
        "no-such-intrinsic",
        r"TensorIntrin '(.*?)' is not registered",
        "No intrinsic is registered under the name `{0}`.",
        "Check the spelling, and that the cell which registers it has been run.",
    ),
    (
        "handle-type",
        r"In \"Schedule\.(\w+)\", \"(\w+)\" has wrong type\. Expected \"(.*?)\", but gets: \"(.*?)\"",
        "`sch.{0}` wants a {2} as `{1}`, and was given a {3}.",
        "`sch.get_sblock(name)` gives a block (SBlockRV), and `sch.get_loops(block)` a list of "
        "loops (LoopRV).",
    ),
    (
        "registered-twice",
        r"Global Function `(.*?)` is already registered",
        "`{0}` is already registered, which happens when a cell is run a second time.",
        "Register it with `override=True`.",
    ),
    (
        "not-registered",
        r"Cannot find (?:ffi::Function|global function) (\S+)",
        "No function is registered under the name `{0}`.",
        "Check the spelling against `tvm.register_global_func`, and that its cell has been run.",
    ),
    (
        "input-shape",
        r"\((\d+) vs\. (\d+)\) : ErrorContext\(fn=(\w+).*?param=(\w+).*shape\[(\d+)\] mismatch",
        "`{2}` was compiled for {1} elements along axis {4} of `{3}`, and was given {0}.",
        "Build the module for the shape that you pass.",
    ),
    (
        "old-api",
        r"CLI target string form",
        "A target written as one string with options is from an older TVM. Today it is a dict.",
        'Write `tvm.target.Target({{"kind": "llvm", "mcpu": ...}})`, or `Target.from_device(tvm.cpu())`.',
    ),
    (
        "old-api",
        r"TIR verifier does not support statement s_tir\.SBlock",
        "A function with blocks must say so today: plain `@T.prim_func` is from an older TVM.",
        "Write `@T.prim_func(s_tir=True)`.",
    ),
    (
        "old-api",
        r"ty must be a Type or primitive dtype string",
        "`relax.Var(name, shape, type)` is from an older TVM. Today the shape is part of the type.",
        "Write `relax.Var(name, relax.TensorType(shape, dtype))`.",
    ),
    (
        "nested-vectorize",
        r"VectorizeLoop before LiftStorageAlloc",
        "One vectorized loop lies inside another, or around a buffer of its own, which TVM cannot compile.",
        "Vectorize only the innermost loop: fuse the two, or unroll the outer one.",
    ),
    (
        "endless-iteration",  # TVMScript's parser keeps only the text of the guard's error.
        r"(A buffer of length \d+ is read past its end\. .*? end\.)",
        "{0}",
        "Write a loop that takes one element in each turn.",
    ),
    (
        "chained-index",
        r"not supported between instances of 'TensorRegion'",
        "Python's `max` or `min` was given a slice of a buffer, but TVMScript computes with single elements.",
        "Loop over the slice, and combine two values at a time with `T.max` or `T.min`.",
    ),
    (
        "nested-parallel",
        r"Nested parallel loop is not supported",
        "One parallel loop lies inside another, which TVM's CPU runtime cannot run.",
        "Fuse them, and make the fused loop parallel.",
    ),
)


def first_match(rules: Iterable[tuple[str, str, str, str]], text: str, **names: str) -> Finding | None:
    """A rule is a code, a pattern, a cause and a next step. The pattern's groups and `names` fill in those
    two."""
    for code, pattern, *texts in rules:
        if match := re.search(pattern, text, re.DOTALL):
            message, advice = (template.format(*match.groups(), **names) for template in texts)
            return Finding(code, without_int64(message), advice=advice)
    return None


def from_text(text: str) -> Finding | None:
    return first_match(_RULES, text)


def known_text(raised: Raised) -> Finding | None:
    return from_text(raised.text)
