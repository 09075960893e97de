import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, topi

from course_utils.model import torch_cnn
from tests.networks import STEPS, cnn, extern_cnn, module, register, torch_conv
from tests.verdicts import assert_right, assert_wrong

view = torch.from_dlpack


def conv(x, w):
    return F.conv2d(view(x), view(w))


def with_bias(x, w, b, out):
    view(out).copy_(F.conv2d(view(x), view(w), view(b)))


def through_out(x, w, out):
    torch.add(conv(x, w), 0, out=view(out))


def through_numpy(x, w, out):
    out.copyfrom(conv(x, w).numpy())


def every_layer(weights, batch_size):
    def body(bb, y):
        value = torch.zeros(batch_size, 1, 28, 28)
        for layer in torch_cnn(weights):
            value = layer(value)
            name = register(lambda x, out, layer=layer: view(out).copy_(layer(view(x))))
            y = bb.emit(relax.call_dps_packed(name, [y], relax.TensorType(tuple(value.shape), "float32")))
        return y

    return module(body, (batch_size, 1, 28, 28))


def registers_each_time(weights, batch_size):
    tvm.register_global_func("test.no_override", torch_conv)
    return extern_cnn("test.no_override")(weights, batch_size)


@pytest.mark.parametrize(
    "answer",
    [
        extern_cnn(),
        extern_cnn(with_bias, bias=(32,)),
        extern_cnn(through_out),
        extern_cnn(through_numpy, call=lambda name, *rest: relax.call_dps_packed(relax.extern(name), *rest)),
        every_layer,
        registers_each_time,
    ],
)
def test_right_answers_get_full_marks(answer):
    assert_right("extern_cnn", answer)


def rebinds(x, w, out):
    out = conv(x, w)  # noqa: F841


def rebinds_then_out(x, w, out):
    result = view(out)
    result = torch.empty(result.shape)
    torch.add(conv(x, w), 0, out=result)


def first_image(x, w, out):
    view(out)[0] = conv(x, w)[0]


def accumulates(x, w, out):
    view(out).add_(conv(x, w))


def call_tir_extern(name, *rest):
    return relax.call_tir(relax.extern(name), *rest)


def beside_tvm(y, x):
    return x


WRONG = {
    "rebinds": (extern_cnn(rebinds), "output-never-written", "never written", "destination passing", "copy_"),
    "rebound out=": (extern_cnn(rebinds_then_out), "output-never-written", "out="),
    "returns": (
        extern_cnn(lambda x, w, out: conv(x, w)),
        "output-never-written",
        "returned value is ignored",
    ),
    "partly": (extern_cnn(first_image), "output-partly-written", "image 1 to 3"),
    "reads first": (extern_cnn(accumulates), "output-read-first"),
    "signature": (extern_cnn(lambda x, w: conv(x, w)), "extern-signature", "3 arguments"),
    "next layer gets x": (extern_cnn(use=beside_tvm), "unused-result", "unused", "was given `x`"),
    "beside TVM's": (extern_cnn(use=beside_tvm, conv=STEPS["conv"][0]), "unused-result", "was given `x`"),
    "call_tir": (extern_cnn(call=relax.call_tir), "call-tir-extern", "call_dps_packed"),
    "call_tir extern": (extern_cnn(call=call_tir_extern), "call-tir-extern", "call_dps_packed"),
    "bias shape": (extern_cnn(with_bias, bias=(1, 32, 1, 1)), "conv-bias-shape", "(32,)", "(1, 32, 1, 1)"),
    "batch 1": (extern_cnn(batch=1), "fixed-batch", "(1, 32, 26, 26)", "(4, 32, 26, 26)"),
    "no copy_": (extern_cnn(lambda x, w, out: out.copy_(conv(x, w))), "tvm-tensor-in-torch"),
    "exits": (extern_cnn(lambda x, w, out: sys.exit(3)), "exit"),
    "changes x": (extern_cnn(lambda x, w, out: (torch_conv(x, w, out), view(x).zero_())[1]), "input-changed"),
    "no view": (extern_cnn(lambda x, w, out: F.conv2d(x, w)), "tvm-tensor-in-torch", "from_dlpack"),
    "flipped": (
        extern_cnn(lambda x, w, out: view(out).copy_(F.conv2d(view(x), view(w).flip(2, 3)))),
        "kernel-flipped",
    ),
    "no extern": (cnn(), "extern-missing", "calls none"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_answers_are_diagnosed(name):
    assert_wrong("extern_cnn", *WRONG[name])


def test_a_misspelt_name_shows_both():
    tvm.register_global_func("env.torch_conv2d", torch_conv, override=True)
    assert_wrong(
        "extern_cnn", extern_cnn("env.conv2d"), "not-registered", "`env.conv2d`", "`env.torch_conv2d`"
    )


def tvm_conv(bb, x, weights):
    return bb.emit_te(STEPS["conv"][0], x, relax.const(weights["conv_weight"]))


def test_an_extern_that_only_copies_tvms_convolution_earns_nothing():
    def first(bb, x, weights):
        y = tvm_conv(bb, x, weights)
        return bb.emit(relax.call_dps_packed(register(lambda y, out: view(out).copy_(view(y))), [y], y.ty))

    assert_wrong("extern_cnn", cnn(first=first, conv=None), "extern-missing")


def test_a_result_multiplied_by_zero_does_not_reach_the_output():
    def first(bb, x, weights):
        y = tvm_conv(bb, x, weights)
        args = [x, relax.const(weights["conv_weight"])]
        z = bb.emit(relax.call_dps_packed(register(torch_conv), args, y.ty))
        return bb.emit_te(topi.add, y, bb.emit_te(topi.multiply, z, relax.const(np.float32(0))))

    assert_wrong("extern_cnn", cnn(first=first, conv=None), "unused-result")


def test_externs_are_refused_where_the_exercise_has_none():
    assert_wrong("cnn", extern_cnn(), "outside-call")
