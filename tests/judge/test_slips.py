"""The usual slips with passes, mutators, names and values. Each is run as a cell against this TVM."""

import linecache

import numpy as np
import pytest
import torch
import tvm
from tvm import relax, s_tir, te, tirx, topi
from tvm.relax import op, transform
from tvm.relax.dpl import is_op, wildcard
from tvm.script import tirx as T

from course_utils import assess
from course_utils.diagnose import slips
from course_utils.diagnose.errors import explain
from course_utils.diagnose.plain import cut
from tests.networks import module

MUTATOR = "@relax.expr_functor.mutator\nclass M(relax.PyExprMutator):\n"
KEEPS = "    def visit_call_(self, call):\n        return call\n"
RUN = "\nM(mod).visit_expr(mod['main'])"
ADD = "is_op('relax.add')(wildcard(), wildcard())"
SCHEDULE = "s = s_tir.Schedule(func); b = s.get_sblock('B'); i, r = s.get_loops(b); "


@T.prim_func(s_tir=True)
def no_init(a: T.Buffer((4, 4), "float32"), b: T.Buffer((4,), "float32")):
    for i, j in T.grid(4, 4):
        with T.sblock("sum"):
            v, w = T.axis.remap("SR", [i, j])
            b[v] = b[v] + a[v, w]


@pytest.fixture(scope="module")
def run():
    mod = module(lambda bb, x: bb.emit(op.add(x, x)), (2, 4))
    pair = module(lambda bb, x: bb.emit(relax.Tuple([x])), (2, 4))
    a, k = te.placeholder((8, 8), name="A"), te.reduce_axis((0, 8), "k")
    func = te.create_prim_func([a, te.compute((8,), lambda i: te.sum(a[i, k], axis=k), name="B")])
    names = dict(np=np, torch=torch, tvm=tvm, relax=relax, s_tir=s_tir, te=te, tirx=tirx, topi=topi, op=op)
    names |= dict(transform=transform, is_op=is_op, wildcard=wildcard, no_init=no_init, mod=mod, func=func)
    names |= dict(A=a, k=k, I=te.placeholder((8,), "int32"), x=mod["main"].params[0], lib=tirx.build(func))
    names |= dict(vm=relax.VirtualMachine(tvm.compile(pair, "llvm"), tvm.cpu()), t=tvm.runtime.empty((2, 4)))

    def cell(source):
        linecache.cache["<slip>"] = (len(source), None, source.splitlines(True), "<slip>")
        with slips.watching() as doubts:
            exec(compile(source, "<slip>", "exec"), dict(names))
        return doubts

    return cell


