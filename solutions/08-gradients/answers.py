"""Other answers to 08-gradients, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

FLIP = "kernel_height - 1 - r, kernel_width - 1 - s"
BEHIND = "(0, 0, *behind)"
CUT = 'te.compute(shape, lambda f, c, r, s: wide[c, f, r, s], name="weight_grad")'
RULE = "[grad * gate + inner * slope, topi.sum(inner * x, axis=0)]"
RESULT = "topi.nn.group_conv2d_nchw(padded, kernel, (1, 1), (0, 0), dilation, groups)"
FILLED = f"topi.nn.pad({RESULT}, (0,) * 4, (0, 0, behind[0] - front[0], behind[1] - front[1]))"
SWAP = ("groups):\n", "groups):\n    stride, dilation = dilation, stride\n")
ON_PLAIN, ON_UNEVEN = "Tried with a plain convolution.", "Tried with stride 3 with rows left over."

BY_INDEX = """
def sum_grad(grad, shape, axes, keepdims):
    def element(*index):
        return grad(*(0 if n in axes else i for n, i in enumerate(index) if keepdims or n not in axes))

    return te.compute(shape, element)
"""
AXIS_BY_AXIS = """
def broadcast_grad(grad, shape):
    while len(grad.shape) > len(shape):
        grad = topi.sum(grad, 0)
    for axis, size in enumerate(shape):
        grad = topi.sum(grad, axis, keepdims=True) if size == 1 else grad
    return grad
"""
USE_BY_USE = """
def take_grad(grad, indices, shape, axis):
    axis %= len(shape)

    def element(*i):
        value = te.const(0, "float32")
        for use in np.ndindex(*map(int, indices.shape)):
            term = grad[i[:axis] + use + i[axis + 1 :]]
            hit = indices[use] == i[axis]
            value = value + term * hit.astype("float32")
        return value

    return te.compute(shape, element)
"""
BY_GATHERING = """
def conv_data_grad(grad, weight, shape, stride, padding, dilation, groups):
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
"""
BY_SUMMING = """
def conv_weight_grad(grad, x, shape, stride, padding, dilation, groups):
    x = topi.nn.pad(x, (0, 0, *padding))
    n, i, j = (te.reduce_axis((0, grad.shape[axis])) for axis in (0, 2, 3))

    def element(f, c, r, s):
        channel = f // (shape[0] // groups) * shape[1] + c
        pixel = x[n, channel, i * stride[0] + r * dilation[0], j * stride[1] + s * dilation[1]]
        return te.sum(pixel * grad[n, f, i, j], axis=[n, i, j])

    return te.compute(shape, element)
