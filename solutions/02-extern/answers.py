"""Other answers to 02-extern, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

# The part of each solution that the answers replace.
CLAMP = "torch.from_dlpack(tensor).clamp_(low, high)"
GATE = "out.copy_(x * F.silu(gate))"
CALL = 'relax.call_dps_packed("lesson.largest", [probabilities], best)'
LINEAR = "torch.addmm(bias, x, weight.T, out=out)"
CONV = "out.copy_(F.conv2d(x, weight, bias))"
ALL_IN_TORCH = "lambda x, out: largest(torch.from_dlpack(x).softmax(1), out)"

ANSWERS = [
    right("share_memory", (CLAMP, "view = np.from_dlpack(tensor); np.clip(view, low, high, out=view)")),
    wrong(
        "share_memory",
        (CLAMP, "torch.from_dlpack(tensor).clamp(low, high)"),
        code="tensor-unchanged",
        says="in place",
    ),
    wrong(
        "share_memory",
        (CLAMP, "torch.from_numpy(tensor.numpy()).clamp_(low, high)"),
        code="tensor-unchanged",
        says="view",
    ),
    wrong(
        "share_memory", (CLAMP, "tensor.clamp_(low, high)"), code="tvm-tensor-in-torch", says="from_dlpack"
    ),
    wrong("share_memory", (CLAMP, f"return {CLAMP}"), code="returns-a-value"),
    wrong("share_memory", (CLAMP, "torch.from_dlpack(tensor).clamp_(low or None, high or None)")),
    wrong("mend_gate", (GATE, "out.copy_(x * F.silu(gate, inplace=True))"), code="input-changed"),
    right("mend_gate", (GATE, "out[...] = x * gate * gate.sigmoid()")),
    right("mend_gate", (GATE, "return torch.mul(x, F.silu(gate), out=out)")),
    wrong("mend_gate", (GATE, "out = x * F.silu(gate)"), code="output-never-written", says="rebinds"),
    wrong(
        "mend_gate",
        (GATE, "return x * F.silu(gate)"),
        code="output-never-written",
        says="returned value is ignored",
    ),
    wrong("mend_gate", (GATE, "out += x * F.silu(gate)"), code="output-read-first", says="leftovers"),
    wrong("mend_gate", (GATE, "out.copy_(gate * F.silu(x))"), code="operands-swapped", says="swapped"),
    right(
        "call_extern", (CALL, 'relax.call_dps_packed(relax.extern("lesson.largest"), (probabilities,), best)')
    ),
    wrong(
        "call_extern",
        (CALL, 'relax.call_dps_packed("lesson.largest", [x], best)'),
        code="unused-result",
        says="`softmax`",
    ),
    wrong(
        "call_extern",
        (CALL, 'relax.call_dps_packed("lesson.largest", [probabilities, k], best)'),
        code="extern-signature",
        says="3 arguments",
    ),
    wrong(
        "call_extern",
        (
            "bb.emit_te(topi.nn.softmax, x)",
            f'x; tvm.register_global_func("mine", {ALL_IN_TORCH}, override=True)',
        ),
        ("lesson.largest", "mine"),
        code="softmax-in-extern",
    ),
    right("call_extern", ("bb.emit_te(topi.nn.softmax, x)", "bb.emit(relax.op.nn.softmax(x))")),
    right("linear_out", (LINEAR, "for row, y in zip(x, out): torch.addmv(bias, weight, row, out=y)")),
    wrong(
        "linear_out",
        (LINEAR, "for i, row in enumerate(x): out[i] = weight @ row + bias"),
        code="extern-temporary",
    ),
    wrong("linear_out", (LINEAR, "torch.addmm(bias.clone(), x, weight.T, out=out)"), code="extern-temporary"),
    right("linear_out", (LINEAR, "torch.matmul(x, weight.t(), out=out); out += bias")),
    right("linear_out", (LINEAR, "out.copy_(bias).addmm_(x, weight.T)")),
    right(
        "linear_out",
        (LINEAR, "o = out.numpy(); np.matmul(x.numpy(), weight.numpy().T, out=o); o += bias.numpy()"),
    ),
    wrong(
        "linear_out", (LINEAR, "out.copy_(F.linear(x, weight, bias))"), code="extern-temporary", says="160 kB"
    ),
    wrong(
        "linear_out",
        (LINEAR, "torch.add(x @ weight.T, bias, out=out)"),
        code="extern-temporary",
        says="160 kB",
    ),
    wrong(
        "linear_out",
        (LINEAR, "torch.addmm(bias, x, weight.T.contiguous(), out=out)"),
        code="extern-temporary",
        says="160 kB",
    ),
    wrong(
        "linear_out",
        (LINEAR, "out.numpy()[:] = x.numpy() @ weight.numpy().T + bias.numpy()"),
        code="extern-temporary",
        says="160 kB",
    ),
    wrong(
        "linear_out",
        (LINEAR, "torch.matmul(x, weight.T, out=out); out = out + bias"),
        code="bias-not-written",
        says="rebind",
    ),
    wrong(
        "linear_out",
        (LINEAR, "torch.addmm(bias, x, weight, out=out)"),
        code="weight-transposed",
        says="(outputs, inputs)",
    ),
    right("conv_copy", (CONV, "torch.add(F.conv2d(x, weight), bias[:, None, None], out=out)")),
    wrong(
        "conv_copy",
        (CONV, "out = F.conv2d(x, weight, bias)"),
        code="output-never-written",
        says="destination passing",
    ),
    wrong(
        "conv_copy", (CONV, "out.copy_(F.conv2d(x, weight) + bias)"), code="wrong-axis", says="each channel"
    ),
    wrong(
        "conv_copy",
        (CONV, "out[:1] = F.conv2d(x[:1], weight, bias)"),
        code="output-partly-written",
        says="a batch of 3 images",
    ),
    wrong(
        "extern_cnn", ("torch.from_dlpack(out).copy_(result)", "out = result"), code="output-never-written"
    ),
    right(
        "call_extern",
        ("(batch_size, k)", "(batch_size, classes)"),
        ("output = bb.emit_output(bb.emit(", "row = (bb.emit("),
        (
            "best)))",
            "best)))\n            output = bb.emit_output(relax.op.strided_slice(row, [1], [0], [k]))",
        ),
    ),
    wrong(
        "call_extern",
        ("bb.emit_te(topi.nn.softmax, x)", "x"),
        ("bb.emit_output(bb.emit(", "bb.emit_output(bb.emit_te(topi.nn.softmax, bb.emit("),
        ("best)))", "best))))"),
        code="steps-swapped",
    ),
    wrong("call_extern", ("[probabilities]", "[probabilities, relax.const(k)]"), code="extern-signature"),
    wrong(
        "call_extern", ("func_output(output)", "func_output([output])"), code="wrong-result", says="one item"
    ),
    wrong("extern_cnn", ("bb.get()", "tvm.s_tir.Schedule(bb.get())"), code="wrong-result"),
    wrong(
        "conv_copy",
        "def torch_conv2d(*t): t[3][...] = F.conv2d(*map(torch.from_dlpack, t[:3]))",
        code="tvm-tensor-in-torch",
    ),
]
