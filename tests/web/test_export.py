import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, tirx, topi

from course_utils import web
from course_utils.timing import run as run_here
from course_utils.web import exporting, link
from course_utils.web.folder import write_files

RNG = np.random.default_rng(0)
ONE = {"targets": [web.PLAIN]}


def elementwise(rule, size=8, dtype="float32"):
    x = te.placeholder((size,), dtype, name="x")
    return te.create_prim_func([x, te.compute(x.shape, lambda i: rule(x[i]), "y")])


def graph(body, *types, builder=None, name="main"):
    builder = builder or relax.BlockBuilder()
    params = [relax.Var(label, kind) for label, kind in zip("xyz", types, strict=False)]
    with builder.function(name, params):
        with builder.dataflow():
            output = builder.emit_output(body(builder, *params))
        builder.emit_func_output(output)
    return builder.get()


def floats(*shape):
    return relax.TensorType(shape, "float32")


def test_a_graph_gives_the_same_numbers_at_each_stage_of_lowering(tmp_path, opened):
    weight = RNG.standard_normal((6, 6), "float32")

    def body(builder, x, pair):
        y = first = builder.emit(relax.op.matmul(x, relax.const(weight)))
        for _ in range(3):  # Places are used again, while `first` must last.
            y = builder.emit(relax.op.tanh(y + pair[0]))
        left, right = (builder.emit(relax.op.split(y + first, 2, axis=1))[n] for n in (0, 1))
        return relax.Tuple([relax.op.reshape(left * right, (6,)), relax.Tuple([pair[1] + pair[1], first])])

    module = graph(body, floats(2, 6), relax.TupleType([floats(6), relax.TensorType((2,), "int64")]))
    t = relax.transform
    fused = tvm.transform.Sequential([t.LegalizeOps(), t.AnnotateTIROpPattern(), t.FuseOps()])(module)
    late = [t.FuseTIR(), t.ToNonDataflow(), t.RemovePurityChecking(), t.CallTIRRewrite()]
    late += [t.StaticPlanBlockMemory(), t.KillAfterLastUse()]
    stages = {"plain": module, "fused": fused, "planned": tvm.transform.Sequential(late)(fused)}
    run = opened(web.export(stages, tmp_path, **ONE))

    x, bias = RNG.standard_normal((2, 6), "float32"), RNG.standard_normal(6, "float32")
    y = np.tanh(np.tanh(np.tanh(x @ weight + bias) + bias) + bias) + x @ weight
    for name in stages:
        product, (doubled, first) = run(name, x, bias, [-3, 2**40])
        np.testing.assert_allclose(product, (y[:, :3] * y[:, 3:]).ravel(), atol=1e-4)
        np.testing.assert_allclose(first, (x @ weight).ravel(), atol=1e-5)
        assert doubled.tolist() == [-6, 2**41]


def test_functions_share_held_tensors_and_what_is_written_in_place(tmp_path, opened, monkeypatch):
    source = """
@T.prim_func(private=True, s_tir=True)
def add_to(total: T.Buffer((40,), "float32"), x: T.Buffer((40,), "float32")):
    for i in T.parallel(40):
        total[i] = total[i] + x[i]
"""
    builder, state = relax.BlockBuilder(), relax.TupleType([floats(40), floats(40)])
    kernel = builder.add_func(tvm.script.from_source(source), "add_to")
    add = lambda _, x, y: relax.call_tir_inplace(kernel, [y[0], x], 0, floats(40))  # noqa: E731
    graph(add, floats(40), state, builder=builder, name="add")
    module = graph(lambda _, x, y: y[0] * y[1] + x, floats(), state, builder=builder, name="read")
    scale = np.arange(40, dtype="float32")
    monkeypatch.setattr(exporting, "CHUNK", 48)
    run = opened(web.export(module, tmp_path, held={"y": {"total": 0 * scale, "scale": scale}}))

    run("add", scale), run("add", np.ones(40))
    np.testing.assert_array_equal(run("read", 2), (scale + 1) * scale + 2)
    seen = run.page.evaluate("""async () => {
      const seen = [], fresh = await Loopcraft.load("model.js", {onProgress: (...both) => seen.push(both)});
      const steps = fresh.steps("read", [5]);
      return [seen, fresh.relaxed, steps.next().done, steps.next().done, steps.next().value[39]];
    }""")
    assert seen == [[[48 * n, 192] for n in range(5)], True, False, False, 5]  # The zeros take no bytes.
    with pytest.raises(Exception, match="x takes a flat array of 40 numbers, not 3"):
        run("add", [1, 2, 3])
    with pytest.raises(Exception, match="There is no function main. Choose from: add, read"):
        run("main")
    next(tmp_path.glob("weights-*")).unlink()
    with pytest.raises(Exception, match=r"The file weights-\w+.js is missing"):
        run.page.evaluate("Loopcraft.load('model.js')")


