"""Other answers to 05-import-resnet, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

SURVEY_AS_SET = """
def missing_operators(traced, table):
    modules = dict(traced.named_modules())
    nodes = [node for node in traced.graph.nodes if node.op.startswith("call")]
    keys = [type(modules[node.target]) if node.op == "call_module" else node.target for node in nodes]
    return {key if isinstance(key, str) else key.__name__ for key in keys if key not in table}
"""
CONV_IN_ONE_KERNEL = """
def convert_conv2d(bb, layer, x):
    bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias

    def conv(x, w, b):
        sums = topi.nn.conv2d_nchw(x, w, layer.stride, layer.padding, layer.dilation)
        return sums + topi.expand_dims(b, 1, 2)

    return bb.emit_te(conv, x, *(relax.const(t.detach().numpy()) for t in (layer.weight, bias)))
"""
SCALE_AND_SHIFT = """
def convert_batch_norm(bb, layer, x):
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    scale, shift = (
        t.detach().numpy()[:, None, None] for t in (scale, layer.bias - layer.running_mean * scale)
    )
    return bb.emit_te(topi.add, bb.emit_te(topi.multiply, x, relax.const(scale)), relax.const(shift))
"""
RECURSIVE = """
def translate(traced, shape, table):
    bb, x, known = relax.BlockBuilder(), relax.Var("image", relax.TensorType(shape, "float32")), {}

    def value(node):
        if node.op == "placeholder":
            return x
        if node.op == "get_attr":
            return relax.const(traced.state_dict()[node.target].numpy())
        if node not in known:
            layer = traced.get_submodule(node.target) if node.op == "call_module" else node.target
            convert = table.get(type(layer) if isinstance(layer, nn.Module) else layer)
            if convert is None:
                raise NotImplementedError(layer)
            args, kwargs = fx.map_arg((node.args, node.kwargs), value)
            known[node] = convert(bb, layer, *args, **kwargs)
        return known[node]

    with bb.function("main", [x]):
        bb.emit_func_output(value(traced.graph.output_node().args[0]))
    return bb.get()
"""
WITH_NEW_NODES = """
def fold_batch_norms(traced, fold):
    modules = dict(traced.named_modules())
    for number, conv in enumerate(traced.graph.find_nodes(op="call_module")):
        users = list(conv.users)
        kinds = [type(modules.get(node.target)) for node in (conv, *users)]
        if kinds == [nn.Conv2d, nn.BatchNorm2d]:
            setattr(traced, f"new{number}", fold(modules[conv.target], modules[users[0].target]))
            with traced.graph.inserting_after(users[0]):
                users[0].replace_all_uses_with(traced.graph.call_module(f"new{number}", conv.args))
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced
"""
AS_LISTED = """
def fuse_kernels(module):
    names = "FuseTIR LambdaLift FuseOps ToNonDataflow FoldConstant CanonicalizeBindings AnnotateTIROpPattern"
    return tvm.transform.Sequential([getattr(relax.transform, name)() for name in names.split()])(module)
