"""What TVMScript's parser says about a beginner's mistakes, in a beginner's words."""

import re

import tvm

from course_utils.diagnose.call_rules import script_error
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.ir.read_kernel import is_buffer, read_shape
from course_utils.report import Finding

# code, pattern, cause, next step; {0}, {1} are the pattern's groups
_RULES = (
    (
        "loop-variable-in-block",
        r'Loop iterator var (\w+) is defined outside of any block, but is used inside .* block "(.*?)"',
        'Block "{1}" uses the loop variable `{0}`. A block may use only its own axes.',
        "Declare an axis for `{0}` with `T.axis`, and index with that axis.",
    ),
    (
        "buffer-rebound",
        r"buffer (\w+) is used at .* without a prior DeclBuffer",
        "`{0}` is not a buffer of this function at that point. Assigning to a bare name stores nothing.",
        "To store into an element, give its index, as in `{0}[...] = value`.",
    ),
    (
        "chained-index",
        r"Expected `ir.Expr` but got `ir.TensorRegion`|unsupported operand .*'TensorRegion'"
        r"|for -: 'NoneType' and 'NoneType'",
        "This takes a whole row or slice of a buffer, but TVMScript computes with one element at a time.",
        "Give one index for each axis, all in one pair of brackets, as in `A[i, j]`, and loop over them.",
    ),
    (
        "script-power",
        r"unsupported operand type\(s\) for \*\* or pow",
        "TVMScript has no `**`.",
        "Write `a * a`, `T.sqrt(a)` or `T.pow(a, b)`. For a power of two, write `1 << n`.",
    ),
    (
        "index-count",
        r"BufferVar (\w+) is (\d+)-dimensional, cannot be indexed with the (\d+)-dim",
        "`{0}` has {1} axes, and this gives an index for {2}.",
        "Give one index for each axis of the buffer.",
    ),
    (
        "loop-count",
        r"^error: (?:not enough|too many) values to unpack",
        "This line has more or fewer names on its left than there are values for them.",
        "`T.grid` makes one loop for each size, and each loop needs a name.",
    ),
    (
        "number-indexed",
        r"Type ir.PrimType does not support subscript",
        "This takes a single number apart, or gives it an index.",
        "`range` makes one loop, and `T.grid` several. And after `name = 0`, `name` is no longer a buffer.",
    ),
    ("buffer-length", r"type 'Var' has no len", "A buffer has no `len`.", "Its sizes are in its `.shape`."),
    (
        "grid-of-a-shape",
        r"tirx\.Grid\(.*but got `Array\[index \d+: ffi\.Array\]`",
        "`T.grid` was given a whole shape, and takes each size as an argument of its own.",
        "Write `T.grid(a, b)`, or `T.grid(*shape)`.",
    ),
    (
        "python-array",
        r"tirx\.BufferStore\(.*Expected `ir.Var` but got `ffi.Array`|tirx\.const must be .* ffi\.Tensor",
        "A Python list or a NumPy array can't hold the values of a kernel, which has none until it runs.",
        'Make a buffer: `T.alloc_buffer((n,), "float32")`.',
    ),
    (
        "script-reduction",
        r"'tvm.tirx.script' has no attribute '(?:sum|dot|mean)'|(?:max|min)\(\) missing 1 required .*'b'",
        "TVMScript has no function that reduces a whole buffer. `T.max` and `T.min` compare two numbers.",
        "Start a variable before a loop, and bring in one element in each turn.",
    ),
    (
        "index-count",
        r"\((\d+) vs\. (\d+)\) : Too many indices",
        "A buffer was given {0} indices, and its shape has room for {1}.",
        "Give one index for each axis of the buffer.",
    ),
    (
        "remap-count",
        r"kinds\.size\(\) == bindings\.size\(\) \((\d+) vs\. (\d+)\)",
        "`T.axis.remap` needs one letter for each loop, and was given {0} for {1}.",
        "Write an `S` or an `R` for each loop in the list.",
    ),
    (
        "python-condition",
        r"^error: .*Cannot use and / or / not operator",
        "Python's and NumPy's `max`, `min` and the like need numbers now, but TVMScript only describes them.",
        "Use `T.max`, `T.min` or `T.if_then_else`.",
    ),
    (
        "undefined-name",
        r"^error: Undefined variable: (\w+)",
        "TVMScript does not know the name `{0}` here.",
        "Check its spelling and case. A variable that is made inside a loop ends with that loop. And a loop "
        "variable hides a size of the same name, so name the two apart.",
    ),
)
#: How TVM says that a buffer stands where a number belongs.
_WHOLE_BUFFER = re.compile(
    r"unsupported operand type\(s\) for (?!\*\*).*'Var'|but got `(Array\[index \d+: )?ir\.Var"
    r'|result type is metadata\["tirx\.BufferType"\]'
)


def script_mistake(raised: Raised) -> Finding | None:
    if not any(str(frame.f_globals.get("__name__")).startswith("tvm.script") for frame, _ in raised.frames):
        return None
    if (position := script_error(raised)) and position.where.endswith(": `return`"):
        advice = "Remove it: what a kernel writes into its buffers is its result."
        return Finding("kernel-returns", "TVMScript can't read a bare `return`.", advice=advice)
    return first_match(_RULES, raised.text) or _whole_buffer(raised, position.where if position else "")


def _whole_buffer(raised: Raised, line: str) -> Finding | None:
    if not _WHOLE_BUFFER.search(raised.text.partition("\n")[0]):
        return None
    listed = [item for items in (*raised.values(list), *raised.values(tuple)) for item in items]
    buffers = [v for v in (*listed, *raised.values(tvm.ir.Var)) if isinstance(v, tvm.ir.Var) and is_buffer(v)]
    bare = [var for var in buffers if re.search(rf"\b{re.escape(var.name)}\b(?!\s*[\[.])", line)]
    if not buffers:
        return None
    name, shape = (buffer := (bare or buffers)[-1]).name, read_shape(buffer.ty.shape)
    if shape == (1,):
        message = (
            f"`{name}` is a whole buffer, although it has only one element, and this uses it as a number."
        )
        return Finding("whole-buffer", message, advice=f"Write `{name}[0]`.")
    message = (
        f"`{name}` is a whole buffer, of shape {shape}, but TVMScript computes with one element at a time."
    )
    return Finding("whole-buffer", message, advice=f"Give it an index for each axis: `{name}[...]`.")
