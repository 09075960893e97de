"""08-gradients: five backward rules as tensor expressions, a registered gradient, and a training step."""

from course_utils.authoring import Module, exercise

from . import conv, rules, swish, training
from .forms import Rule

sum_grad = exercise(
    Rule(("grad",)), cases=rules.sum_cases, secret_cases=rules.secret_sum_cases, explain=rules.sum_causes
)

broadcast_grad = exercise(
    Rule(("grad",)),
    cases=rules.broadcast_cases,
    secret_cases=rules.secret_broadcast_cases,
    explain=rules.rule_causes,
)

take_grad = exercise(
    Rule(("grad", "indices")),
    cases=rules.take_cases,
    secret_cases=rules.secret_take_cases,
    explain=rules.take_causes,
)

conv_data_grad = exercise(
    Rule(("grad", "weight")),
    cases=conv.conv_cases("data"),
    secret_cases=conv.secret_conv_cases("data"),
    explain=conv.conv_causes("data"),
)

conv_weight_grad = exercise(
    Rule(("grad", "x")),
    cases=conv.conv_cases("weight"),
    secret_cases=conv.secret_conv_cases("weight"),
    explain=conv.conv_causes("weight"),
)

swish_grad = exercise(
    Module(swish.differentiated),
    cases=swish.swish_cases,
    secret_cases=swish.secret_swish_cases,
    explain=swish.swish_causes,
    requires=swish.uses_a_kernel,
)

train_step = exercise(
    Module(training.with_flat_result, "IRModule"),
    cases=training.step_cases,
    secret_cases=training.secret_step_cases,
    explain=training.step_causes,
)
