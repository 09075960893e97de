from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from tvm import relax, te, topi

from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import cases_of, judge
from tests.solutions import solution
from tests.verdicts import assert_wrong


def sum_by_index(grad, shape, axes, keepdims):
    def element(*index):
        return grad(*(0 if n in axes else i for n, i in enumerate(index) if keepdims or n not in axes))

    return te.compute(shape, element)


def broadcast_axis_by_axis(grad, shape):
    while len(grad.shape) > len(shape):
        grad = topi.sum(grad, 0)
    for axis, size in enumerate(shape):
        grad = topi.sum(grad, axis, keepdims=True) if size == 1 else grad
    return grad


def take_use_by_use(grad, indices, shape, axis, overwrite=False):
    axis %= len(shape)

    def element(*i):
        value = te.const(0, "float32")
        for use in np.ndindex(*map(int, indices.shape)):
            term = grad[i[:axis] + use + i[axis + 1 :]]
            hit = indices[use] == i[axis]
            value = te.if_then_else(hit, term, value) if overwrite else value + term * hit.astype("float32")
        return value

    return te.compute(shape, element)


def data_by_gathering(grad, weight, shape, stride, padding, dilation, groups):
    filters, channels = int(weight.shape[0]) // groups, int(weight.shape[1])
    f, r, s = (te.reduce_axis((0, size)) for size in (filters, *weight.shape[2:]))

    def element(n, c, i, j):
        y, x = i + padding[0] - r * dilation[0], j + padding[1] - s * dilation[1]
        row, column, k = y // stride[0], x // stride[1], c // channels * filters + f
        inside = te.all(y >= 0, x >= 0, row < grad.shape[2], column < grad.shape[3])
        hit = te.all(inside, y % stride[0] == 0, x % stride[1] == 0)
        term = grad[n, k, row, column] * weight[k, c % channels, r, s]
        return te.sum(te.if_then_else(hit, term, 0.0), axis=[f, r, s])

    return te.compute(shape, element)


def weight_by_summing(grad, x, shape, stride, padding, dilation, groups):
    x = topi.nn.pad(x, (0, 0, *padding))
    n, i, j = (te.reduce_axis((0, grad.shape[axis])) for axis in (0, 2, 3))

    def element(f, c, r, s):
        channel = f // (shape[0] // groups) * shape[1] + c
        pixel = x[n, channel, i * stride[0] + r * dilation[0], j * stride[1] + s * dilation[1]]
        return te.sum(pixel * grad[n, f, i, j], axis=[n, i, j])

    return te.compute(shape, element)


def judged(exercise, answer, cases):
    """Each case costs a compilation, so a test picks those that it is about."""
    spec = replace(find(exercise), cases=lambda rng: cases)
    return judge(spec, LocalAnswer(answer, spec.form))


def assert_right_in_grading(exercise, answer, last=3):
    report = judged(exercise, answer, cases_of(find(exercise), 7)[-last:])
    assert report.passed, str(report)


def assert_cause(exercise, answer, label, code, words=""):
    report = judged(exercise, answer, [case for case in cases_of(find(exercise)) if case.label == label])
    assert report.score == 0 and report.findings[0].code == code and words in str(report), str(report)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("sum_grad", sum_by_index),
        ("broadcast_grad", broadcast_axis_by_axis),
        ("take_grad", take_use_by_use),
        ("conv_data_grad", data_by_gathering),
        ("conv_weight_grad", weight_by_summing),
    ],
)
def test_another_style_is_right_on_secret_shapes_too(exercise, answer):
    assert_right_in_grading(exercise, answer)


def test_a_rule_may_be_registered_with_tvms_own_function():
    assert_right_in_grading(
        "swish_grad", solution("swish_grad", ("register_gradient", "register_te_gradient"))
    )


def test_a_training_step_may_pool_before_its_relu():
    edit = ("op.nn.max_pool2d(op.nn.relu(y), (2, 2), (2, 2))", "op.nn.relu(op.nn.max_pool2d(y, 2, 2))")
    assert_right_in_grading("train_step", solution("train_step", edit), last=1)


@pytest.mark.parametrize("exercise", ["conv_data_grad", "conv_weight_grad"])
def test_secret_convolutions_keep_the_lessons_promise_about_padding(exercise):
    for case in (case for secret in range(10) for case in cases_of(find(exercise), secret)[-2:]):
        kernel = case.inputs[1].shape if exercise == "conv_data_grad" else case.given["shape"]
        assert (case.given["padding"] <= (np.array(kernel[2:]) - 1) * case.given["dilation"]).all()


FLIP = "kernel_height - 1 - r, kernel_width - 1 - s"
BEHIND = "(0, 0, *behind)"
SWAP = "    ### BEGIN SOLUTION\n    stride, dilation = dilation, stride"
CUT = 'te.compute(shape, lambda f, c, r, s: wide[c, f, r, s], name="weight_grad")'
RULE = "[grad * gate + inner * slope, topi.sum(inner * x, axis=0)]"


PLAIN, UNEVEN = "a plain convolution", "stride 3 with rows left over"


