import pytest

from tests.solutions import solution
from tests.verdicts import assert_right, assert_wrong

#: The part of each solution that the tests replace.
CORE = {
    "share_memory": "torch.from_dlpack(tensor).clamp_(low, high)",
    "mend_gate": "out.copy_(x * F.silu(gate))",
    "call_extern": 'relax.call_dps_packed("lesson.largest", [probabilities], best)',
    "linear_out": "torch.addmm(bias, x, weight.T, out=out)",
    "conv_copy": "out.copy_(F.conv2d(x, weight, bias))",
}


@pytest.mark.parametrize(
    ("exercise", "code"),
    [
        ("share_memory", "view = np.from_dlpack(tensor); np.clip(view, low, high, out=view)"),
        ("mend_gate", "out[...] = x * gate * gate.sigmoid()"),
        ("mend_gate", "return torch.mul(x, F.silu(gate), out=out)"),
        ("call_extern", 'relax.call_dps_packed(relax.extern("lesson.largest"), (probabilities,), best)'),
        ("linear_out", "torch.matmul(x, weight.t(), out=out); out += bias"),
        ("linear_out", "out.copy_(bias).addmm_(x, weight.T)"),
        ("linear_out", "o = out.numpy(); np.matmul(x.numpy(), weight.numpy().T, out=o); o += bias.numpy()"),
        ("conv_copy", "torch.add(F.conv2d(x, weight), bias[:, None, None], out=out)"),
    ],
)
def test_another_style_is_right(exercise, code):
    assert_right(exercise, solution(exercise, (CORE[exercise], code)))


@pytest.mark.parametrize(
    ("exercise", "code", "cause", "words"),
    [
        ("share_memory", "torch.from_dlpack(tensor).clamp(low, high)", "tensor-unchanged", "in place"),
        ("share_memory", "torch.from_numpy(tensor.numpy()).clamp_(low, high)", "tensor-unchanged", "view"),
        ("share_memory", "tensor.clamp_(low, high)", "tvm-tensor-in-torch", "from_dlpack"),
        ("mend_gate", "out = x * F.silu(gate)", "output-never-written", "rebinds"),
        ("mend_gate", "return x * F.silu(gate)", "output-never-written", "returned value is ignored"),
        ("mend_gate", "out += x * F.silu(gate)", "output-read-first", "leftovers"),
        ("mend_gate", "out.copy_(gate * F.silu(x))", "operands-swapped", "swapped"),
        ("call_extern", 'relax.call_dps_packed("lesson.largest", [x], best)', "unused-result", "`softmax`"),
        (
            "call_extern",
            'relax.call_dps_packed("lesson.largest", [probabilities, k], best)',
            "extern-signature",
            "3 arguments",
        ),
        ("linear_out", "out.copy_(F.linear(x, weight, bias))", "extern-temporary", "160 kB"),
        ("linear_out", "torch.add(x @ weight.T, bias, out=out)", "extern-temporary", "160 kB"),
        ("linear_out", "torch.addmm(bias, x, weight.T.contiguous(), out=out)", "extern-temporary", "160 kB"),
        (
            "linear_out",
            "out.numpy()[:] = x.numpy() @ weight.numpy().T + bias.numpy()",
            "extern-temporary",
            "160 kB",
        ),
        ("linear_out", "torch.matmul(x, weight.T, out=out); out = out + bias", "bias-not-written", "rebind"),
        ("linear_out", "torch.addmm(bias, x, weight, out=out)", "weight-transposed", "(outputs, inputs)"),
        ("conv_copy", "out = F.conv2d(x, weight, bias)", "output-never-written", "destination passing"),
        ("conv_copy", "out.copy_(F.conv2d(x, weight) + bias)", "wrong-axis", "each channel"),
        (
            "conv_copy",
            "out[:1] = F.conv2d(x[:1], weight, bias)",
            "output-partly-written",
            "a batch of 3 images",
        ),
    ],
)
def test_a_mistake_is_named(exercise, code, cause, words):
    assert_wrong(exercise, solution(exercise, (CORE[exercise], code)), cause, words)
