"""01-emit-te"""

from course_utils.exercises.network import cnn_cases, secret_cnn_cases
from course_utils.judge.exercise import Assignment, Exercise
from course_utils.judge.forms import Module
from course_utils.settings import Settings

CNN = Exercise(
    id="cnn",
    title="The whole network",
    points=6,
    answer="build_cnn",
    form=Module(),
    cases=cnn_cases,
    secret_cases=secret_cnn_cases,
    hints=(
        "Write down the shape after each layer first. Each layer is then one `emit_te` on the value before it.",
        "Weights enter as `relax.const(weights[name])`, and only the input's shape depends on `batch_size`.",
        "Inside the dataflow block, the last value goes through `emit_output`; after it, through `emit_func_output`.",
    ),
)


def assignment(settings: Settings) -> Assignment:
    return Assignment("01-emit-te", "From a PyTorch CNN to an IRModule", (CNN,))
