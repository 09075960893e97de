"""Errors from Relax's operators and from `tensorize`, as a cause and a next step."""

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

_TENSORIZE = r"doesn't match the tensor intrin.*"

# code, pattern, cause, next step; the pattern's groups fill in the cause
_RULES = (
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
        "Call `decompose_reduction` first, at the outermost loop of the sum.",
    ),
    (
        "tensorize-loops",
        _TENSORIZE,
        "The loops from this one inwards are not those of the intrinsic's description.",
        "`show(sch)` just before this step: they must agree in number, in order and in extent.",
    ),
)


def operator_error(raised: Raised) -> Finding | None:
    return first_match(_RULES, raised.text)
