"""The programs that the lesson's schedules start from."""

from tvm import te, tirx, topi

IMAGES, FILTERS, BIAS, FEATURES = (4, 1, 28, 28), (32, 1, 3, 3), (1, 32, 1, 1), (4, 32, 26, 26)
LEFT, RIGHT = (16, 48), (48, 32)


def conv2d() -> tirx.PrimFunc:
    """The network's convolution at batch 4, as TOPI writes it."""
    x, weight = te.placeholder(IMAGES, name="x"), te.placeholder(FILTERS, name="weight")
    return te.create_prim_func([x, weight, topi.nn.conv2d(x, weight, 1, 0, 1)])


def conv2d_bias() -> tirx.PrimFunc:
    """The same, followed by a block `T_add` that adds the bias."""
    x, weight = te.placeholder(IMAGES, name="x"), te.placeholder(FILTERS, name="weight")
    bias = te.placeholder(BIAS, name="bias")
    return te.create_prim_func([x, weight, bias, topi.add(topi.nn.conv2d(x, weight, 1, 0, 1), bias)])


def matmul() -> tirx.PrimFunc:
    """A small matrix product, in a block `T_matmul`."""
    a, b = te.placeholder(LEFT, name="A"), te.placeholder(RIGHT, name="B")
    return te.create_prim_func([a, b, topi.matmul(a, b)])


def relu() -> tirx.PrimFunc:
    """The ReLU that follows the convolution, in a block `compute`."""
    x = te.placeholder(FEATURES, name="x")
    return te.create_prim_func([x, topi.nn.relu(x)])
