"""08-gradients: five backward rules as tensor expressions, a registered gradient, and a training step."""

from course_utils.exercises.gradients import conv, rules, training
from course_utils.judge.exercise import Assignment, Exercise
from course_utils.judge.forms import Module, Tensors
from course_utils.settings import Settings

SUM_GRAD = Exercise(
    id="sum_grad",
    title="The gradient of a sum",
    points=2,
    answer="sum_grad",
    form=Tensors(("grad",)),
    cases=rules.sum_cases,
    secret_cases=rules.secret_sum_cases,
    explain=rules.rule_causes,
    hints=(
        "Pick one element of `x`. How many outputs did it go into, and with what factor?",
        "It gets one element of `grad`, unchanged: the one whose indices agree with its own on every axis "
        "that was not summed.",
        "Give `grad` the shape that it has with `keepdims=True`: that of `x`, with 1 for each summed axis. "
        "From there it broadcasts, whichever way `keepdims` was set.",
    ),
)

BROADCAST_GRAD = Exercise(
    id="broadcast_grad",
    title="The gradient of a broadcast",
    points=2,
    answer="broadcast_grad",
    form=Tensors(("grad",)),
    cases=rules.broadcast_cases,
    secret_cases=rules.secret_broadcast_cases,
    explain=rules.rule_causes,
    hints=(
        "One element of `x` went into many outputs, each time with a factor of 1. What does it collect?",
        "Copies lie along two kinds of axis: the new ones in front, and those where `shape` has a 1.",
        "Put 1s in front of `shape` until it is as long as `grad.shape`. Sum over the axes that hold a 1, "
        "if there are any, and reshape the result.",
    ),
)

TAKE_GRAD = Exercise(
    id="take_grad",
    title="The gradient of take",
    points=3,
    answer="take_grad",
    form=Tensors(("grad", "indices")),
    cases=rules.take_cases,
    secret_cases=rules.secret_take_cases,
    explain=rules.rule_causes,
    hints=(
        "Start from `count`. It adds a 1 for each use of a position; you want that use's gradient instead.",
        "Make a reduction axis for each axis of `indices`. Get a vector of indices on axis 0 right first: "
        "the check says how far you have come.",
        "`grad` is read at the result's own index, with the entry at `axis` replaced by all the reduction "
        "axes. The term counts only where `indices`, read at those axes, equals that entry.",
    ),
)

CONV_DATA_GRAD = Exercise(
    id="conv_data_grad",
    title="A convolution's data gradient",
    points=5,
    answer="conv_data_grad",
    form=Tensors(("grad", "weight")),
    cases=conv.conv_cases("data"),
    secret_cases=conv.secret_conv_cases("data"),
    explain=conv.conv_causes("data"),
    hints=(
        "Spread `grad` out by the stride, pad it, and convolve it with the rearranged kernel. That last "
        "convolution has stride 1, and the forward one's dilation and groups.",
        "In front, pad by the kernel's reach, `dilation * (kernel_size - 1)`, less the forward padding. "
        "Behind, pad by whatever makes the whole as long as `x` plus that reach.",
        "The new kernel has shape (channels, filters // groups, rows, columns), and one `te.compute` can "
        "make it. Channel c is in group `c // (channels // groups)`: read that group's filters, at c's "
        "place within the group, with both window indices reversed.",
    ),
)

CONV_WEIGHT_GRAD = Exercise(
    id="conv_weight_grad",
    title="A convolution's weight gradient",
    points=5,
    answer="conv_weight_grad",
    form=Tensors(("grad", "x")),
    cases=conv.conv_cases("weight"),
    secret_cases=conv.secret_conv_cases("weight"),
    explain=conv.conv_causes("weight"),
    hints=(
        "Begin with one group. Swap the first two axes of `x` and of `grad`, convolve one with the other, "
        "and swap the result's back.",
        "The padding is the forward one's, and the stride and dilation trade places. The result can be "
        "larger than the kernel: keep its first rows and columns.",
        "With groups, split the channels of `x` into (groups, channels // groups). Order the axes as channel "
        "within the group, group, image; then merge the group and the image into one axis.",
    ),
)

SWISH_GRAD = Exercise(
    id="swish_grad",
    title="Register a gradient",
    points=3,
    answer="emit_swish",
    form=Module(training.differentiated),
    cases=training.swish_cases,
    secret_cases=training.secret_swish_cases,
    explain=training.swish_causes,
    requires=training.uses_a_kernel,
    hints=(
        "Follow `cube`: a rule, a registration, and a call that names it. This kernel has two inputs, so "
        "the rule returns two gradients.",
        "`x` appears twice in the formula, so its derivative has two terms. `slope` appears once, but "
        "every row of the batch uses it.",
        "Let d be `grad` times `x` times the sigmoid's derivative: the gradient for the product inside the "
        "sigmoid. Each factor of that product gets d times the other. Then `x` needs its second term, and "
        "`slope` a sum over the batch.",
    ),
)

TRAIN_STEP = Exercise(
    id="train_step",
    title="A training step for the CNN",
    points=5,
    answer="build_train_step",
    form=Module(training.with_flat_result),
    cases=training.step_cases,
    secret_cases=training.secret_step_cases,
    explain=training.step_causes,
    hints=(
        "There are three parts: a function `loss`, the `Gradient` pass, and a `main` that calls "
        "`loss_adjoint`, as `report` did in the example.",
        "Reshape the convolution's bias so that it lines up with the channel axis. Give the pool its "
        "strides, and flatten with `reshape`. Ask `Gradient` for the weights only.",
        "Item 0 of the call's result is the loss, and item 1 a tuple of six gradients. Multiply each by "
        "`rate` as a float32 `relax.const`, and subtract that from its weight.",
    ),
)


def assignment(settings: Settings) -> Assignment:
    exercises = (
        SUM_GRAD,
        BROADCAST_GRAD,
        TAKE_GRAD,
        CONV_DATA_GRAD,
        CONV_WEIGHT_GRAD,
        SWISH_GRAD,
        TRAIN_STEP,
    )
    return Assignment("08-gradients", "Gradients, and training through the compiler", exercises)
