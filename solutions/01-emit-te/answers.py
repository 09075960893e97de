"""Other answers to 01-emit-te, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

TOPI_CONV = """
def conv2d(x, w, b):
    return topi.nn.conv2d(x, w, 1, padding=0, dilation=1) + topi.reshape(b, (1, b.shape[0], 1, 1))
"""
TOPI_POOL = """
def max_pool(x, n):
    return topi.nn.pool2d(x, (n, n), (n, n), (1, 1), (0, 0, 0, 0), "max")
"""
ONE_SHIFT = """
def softmax(x):
    powers = topi.exp(x - topi.max(x))
    return powers / topi.sum(powers, axis=1, keepdims=True)
"""
BORROWED_CNN = """
def build_cnn(weights, batch_size):
    from course_utils.lessons.fast_model.helpers.kernels import plain_cnn

    return plain_cnn(weights, batch_size)
"""

ANSWERS = [
    right("relu", "def relu(x): return te.compute(x.shape, lambda *i: te.if_then_else(x[i] > 0, x[i], 0))"),
    wrong("relu", ("te.max", "te.min"), code="min-for-max", says="minimum"),
    right("dense", "def dense(x, w, b): return topi.matmul(x, topi.transpose(w)) + b"),
    wrong("dense", ("weight[o, k]", "weight[k, o]"), code="weight-transposed", says="(outputs, inputs)"),
    wrong("dense", ("bias[o]", "bias[n]"), code="wrong-axis", says="indexed by the row"),
    wrong("dense", ("(0, inputs)", "(0, outputs)"), code="sum-short", says="first 5 of its 7"),
    wrong(
        "dense",
        ("weight[o, k],", "weight[o, k] + bias[o],"),
        ("dot[n, o] + bias[o]", "dot[n, o]"),
        code="bias-in-sum",
        says="4 times",
    ),
    right("conv2d", TOPI_CONV),
    wrong("conv2d", ("x[n, c,", "x[0, c,"), code="fixed-batch", says="wrong for a batch of 3 images"),
    wrong("conv2d", ("x[n, c,", "x[n, 0,"), code="one-channel", says="wrong for 4 input channels"),
    wrong("conv2d", ("(0, channels)", "(0, 1)"), code="one-channel", says="wrong for 4 input channels"),
    wrong("conv2d", ("weight[f, c,", "weight[c, f,"), code="out-of-bounds", says="`weight`"),
    wrong("conv2d", ("x[n, c,", "x[n, f,"), code="out-of-bounds", says="axis 1 reaches 3"),
    wrong("conv2d", ("height - kernel_height + 1", "height"), code="out-of-bounds", says="axis 2 reaches 7"),
    wrong("conv2d", ("shape = (batch", "shape = (1"), says="wrong for a batch of 3 images", score=0),
    # Padding must not be taken for a read out of bounds.
    wrong("conv2d", TOPI_CONV, ("padding=0", "padding=1"), code="conv-padding"),
    right("max_pool", TOPI_POOL),
    wrong("max_pool", ("size + r, j * size", "1 + r, j * 1"), code="pool-stride", says="by 1 at a time"),
    wrong("max_pool", ("j * size + s", "j * size + r"), code="pool-window", says="diagonal"),
    wrong("max_pool", ("i * size", "i * 2"), code="wrong-values", says="wrong for size 3"),
    # A maximum that starts from zero.
    wrong(
        "max_pool", ("x.shape\n", "x.shape\n    x = topi.nn.relu(x)\n"), code="pool-floor", says="negative"
    ),
    right("softmax", "def softmax(x): return topi.exp(topi.nn.log_softmax(x))"),
    wrong("softmax", (" - peak[n]", ""), code="softmax-unstable", says="wrong for scores in the hundreds"),
    wrong("softmax", ("peak[n]", "x[n, 0]"), code="softmax-unstable", says="each row's own maximum"),
    wrong("softmax", ("peak[n]", "peak[c]"), code="out-of-bounds", says="`peak`"),
    wrong("softmax", ("shifted[n, k]", "x[n, k]"), code="softmax-total", says="exponentials"),
    wrong("softmax", ONE_SHIFT, code="softmax-unstable"),
    right("skip_connection", ("bb.emit_te(topi.add, branch, x)", "bb.emit(x + branch)")),
    wrong("skip_connection", ("branch, x", "branch, branch"), code="skip-operand", says="to itself"),
    wrong("skip_connection", ("branch, x", "x, x"), code="unused-result", says="`layer`"),
    # Made of the student's own layers.
    right(
        "cnn",
        ("topi.nn.conv2d", "conv2d"),
        ("strides=1, padding=0, dilation=1", 'const["conv_bias"]'),
        ('bb.emit_te(topi.add, y, relax.const(weights["conv_bias"].reshape(1, -1, 1, 1)))', "y"),
        ('topi.nn.pool2d, y, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max"', "max_pool, y, 2"),
        *((f"topi.nn.{layer}", layer) for layer in ("relu", "dense", "softmax")),
    ),
    # A later lesson hands out this very network.
    wrong("cnn", BORROWED_CNN, code="given-away"),
    wrong("max_pool", (" * size +", " * 2 +"), code="pool-stride", says="by 2"),
    wrong("softmax", ('(0, classes), name="j"', '(1, classes), name="j"'), code="softmax-unstable"),
    wrong("softmax", ('(0, classes), name="j"', '(0, classes - 1), name="j"'), code="softmax-unstable"),
    wrong("skip_connection", ('"main"', '"skip"'), code="no-main", says="`skip`"),
    wrong("cnn", ("bb.get()", 'bb.get()["main"]'), code="wrong-result"),
    wrong("cnn", ('weights["conv_bias"].reshape', 'weights.pop("conv_bias").reshape'), code="input-changed"),
    wrong("relu", "def relu(x): return [topi.nn.relu(x)]", code="wrong-result", says="one item"),
    wrong(
        "skip_connection",
        ("func_output(output)", "func_output([output])"),
        code="wrong-result",
        says="one item",
    ),
    wrong(
        "max_pool",
        ("x.shape\n", "x.shape\n    x = topi.maximum(x, -1e9)\n"),
        says="wrong for values near the lowest",
    ),
    wrong("relu", "def relu(x): return np.maximum(x, 0)", code="expression-as-array"),
    wrong("dense", "def dense(x, w, b): return x @ w.T + b", code="expression-as-array"),
    wrong("dense", ("te.sum(", "sum("), (", axis=k", ""), code="python-reduction"),
]