"""
FLAT = "[values.get(a, a) for a in node.args], {k: values.get(a, a) for k, a in node.kwargs.items()}"
FUSED_TWICE = """
def fuse_kernels(module):
    fusing = ["AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
    for name in (*fusing, "FoldConstant", *fusing):
        module = getattr(relax.transform, name)()(module)
    return module
"""
BORROWED_FOLD = """
def fold(conv, norm):
    from course_utils.lessons.import_resnet.checks import passes

    return passes._fold_one(conv, norm)
"""

ANSWERS = [
    right("missing_operators", SURVEY_AS_SET, ("return {", "return list({"), ("in table}", "in table})")),
    wrong("missing_operators", SURVEY_AS_SET, code="wrong-result", says="a list"),
    wrong(
        "missing_operators",
        ("type(traced.get_submodule(node.target))", "node.target"),
        code="not-missing",
        says="class",
    ),
    wrong(
        "missing_operators",
        (', "call_method")', ",)"),
        code="overlooked",
        says="`call_method` node uses `mean`",
    ),
    wrong(
        "missing_operators",
        (
            "key not in table",
            "getattr(key, '__name__', key) not in {getattr(k, '__name__', k) for k in table}",
        ),
        code="overlooked",
        says="another operator of that name",
    ),
    wrong(
        "missing_operators",
        ("type(traced.get_submodule(node.target))", "traced.get_submodule(node.target)"),
        ('"__name__", key)', '"__name__", key if isinstance(key, str) else type(key).__name__)'),
        code="not-missing",
        says=("the module's `type`", "neither the module itself"),
    ),
    wrong("missing_operators", ("sorted({", "list(("), ("table})", "table))"), code="repeated"),
    wrong(
        "missing_operators",
        ("traced.get_submodule(node.target)", "getattr(traced, node.target)"),
        code="dotted-path",
    ),
    wrong("import_conv", ("layer.bias is not None", "True"), code="no-bias"),
    wrong("import_batch_norm", ("te.sqrt", "torch.sqrt"), code="torch-on-expression"),
    wrong(
        "import_batch_norm",
        ("layer.running_mean, layer.running_var,", "layer.running_mean, layer.running_var.add_(1),"),
        code="input-changed",
    ),
    right("import_conv", CONV_IN_ONE_KERNEL),
    wrong("import_conv", ("layer.stride", "1"), code="conv-stride", says="ignores `layer.stride`"),
    wrong("import_conv", ("layer.dilation", "1"), code="conv-dilation", says="ignores `layer.dilation`"),
    wrong("import_conv", (".reshape(-1, 1, 1)", ""), code="wrong-axis", says="column"),
    # The lesson's own table is no answer.
    wrong("import_conv", "convert_conv2d = resnet_table()[nn.Conv2d]", code="not-emit-te"),
    right("import_batch_norm", SCALE_AND_SHIFT),
    wrong("import_batch_norm", (" + layer.eps", ""), code="no-eps", says="leaves out `eps`"),
    wrong("import_batch_norm", ("layer.eps", "1e-5"), code="fixed-eps", says="its own `eps`"),
    wrong("import_batch_norm", ("te.sqrt", ""), code="no-sqrt", says="square root"),
    wrong("import_batch_norm", ("[c]", "[j]"), code="wrong-axis", says="column instead of the channel"),
    wrong("import_batch_norm", "convert_batch_norm = resnet_table()[nn.BatchNorm2d]", code="not-emit-te"),
    right("translate", RECURSIVE),
    wrong("translate", ("*args, **kwargs", "*node.args"), code="fx-node", says="the FX node `input_1`"),
    wrong(
        "translate",
        ("*args, **kwargs", "*args[::-1 if node.name == 'sub' else 1], **kwargs"),
        code="wrong-operand",
        says="`sub`",
    ),
    wrong(
        "translate",
        ("emit_output(args[0])", "emit_output(values[node.prev])"),
        code="wrong-output",
        says="returns the value of `relu`",
    ),
    wrong("translate", RECURSIVE, ("node not in known", "True"), code="structure: Each node once"),
    wrong(
        "translate",
        ("{name}, which", "something that"),
        code="structure: Unsupported operator",
        says="Softplus",
    ),
    wrong(
        "translate",
        ("fx.node.map_arg((node.args, node.kwargs), values.get)", FLAT),
        code="fx-node",
        says="inside a list or tuple",
    ),
    wrong("translate", ("emit_output(args[0])", "emit_output(args)"), code="tuple-result"),
    # The missing value would reach TOPI as None, on which it crashes.
    wrong("translate", ("values[node] = constant(", "constant("), code="wrong-operand", says="None"),
    wrong("translate", ("key = type(layer)", "key = layer"), code="refused", says="its module's class"),
    wrong(
        "translate",
        ('getattr(key, "__name__", key)', "key.__name__"),
        code="structure: Unsupported operator",
        says="the method `tanh`",
    ),
    wrong(
        "translate",
        ("table[key](", "bb.emit_te(topi.add, *args) if key is operator.add else table[key]("),
        code="structure: Each node once",
    ),
    wrong(
        "fold_weights",
        (
            "copy.deepcopy(conv)",
            "nn.Conv2d(*conv.weight.shape[1::-1], conv.kernel_size, conv.stride, conv.padding)",
        ),
        code="setting-lost",
    ),
    right("fold_weights", "from torch.nn.utils.fusion import fuse_conv_bn_eval as fold"),
    wrong("fold_weights", ("(0 if conv.bias is None else conv.bias)", "0"), code="bias-dropped", says="lost"),
    wrong(
        "fold_weights", ("reshape(-1, 1, 1, 1)", "reshape(-1, 1, 1)"), code="wrong-axis", says="input channel"
    ),
    wrong(
        "fold_weights",
        ("norm.running_mean) * scale", "norm.running_mean / scale) * scale"),
        code="mean-unscaled",
    ),
    wrong(
        "fold_weights",
        ("conv.weight * scale.reshape(-1, 1, 1, 1)", "conv.weight.data.mul_(2)"),
        code="input-changed",
        says="changed its argument `conv.weight`",
    ),
    wrong("fold_weights", BORROWED_FOLD, code="given-away"),
    right("fold_graph", WITH_NEW_NODES),
    wrong("fold_graph", (" and len(source.users) == 1", ""), code="unsafe-fold", says="no other user"),
    wrong(
        "fold_graph",
        ('f"{source.name}_folded"', "node.target"),
        code="shared-module",
        says="unique `name`",
    ),
    wrong(
        "fold_graph",
        ('source.target = f"{source.name}_folded"', "pass"),
        code="shared-module",
        says="new name",
    ),
    wrong(
        "fold_graph",
        ("len(source.users) == 1", "not any(u.target is operator.add for u in source.users)"),
        code="unsafe-fold",
        says="y.relu()",
    ),
    wrong(
        "fold_graph",
        ("len(source.users) == 1", "len(source.users) == 1 == len(node.users)"),
        code="structure: Batch norms left, for branches and repeats",
    ),
    wrong("fold_graph", ("    traced.recompile()\n", ""), code="structure: The code of `forward`"),
    wrong("fold_graph", ("node.replace_all_uses_with(source)", "pass"), code="erased-too-early"),
    wrong("fold_graph", ("traced.add_submodule(source.target, folded)", "pass"), code="no-module"),
    # A batch norm that is bypassed but not erased still counts.
    wrong(
        "fold_graph",
        ("traced.graph.erase_node(node)", "pass"),
        code="structure: Batch norms left, for a chain",
        says="erase",
    ),
    wrong("fold_graph", "def fold_batch_norms(traced, fold): return traced", says="right numbers", score=0),
    right("fuse_kernels", 'def fuse_kernels(module): return relax.get_pipeline("zero")(module)'),
    wrong("fuse_kernels", "def fuse_kernels(module): return module", says="right numbers", score=0),
    wrong(
        "fuse_kernels",
        ("relax.transform.AnnotateTIROpPattern()", ""),
        code="structure: Groups",
        says="Label them first",
    ),
    # The lesson's list is no recipe.
    wrong("fuse_kernels", AS_LISTED, code="structure: Groups", score=0.5),
    wrong("fuse_kernels", ("relax.transform.FuseTIR()", ""), code="structure: Kernel calls"),
    wrong("fuse_kernels", ("relax.transform.FoldConstant()", ""), code="structure: Work on constants"),
    wrong(
        "fuse_kernels",
        ("relax.transform.FoldConstant()", ""),
        ("FuseTIR()(module)", "FuseTIR()(relax.transform.FoldConstant()(module))"),
        says="came after the grouping",
    ),
    wrong(
        "fuse_kernels",
        ("module = relax", "relax"),
        ("return relax.transform.FuseTIR()", "return "),
        says="A pass returns a new one",
    ),
    wrong("fold_graph", ("folded = fold(", "folded = nn.Sequential("), code="extra-step"),
    wrong("fold_graph", ("{source.name}_folded", "folded"), code="same-name"),
    wrong("fold_weights", ("torch.sqrt", "te.sqrt"), code="te-on-torch"),
    wrong("translate", ('node.op == "get_attr"', "False"), code="not-a-call"),
    right("panel_conv", ("(rows - window) // stride + 1", "len(range(0, rows - window + 1, stride))")),
    wrong(
        "panel_conv",
        ("f // width, dy, dx, k, f % width", "f % count, dy, dx, k, f // count"),
        code="panels-interleaved",
    ),
    wrong("panel_conv", ("(columns - window)", "(rows - window)"), code="wrong-shape"),
    wrong("import_conv", ("layer.dilation", "layer.dilation[0]"), code="conv-dilation", says="first number"),
    wrong("panel_conv", (" * stride", ""), code="stride-ignored"),
    wrong("panel_conv", ("[dy, dx, k])", "[k, dy, dx])"), code="sum-order"),
    right(
        "conv_tile",
        ("last, across)", "last, sch.fuse(panel, down, across), preserve_unit_loops=True)"),
        ("row, column, vector, lane)", "vector, row, column, lane)"),
    ),
    wrong("conv_tile", ("last, across", "last, down"), code="structure: Epilogue", says="several tiles"),
    wrong("conv_tile", ("panel, down, across", "down, panel, across"), code="structure: Order of the tiles"),
    wrong("conv_tile", ("(row, column, vector):", "(row, vector):"), code="structure: Register tile"),
    wrong("conv_tile", ('sch.decompose_reduction("conv", terms[0])', "pass"), code="structure: Init"),
    right(
        "winograd_weights",
        ("(g @ weight @ g.T).permute(2, 3, 0, 1)", "torch.einsum('pr,qs,fcrs->pqfc', g, g, weight)"),
    ),
    wrong("winograd_weights", ("0.5", "1.0"), code="not-halved"),
    wrong("winograd_weights", ("(2, 3, 0, 1)", "(3, 2, 0, 1)"), code="axis-order"),
    wrong("fuse_kernels", ("FuseOps()(", "FuseOps("), code="pass-given-module"),
    wrong("import_conv", ("constant(layer.weight)", "relax.const(layer.weight)"), code="torch-in-const"),
    wrong(
        "import_batch_norm",
        (
            "bb.emit_te(batch_norm, x, *map(constant, vectors))",
            "relax.call_tir(None, [x], x.ty.shape, dtype='float32')",
        ),
        code="old-api",
        says="out_ty",
    ),
    right("panel_conv", ('name="conv"', 'name="sums"')),
    wrong("panel_conv", ("[dy, dx, k])", "[dx, dy, k])"), code="sum-order", says="columns before its rows"),
    wrong(
        "conv_tile",
        ("[None, vectors, lanes]", "[32 // (vectors * lanes), vectors, lanes]"),
        says="48 filters",
    ),
    wrong(
        "conv_tile",
        (
            "sch.reorder(n, panel, down, across,",
            "many, few = sch.split(panel, [None, 2 if lanes == 4 else 1]); "
            "sch.reorder(n, many, down, few, across,",
        ),
        code="structure: Order of the tiles",
    ),
    wrong("fold_weights", ("nn.Parameter(weight)", "nn.Parameter(weight.double())"), code="wrong-dtype"),
    wrong("import_conv", ("return y", "layer.stride = (1, 1); return y"), code="input-changed"),
    wrong("fuse_kernels", FUSED_TWICE, code="structure: Work on constants", says="inside the kernel"),
    wrong(
        "fold_graph",
        ("(traced, fold):", "(traced, fold):\n    traced = copy.deepcopy(traced)"),
        code="edits-a-copy",
    ),
    right("fold_graph", ("return traced", "return fx.GraphModule(traced, traced.graph)")),
]
