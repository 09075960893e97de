"""What `relax.transform.Gradient` and the registry of gradients say, in a learner's words."""

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

# code, pattern, cause, next step; {0} is the pattern's group
_RULES = (
    (
        "no-gradient",
        r"Differentiation of call_tir op without registering",
        "`Gradient` met a kernel that has no gradient attached. It cannot see into a kernel's loops.",
        "Emit it with `bb.emit(bb.call_te_with_grad(...))`, or use a Relax operator in its place.",
    ),
    (
        "no-gradient",
        r"FPrimalGradient has not been registered for relax\.(\S+)",
        "TVM has no gradient for the operator `{0}`.",
        "Say it with operators that have one: `reshape` in place of `flatten`, for instance.",
    ),
    (
        "gradient-not-registered",
        r"Function tvm\.relax\.te_grad\._register\.(\S+) not found",
        "No gradient is registered under the name `{0}`.",
        "Register the rule before `Gradient` runs, under the name that `te_grad_name` gives.",
    ),
    (
        "registered-twice",
        r"`tvm\.relax\.te_grad\._register\.(.*?)` is already registered",
        "A gradient is already registered as `{0}`, which happens when a cell is run a second time.",
        "`register_te_gradient` cannot replace one. The lesson's `register_gradient` can.",
    ),
    (
        "gradient-count",
        r"args->fields\.size\(\) == \w+",
        "The gradient rule does not return one tensor for each input of its kernel.",
        "Return a list of gradients, in the order of the kernel's inputs.",
    ),
    (
        "gradient-not-lowered",
        r"CodeGenVM cannot emit.*call_tir_with_grad",
        "The module still holds the function that was differentiated, whose `call_tir_with_grad` "
        "cannot be compiled.",
        "After `Gradient`, remove that function with `del module[name]`.",
    ),
    (
        "loss-not-scalar",
        r"differentiation target must be a float scalar",
        "`Gradient` differentiates a single number, and this function returns a tensor with axes.",
        "Reduce the result to shape (), with a sum or a mean.",
    ),
)


def gradient_error(raised: Raised) -> Finding | None:
    return first_match(_RULES, raised.text)
