import pytest

from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.solutions import answer_from, solution
from tests.verdicts import assert_right, assert_wrong

BATCH = 'tirx.Var("batch", "int64")'
BIND = "bound = transform.BindSymbolicVars({symbol: batch})(mod)"
LOWER = "return transform.LegalizeOps()(bound)"
WINDOW = '(rows, tirx.Var("width", "int64"))'
INHERITS = " and not any(map(is_unknown, relax.analysis.free_vars(binding.value)))"
SLICE = "op.strided_slice(call.args[0], list(range(len(begin))), begin, end, strides)"
SHAPE = "return None if shape is None else np.array(shape)"
PAIRS = '[("toy.dense_relu", is_op("relax.nn.relu")(layer)), ("toy.dense", layer)]'
PASSES = "transform.MergeCompositeFunctions()(transform.FuseOpsByPattern(entries)(mod))"
OPERATORS = "backend.OPERATORS.items()"
VALUES = "[context.matched_expr, *context.matched_expr.args]"

FILLED_IN_ORDER = """
def dynamic_to_static(mod):
    known = {}
    rules = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "floor_divide": np.floor_divide,
             "shape_to_tensor": np.array}
    old, bb, new = mod["main"], relax.BlockBuilder(), {}

    def update(e):
        return relax.Tuple([update(f) for f in e.fields]) if isinstance(e, relax.Tuple) else new.get(e, e)

    with bb.function("main", list(old.params)):
        for line in old.body.blocks[0].bindings:
            name, args = operator_of(line.value)[6:], [update(a) for a in line.value.args]
            values = [a.value.numpy() if isinstance(a, tvm.ir.GenericConst) else known.get(a) for a in args]
            call = relax.Call(line.value.op, args, line.value.attrs)
            if name == "dynamic_strided_slice" and all(v is not None for v in values[1:]):
                axes = list(range(len(values[1])))
                call = op.strided_slice(args[0], axes, *([int(i) for i in v] for v in values[1:]))
            var = new[line.var] = bb.emit(call)
            if name == "shape_of":
                known[var] = static_shape(args[0])
            elif name in rules and all(v is not None for v in values):
                known[var] = rules[name](*values)
        bb.emit_func_output(update(old.body.body))
    return bb.get()
"""


@pytest.mark.parametrize(
    ("exercise", "old", "new"),
    [
        (
            "any_batch",
            "op.reshape(features(bb, x, weights), (batch, 5408))",
            "op.reshape(features(bb, x, weights), (-1, 5408))",
        ),
        ("bind_batch", "{symbol: batch}", "{symbol.name: batch}"),
        ("join_window", "op.concat([tall, x], axis=1)", "bb.call_te(tvm.topi.concatenate, [tall, x], 1)"),
        ("lost_shapes", "for block in function.body.blocks", "for block in list(function.body.blocks)[::-1]"),
        ("dense_patterns", PAIRS, f"[transform.FusionPattern(*pair) for pair in {PAIRS}]"),
        (
            "offload",
            "entries = []",
            "product = is_op('relax.matmul')(wildcard(), is_const())\n"
            "    entries = [('toy.dense', is_op('relax.add')(product, is_const()), {}, all_static)]",
        ),
    ],
)
def test_another_style_is_right(exercise, old, new):
    assert_right(exercise, solution(exercise, (old, new)))


def test_a_pass_without_a_mutator_is_right():
    assert_right("dynamic_to_static", answer_from("dynamic_to_static", FILLED_IN_ORDER))