RAISING = [
    ("lib.get_source('asm')", "`lib.inspect_source`"),
    ("lib.imported_modules", "`lib.imports`"),
    ("lib.type_key", "`lib.kind`"),
    ("tirx.SizeVar('n', 'int64')", "`tirx.Var(name"),
    ("op.nn.dense(x, x)", "`relax.op.linear"),
    ("x.shape_", "`expr.ty.shape`"),
    ("mod['main'].ret_struct_info", "`func.ret_ty`"),
    ("tvm.target.Target('llvm').mcpu", 'attrs["mcpu"]'),
    ("transform.DynamicToStatic", "a pass that you write"),
    ("relax.call_tir(tvm.ir.GlobalVar('f'), (x,), (2, 4), dtype='float32')", "from an older TVM"),
    ("relax.call_tir(tvm.ir.GlobalVar('f'), (x,), (2, 4))", "the type of the result"),
    ("op.relu(x)", "`relax.op.nn.relu`"),
    ("op.transpose(x)", "`relax.op.permute_dims`"),
    ("te.where", "`te.if_then_else`"),
    ("transform.Sequential", "`tvm.transform.Sequential`"),
    ("transform.FuseTir", "`FuseTIR`"),
    ("tvm.contrib.hipblas", "has not been imported"),
    ("A.reshape(64)", "`topi.reshape`"),
    ("assess", "from course_utils import assess"),
    ("relax.TensorType((te.var('n'), 2))", "must be int64"),
    ("relax.TensorType(('n', 2))", "an int64 symbol"),
    ("relax.TensorType((None, 2))", "`None` in place of a size"),
    ("relax.const(torch.ones(2))", "a PyTorch tensor"),
    ("relax.const(1.0).numpy()", "`constant.value`"),
    ("torch.ones(2, requires_grad=True).numpy()", "detach()"),
    ("op.add(x, np.ones(4, 'float32'))", "`relax.const"),
    ("x @ x", "matmul"),
    ("vm['main'](t).numpy()", "result[0]"),
    ("vm['main'](tvm.runtime.empty((2, 4), 'float64'))", "was given float64"),
    ("vm['main'](tvm.runtime.empty((2,)))", "2 axes"),
    ("vm['main'](t, t)", "given 2 arguments"),
    ("vm['mian']", "no function or attribute named `mian`"),
    ("lib(t)", "takes 2 tensors"),
    ("mod['mian']", 'It has "main"'),
    ("transform.FuseOps(mod)", "`FuseOps()(module)`"),
    ("transform.FuseTIR(mod)", "`FuseTIR()(module)`"),
    ("transform.BindSymbolicVars(mod, {'n': 2})", "`BindSymbolicVars()(module)`"),
    ("transform.BindSymbolicVars({'n': 2})(mod)", 'no symbolic size "n"'),
    ("transform.ConvertLayout('NHWC')", "takes a dict"),
    ("transform.FuseOps()(mod['main'])", "called on a Relax function"),
    ("transform.FuseOps()(transform.FoldConstant())", "called on a pass"),
    ("transform.FuseOps()(None)", "called on `None`"),
    ("transform.FuseOps()()", "with no module"),
    ("tvm.transform.Sequential([transform.FuseOps])", "not the pass itself"),
    ("tvm.transform.Sequential(transform.FuseOps())", "as one list"),
    ("tvm.transform.module_pass(lambda m, c: None, opt_level=0)(mod)", "returned nothing"),
    ("is_op('add')", "begin with `relax.`"),
    ("is_op('relax.add')(wildcard, wildcard)", "`wildcard()`"),
    (f"transform.FuseOpsByPattern([{ADD}])", "has no name"),
    (f"transform.FuseOpsByPattern([('t.add', {ADD}, lambda c: True)])", "guard comes fourth"),
    (f"transform.FuseOpsByPattern([('t.add', {ADD}, {{}}, lambda c: None)])(mod)", "returned nothing"),
    (
        f"transform.MergeCompositeFunctions()(transform.FuseOpsByPattern([('a', {ADD})])(mod))",
        "which backend",
    ),
    (MUTATOR + "    def visit_call_(self, call):\n        pass" + RUN, "`visit_call_` returned nothing"),
    (MUTATOR + "    def visit_call_(self, call):\n        return self.visit_expr(call)" + RUN, "without end"),
    (MUTATOR + "    def visit_call_(self, call):\n        self.lookup_binding(call)" + RUN, "of a variable"),
    (MUTATOR + "    def visit_call_(self, call):\n        call.args[0].op" + RUN, "`lookup_binding(var)`"),
    (MUTATOR + "    def visit_call_(self, call):\n        call.args[0] = 1" + RUN, "in place"),
    (MUTATOR + "    def visit_call_(self, call):\n        self.builder" + RUN, "`builder_`"),
    (MUTATOR + "    def __init__(self, mod):\n        pass" + RUN, "super().__init__"),
    (MUTATOR + KEEPS + "M(mod).visit_expr(mod)", "the whole module"),
    (MUTATOR + KEEPS + "M(mod).visit(mod['main'])", "has no `visit`"),
    (MUTATOR + KEEPS + "M(mod['main'])", "was given a function"),
    (MUTATOR + KEEPS + "M.visit_expr(mod['main'])", "called on the class"),
    ("class M(relax.PyExprMutator):\n" + KEEPS + RUN, "`@relax.expr_functor.mutator`"),
    ("@relax.expr_functor.mutator\nclass M:\n" + KEEPS, "does not inherit"),
    ("te.compute((8,), lambda i: None)", "returned nothing"),
    ("te.compute((8,), lambda i, j: A[i, j])", "takes 2 indices"),
    ("te.compute((8,), lambda i: A[i, 0] ** 2)", "`te.power`"),
    ("te.compute((8,), lambda i: 2.0 ** (i / 2.0))", "`te.power`"),
    ("A**2", "`x * x`"),
    ("(A - A) ** 2", "`x * x`"),
    ("np.maximum(A, 0)", "holds no values"),
    ("te.compute((8,), lambda i: A[i, k].sum())", "`te.sum(term, axis=k)`"),
    ("max(A, A)", "`topi.maximum`"),
    ("A.mean(axis=1)", "divide by the count"),
    ("x.data", "holds no numbers"),
    ("relax.const('int32', 128)", "The value comes first"),
    ("relax.const('float32', np.ones(3))", "The value comes first"),
    ("relax.const(x)", "needs no `const`"),
    ("op.nn.pad(x, [(0, 0), (0, 1)])", "one flat list"),
    ("relax.BlockBuilder().normalize(op.strided_slice(x, 1, 0, 2))", "even for a single axis"),
    ("relax.Tuple([x, [x, x]])", "Spread it out"),
    ("relax.BlockBuilder().call_te_with_grad(lambda a, b: a, x, te_grad_name='g')", "they don't fit"),
    ("A[I, 0].asobject()", "used as an index"),
    ("I[0] // 2.0", "was given a float"),
    ("I[0] // 0", "constant 0"),
    ("topi.add(te.placeholder((tirx.const(3, 'int64'),)), A)", "Shapes (3,) and (8, 8)"),
    ("A.shape[0] ** 0.5", "`int(...)`"),
    ("np.sqrt(A.shape[0])", "`int(...)`"),
    ("te.power(100, I[0])", "`power` was given an integer"),
    ("tirx.build(te.create_prim_func([I, te.compute((8,), lambda i: te.rsqrt(I[i]))]))", "given an integer"),
    ("te.compute((8,), lambda i: [1, 2][i])", "Python needs a number"),
    ("te.compute((8,), lambda i: te.sum(A[i, k]))", "`axis=`"),
    ("te.compute((8,), lambda i: te.if_then_else(I[i], 1, 0))", "not a condition"),
    ("te.compute((8,), lambda i: te.if_then_else(te.all([i > 0]), 1, 0))", "one by one"),
    ("tirx.EQ(tirx.Var('n', 'int64'), I[0])", "int64 and int32"),
    ("tirx.Select(I[0] > 0, A[0, 0], 0)", "int32 and float32"),
    ("te.create_prim_func([topi.abs(A)])", "placeholder `A`"),
    ("tirx.build(te.create_prim_func([I, te.compute((8,), lambda i: (I[i] > 0) * (I[i] < 3))]))", "`te.all"),
    ("s = s_tir.Schedule(no_init); s.parallel(s.get_loops('sum')[0])", "`sum` builds on what it wrote"),
    (SCHEDULE + "s.cache_read(b, 3, 'global')", "buffer 3, and the block reads 1"),
    (SCHEDULE + "s.compute_at(b, i)", "a loop of another block"),
    (SCHEDULE + "s.split(i, [None, None])", "more than one factor"),
    (SCHEDULE + "s.split(i, [0, None])", "at least 1"),
    (SCHEDULE + "s.split(i, [None, 8 / 2])", "`//`"),
    (SCHEDULE + "s.reorder(i, i)", "same loop twice"),
    (SCHEDULE + "s.reorder([r, i])", "`sch.reorder(*loops)`"),
    (SCHEDULE + "s.rfactor(i, 0)", "runs over the output"),
    (SCHEDULE + "s.tensorize(i, 'nope')", "No intrinsic"),
    (SCHEDULE + "s.decompose_reduction(s.cache_write(b, 0, 'global'), i)", "not around its block"),
    (SCHEDULE + "i.extent", "`sch.get(handle)`"),
    ("relax.analysis.free_vars(mod)", "needs one of TVM's expressions, and was given a module"),
    ("relax.BlockBuilder().normalize(op.reshape(x, (3, 3)))", "shape (2, 4), which has 8 elements"),
]