"""
SAME_INDEX = "indices[uses] == index[axis]"

ANSWERS = [
    right("sum_grad", BY_INDEX),
    wrong("sum_grad", ("topi.reshape(grad, kept)", "grad"), code="grad-misaligned", says="wrong axis"),
    wrong("sum_grad", ("kept), shape)", "kept), shape) / 4.0"), code="grad-scaled", says="divided by 4"),
    wrong("sum_grad", ("kept), shape)", "kept), shape) * 0.0 + 1.0"), code="grad-ignored", says="`grad`"),
    wrong("sum_grad", ("axis in axes", "axis == axes[0]"), code="reshape-size"),
    wrong(
        "sum_grad",
        ("axis in axes", "axes[0] <= axis <= axes[-1]"),
        code="reshape-size",
        says=("`axes=(0, 2)`", "Axis 1 is not summed"),
    ),
    # An axis of length 1 need not be a summed one.
    wrong(
        "sum_grad",
        BY_INDEX,
        ("0 if n in axes else i", "i"),
        ("keepdims or ", ""),
        ("grad(*", "topi.squeeze(grad)(*"),
        code="index-count",
    ),
    wrong(
        "broadcast_grad", ("size == 1", "size != int(grad.shape[axis])"), code="grad-shape", says="new axes"
    ),
    wrong("broadcast_grad", ("grad, copied)", "grad, copied[0])"), code="reshape-size"),
    wrong(
        "broadcast_grad",
        ("grad, copied)", "grad, copied[:3])"),
        code="reshape-size",
        says=("along axes [0, 1, 3, 5]", "a sum over [0, 1, 3]"),
    ),
    right("broadcast_grad", AXIS_BY_AXIS),
    wrong("broadcast_grad", ("grad, copied)", "grad, 1)"), code="grad-misaligned", says="wrong axis"),
    wrong(
        "broadcast_grad",
        ("topi.reshape(topi.sum(grad, copied), shape)", "topi.sum(grad, copied)"),
        code="grad-shape",
        says="length 1",
    ),
    right("take_grad", USE_BY_USE),
    # Overwriting is right until an index repeats.
    wrong(
        "take_grad",
        USE_BY_USE,
        ('value + term * hit.astype("float32")', "te.if_then_else(hit, term, value)"),
        code="repeats-overwritten",
        says=("last use", "right for each row taken once"),
    ),
    wrong("take_grad", ("axis %= len(shape)", "pass"), code="negative-axis"),
    wrong("take_grad", ("len(shape)", "len(grad.shape)"), code="new-feature", says="`axis` is negative and"),
    wrong("take_grad", ("== index[axis]", "<= index[axis]"), code="wrong-condition"),
    wrong("take_grad", ("index[:axis] + uses + index[axis + 1 :]", "index"), code="grad-unmoved"),
    wrong(
        "take_grad",
        ("enumerate(indices.shape)", "enumerate(list(indices.shape)[:2])"),
        code="index-count",
        says="`indices` has shape (2, 2, 3)",
    ),
    wrong("conv_data_grad", ("padded, kernel,", "padded, weight,"), code="kernel-unchanged"),
    wrong(
        "conv_data_grad", ("*stride))", "stride[0], stride[0]))"), code="pair-ignored", says="rows' stride"
    ),
    wrong("conv_data_grad", ("c // group_channels", "c % groups"), code="new-feature", says="with groups"),
    wrong("conv_data_grad", ("(1, 1, *stride)", "stride"), code="axis-count"),
    right("conv_data_grad", BY_GATHERING),
    wrong("conv_data_grad", (FLIP, "r, s"), code="kernel-unflipped", says=ON_PLAIN),
    wrong(
        "conv_data_grad", ("first + f, c % group_channels", "c, f"), code="channels-unswapped", says=ON_PLAIN
    ),
    wrong("conv_data_grad", SWAP, code="stride-dilation-swapped", says="Tried with stride 2."),
    wrong("conv_data_grad", (BEHIND, "(0, 0, *front)"), code="rows-lost", says=ON_UNEVEN),
    wrong(
        "conv_data_grad",
        ("reach[n] - padding[n]", "reach[n]"),
        code="grad-shifted",
        says=("Tried with padding 1.", "1 row too far down and 1 column too far right"),
    ),
    wrong("conv_data_grad", ("first + f,", "f,"), code="groups-mixed", says="Tried with 2 groups."),
    # The rows that are left over can't be filled with zeros afterwards.
    wrong(
        "conv_data_grad",
        (BEHIND, "(0, 0, *front)"),
        (RESULT, FILLED),
        code="rows-lost",
        says=(ON_UNEVEN, "zeros in its last rows"),
    ),
    right("conv_weight_grad", BY_SUMMING),
    wrong("conv_weight_grad", SWAP, code="stride-dilation-swapped", says="Tried with stride 2."),
    wrong("conv_weight_grad", (CUT, "topi.transpose(wide, (1, 0, 2, 3))"), code="rows-extra", says=ON_UNEVEN),
    wrong(
        "conv_weight_grad",
        ("wide[c, f, r, s]", "wide[c, f, 2 - r, 2 - s]"),
        code="kernel-flipped",
        says=ON_PLAIN,
    ),
    wrong(
        "conv_weight_grad",
        ("(2, 1, 0, 3, 4)", "(2, 0, 1, 3, 4)"),
        code="groups-mixed",
        says="Tried with 2 groups.",
    ),
    wrong("conv_weight_grad", ("topi.transpose(split, (2, 1, 0, 3, 4))", "split"), code="reshape-only"),
    wrong(
        "conv_weight_grad", ("dilation, padding,", "dilation, (0, 0),"), code="new-feature", says="padding"
    ),
    wrong("swish_grad", ("inner * slope", "inner"), code="chain-rule", says="`slope`"),
    wrong("swish_grad", ("axis=0", "axis=0, keepdims=True"), code="grad-shape"),
    wrong("swish_grad", ("1.0 - gate", "gate - 1.0"), code="sigmoid-derivative"),
    right("swish_grad", ("register_gradient", "register_te_gradient")),
    wrong(
        "swish_grad", ("grad * gate + inner * slope", "grad * gate"), code="product-rule", says="two terms"
    ),
    wrong(
        "swish_grad", ("topi.sum(inner * x, axis=0)", "inner * x"), code="grad-axes-missed", says="broadcast"
    ),
    wrong(
        "swish_grad",
        ("    gate =", "    grad = topi.full_like(x, 1.0)\n    gate ="),
        code="grad-ignored",
        says="`x`",
    ),
    wrong("swish_grad", (RULE, RULE + "[::-1]"), code="gradient-order", says="order"),
    wrong("swish_grad", (RULE, RULE + "[:1]"), code="gradient-count", says="each input"),
    wrong(
        "swish_grad",
        ('te_grad_name="swish_grad"', 'te_grad_name="swsh"'),
        code="gradient-not-registered",
        says="`swsh`",
    ),
    wrong(
        "swish_grad",
        ('call_te_with_grad(swish, x, slope, te_grad_name="swish_grad")', "call_te(swish, x, slope)"),
        code="no-gradient",
        says="call_te_with_grad",
    ),
    # TVM's own gradients do not count as a registered one.
    wrong(
        "swish_grad",
        "def emit_swish(bb, x, slope): return bb.emit(x * relax.op.sigmoid(slope * x))",
        code="no-kernel",
    ),
    wrong(
        "swish_grad",
        """
        def emit_swish(bb, x, slope):
            register_gradient("product", lambda grad, a, b: [grad * b, topi.sum(grad * a, axis=0)])
            product = bb.emit(bb.call_te_with_grad(topi.multiply, x, slope, te_grad_name="product"))
            return bb.emit(x * relax.op.sigmoid(product))
        """,
        code="no-kernel",
    ),
    wrong(
        "train_step", ("op.nn.relu(y), (2", "y, (2"), code="wrong-layer", says="no ReLU after the convolution"
    ),
    wrong("train_step", ("const(rate,", "const(0.1,"), code="step-rate", says="0.1 × its gradient"),
    wrong("train_step", ("(2, 2), (2, 2)", "(2, 2)"), code="pool-size", says="25 × 25"),
    wrong("train_step", ("op.reshape(y, (batch_size, 5408))", "op.flatten(y)"), code="not-flattened"),
    wrong("train_step", (", list(w.values())", ""), code="gradients-of-all"),
    wrong("train_step", ("pair[1][n]", "pair[n + 1]"), code="adjoint-result"),
    right(
        "train_step",
        ("op.nn.max_pool2d(op.nn.relu(y), (2, 2), (2, 2))", "op.nn.relu(op.nn.max_pool2d(y, 2, 2))"),
    ),
    wrong("train_step", ("*stepped]", "relax.Tuple(stepped)]"), code="wrong-result", says="flat tuple"),
    wrong(
        "train_step",
        ("(y), labels)", '(y), labels, reduction="none")'),
        code="loss-not-scalar",
        says="single number",
    ),
    wrong(
        "take_grad",
        (SAME_INDEX, "(indices[uses] >= index[axis]) * (indices[uses] <= index[axis])"),
        code="condition-arithmetic",
    ),
    wrong(
        "take_grad",
        (f"te.if_then_else({SAME_INDEX}, term, 0.0)", f"term if {SAME_INDEX} else 0.0 * term"),
        code="python-condition",
    ),
    wrong("take_grad", (SAME_INDEX, "tvm.tirx.EQ(indices[uses], index[axis])"), code="mixed-integers"),
    wrong(
        "conv_data_grad", ("(0, 0), dilation, groups)", "(0, 0), groups, dilation)"), code="conv-arguments"
    ),
    wrong(
        "train_step",
        ('")(images, labels,', '")(labels, images,'),
        code="argument-type",
        says="int64 of shape (3,)",
    ),
]
