"""Ordinary operators as dlight, TVM's own scheduler, lays them out for a GPU; and PyTorch's results."""

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from tvm import relax
from tvm.s_tir import dlight

op, nn = relax.op, relax.op.nn


def _rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-5)


#: The operator in Relax and in PyTorch, and then the shapes of its inputs for each trial.
OPERATORS = {
    "matmul": (
        op.matmul,
        torch.matmul,
        [(33, 47), (47, 29)],
        [(64, 64), (64, 128)],
        [(3, 17, 20), (3, 20, 9)],
    ),
    "gemv": (op.matmul, torch.matmul, [(1, 300), (300, 70)], [(70, 300), (300,)], [(1, 256), (256, 128)]),
    "linear": (op.linear, F.linear, [(1, 250), (37, 250)], [(1, 512), (64, 512)], [(5, 33), (18, 33), (18,)]),
    "row sums": (lambda x: op.sum(x, -1), lambda x: x.sum(-1), [(7, 1000)], [(4, 4096)], [(3, 5, 31)]),
    "column sums": (lambda x: op.sum(x, 0), lambda x: x.sum(0), [(301, 19)], [(64, 64)]),
    "sum of all": (op.sum, torch.sum, [(1031,)], [(17, 33)]),
    "max": (lambda x: op.max(x, 1), lambda x: x.amax(1), [(5, 333)], [(3, 70, 9)]),
    "mean": (lambda x: op.mean(x, [2, 3]), lambda x: x.mean((2, 3)), [(2, 5, 7, 7)]),
    "variance": (lambda x: op.variance(x, 1), lambda x: x.var(1, correction=0), [(6, 129)]),
    "argmax": (lambda x: op.argmax(x, 1), lambda x: x.argmax(1), [(5, 77)]),
    "softmax": (nn.softmax, lambda x: x.softmax(-1), [(5, 301)], [(2, 3, 64)], [(1, 10)]),
    "softmax of columns": (lambda x: nn.softmax(x, 0), lambda x: x.softmax(0), [(37, 5)]),
    "log softmax": (nn.log_softmax, lambda x: x.log_softmax(-1), [(3, 130)]),
    "layer norm": (
        lambda x, w, b: nn.layer_norm(x, w, b, -1),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [(5, 97), (97,), (97,)],
        [(2, 3, 512), (512,), (512,)],
    ),
    "rms norm": (nn.rms_norm, _rms_norm, [(5, 97), (97,)], [(1, 3, 576), (576,)]),
    "group norm": (
        lambda x, w, b: nn.group_norm(x, w, b, 2, 1, [2, 3]),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        [(2, 6, 5, 7), (6,), (6,)],
    ),
    "transpose": (op.permute_dims, lambda x: x.T, [(37, 53)], [(64, 128)]),
    "channels last": (
        lambda x: op.permute_dims(x, [0, 2, 3, 1]),
        lambda x: x.permute(0, 2, 3, 1),
        [(2, 5, 7, 9)],
    ),
    "conv": (
        lambda x, w: nn.conv2d(x, w, 2, 1),
        lambda x, w: F.conv2d(x, w, None, 2, 1),
        [(2, 3, 11, 13), (5, 3, 3, 3)],
    ),
    "pointwise conv": (nn.conv2d, F.conv2d, [(1, 12, 7, 7), (10, 12, 1, 1)]),
    "depthwise conv": (
        lambda x, w: nn.conv2d(x, w, padding=1, groups=6),
        lambda x, w: F.conv2d(x, w, padding=1, groups=6),
        [(1, 6, 9, 9), (6, 1, 3, 3)],
    ),
    "max pool": (lambda x: nn.max_pool2d(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1), [(2, 3, 11, 13)]),
    "average pool": (lambda x: nn.avg_pool2d(x, 2, 2), lambda x: F.avg_pool2d(x, 2), [(2, 3, 10, 14)]),
    "gelu": (lambda x, b: nn.gelu(x + b), lambda x, b: F.gelu(x + b), [(7, 45), (45,)]),
    "gate": (lambda x, y: nn.silu(x) * op.tanh(y), lambda x, y: F.silu(x) * y.tanh(), [(3, 333), (3, 333)]),
    "concat": (lambda x, y: op.concat([x, y], 1), lambda x, y: torch.cat([x, y], 1), [(3, 17), (3, 30)]),
    "dense and relu": (
        lambda x, w, b: nn.relu(op.matmul(x, w) + b),
        lambda x, w, b: (x @ w + b).relu(),
        [(9, 50), (50, 21), (21,)],
        [(1, 130), (130, 21), (21,)],
    ),
    "attention": (
        lambda q, k, v: op.matmul(nn.softmax(op.matmul(q, k)), v),
        lambda q, k, v: (q @ k).softmax(-1) @ v,
        [(2, 5, 8), (2, 8, 11), (2, 11, 8)],
    ),
}
TRIALS = [(name, shapes) for name, (_, _, *trials) in OPERATORS.items() for shapes in trials]


def scheduled(name, shapes):
    """The module, its inputs and the right result."""
    in_relax, in_torch, *_ = OPERATORS[name]
    rng, builder = np.random.default_rng(0), relax.BlockBuilder()
    inputs = [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
    params = [relax.Var(f"x{n}", relax.TensorType(shape, "float32")) for n, shape in enumerate(shapes)]
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(in_relax(*params))
        builder.emit_func_output(result)
    rules = (dlight.gpu.Matmul, dlight.gpu.GEMV, dlight.gpu.Reduction, dlight.gpu.Transpose)
    rules += (dlight.gpu.GeneralReduction, dlight.gpu.Fallback)
    with tvm.target.Target("webgpu"):
        module = relax.get_pipeline("zero")(builder.get())
        module = dlight.ApplyDefaultSchedule(*(rule() for rule in rules))(module)
    return module, inputs, in_torch(*map(torch.tensor, inputs)).numpy()