def test_a_schedule_with_a_large_workspace_runs_from_the_plain_page(tmp_path, visit):
    x = te.placeholder((4,), name="x")
    wide = te.compute((1 << 20, 4), lambda i, j: x[j] * (i % 2).astype("float32"), "wide")
    k = te.reduce_axis((0, 1 << 20))
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute((4,), lambda j: te.sum(wide[k, j], k), "y")]))
    sch.parallel(sch.get_loops("wide")[0])
    sch.vectorize(sch.get_loops("wide")[1])
    page = visit(web.export(sch, tmp_path, title="<b>Mine</b>", **ONE))
    page.get_by_label("x (float32, 4)").fill("1, 0.5")
    page.keyboard.press("Enter")
    assert page.inner_text("output").startswith("524288, 262144, 524288, 262144")
    assert page.inner_text("h1") == "<b>Mine</b>"


UNARY = "acos acosh asin asinh atan atanh ceil cos cosh erf exp exp10 exp2 floor log log10 log1p log2"
UNARY += " nearbyint round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
BINARY = "atan2 copysign hypot nextafter pow"


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.whole_lessons)])
def test_every_mathematical_function_agrees_with_native_code(tmp_path, opened, dtype):
    xs = np.array([-7, -2.5, -1, -0.5, 0, 1e-3, 0.3, 0.5, 1, 1.5, 2.5, 4, 30], dtype)
    ys = np.resize(np.array([2, -0.75, 3], dtype), xs.shape)
    x, y = te.placeholder(xs.shape, dtype), te.placeholder(xs.shape, dtype)
    rules = {name: lambda a, b, name=name: getattr(tirx, name)(a) for name in UNARY.split()}
    rules |= {name: getattr(tirx, name) for name in BINARY.split()}
    for name in link.MATH:
        pick = {"fma": lambda a, b: (a, b, a), "ldexp": lambda a, b: (a, b.astype("int32"))}.get(name)
        count = 2 if name in (*BINARY.split(), "fmax", "fmin", "fmod") else 1
        symbol = name + "f" * (dtype == "float32")
        rules[symbol + " of C"] = lambda a, b, symbol=symbol, count=count, pick=pick: tirx.call_pure_extern(
            dtype, symbol, *(pick(a, b) if pick else (a, b)[:count])
        )
    outputs = [te.compute(xs.shape, (lambda rule: lambda i: rule(x[i], y[i]))(r)) for r in rules.values()]
    function = te.create_prim_func([x, y, *outputs])
    found = opened(web.export(function, tmp_path, targets=[web.PLAIN | {"opt-level": 0}]))("main", xs, ys)
    wanted = run_here(function, xs, ys, target={"kind": "llvm", "opt-level": 0})
    for name, ours, theirs in zip(rules, found, wanted, strict=True):
        tolerance = 0 if "nextafter" in name else 20 * np.finfo(dtype).eps
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)


def test_half_floats_and_booleans(tmp_path, opened):
    xs = np.array([0, -1.5, 6e-8, 3e-5, 0.1, 1000, 40000, np.inf], "float16")
    x = te.placeholder(xs.shape, "float16")
    rules = [lambda i: x[i] * x[i], lambda i: x[i].astype("float32"), lambda i: x[i] > 0]
    rules.append(lambda i: (x[i].astype("float64") / 3).astype("float16"))
    function = te.create_prim_func([x, *(te.compute(xs.shape, rule) for rule in rules)])
    found = opened(web.export(function, tmp_path, **ONE))("main", xs)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            found, [xs * xs, xs, xs > 0, (xs.astype("float64") / 3).astype("float16")]
        )


