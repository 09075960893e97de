"""An axis, a shape or a number that a call of TVM's can't take. These come last: they name no layer."""

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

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
