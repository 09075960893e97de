"""Other answers to 06-dynamic-offload, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

BATCH = 'tirx.Var("batch", "int64")'
BIND = "bound = transform.BindSymbolicVars({symbol: batch})(mod)"
LOWER = "return transform.LegalizeOps()(bound)"
WINDOW = '(rows, tirx.Var("width", "int64"))'
INHERITS = " and not any(map(is_unknown, relax.analysis.free_vars(binding.value)))"
SHAPE = "return None if shape is None else np.array(shape)"
PAIRS = '[("toy.dense_relu", is_op("relax.nn.relu")(layer)), ("toy.dense", layer)]'
PASSES = "transform.MergeCompositeFunctions()(transform.FuseOpsByPattern(entries)(mod))"
OPERATORS = "backend.OPERATORS.items()"
VALUES = "[context.matched_expr, *context.matched_expr.args]"
FLATTEN = "op.reshape(features(bb, x, weights), (batch, 5408))"
JOIN = "op.concat([tall, x], axis=1)"
FLOOR_DIVIDE = '"relax.floor_divide": np.floor_divide'

# A pass without a mutator.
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
BORROWED_CNN = """
def build_any_batch(weights):
    from course_utils.lessons.fast_model.helpers.kernels import plain_cnn

    return plain_cnn(weights, tirx.Var("batch", "int64"))
"""
BORROWED_VERDICTS = """
def lost_shapes(function):
    from course_utils.lessons.dynamic_offload.checks import shapes

    graph = shapes.outline(tvm.IRModule({"main": function})).graphs["main"]
    return [call.name for call in graph.calls if not shapes._verdict_on(call.name, graph)[0]]