def on_a_gpu():
    sch = s_tir.Schedule(elementwise(lambda x: x + 1))
    sch.bind(sch.get_loops("y")[0], "threadIdx.x")
    return sch


def x86(x):
    return tirx.call_llvm_pure_intrin("int32", "llvm.x86.bmi.pext.32", x, x)


SCALAR = """
@T.prim_func(s_tir=True)
def main(n: T.int32, y: T.Buffer((1,), "int32")):
    y[0] = n
"""
BRANCH = """
@R.function
def main(c: R.Tensor((), "bool"), x: R.Tensor((2,), "float32")):
    if c:
        y = R.add(x, x)
    else:
        y = x
    return y
"""
REFUSED = {
    "calls the extern `my.relu`": lambda: graph(
        lambda _, x: relax.call_dps_packed("my.relu", x, x.ty), floats(2)
    ),
    "calls the extern .*my.packed": lambda: elementwise(
        lambda x: tirx.call_packed("my.packed", x), 2, "int32"
    ),
    "extern C function `my_c`": lambda: elementwise(lambda x: tirx.call_extern("float32", "my_c", x)),
    "`x` has a dynamic shape, with the size `n`": lambda: elementwise(lambda x: x, te.var("n")),
    "`x` has a dynamic shape, and": lambda: graph(lambda _, x: x, relax.TensorType(ndim=1, dtype="float32")),
    "llvm.x86.bmi.pext.32`, an instruction that WebAssembly lacks": lambda: elementwise(x86, 2, "int32"),
    "binds a loop to a GPU's threads": on_a_gpu,
    "`n` is not a tensor": lambda: tvm.script.from_source(SCALAR),
    "comes from an `if`": lambda: tvm.script.from_source(BRANCH),
    "holds bfloat16": lambda: elementwise(lambda x: x, 2, "bfloat16"),
    "calls the extern .*sort": lambda: graph(lambda _, x: relax.op.sort(x), floats(4)),
    "virtual machine": lambda: relax.get_pipeline("default")(graph(lambda _, x: x + x, floats(4))),
}


@pytest.mark.parametrize("sentence", REFUSED)
def test_what_cannot_be_exported_gets_a_sentence(tmp_path, sentence):
    pytest.importorskip("ziglang")
    with pytest.raises(web.ExportError, match=sentence):
        web.export(REFUSED[sentence](), tmp_path / "out", **ONE)
    assert not (tmp_path / "out").exists()


def test_wrong_options_and_a_missing_linker_get_a_sentence(tmp_path, monkeypatch):
    module = graph(lambda builder, x: builder.emit_te(topi.negative, x), floats(4))
    monkeypatch.setattr(link, "find_spec", lambda name: None)
    for options, sentence in [
        ({"held": {"w": np.ones(4)}}, "no function has a parameter of that name"),
        ({"held": {"x": np.ones(4)}}, r"takes float32 of shape \(4,\), and `held` gives it float64"),
        ({"functions": ["decode"]}, "There is no function `decode`"),
        ({}, "needs a linker, from the extra `web`"),
    ]:
        with pytest.raises(web.ExportError, match=sentence):
            web.export(module, tmp_path, **options)


def test_an_export_touches_only_its_own_files(tmp_path):
    def contents():
        return {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}

    (tmp_path / "notes.txt").write_text("mine")
    write_files(tmp_path, {"index.html": b"1", "old.js": b"1", "edited.js": b"1"})
    (tmp_path / "edited.js").write_text("mine")
    before = contents()
    for name, why in {"notes.txt": "is not from an export", "edited.js": "has been changed"}.items():
        with pytest.raises(web.ExportError, match=why):
            write_files(tmp_path, {"index.html": b"2", name: b"2"})
    with pytest.raises(web.ExportError, match="can't be the name"):
        write_files(tmp_path, {"../index.html": b"2"})
    with pytest.raises(web.ExportError, match="is a file"):
        write_files(tmp_path / "notes.txt", {"index.html": b"2"})
    assert contents() == before
    write_files(tmp_path, {"index.html": b"2"})
    assert contents() == {"index.html": "2", "notes.txt": "mine", "edited.js": "mine"}