@pytest.mark.parametrize(
    ("exercise", "old", "new", "cause", "words"),
    [
        ("any_batch", BATCH, "3", "fixed-batch", "tirx.Var"),
        ("any_batch", BATCH, "-1", "fixed-batch", "Not even -1"),
        ("bind_batch", BIND, "bound = mod", "still-symbolic", "(n, "),
        ("bind_batch", LOWER, "return bound", "not-lowered", "LegalizeOps"),
        ("bind_batch", "batch})(mod)", "batch})(transform.LegalizeOps()(mod))", "bound-too-late", "order"),
        ("bind_batch", "{symbol: batch}", "{symbol: 4}", "fixed-batch", "7 was asked"),
        ("join_window", "[tall, x]", "[window, x]", "concat-unknown", "`window`"),
        ("join_window", WINDOW, "(rows, 2)", "fixed-window", "symbol"),
        ("join_window", "((rows, tirx", '((tirx.Var("h", "int64"), tirx', "concat-unproved", "3 rows"),
        ("join_window", "[tall, x]", "[x, tall]", "wrong-order", "window first"),
        ("lost_shapes", INHERITS, "", "only-inherits", "inherits"),
        (
            "lost_shapes",
            "variable.ty.shape is None",
            "static_shape(variable) is None",
            "culprit-missed",
            "slice",
        ),
        ("lost_shapes", INHERITS, INHERITS + ' and "slice" in binding.var.name', "culprit-missed", "unique"),
        ("lost_shapes", "binding.var.name", "binding.var", "wrong-result", "`.name`"),
        ("dynamic_to_static", "rewrite(mod, ToStatic)", "mod", "still-dynamic", "plain constants"),
        ("dynamic_to_static", "begin, end, strides)", "begin, end)", "strides-dropped", "stride is 1"),
        ("dynamic_to_static", "np.subtract", "np.add", "wrong-bounds", "should have"),
        (
            "dynamic_to_static",
            "return None\n",
            "return np.array([2, 5])\n",
            "not-a-constant",
            "depend on an input",
        ),
        ("dense_patterns", PAIRS, PAIRS + "[::-1]", "pattern-order", "first"),
        ("dense_patterns", PAIRS, PAIRS + "[:1]", "pattern-misses", "`toy.dense`"),
        ("dense_patterns", "(product, is_const())", "(product, wildcard())", "pattern-too-wide", "relax.add"),
        (
            "dense_patterns",
            "(wildcard(), is_const())",
            "(wildcard(), wildcard())",
            "pattern-too-wide",
            "matmul",
        ),
        ("dense_patterns", '"toy.dense_relu"', '"dense_relu"', "pattern-name", "toy.dense_relu"),
        ("dense_patterns", "(layer))", "(wildcard()))", "pattern-members", "matmul → add → relu"),
        ("offload", PASSES, "mod", "nothing-offloaded", "host"),
        ("offload", PASSES, "transform.FuseOpsByPattern(entries)(mod)", "not-merged", "MergeComposite"),
        ("offload", "(entries)(mod)", "(entries)(transform.LegalizeOps()(mod))", "lowered", "PrimFunc"),
        ("offload", OPERATORS, f"[*{OPERATORS}, ('relax.sigmoid', 1)]", "raised-UnsupportedError", "sigmoid"),
        ("offload", '"toy." + ', '"npu." + ', "raised-UnsupportedError", "`toy.`"),
        ("offload", VALUES, "context.matched_expr.args", "raised-DynamicShapeError", "n"),
        ("offload", VALUES, "[context.matched_expr]", "raised-DynamicShapeError", "k)"),
    ],
)
def test_a_usual_mistake_gets_its_cause(exercise, old, new, cause, words):
    assert_wrong(exercise, solution(exercise, (old, new)), cause, words)


@pytest.mark.parametrize(
    ("exercise", "old", "new", "missed", "score"),
    [
        ("dynamic_to_static", SHAPE, "return None", "Bounds from shapes", 4),
        ("dynamic_to_static", "self.value_of(self.lookup_binding(expr))", "None", "Computed bounds", 2),
        ("offload", PASSES, "transform.FuseOpsByPattern(entries, annotate_codegen=True)(mod)", "Regions", 4),
        ("offload", "static_shape(v) is not None", "static_shape(v)", "Light operators", 2),
        ("offload", OPERATORS, f"[o for o in {OPERATORS} if 'pool' not in o[0]]", "Light operators", 2),
    ],
)
def test_half_the_work_earns_part_of_the_marks(exercise, old, new, missed, score):
    report = assert_wrong(exercise, solution(exercise, (old, new)), f"structure: {missed}", status="partial")
    assert report.score == score


@pytest.mark.parametrize("name", ["lost_shapes", "dynamic_to_static"])
def test_the_solution_holds_on_secret_graphs(name):
    exercise = find(name)
    report = judge(exercise, LocalAnswer(solution(name), exercise.form), secret=7)
    assert report.passed, str(report)
