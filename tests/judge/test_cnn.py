import pytest
import tvm
from tvm import relax, te, tirx, topi

from course_utils import assess
from tests.networks import STEPS, cnn, hand_conv, module, pool
from tests.verdicts import assert_right, assert_wrong

POOL_FIRST = ("conv", "conv_bias", "pool", "relu1", *list(STEPS)[4:])


@pytest.mark.parametrize(
    "answer",
    [
        cnn(),
        cnn(group=11),
        cnn(group=3, conv=hand_conv, relu1=lambda x: te.compute(x.shape, lambda *i: tirx.max(x[i], 0.0))),
        cnn(
            fc1=lambda x, w: topi.matmul(x, w, transp_b=True),
            fc2=lambda x, w: topi.matmul(x, topi.transpose(w)),
        ),
        cnn(order=POOL_FIRST),
    ],
)
def test_right_answers_get_full_marks(answer):
    assert_right("cnn", answer)


def flipped(x, w):
    return hand_conv(x, w, lambda x, w, n, o, c, i, j, r, s: x[n, c, i + r, j + s] * w[o, c, 2 - r, 2 - s])


def first_image(x, w):
    return hand_conv(x, w, lambda x, w, n, o, c, i, j, r, s: x[0, c, i + r, j + s] * w[o, c, r, s])


def sum_plus_bias(x, b):
    k = te.reduce_axis((0, 1))
    return te.compute(x.shape, lambda n, o: te.sum(x[n, o + k], axis=k) + b[o])


WRONG = {
    "flipped": ({"conv": flipped}, "kernel-flipped", "The convolution", ", not "),
    "one image": ({"conv": first_image}, "fixed-batch", "The convolution", "image 1 to 3"),
    "no bias": ({"conv_bias": None}, "missing-step", "convolution's bias"),
    "no relu": ({"relu1": None}, "missing-step", "first ReLU"),
    "no softmax": ({"softmax": None}, "missing-step", "softmax"),
    "average": ({"pool": lambda x: pool(x, "avg")}, "pool-kind", "max-pool"),
    "swapped": (
        {"pool": lambda x: pool(x, stride=(1, 1), dilation=(2, 2))},
        "pool-argument",
        "`stride`",
        "`dilation`",
    ),
    "six": ({"pool": lambda x: pool(x, padding=(0,) * 6)}, "pool-argument", "`padding`", "pool2d"),
    "order": (
        {"flatten": lambda x: topi.nn.flatten(topi.transpose(x, (0, 2, 3, 1)))},
        "flatten-order",
        "flatten",
    ),
    "extra relu": ({"fc2_bias": lambda x, b: topi.nn.relu(x + b)}, "extra-step", "fc2", "ReLU"),
    "axis": ({"softmax": lambda x: topi.nn.softmax(x, 0)}, "wrong-axis", "softmax"),
    "sum plus bias": ({"fc1_bias": sum_plus_bias}, "reduction-not-whole", "whole body"),
    "no rule": (
        {"relu2": lambda x: topi.nn.leaky_relu(x, 0.3)},
        "wrong-values",
        "The second ReLU is the first layer",
    ),
}


@pytest.mark.parametrize(
    ("name", "group"),
    [(name, 11) for name in WRONG]
    + [(name, 1) for name in ("flipped", "no relu", "swapped", "order", "no rule")],
)
def test_the_first_wrong_layer_is_named_however_the_calls_are_grouped(name, group):
    changed, *expected = WRONG[name]
    report = assert_wrong("cnn", cnn(group=group, **changed), *expected)
    assert report.findings[0].where


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"conv": lambda x, w: topi.nn.conv2d(x, w, 2, 0, 1)}, ("conv-stride", "The convolution")),
        ({"pool": None}, ("missing-step", "The max-pool is missing")),
        ({"pool": lambda x: pool(x, dilation=(2, 1))}, ("wrong-shape", "(4, 32, 12, 13)", "max-pool")),
    ],
)
def test_a_shape_error_is_traced_back_to_its_layer(changed, expected):
    assert_wrong("cnn", cnn(**changed), *expected)


def test_a_wrong_pool_is_found_when_it_comes_before_the_relu():
    assert_wrong("cnn", cnn(order=POOL_FIRST, pool=lambda x: pool(x, "avg")), "pool-kind")


def test_dense_bias_of_the_wrong_shape():
    answer = cnn(fc1=lambda x, w: topi.nn.dense(x, w, topi.full((1, 100), "float32", 0.0)))
    assert_wrong("cnn", answer, "dense-bias-shape", "(100,)", "(1, 100)")


def test_missing_emit_output():
    assert_wrong("cnn", cnn(emit_output=False), "missing-emit-output", "ill-formed", "emit_output")


def test_a_fixed_batch_fails_on_the_other_size():
    assert_wrong("cnn", cnn(batch=4), "fixed-batch", "right for a batch of 4", "wrong for a batch of 1")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda: tvm.tir, "tvm.tirx"),
        (lambda: tvm.nd, "tvm.runtime.tensor"),
        (lambda: tvm.register_func, "register_global_func"),
        (lambda: relax.DynTensorType, "TensorType(shape, dtype)"),
        (lambda: relax.vm.build, "tvm.compile"),
        (lambda: exec("from tvm.script import tir"), "tirx"),
        (lambda: exec("import tvm.relay"), "Relax"),
        (lambda: relax.call_dps_packed("f", [], out_sinfo=None), "out_ty"),
    ],
)
def test_old_names_get_todays(old, new):
    assert_wrong("cnn", lambda weights, batch_size: old(), "old-api", new)


def blank(weights, batch_size):
    """A docstring."""
    ...


def half_written(weights, batch_size):
    y = ...
    return module(lambda bb, x: y, (batch_size, 1, 28, 28))


def without_source():
    names = {}
    exec("def build(weights, batch_size):\n    weights.clear()\n    ...\n    return module", names)
    return names["build"]


@pytest.mark.parametrize("answer", [blank, half_written, without_source(), ..., None])
def test_a_starter_is_not_answered_yet(answer):
    report = assess("cnn", answer)
    assert (report.status, report.score) == ("unanswered", 0)
    assert "not answered yet" in str(report)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (lambda weights, batch_size: 3 * batch_size, "wrong-result"),
        (lambda weights, batch_size: tvm.IRModule(), "no-main"),
        (lambda weights, batch_size: exit(1), "exit"),
        (lambda weights: weights, "raised-TypeError"),
        (lambda weights, batch_size: blank(weights, batch_size).body, "uses-unanswered"),
        (7, "not-a-function"),
    ],
)
def test_nonsense_never_raises(answer, code):
    assert_wrong("cnn", answer, code)


def test_an_answer_that_spoils_its_weights_does_not_affect_the_next():
    def vandal(weights, batch_size):
        weights["fc2_bias"][:] = 0
        return cnn()(weights, batch_size)

    assert_wrong("cnn", vandal, "missing-step", "fc2")
    assert_right("cnn", cnn())