"""

ANSWERS = [
    right(
        "any_batch",
        (
            "op.reshape(features(bb, x, weights), (batch, 5408))",
            "op.reshape(features(bb, x, weights), (-1, 5408))",
        ),
    ),
    wrong("any_batch", (BATCH, "3"), code="fixed-batch", says="tirx.Var"),
    wrong("any_batch", (BATCH, "-1"), code="fixed-batch", says="Not even -1"),
    wrong("any_batch", ("(batch, 5408)", "(1, 5408)"), code="batch-lost", says="(1, 5408)"),
    wrong("any_batch", (FLATTEN, "features(bb, x, weights)"), code="not-flattened", says="32, 13, 13"),
    # Another lesson's network takes a symbol for its batch too.
    wrong("any_batch", BORROWED_CNN, code="given-away"),
    right("bind_batch", ("{symbol: batch}", "{symbol.name: batch}")),
    wrong("bind_batch", (BIND, "bound = mod"), code="still-symbolic", says="(n, "),
    wrong("bind_batch", (LOWER, "return bound"), code="not-lowered", says="LegalizeOps"),
    wrong(
        "bind_batch",
        ("batch})(mod)", "batch})(transform.LegalizeOps()(mod))"),
        code="bound-too-late",
        says="order",
    ),
    wrong("bind_batch", ("{symbol: batch}", "{symbol: 4}"), code="fixed-batch", says="7 was asked"),
    wrong("bind_batch", ("{symbol: batch}", "{n: batch}"), code="no-such-symbol", says="two objects"),
    wrong(
        "bind_batch",
        (BIND, "bound = mod; mod['main'] = mod['main'].bind_symbolic_vars({symbol: batch})"),
        code="input-changed",
    ),
    # The parts may be joined in any layout.
    right(
        "join_window",
        ("match_cast(window,", "match_cast(op.permute_dims(window),"),
        (WINDOW, WINDOW + "[::-1]"),
        (JOIN, "op.permute_dims(op.concat([tall, op.permute_dims(x)], axis=0))"),
    ),
    right(
        "join_window",
        (JOIN, "op.squeeze(op.concat([op.expand_dims(tall, 0), op.expand_dims(x, 0)], axis=2), [0])"),
    ),
    wrong("join_window", (", axis=1", ""), code="concat-axis"),
    wrong("join_window", ("((rows, tirx", "((3, tirx"), code="cast-rows", says="3 and 5 rows"),
    wrong("join_window", (JOIN, "tall"), code="part-missing"),
    right("join_window", ("op.concat([tall, x], axis=1)", "bb.call_te(tvm.topi.concatenate, [tall, x], 1)")),
    wrong("join_window", ("[tall, x]", "[window, x]"), code="concat-unknown", says="`window`"),
    wrong("join_window", (WINDOW, "(rows, 2)"), code="fixed-window", says="symbol"),
    wrong(
        "join_window",
        ("((rows, tirx", '((tirx.Var("h", "int64"), tirx'),
        code="concat-unproved",
        says="(h, width)",
    ),
    wrong("join_window", ("[tall, x]", "[x, tall]"), code="wrong-order", says="window first"),
    right(
        "lost_shapes", ("for block in function.body.blocks", "for block in list(function.body.blocks)[::-1]")
    ),
    wrong("lost_shapes", (INHERITS, ""), code="only-inherits", says="inherits"),
    wrong(
        "lost_shapes",
        ("variable.ty.shape is None", "static_shape(variable) is None"),
        code="culprit-missed",
        says="slice",
    ),
    wrong(
        "lost_shapes",
        (INHERITS, INHERITS + ' and "slice" in binding.var.name'),
        code="culprit-missed",
        says="unique",
    ),
    wrong("lost_shapes", ("binding.var.name", "binding.var"), code="wrong-result", says="`.name`"),
    wrong(
        "lost_shapes",
        (
            "relax.analysis.free_vars(binding.value)",
            "set(relax.analysis.free_vars(binding.value)) - set(function.params)",
        ),
        code="only-inherits",
        says="the parameter `p`",
    ),
    wrong("lost_shapes", ("body.blocks", "body.blocks[:1]"), code="culprit-missed", says="second of two"),
    wrong("lost_shapes", ("variable.ty.shape is None", "not variable.ty.shape"), code="shape-known"),
    wrong(
        "lost_shapes",
        (
            "if is_unknown(binding.var)",
            "if isinstance(binding.value, tvm.ir.Call) and is_unknown(binding.var)",
        ),
        code="culprit-missed",
        says="tuple",
    ),
    wrong(
        "lost_shapes", ("not any(", "not all("), code="only-inherits", says="one of unknown shape is enough"
    ),
    wrong("lost_shapes", BORROWED_VERDICTS, code="given-away"),
    right("dynamic_to_static", FILLED_IN_ORDER),
    right("dynamic_to_static", ("rewrite(mod, ToStatic)", "transform.LegalizeOps()(rewrite(mod, ToStatic))")),
    wrong(
        "dynamic_to_static", ("rewrite(mod, ToStatic)", "mod"), code="still-dynamic", says="plain constants"
    ),
    wrong(
        "dynamic_to_static",
        ("begin, end, strides)", "begin, end)"),
        code="strides-dropped",
        says="stride is 1",
    ),
    wrong("dynamic_to_static", ("np.subtract", "np.add"), code="wrong-operator", says="`subtract` adds"),
    wrong(
        "dynamic_to_static",
        (FLOOR_DIVIDE, '"relax.floor_divide": lambda a, b: (a / b).astype("int64")'),
        code="division-rounding",
        says=("towards zero", "rounds down"),
    ),
    wrong("dynamic_to_static", ("np.floor_divide", "np.divide"), code="float-bounds"),
    wrong("dynamic_to_static", ("value.numpy()", "value.numpy().astype('int32')"), code="narrow-bounds"),
    wrong("dynamic_to_static", ("list(range(len(begin)))", "[0, 1]"), code="axes-count"),
    wrong(
        "dynamic_to_static",
        ("all(bound is not None for bound in bounds)", "all(bounds)"),
        code="array-as-condition",
    ),
    wrong("dynamic_to_static", ("if all(bound", "if any(bound"), code="none-as-value"),
    wrong("dynamic_to_static", ("call = self.visit_expr_post_order(call)", "pass"), code="stale-argument"),
    wrong(
        "dynamic_to_static",
        ("            return None\n", "            return self.value_of(expr.args[0]) if name else None\n"),
        code="not-a-constant",
        says="minimum",
    ),
    wrong(
        "dynamic_to_static",
        ("if all(bound", "if static_shape(call.args[0]) and all(bound"),
        code="structure: Constant bounds",
        says="symbolic size",
        score=4,
    ),
    wrong(
        "dynamic_to_static",
        ("return None\n", "return np.array([2, 5])\n"),
        code="not-a-constant",
        says="`end` is an input",
    ),
    wrong("dynamic_to_static", (SHAPE, "return None"), code="structure: Bounds from shapes", score=4),
    wrong(
        "dynamic_to_static",
        ("self.value_of(self.lookup_binding(expr))", "None"),
        code="structure: Computed bounds",
        score=2,
    ),
    wrong(
        "dynamic_to_static",
        ("if name in arithmetic:", "if name in arithmetic and not isinstance(expr.args[1], relax.Var):"),
        code="structure: Computed bounds",
        says="call itself on both",
        score=4,
    ),
    # A pattern's name may hold further dots.
    right("offload", ('name.split(".")[-1]', 'name.removeprefix("relax.")')),
    right("dense_patterns", (PAIRS, f"[transform.FusionPattern(*pair) for pair in {PAIRS}]")),
    wrong("dense_patterns", (PAIRS, PAIRS + "[::-1]"), code="pattern-order", says="first"),
    wrong("dense_patterns", (PAIRS, PAIRS + "[:1]"), code="pattern-misses", says="`toy.dense`"),
    wrong(
        "dense_patterns",
        ("(product, is_const())", "(product, wildcard())"),
        code="pattern-too-wide",
        says="relax.add",
    ),
    wrong(
        "dense_patterns",
        ("(wildcard(), is_const())", "(wildcard(), wildcard())"),
        code="pattern-too-wide",
        says="matmul",
    ),
    wrong("dense_patterns", ('"toy.dense_relu"', '"dense_relu"'), code="pattern-name", says="toy.dense_relu"),
    wrong(
        "dense_patterns", ("(layer))", "(wildcard()))"), code="pattern-members", says="matmul → add → relu"
    ),
    wrong("dense_patterns", ("(layer))", "(product))"), code="pattern-misses", says="relu(matmul("),
    wrong(
        "dense_patterns",
        ("product = ", "c = is_const(); product = "),
        (", is_const())", ", c)"),
        code="pattern-misses",
        says="two holes",
    ),
    wrong(
        "dense_patterns",
        (
            "(wildcard(), is_const())",
            "(wildcard(), is_const()) | is_op('relax.matmul')(is_const(), wildcard())",
        ),
        code="pattern-too-wide",
    ),
    right(
        "offload",
        (
            "entries = []",
            "product = is_op('relax.matmul')(wildcard(), is_const())\n"
            "    entries = [('toy.dense', is_op('relax.add')(product, is_const()), {}, all_static)]",
        ),
    ),
    wrong("offload", (PASSES, "mod"), code="nothing-offloaded", says="host"),
    wrong(
        "offload",
        (PASSES, "transform.FuseOpsByPattern(entries)(mod)"),
        code="not-merged",
        says="MergeComposite",
    ),
    wrong(
        "offload",
        ("(entries)(mod)", "(entries)(transform.LegalizeOps()(mod))"),
        code="lowered",
        says="PrimFunc",
    ),
    wrong(
        "offload",
        (OPERATORS, f"[*{OPERATORS}, ('relax.sigmoid', 1)]"),
        code="unsupported-operator",
        says="sigmoid",
    ),
    wrong("offload", ('"toy." + ', '"npu." + '), code="pattern-name", says="`toy.`"),
    wrong("offload", (VALUES, "context.matched_expr.args"), code="dynamic-offloaded", says="result"),
    wrong("offload", (VALUES, "[context.matched_expr]"), code="dynamic-offloaded", says="k)"),
    wrong("offload", (VALUES, VALUES + "[:2]"), code="dynamic-offloaded", says="argument 2"),
    wrong("offload", (PASSES, f"backend.run_codegen({PASSES})"), code="already-generated"),
    wrong(
        "offload",
        ("(entries)", "(entries, annotate_codegen=True)"),
        code="structure: Regions",
        says="`annotate_codegen=True` has made a region of each group",
    ),
    wrong(
        "offload",
        ("[wildcard() for _ in range(count)]", "[wildcard()] * count"),
        code="structure: Heavy operators",
        says="two holes",
    ),
    wrong(
        "offload",
        (PASSES, "transform.FuseOpsByPattern(entries, annotate_codegen=True)(mod)"),
        code="structure: Regions",
        score=4,
    ),
    wrong(
        "offload",
        ("static_shape(v) is not None", "static_shape(v)"),
        code="structure: Light operators",
        score=2,
    ),
    wrong(
        "offload",
        (OPERATORS, f"[o for o in {OPERATORS} if 'pool' not in o[0]]"),
        code="structure: Light operators",
        score=2,
    ),
    wrong("dynamic_to_static", ("def visit_call_", "def visit_call"), code="method-never-called"),
    wrong("dynamic_to_static", ("@relax.expr_functor.mutator", ""), code="mutator-undecorated"),
    wrong("dynamic_to_static", ("return call\n", "pass\n"), code="visit-returns-nothing"),
    wrong("any_batch", ('"int64"', '"int32"'), code="symbol-not-int64"),
    wrong("any_batch", ('tirx.Var("batch", "int64")', 'tvm.te.var("n")'), code="symbol-not-int64"),
    wrong("any_batch", ("tirx.Var", "tirx.SizeVar"), code="old-api"),
    wrong("any_batch", ("classify(bb, flat, weights)", "op.nn.dense(flat, flat)"), code="old-api"),
    wrong("any_batch", ("classify(bb, flat, weights)", "op.relu(flat)"), says="`relax.op.nn.relu`"),
    wrong("bind_batch", (".ty.shape", ".shape_"), code="old-api"),
    wrong(
        "lost_shapes", ("return [", "return {"), ("\n    ]", "\n    }"), code="wrong-result", says="a list"
    ),
    wrong("join_window", ('"main"', '"join"'), code="no-main"),
    wrong("dense_patterns", (PAIRS, f"2 * {PAIRS}"), code="pattern-count"),
]
