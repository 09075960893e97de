"""Each rule is held to an error that this TVM really raises."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm
from tvm import relax, s_tir, te, topi
from tvm.script import tirx as T

from course_utils.diagnose.errors import explain
from course_utils.diagnose.names import RENAMED
from course_utils.lessons.schedule.helpers import conv2d
from tests.networks import module

x = te.placeholder((4, 6))
k = te.reduce_axis((0, 6), "k")


def row(rule):
    return te.compute((4,), rule)


def emit(function, *args):
    return module(lambda bb, value: bb.emit_te(function, value, *args), (4, 6))


def emitted(operator):
    return module(lambda bb, value: bb.emit(operator(value)), (4, 6))


def machine(mod):
    return relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())


def scheduled(steps):
    sch = s_tir.Schedule(conv2d())
    steps(sch, sch.get_loops("conv2d_nchw"))


def no_func_output():
    with relax.BlockBuilder().function("main", []):
        pass


def output_outside():
    bb, value = relax.BlockBuilder(), relax.Var("x", relax.TensorType((1,), "float32"))
    with bb.function("main", [value]):
        bb.emit_output(value)


def helper_named_main(bb, value):
    callee = bb.add_func(te.create_prim_func([x, topi.nn.relu(x)]), "helper")
    return bb.emit(relax.call_tir(callee, [value], value.ty))


def without_s_tir():
    @T.prim_func
    def f(a: T.Buffer((4,), "float32")):
        with T.sblock("a"):
            a[0] = 1.0


def old_block():
    @T.prim_func(s_tir=True)
    def f(a: T.Buffer((4,), "float32")):
        with T.block("a"):
            a[0] = 1.0


def unknown_name():
    @T.prim_func(s_tir=True)
    def f(a: T.Buffer((4,), "float32")):
        a[0] = b[0]  # noqa: F821


def twice():
    for _ in range(2):
        tvm.register_global_func("test.twice", print)


def unregistered(bb, value):
    return bb.emit(relax.call_dps_packed("no.such", [value], value.ty))


MISTAKES = [
    ("missing-func-output", no_func_output),
    ("output-outside-dataflow", output_outside),
    ("dense-inner-size", lambda: topi.nn.dense(x, te.placeholder((3, 5)))),
    ("dense-rank", lambda: topi.nn.dense(te.placeholder((1, 2, 3, 4)), x)),
    ("broadcast", lambda: topi.add(x, te.placeholder((4,)))),
    ("index-count", lambda: row(lambda i: x[i] + 1)),
    ("python-condition", lambda: row(lambda i: max(x[i, 0], 0))),
    ("reduce-axis-range", lambda: te.reduce_axis(6)),
    ("whole-tensor", lambda: row(lambda i: te.max(x, 0))),
    ("duplicate-main", lambda: machine(module(helper_named_main, (4, 6)))),
    ("integer-division", lambda: row(lambda i: x[i / 2, 0])),
    ("numpy-on-expression", lambda: row(lambda i: np.exp(x[i, 0]))),
    ("numpy-on-expression", lambda: row(lambda i: math.exp(x[i, 0]))),
    ("unbound-variable", lambda: tvm.compile(te.create_prim_func([x, row(lambda i: x[i, k])]))),
    ("array-in-emit-te", lambda: emit(topi.add, np.ones(6, "float32"))),
    ("call-not-emitted", lambda: module(lambda bb, v: bb.emit_te(topi.abs, relax.op.abs(v)), (1,))),
    ("prim-func-not-added", lambda: module(lambda bb, v: bb.emit(relax.call_tir(conv2d(), [v], v.ty)), (1,))),
    ("relax-value-in-te", lambda: module(lambda bb, v: topi.add(v, v), (1,))),
    ("prim-func-in-emit-te", lambda: emit(conv2d())),
    ("split-factors", lambda: scheduled(lambda s, loops: s.split(loops[1], 8))),
    ("slice-in-compute", lambda: row(lambda i: x[i, 0:2] * 2)),
    ("func-output-inside-dataflow", lambda: module(lambda bb, v: bb.emit_func_output(v), (1,), False)),
    ("array-in-call", lambda: module(lambda bb, v: relax.call_dps_packed("f", [v, np.ones(2)], v.ty), (1,))),
    (
        "function-for-name",
        lambda: module(lambda bb, v: relax.call_dps_packed(tvm.runtime.convert(print), [v], v.ty), (1,)),
    ),
    ("no-tensor-returned", lambda: emit(lambda value: None)),
    ("relax-value-in-te", lambda: module(lambda bb, value: topi.nn.relu(value), (4, 6))),
    ("pool-argument", lambda: topi.nn.pool2d(te.placeholder((1, 1, 4, 4)), 2, 2, 1, 0, "max")),
    ("stale-handle", lambda: scheduled(lambda s, loops: (s.split(loops[0], [2, 2]), s.unroll(loops[0])))),
    (
        "inline-output",
        lambda: s_tir.Schedule(te.create_prim_func([x, topi.nn.relu(x)])).compute_inline("compute"),
    ),
    (
        "decompose-too-deep",
        lambda: scheduled(lambda s, loops: s.decompose_reduction("conv2d_nchw", loops[6])),
    ),
    (
        "reorder-not-one-nest",
        lambda: scheduled(lambda s, loops: s.reorder(loops[0], s.get_loops("pad_temp")[0])),
    ),
    ("registered-twice", twice),
    ("not-registered", lambda: machine(module(unregistered, (1,)))),
    ("input-shape", lambda: machine(emit(topi.nn.relu))["main"](tvm.runtime.empty((3, 6)))),
    ("tvm-tensor-in-torch", lambda: torch.relu(tvm.runtime.empty((1,)))),
    ("old-api", lambda: tvm.target.Target("llvm -mcpu=skylake")),
    ("old-api", lambda: relax.Var("x", (1, 2), None)),
    ("old-api", without_s_tir),
    ("old-api", old_block),
    ("undefined-name", unknown_name),
    ("no-such-axis", lambda: emitted(lambda v: relax.op.sum(v, [2]))),
    ("no-such-axis", lambda: topi.transpose(x, (0, 2))),
    ("axis-twice", lambda: emitted(lambda v: relax.op.expand_dims(v, [1, 1]))),
    ("axis-twice", lambda: topi.transpose(x, (1, 1))),
    ("axis-count", lambda: topi.transpose(x, (0,))),
    ("no-such-item", lambda: emitted(lambda v: relax.op.nn.relu(v).args[1])),
    ("reshape-size", lambda: emitted(lambda v: relax.op.reshape(v, (5, 5)))),
    ("dense-inner-size", lambda: emitted(lambda v: relax.op.matmul(v, v))),
    ("kernel-too-large", lambda: topi.nn.conv2d(*(te.placeholder((1, 1, n, n)) for n in (2, 5)), 1, 0, 1)),
    ("labels-not-integers", lambda: emitted(lambda v: relax.op.nn.nll_loss(v, relax.op.sum(v, [1])))),
    ("constant-range", lambda: tvm.tirx.const(256, "uint8")),
    ("number-wanted", lambda: emitted(lambda v: relax.op.clip(v, relax.const(0.0), 1.0))),
    ("no-such-dtype", lambda: tvm.tirx.Var("int64", "batch")),
    ("no-such-layout", lambda: s_tir.sbijective_layout("OIHW", "OIHW16c")),
    ("target-key", lambda: tvm.target.Target("x86_64-linux-gnu")),
    ("nothing-to-fuse", lambda: scheduled(lambda sch, loops: sch.fuse())),
    ("no-kernel-to-build", lambda: tvm.tirx.build(tvm.target.Target("llvm"), conv2d())),
]


@pytest.mark.parametrize(("code", "mistake"), MISTAKES, ids=[code for code, _ in MISTAKES])
def test_the_cause_and_the_line_are_named(code, mistake):
    with pytest.raises(Exception) as caught:
        mistake()
    finding = explain(caught.value)
    assert finding.code == code, str(caught.value)[-400:]
    assert finding.where.startswith("line ") and len(str(finding).splitlines()) <= 3


@pytest.mark.parametrize("old", [e.old for e in RENAMED if e.old.startswith(("tvm.", "relax.", "te.", "T."))])
def test_every_old_name_is_really_gone_and_recognised(old):
    with pytest.raises((AttributeError, ImportError)) as caught:
        eval(old)
    assert explain(caught.value).code == "old-api"


def test_where_no_rule_fits_the_error_is_reported_as_it_is():
    finding = explain(KeyError("fc3_weight"))
    assert (finding.message, finding.advice) == ("KeyError: 'fc3_weight'", "")


def test_the_page_of_names_lists_what_the_notebook_knows():
    page = (Path(__file__).parents[2] / "docs/course/tvm-names.md").read_text(encoding="utf-8")
    assert [entry.old for entry in RENAMED if f"| `{entry.old}` | {entry.new} |" not in page] == []
