"""Small programs for the GPU tests, and ways to schedule them."""

import numpy as np
import torch
from tvm import relax, s_tir, te


def schedule(*tensors):
    return s_tir.Schedule(te.create_prim_func(list(tensors)))


def arrays(*shapes):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


def matmul(m=64, n=64, depth=64):
    a, b = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")
    return schedule(a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C"))


def spread(sch, block, threads=64, loops=None, blocks="blockIdx.x"):
    """One thread for each element of the block's first loops."""
    outer, inner = sch.split(sch.fuse(*sch.get_loops(sch.get_sblock(block))[:loops]), [None, threads])
    sch.bind(outer, blocks)
    sch.bind(inner, "threadIdx.x")
    return sch


def fetch(sch, block, threads, lanes=1):
    """Shares a copying block's last two loops out over the threads: (y, x)."""
    _, y, x, vector = sch.split(sch.fuse(*sch.get_loops(block)[-2:]), [None, *threads, lanes])
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    if lanes > 1:
        sch.vectorize(vector)


def tiled(
    sch,
    threads=(8, 8),
    each=(4, 4),
    step=8,
    scope="shared",
    fetchers=None,
    lanes=1,
    virtual=1,
    padding=0,
    unroll=False,
    registers=True,
    decompose=True,
):
    """The textbook matmul. `scope=None` stages nothing, and `fetchers=()` leaves the copies unbound."""
    block = sch.get_sblock("C")
    sums = sch.cache_write(block, 0, "local") if registers else None
    i, j, k = sch.get_loops(block)
    i0, iv, i1, i2 = sch.split(i, [None, virtual, threads[0], each[0]])
    j0, j1, j2 = sch.split(j, [None, threads[1], each[1]])
    k0, k1 = sch.split(k, [None, step])
    sch.reorder(i0, j0, iv, i1, j1, k0, k1, i2, j2)
    for loop, axis in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x")):
        sch.bind(loop, axis)
    if virtual > 1:
        sch.bind(iv, "vthread.x")
    if registers:
        sch.reverse_compute_at(sums, j1)
    for operand in (0, 1) if scope else ():
        copy = sch.cache_read(block, operand, scope)
        sch.compute_at(copy, k0, preserve_unit_loops=True)
        if fetchers != ():
            fetch(sch, copy, fetchers or threads, lanes)
        if padding:
            sch.storage_align(copy, 0, 0, 32, padding)
    if unroll:
        sch.unroll(i2)
        sch.unroll(j2)
    if decompose:
        sch.decompose_reduction(block, k0)
    return sch


def transpose(size=64):
    a = te.placeholder((size, size), name="A")
    return schedule(a, te.compute((size, size), lambda i, j: a[j, i], name="B"))


def staged_transpose(sch, padding=0):
    block = sch.get_sblock("B")
    i, j = sch.get_loops(block)
    i0, i1, i2 = sch.split(i, [None, 4, 8])
    j0, j1 = sch.split(j, [None, 32])
    sch.reorder(i0, j0, i1, i2, j1)
    for loop, axis in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (i2, "threadIdx.y"), (j1, "threadIdx.x")):
        sch.bind(loop, axis)
    copy = sch.cache_read(block, 0, "shared")
    sch.compute_at(copy, j0)
    fetch(sch, copy, (8, 32))
    if padding:
        sch.storage_align(copy, 0, 0, 32, padding)
    return sch


def row_sums(rows=6, columns=100):
    a, k = te.placeholder((rows, columns), name="A"), te.reduce_axis((0, columns), "k")
    return schedule(a, te.compute((rows,), lambda i: te.sum(a[i, k], k), name="B"))


def across_threads(sch, threads=32, block="B"):
    *outer, k = sch.get_loops(sch.get_sblock(block))
    rest, inner = sch.split(k, [None, threads])
    sch.reorder(inner, rest)
    sch.bind(sch.fuse(*outer), "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


def factored(sch, threads=16):
    """Two kernels, with the partial sums in global memory between them."""
    _, inner = sch.split(sch.get_loops(sch.get_sblock("B"))[1], [None, threads])
    i, rest, inner = sch.get_loops(sch.rfactor(inner, 1))
    sch.reorder(inner, rest)
    sch.bind(i, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return spread(sch, "B", 4, loops=1)


def blur(size=100, reach=2):
    a, k = te.placeholder((size + 2 * reach,), name="A"), te.reduce_axis((0, 2 * reach + 1), "k")
    return schedule(a, te.compute((size,), lambda i: te.sum(a[i + k], k), name="B"))


def staged_blur(sch, threads=32, split_the_copy=True):
    block = sch.get_sblock("B")
    spread(sch, "B", threads, loops=1)
    copy = sch.cache_read(block, 0, "shared")
    sch.compute_at(copy, sch.get_loops(block)[0])
    loop = sch.get_loops(copy)[-1]
    sch.bind(sch.split(loop, [None, threads])[1] if split_the_copy else loop, "threadIdx.x")
    return sch


def network(scheduled=True):
    """A Relax module with constants, a view, math calls and reductions; its input; and PyTorch's result."""
    x, kernel, dense = arrays((2, 1, 8, 8), (3, 1, 3, 3), (48, 5))
    op, builder = relax.op, relax.BlockBuilder()
    images = relax.Var("images", relax.TensorType(x.shape, "float32"))
    with builder.function("main", [images]):
        with builder.dataflow():
            y = op.nn.max_pool2d(
                op.tanh(op.nn.conv2d(images, relax.const(kernel), padding=1)), (2, 2), (2, 2)
            )
            y = builder.emit_output(op.nn.softmax(op.matmul(op.reshape(y, (2, 48)), relax.const(dense))))
        builder.emit_func_output(y)
    sch = s_tir.Schedule(relax.transform.LegalizeOps()(builder.get()))
    for name in ("conv2d", "tir_tanh", "max_pool2d", "matmul", "softmax") if scheduled else ():
        sch.work_on(name)
        for block in sch.get_child_blocks(sch.get_sblock("root")):
            spatial = sum(axis.iter_type == 0 for axis in sch.get(block).iter_vars)
            spread(sch, sch.get(block).name_hint, 32, spatial)
    hidden = torch.max_pool2d(torch.conv2d(torch.tensor(x), torch.tensor(kernel), padding=1).tanh(), 2)
    return sch.mod, x, (hidden.flatten(1) @ torch.tensor(dense)).softmax(1).numpy()
