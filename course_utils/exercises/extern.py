"""02-extern"""

from course_utils.exercises.network import cnn_cases, secret_cnn_cases
from course_utils.judge.exercise import Assignment, Exercise
from course_utils.judge.externs import runs_in_extern
from course_utils.judge.forms import Module
from course_utils.settings import Settings

EXTERN_CNN = Exercise(
    id="extern_cnn",
    title="The mixed network",
    points=6,
    answer="build_cnn_with_torch",
    form=Module(),
    cases=cnn_cases,
    secret_cases=secret_cnn_cases,
    allows=("extern",),
    requires=lambda attempt: runs_in_extern(attempt, layer=0),
    hints=(
        "Only the convolution changes. Register a function for it, and keep `emit_te` for the other layers.",
        "TVM can't see inside a registered function, so you must tell it the output's shape, batch size included.",
        "`bb.emit(relax.call_dps_packed(...))` returns the convolution's result. The next layer takes that value.",
    ),
)


def assignment(settings: Settings) -> Assignment:
    return Assignment("02-extern", "Calling PyTorch from a compiled model", (EXTERN_CNN,))