@pytest.mark.parametrize(
    ("side", "old", "new", "label", "code"),
    [
        ("data", FLIP, "r, s", PLAIN, "kernel-unflipped"),
        ("data", "first + f, c % group_channels", "c, f", PLAIN, "channels-unswapped"),
        ("data", "    ### BEGIN SOLUTION", SWAP, "stride 2", "stride-dilation-swapped"),
        ("data", BEHIND, "(0, 0, *front)", UNEVEN, "rows-lost"),
        ("data", "reach[n] - padding[n]", "reach[n]", "padding 1", "grad-shifted"),
        ("data", "first + f,", "f,", "2 groups", "groups-mixed"),
        ("weight", "    ### BEGIN SOLUTION", SWAP, "stride 2", "stride-dilation-swapped"),
        ("weight", CUT, "topi.transpose(wide, (1, 0, 2, 3))", UNEVEN, "rows-extra"),
        ("weight", "wide[c, f, r, s]", "wide[c, f, 2 - r, 2 - s]", PLAIN, "kernel-flipped"),
        ("weight", "(2, 1, 0, 3, 4)", "(2, 0, 1, 3, 4)", "2 groups", "groups-mixed"),
    ],
)
def test_a_mistake_in_a_convolution_gets_its_cause(side, old, new, label, code):
    exercise = f"conv_{side}_grad"
    assert_cause(exercise, solution(exercise, (old, new)), label, code)


@pytest.mark.parametrize(
    ("loss_factor", "step_factor", "code"),
    [(3, 1, "loss-summed"), (1.1, 1, "wrong-forward"), (1, -1, "step-uphill"), (1, 2, "step-rate")],
)
def test_a_wrong_loss_is_told_from_a_wrong_step(loss_factor, step_factor, code):
    spec = find("train_step")
    case = cases_of(spec)[0]  # A batch of 3 at rate 0.5.
    pairs = zip(case.inputs[2:], case.expected[1:], strict=True)
    outputs = (case.expected[0] * loss_factor, *(old + step_factor * (new - old) for old, new in pairs))
    assert [finding.code for finding in spec.explain(SimpleNamespace(case=case, outputs=outputs))] == [code]


@pytest.mark.parametrize(
    ("exercise", "old", "new", "code", "words"),
    [
        ("sum_grad", "topi.reshape(grad, kept)", "grad", "grad-misaligned", "wrong axis"),
        ("sum_grad", "kept), shape)", "kept), shape) / 4.0", "grad-scaled", "divided by 4"),
        ("sum_grad", "kept), shape)", "kept), shape) * 0.0 + 1.0", "grad-ignored", "`grad`"),
        ("broadcast_grad", "grad, copied)", "grad, 1)", "grad-misaligned", "wrong axis"),
        (
            "broadcast_grad",
            "topi.reshape(topi.sum(grad, copied), shape)",
            "topi.sum(grad, copied)",
            "grad-shape",
            "length 1",
        ),
        ("swish_grad", "grad * gate + inner * slope", "grad * gate", "product-rule", "two terms"),
        ("swish_grad", "topi.sum(inner * x, axis=0)", "inner * x", "grad-axes-missed", "broadcast"),
        ("swish_grad", "    gate =", "    grad = topi.full_like(x, 1.0)\n    gate =", "grad-ignored", "`x`"),
        ("swish_grad", RULE, RULE + "[::-1]", "gradient-order", "order"),
        ("swish_grad", RULE, RULE + "[:1]", "gradient-count", "each input"),
        (
            "swish_grad",
            'te_grad_name="swish_grad"',
            'te_grad_name="swsh"',
            "gradient-not-registered",
            "`swsh`",
        ),
        (
            "swish_grad",
            'call_te_with_grad(swish, x, slope, te_grad_name="swish_grad")',
            "call_te(swish, x, slope)",
            "no-gradient",
            "call_te_with_grad",
        ),
        ("train_step", "*stepped]", "relax.Tuple(stepped)]", "wrong-result", "flat tuple"),
        ("train_step", "(y), labels)", '(y), labels, reduction="none")', "loss-not-scalar", "single number"),
    ],
)
def test_a_usual_mistake_gets_its_cause(exercise, old, new, code, words):
    assert_wrong(exercise, solution(exercise, (old, new)), code, words)


def test_overwriting_is_right_until_an_index_repeats():
    def overwrite(*arguments):
        return take_use_by_use(*arguments, overwrite=True)

    assert_wrong("take_grad", overwrite, "repeats-overwritten", "last use", "right for each row taken once")


def test_left_over_rows_cannot_be_filled_with_zeros_afterwards():
    result = "topi.nn.group_conv2d_nchw(padded, kernel, (1, 1), (0, 0), dilation, groups)"
    filled = f"topi.nn.pad({result}, (0,) * 4, (0, 0, behind[0] - front[0], behind[1] - front[1]))"
    answer = solution("conv_data_grad", (BEHIND, "(0, 0, *front)"), (result, filled))
    assert_cause("conv_data_grad", answer, UNEVEN, "rows-lost", "zeros in its last rows")


def test_tvms_own_gradients_do_not_count_as_a_registered_one():
    assert_wrong("swish_grad", lambda bb, x, slope: bb.emit(x * relax.op.sigmoid(slope * x)), "no-kernel")
