"""The CNN and its convolution's schedule, with a knob for each way of getting them right or wrong."""

import itertools

import torch
import torch.nn.functional as F
import tvm
from tvm import relax, te, topi

_names = (f"test.function_{number}" for number in itertools.count())


def register(function):
    name = next(_names)
    tvm.register_global_func(name, function)
    return name


def pool(x, kind="max", stride=(2, 2), dilation=(1, 1), padding=(0, 0, 0, 0)):
    return topi.nn.pool2d(x, (2, 2), stride, dilation, padding, kind)


def hand_conv(x, w, read=lambda x, w, n, o, c, i, j, r, s: x[n, c, i + r, j + s] * w[o, c, r, s]):
    c, r, s = (te.reduce_axis((0, size)) for size in w.shape[1:])
    shape = (x.shape[0], w.shape[0], 26, 26)
    return te.compute(shape, lambda n, o, i, j: te.sum(read(x, w, n, o, c, i, j, r, s), axis=[c, r, s]))


#: step -> (tensor expression, the weight that it takes)
STEPS = {
    "conv": (lambda x, w: topi.nn.conv2d(x, w, 1, 0, 1), "conv_weight"),
    "conv_bias": (lambda x, b: topi.add(x, topi.reshape(b, (1, 32, 1, 1))), "conv_bias"),
    "relu1": (topi.nn.relu, None),
    "pool": (pool, None),
    "flatten": (topi.nn.flatten, None),
    "fc1": (topi.nn.dense, "fc1_weight"),
    "fc1_bias": (topi.add, "fc1_bias"),
    "relu2": (topi.nn.relu, None),
    "fc2": (topi.nn.dense, "fc2_weight"),
    "fc2_bias": (topi.add, "fc2_bias"),
    "softmax": (topi.nn.softmax, None),
}


def module(body, shape, emit_output=True):
    bb = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType(shape, "float32"))
    with bb.function("main", [x]):
        with bb.dataflow():
            y = body(bb, x)
            y = bb.emit_output(y) if emit_output else y
        bb.emit_func_output(y)
    return bb.get()


def cnn(group=1, order=tuple(STEPS), first=None, emit_output=True, batch=None, **changed):
    """`group` steps share each `emit_te`. A step changed to None is left out; `first` emits what precedes
    them."""

    def build(weights, batch_size):
        steps = [(changed.get(name, STEPS[name][0]), STEPS[name][1]) for name in order]
        steps = [step for step in steps if step[0]]

        def body(bb, y):
            y = first(bb, y, weights) if first else y
            for start in range(0, len(steps), group):
                part = steps[start : start + group]

                def layers(y, *params, part=part):
                    params = iter(params)
                    for function, weight in part:
                        y = function(y, next(params)) if weight else function(y)
                    return y

                y = bb.emit_te(layers, y, *(relax.const(weights[weight]) for _, weight in part if weight))
            return y

        return module(body, (batch or batch_size, 1, 28, 28), emit_output)

    return build


def torch_conv(x, w, out):
    torch.from_dlpack(out).copy_(F.conv2d(torch.from_dlpack(x), torch.from_dlpack(w)))


def extern_cnn(
    function=torch_conv, bias=None, call=relax.call_dps_packed, batch=None, use=lambda y, x: y, **changed
):
    """`function` may be a name. With `bias`, the shape to give it, the function gets the bias too."""

    def first(bb, x, weights):
        args = [x, relax.const(weights["conv_weight"])]
        args += [relax.const(weights["conv_bias"].reshape(bias))] if bias else []
        name = register(function) if callable(function) else function
        out = relax.TensorType((batch or x.ty.shape[0], 32, 26, 26), "float32")
        return use(bb.emit(call(name, args, out)), x)

    return cnn(first=first, **{"conv": None, **({"conv_bias": None} if bias else {}), **changed})


def conv_schedule(tile=(2, 4, 2, 2), inline=True, reduction_last=False, lanes="vectorize", decompose="last"):
    def schedule(sch):
        block = sch.get_sblock("conv2d_nchw")
        if inline:
            sch.compute_inline(sch.get_sblock("pad_temp"))
        *spatial, rc, ry, rx = sch.get_loops(block)
        outer, inner = zip(
            *(sch.split(a, [None, size]) for a, size in zip(spatial, tile, strict=True)), strict=True
        )
        sch.reorder(*outer, *((*inner, rc, ry, rx) if reduction_last else (rc, ry, rx, *inner)))
        tiles, rows, lane = sch.fuse(*outer), sch.fuse(*inner[:2]), sch.fuse(*inner[2:])
        if decompose == "first":
            sch.decompose_reduction(block, rc)
        sch.parallel(tiles)
        sch.unroll(rows)
        getattr(sch, lanes)(lane)
        if decompose == "last":
            sch.decompose_reduction(block, rc)

    return schedule
