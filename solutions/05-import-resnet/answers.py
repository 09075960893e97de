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
    return traced
"""
BORROWED_FOLD = """
def fold(conv, norm):
    from course_utils.lessons.import_resnet.checks import passes

    return passes._fold_one(conv, norm)
"""

ANSWERS = [
    right("missing_operators", SURVEY_AS_SET),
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
    wrong(
        "translate", ("*args, **kwargs", "*node.args"), code="raised-TypeError", says="the FX node `input_1`"
    ),
    wrong(
        "translate",
        ("*args, **kwargs", "*args[::-1 if node.name == 'sub' else 1], **kwargs"),
        code="wrong-operand",
        says="`sub`",
    ),
    wrong(
        "translate",
        ("emit_output(args[0])", "emit_output(values[node.prev])"),
        code="extra-step",
        says="not the last value",
    ),
    wrong("translate", RECURSIVE, ("node not in known", "True"), code="structure: Each node once"),
    wrong(
        "translate",
        ("{name}, which", "something that"),
        code="structure: Unsupported operator",
        says="Softplus",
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
        code="raised-ValueError",
        says="changed `conv.weight`",
    ),
    wrong("fold_weights", BORROWED_FOLD, code="given-away"),
    right("fold_graph", WITH_NEW_NODES),
    wrong("fold_graph", (" and len(source.users) == 1", ""), code="unsafe-fold", says="no other user"),
    wrong(
        "fold_graph",
        ('f"{source.name}_folded"', "node.target"),
        code="shared-module",
        says="`node.name` is unique",
    ),
    wrong(
        "fold_graph",
        ('source.target = f"{source.name}_folded"', "pass"),
        code="shared-module",
        says="new name",
    ),
    wrong(
        "fold_graph",
        ("source.target, folded)", "source.target, copy.deepcopy(traced.get_submodule('0')))"),
        code="missing-step",
        says="is missing",
    ),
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
    wrong("fuse_kernels", ("relax.transform.AnnotateTIROpPattern()", ""), code="structure: Groups"),
    wrong("fuse_kernels", ("relax.transform.FuseTIR()", ""), code="structure: Kernel calls"),
    wrong("fuse_kernels", ("relax.transform.FoldConstant()", ""), code="structure: Work on constants"),
]
