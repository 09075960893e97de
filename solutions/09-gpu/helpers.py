"""The programs that the lesson's schedules start from."""

from functools import cache

from tvm import ir, te, tirx
from tvm.script import tirx as T

from course_utils.model import WEIGHT_SHAPES


def bias_relu(rows: int, columns: int) -> tirx.PrimFunc:
    """A block `y` that adds a bias to each row of `x`, and applies a ReLU."""
    x, bias = te.placeholder((rows, columns), name="x"), te.placeholder((columns,), name="bias")
    y = te.compute(x.shape, lambda i, j: te.max(x[i, j] + bias[j], 0.0), name="y")
    return te.create_prim_func([x, bias, y])


def transpose(rows: int, columns: int) -> tirx.PrimFunc:
    """A block `y` that computes `y[i, j] = x[j, i]`. The sizes are those of `y`."""
    x = te.placeholder((columns, rows), name="x")
    return te.create_prim_func([x, te.compute((rows, columns), lambda i, j: x[j, i], name="y")])


def blur(rows: int, columns: int) -> tirx.PrimFunc:
    """A block `y` that takes the mean of each 3 × 3 window of `x`. The sizes are those of `y`."""
    x = te.placeholder((rows + 2, columns + 2), name="x")
    window = [(down, across) for down in range(3) for across in range(3)]
    y = te.compute((rows, columns), lambda i, j: sum(x[i + a, j + b] for a, b in window) / 9, name="y")
    return te.create_prim_func([x, y])


def row_sums(rows: int, length: int) -> tirx.PrimFunc:
    """A block `total` that adds up each row of `x`."""
    x, k = te.placeholder((rows, length), name="x"), te.reduce_axis((0, length), name="k")
    return te.create_prim_func([x, te.compute((rows,), lambda i: te.sum(x[i, k], k), name="total")])


def matmul(rows: int, columns: int, terms: int) -> tirx.PrimFunc:
    """A block `matmul` that computes `C[i, j] += A[i, k] * B[k, j]`."""
    return ir.load_json(_saved_matmul(rows, columns, terms))


@cache
def _saved_matmul(rows: int, columns: int, terms: int) -> str:
    """Parsing takes longer than simulating. It is kept as text, since a schedule may change its function."""

    @T.prim_func(s_tir=True)
    def main(
        A: T.Buffer((rows, terms), "float32"),
        B: T.Buffer((terms, columns), "float32"),
        C: T.Buffer((rows, columns), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for i, j, k in T.grid(rows, columns, terms):
            with T.sblock("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    return ir.save_json(main)


def _dense(x: te.Tensor, weight: te.Tensor, name: str) -> te.Tensor:
    k = te.reduce_axis((0, x.shape[1]), name="k")
    return te.compute((x.shape[0], weight.shape[0]), lambda n, o: te.sum(x[n, k] * weight[o, k], k), name)


def network(batch: int) -> tirx.PrimFunc:
    """The course's CNN as one function, of the images and then the weights in their usual order."""
    images = te.placeholder((batch, 1, 28, 28), name="images")
    weights = [te.placeholder(shape, name=name) for name, shape in WEIGHT_SHAPES.items()]
    filters, conv_bias, fc1_weight, fc1_bias, fc2_weight, fc2_bias = weights
    r, s = (te.reduce_axis((0, 3), name=name) for name in "rs")
    p, q = (te.reduce_axis((0, 2), name=name) for name in "pq")
    a, b = (te.reduce_axis((0, 10), name=name) for name in "ab")

    conv = te.compute(
        (batch, 32, 26, 26),
        lambda n, c, h, w: te.sum(images[n, 0, h + r, w + s] * filters[c, 0, r, s], [r, s]),
        name="conv",
    )
    relu1 = te.compute(conv.shape, lambda n, c, h, w: te.max(conv[n, c, h, w] + conv_bias[c], 0.0), "relu1")
    pool = te.compute(
        (batch, 32, 13, 13), lambda n, c, h, w: te.max(relu1[n, c, 2 * h + p, 2 * w + q], [p, q]), "pool"
    )
    flat = te.compute((batch, 5408), lambda n, k: pool[n, k // 169, k // 13 % 13, k % 13], "flatten")
    fc1 = _dense(flat, fc1_weight, "fc1")
    relu2 = te.compute(fc1.shape, lambda n, o: te.max(fc1[n, o] + fc1_bias[o], 0.0), "relu2")
    fc2 = _dense(relu2, fc2_weight, "fc2")
    scores = te.compute(fc2.shape, lambda n, o: fc2[n, o] + fc2_bias[o], "scores")
    peak = te.compute((batch,), lambda n: te.max(scores[n, a], a), "peak")
    exps = te.compute(scores.shape, lambda n, o: te.exp(scores[n, o] - peak[n]), "exps")
    total = te.compute((batch,), lambda n: te.sum(exps[n, b], b), "total")
    softmax = te.compute(scores.shape, lambda n, o: exps[n, o] / total[n], "softmax")
    return te.create_prim_func([images, *weights, softmax])
