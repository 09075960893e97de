"""08-gradients: five backward rules as tensor expressions, a registered gradient, and a training step."""

from course_utils.authoring import Module, Tensors, exercise

from . import conv, rules, training

sum_grad = exercise(
    Tensors(("grad",)), cases=rules.sum_cases, secret_cases=rules.secret_sum_cases, explain=rules.rule_causes
)

broadcast_grad = exercise(
    Tensors(("grad",)),
    cases=rules.broadcast_cases,
    secret_cases=rules.secret_broadcast_cases,
    explain=rules.rule_causes,
)

take_grad = exercise(
    Tensors(("grad", "indices")),
    cases=rules.take_cases,
    secret_cases=rules.secret_take_cases,
    explain=rules.rule_causes,
)

conv_data_grad = exercise(
    Tensors(("grad", "weight")),
    cases=conv.conv_cases("data"),
    secret_cases=conv.secret_conv_cases("data"),
    explain=conv.conv_causes("data"),
)

conv_weight_grad = exercise(
    Tensors(("grad", "x")),
    cases=conv.conv_cases("weight"),
    secret_cases=conv.secret_conv_cases("weight"),
    explain=conv.conv_causes("weight"),
)

swish_grad = exercise(
    Module(training.differentiated),
    cases=training.swish_cases,
    secret_cases=training.secret_swish_cases,
    explain=training.swish_causes,
    requires=training.uses_a_kernel,
)

train_step = exercise(
    Module(training.with_flat_result),
    cases=training.step_cases,
    secret_cases=training.secret_step_cases,
    explain=training.step_causes,
)
