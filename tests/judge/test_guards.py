"""Kernels lose their assertions only where none can fail."""

import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi
from tvm.script import tirx as T

from course_utils.ir.read_module import as_module
from course_utils.judge import guards
from course_utils.judge.messages import Artefact
from course_utils.judge.worker import Worker
from tests.networks import module

X = np.ones((4, 6), np.float32)


def doubling(*shape, dtype="float32"):
    x = te.placeholder(shape, dtype, name="x")
    return te.create_prim_func([x, topi.add(x, x)])


def calling(kernel):
    def body(bb, x):
        callee = bb.add_func(kernel.without_attr("global_symbol"), "kernel")
        return bb.emit(relax.call_tir(callee, (x,), relax.TensorType((4, 6), "float32")))

    return module(body, (4, 6))


def calling_directly(kernel):
    """Nothing but the kernel's guards stands between it and arguments of the wrong type."""
    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 6), "float32"))
    unknown = tvm.ir.GlobalVar("kernel")
    relax.expr._update_type(unknown, relax.FuncType.opaque_func())
    with bb.function("main", [x], pure=False):
        bb.emit(unknown(x, x))
        bb.emit_func_output(x)
    built = bb.get()
    built[unknown] = kernel.without_attr("global_symbol")
    return built


@T.prim_func(s_tir=True)
def asserting(x: T.Buffer((4, 6), "float32"), y: T.Buffer((4, 6), "float32")):
    assert x[0, 0] < T.float32(0), "the learner's own"
    with T.sblock("y"):
        y[0, 0] = x[0, 0] * T.float32(2)


@T.prim_func(s_tir=True)
def offset(a: T.handle, y: T.Buffer((4, 6), "float32")):
    x = T.match_buffer(a, (4, 6), "float32", elem_offset=2)
    with T.sblock("y"):
        y[0, 0] = x[0, 0] * T.float32(2)


def loaded(built):
    worker = Worker(None)
    worker.load(Artefact(module=tvm.ir.save_json(as_module(built))), "", None, None)
    return worker


@pytest.mark.parametrize("built", [doubling(4, 6), calling(doubling(4, 6))], ids=["kernel", "graph"])
def test_what_fits_runs_without_guards(built, monkeypatch):
    made, build = [], guards.build
    monkeypatch.setattr(guards, "build", lambda *arguments: made.append(build(*arguments)) or made[-1])
    np.testing.assert_array_equal(loaded(built).run((X,), (X.shape,), False).arrays[0], 2 * X)
    (code,) = made[0].mod._collect_from_import_tree(lambda part: part.kind == "llvm")
    assert "Mismatched" not in code.inspect_source("ll")


@pytest.mark.parametrize(
    ("built", "words"),
    [
        (doubling(5, 6), r"x\.shape\[0\]"),
        (doubling(4, 6, dtype="int32"), r"x\.dtype"),
        (doubling(*[tirx.Var("n", "int64")] * 2), r"x\.shape\[1\]"),
        (asserting, "the learner's own"),
        (offset, "byte_offset"),
        (calling(asserting), "the learner's own"),
        (calling(offset), "byte_offset"),
        (calling(doubling(*[tirx.Var("n", "int64")] * 2)), r"x\.shape\[1\]"),
        (calling_directly(doubling(5, 6)), r"x\.shape\[0\]"),
    ],
    ids=range(9),
)
def test_what_does_not_fit_is_still_refused(built, words):
    with pytest.raises(Exception, match=words):
        loaded(built).run((X,), (X.shape,), False)


def test_inputs_are_held_to_the_kernel_at_every_run():
    worker = loaded(doubling(4, 6))
    worker.run((X,), (X.shape,), False)
    with pytest.raises(ValueError, match=r"x\.shape\[0\]"):
        worker.run((X[:2],), (X.shape,), False)
