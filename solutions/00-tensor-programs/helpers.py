"""The programs that the lesson's schedules start from."""

from tvm import te, tirx, topi

BATCH, ROWS, COLUMNS, TERMS = 6, 32, 80, 48


def bmm_relu() -> tirx.PrimFunc:
    """`relu(A @ B)` for a batch of matrices: block `Y` multiplies, and block `C` is the ReLU."""
    a = te.placeholder((BATCH, ROWS, TERMS), name="A")
    b = te.placeholder((BATCH, TERMS, COLUMNS), name="B")
    k = te.reduce_axis((0, TERMS), name="k")
    y = te.compute((BATCH, ROWS, COLUMNS), lambda n, i, j: te.sum(a[n, i, k] * b[n, k, j], k), name="Y")
    return te.create_prim_func([a, b, te.compute(y.shape, lambda n, i, j: tirx.max(y[n, i, j], 0), name="C")])


def add() -> tirx.PrimFunc:
    """The sum of two matrices, in a block `T_add`."""
    a, b = (te.placeholder((ROWS, COLUMNS), name=name) for name in "AB")
    return te.create_prim_func([a, b, topi.add(a, b)])
