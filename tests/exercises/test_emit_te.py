import pytest
from tvm import te, topi

from course_utils import assess
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.solutions import solution
from tests.verdicts import assert_right, assert_wrong


def topi_conv(x, w, b, padding=0):
    return topi.nn.conv2d(x, w, 1, padding, 1) + topi.reshape(b, (1, b.shape[0], 1, 1))


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("relu", lambda x: te.compute(x.shape, lambda *i: te.if_then_else(x[i] > 0, x[i], 0))),
        ("dense", lambda x, w, b: topi.matmul(x, topi.transpose(w)) + b),
        ("conv2d", topi_conv),
        ("max_pool", lambda x, n: topi.nn.pool2d(x, (n, n), (n, n), (1, 1), (0, 0, 0, 0), "max")),
        ("softmax", lambda x: topi.exp(topi.nn.log_softmax(x))),
    ],
)
def test_another_style_is_right_on_secret_shapes_too(exercise, answer):
    spec = find(exercise)
    report = judge(spec, LocalAnswer(answer, spec.form), secret=7)
    assert report.passed, str(report)


def test_a_skip_connection_may_use_relax_operators():
    assert_right(
        "skip_connection",
        solution("skip_connection", ("bb.emit_te(topi.add, branch, x)", "bb.emit(x + branch)")),
    )


@pytest.mark.parametrize(
    ("exercise", "old", "new", "code", "words"),
    [
        ("relu", "te.max", "te.min", "min-for-max", "minimum"),
        ("dense", "weight[o, k]", "weight[k, o]", "weight-transposed", "(outputs, inputs)"),
        ("dense", "bias[o]", "bias[n]", "wrong-axis", "indexed by the row"),
        ("dense", "(0, inputs)", "(0, outputs)", "sum-short", "first 5 of its 7"),
        ("conv2d", "x[n, c,", "x[0, c,", "fixed-batch", "wrong for a batch of 3 images"),
        ("conv2d", "x[n, c,", "x[n, 0,", "one-channel", "wrong for 4 input channels"),
        ("conv2d", "(0, channels)", "(0, 1)", "one-channel", "wrong for 4 input channels"),
        ("conv2d", "weight[f, c,", "weight[c, f,", "out-of-bounds", "`weight`"),
        ("conv2d", "x[n, c,", "x[n, f,", "out-of-bounds", "axis 1 reaches 3"),
        ("conv2d", "height - kernel_height + 1", "height", "out-of-bounds", "axis 2 reaches 7"),
        ("max_pool", "size + r, j * size", "1 + r, j * 1", "pool-stride", "by 1 at a time"),
        ("max_pool", "j * size + s", "j * size + r", "pool-window", "diagonal"),
        ("max_pool", "i * size", "i * 2", "wrong-values", "wrong for size 3"),
        ("softmax", " - peak[n]", "", "softmax-unstable", "wrong for scores in the hundreds"),
        ("softmax", "peak[n]", "x[n, 0]", "softmax-unstable", "each row's own maximum"),
        ("softmax", "peak[n]", "peak[c]", "out-of-bounds", "`peak`"),
        ("softmax", "shifted[n, k]", "x[n, k]", "softmax-total", "exponentials"),
        ("skip_connection", "branch, x", "branch, branch", "skip-operand", "to itself"),
        ("skip_connection", "branch, x", "x, x", "unused-result", "`layer`"),
    ],
)
def test_a_mistake_is_named(exercise, old, new, code, words):
    assert_wrong(exercise, solution(exercise, (old, new)), code, words)


def test_a_convolution_that_returns_one_image_is_told_the_failing_case():
    report = assess("conv2d", solution("conv2d", ("shape = (batch", "shape = (1")))
    assert report.score == 0 and "wrong for a batch of 3 images" in str(report)


def test_the_network_may_be_made_of_the_learners_own_layers():
    edits = [
        ("topi.nn.conv2d", "conv2d"),
        ("strides=1, padding=0, dilation=1", 'const["conv_bias"]'),
        ('bb.emit_te(topi.add, y, relax.const(weights["conv_bias"].reshape(1, -1, 1, 1)))', "y"),
        ('topi.nn.pool2d, y, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max"', "max_pool, y, 2"),
        *((f"topi.nn.{layer}", layer) for layer in ("relu", "dense", "softmax")),
    ]
    assert_right("cnn", solution("cnn", *edits))


def test_a_bias_inside_the_sum_is_counted():
    edits = ("weight[o, k],", "weight[o, k] + bias[o],"), ("dot[n, o] + bias[o]", "dot[n, o]")
    assert_wrong("dense", solution("dense", *edits), "bias-in-sum", "4 times")


def test_a_maximum_that_starts_from_zero_is_named():
    pool = solution("max_pool")
    assert_wrong("max_pool", lambda x, size: pool(topi.nn.relu(x), size), "pool-floor", "negative")


def test_one_shift_for_the_whole_batch_is_unstable():
    def softmax(x):
        powers = topi.exp(x - topi.max(x))
        return powers / topi.sum(powers, axis=1, keepdims=True)

    assert_wrong("softmax", softmax, "softmax-unstable")


def test_padding_is_not_taken_for_a_read_out_of_bounds():
    assert_wrong("conv2d", lambda x, w, b: topi_conv(x, w, b, padding=1), "conv-padding")