@pytest.mark.parametrize(("source", "words"), RAISING, ids=range(len(RAISING)))
def test_the_cause_is_named_in_plain_words(run, source, words):
    with pytest.raises(Exception) as caught:
        run(source)
    finding = explain(caught.value)
    assert words in f"{finding.message} {finding.advice}", str(caught.value)[-400:]
    assert finding.where.startswith("line ")
    assert not any(raw in finding.message for raw in ("Check failed", "Mismatched", "T.int64", "Error"))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (MUTATOR + KEEPS.replace("call_", "call") + RUN, "must be named `visit_call_`"),
        (MUTATOR + KEEPS.replace("call_", "constant_") + RUN, "must be named `visit_generic_const_`"),
        ("te.compute((8,), lambda i: A[i, 0] if I[i] == 1 else A[i, 1])", "`if` on `==`"),
        ("te.compute((8,), lambda i: A[i, 0] if i + 1 != 3 else A[i, 1])", "`if` on `!=`"),
        ("te.compute((8,), lambda i: te.sum(A[i, k] if k == 0 else A[i, 1], axis=k))", "`if` on `==`"),
        ("te.compute((8,), lambda i: (I[i] > 0) * (I[i] < 3))", "Conditions were multiplied"),
        (MUTATOR + KEEPS + KEEPS.replace("call_", "call") + RUN, ""),
        ("te.compute((8,), lambda i: A[i, 0] if A.shape[0] == 8 and te.var('n') == 1 else A[i, 1])", ""),
        ("te.compute((8,), lambda i: te.if_then_else(I[i] == i, A[i, 0], (I[i] > 0) * A[i, 1]))", ""),
    ],
)
def test_a_silent_slip_is_noted_and_its_right_twin_is_not(run, source, words):
    assert [words in doubt.message for doubt in run(source)] == [True] * bool(words)


def test_a_doubt_leads_the_report_of_a_wrong_answer_and_costs_a_right_one_nothing():
    def wrong(x):
        return te.compute(x.shape, lambda *i: x[i] if x[i] == te.abs(x[i]) else 0.0 * x[i])

    def right(x):
        return te.compute(x.shape, lambda *i: x[i] if x[i] == 1 else te.max(x[i], 0.0))

    first = assess("relu", wrong).findings[0]
    assert first.code == "python-condition" and "x[i] == te.abs" in first.where
    report = assess("relu", right)
    assert report.passed and not report.findings


def test_a_long_line_is_cut_between_words():
    assert (
        cut("return te.compute(shape, lambda first, second: first)", 42)
        == "return te.compute(shape, lambda first, …"
    )
    assert cut("topi.nn.convolution(data)", 12) == "topi.nn …"
    assert cut("short", 5) == "short"
