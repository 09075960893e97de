"""Other right answers to 13-backend, and wrong ones."""

from course_utils.authoring import right, wrong

# These are whole cells, so that they do not depend on the words of the solution.
FRONT = """
def make_backend(compile_graph):
    def backend(gm, example_inputs):
        frozen = [n for n, x in enumerate(example_inputs) if hasattr(x, "_dynamo_static_input_type")]
        programs = {}

        def run(*args):
            if torch.is_grad_enabled():
                raise Unsupported("it can't give gradients")
            inputs = [x for n, x in enumerate(args) if torch.is_tensor(x) and n not in frozen]
            key = (*[x.shape for x in inputs], *[(args[n].data_ptr(), args[n]._version) for n in frozen])
            if key not in programs:
                program = compile_graph(core_aten(gm, args, frozen), this_machine())
                warnings.warn(f"Not compiled: {left_to_pytorch(program.module)}")
                programs[key] = runnable(program)
            return programs[key](*inputs)

        return run

    return backend
"""

ANSWERS = [
    right("backend_dynamo", FRONT),
    wrong(
        "backend_dynamo",
        "def make_backend(compile_graph): return lambda gm, example_inputs: gm.forward",
        code="not-compiled",
        score=0,
    ),
    wrong("backend_dynamo", FRONT, ("args[n].data_ptr(), ", "0, "), says="a second model", score=0),
    wrong("backend_dynamo", FRONT, ("args[n]._version", "0"), says="weights that change", score=0),
    wrong("backend_dynamo", FRONT, ("torch.is_grad_enabled()", "False"), says="has no gradient", score=0),
    wrong("backend_dynamo", FRONT, ("warnings.warn", "str"), code="structure: Named operators", score=7),
]

STOCK = """
def compile_graph(graph, machine):
    from tvm.relax.frontend.torch import from_exported_program

    examples = [torch.zeros(node.meta["val"].shape) for node in graph.graph.find_nodes(op="placeholder")]
    module = from_exported_program(torch.export.export(graph, tuple(examples)), run_ep_decomposition=False)
    return Program(relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(module)))
"""

# Tensor expressions, with one schedule for every dense layer and the steps that follow it.
SCHEDULED = """
RULES = {
    aten.add.Tensor: topi.add,
    aten.mul.Tensor: topi.multiply,
    aten.relu.default: topi.nn.relu,
    aten.tanh.default: topi.tanh,
    aten.sigmoid.default: topi.sigmoid,
    aten.gelu.default: lambda x: x * 0.5 * (1.0 + topi.erf(x * 0.5**0.5)),
}


def compile_graph(graph, machine):
    bb, values, sources, width = relax.BlockBuilder(), {}, {}, 2 * machine.lanes

    def tensor(value):
        if isinstance(value, te.Tensor | float | int):
            return value
        value = relax.const(value.contiguous().numpy()) if torch.is_tensor(value) else value
        sources[placeholder := te.placeholder(list(value.ty.shape))] = value
        return placeholder

    def reads(t):
        return [t] if t in sources else list(dict.fromkeys(s for x in t.op.input_tensors for s in reads(x)))

    def stored(value):
        if not isinstance(value, te.Tensor):
            return relax.const(value.contiguous().numpy()) if torch.is_tensor(value) else value
        sch = s_tir.Schedule(te.create_prim_func([*reads(value), value]))
        *steps, last = sch.get_child_blocks(sch.get_sblock("root"))
        sums = [step for step in steps if sch.get(step).name_hint.startswith("sum")]
        for step in steps:
            if step not in sums:
                sch.compute_inline(step)
        i, j = sch.get_loops(last)
        (down, row), (across, column) = sch.split(i, [None, 4]), sch.split(j, [None, width])
        sch.reorder(down, across, row, column)
        for step in sums:
            sch.compute_at(step, across)
            *_, row, column, k = sch.get_loops(step)
            sch.reorder(k, row, column)
            sch.unroll(row)
            sch.vectorize(column)
            sch.decompose_reduction(step, k)
        kernel = bb.add_func(sch.mod["main"].without_attr("global_symbol"), "layer")
        result = relax.TensorType(list(value.shape), "float32")
        return bb.emit(relax.call_tir(kernel, [sources[t] for t in reads(value)], result))

    def dense(x, weights, bias=None):
        (terms, columns), rows = weights.shape, x.ty.shape[0]
        padded = nn.functional.pad(weights, (0, -columns % width))
        x, w, k = tensor(x), tensor(padded), te.reduce_axis((0, terms))
        total = te.compute((rows, w.shape[1]), lambda i, j: te.sum(x[i, k] * w[k, j], k), "sum")
        y = te.compute((rows, columns), lambda i, j: total[i, j], "cropped")
        return y if bias is None else y + tensor(bias)

    def in_memory(node):
        values[node] = stored(values[node])
        return values[node]

    *nodes, output = graph.graph.nodes
    inputs = graph.graph.find_nodes(op="placeholder")
    values |= {node: relax.Var(node.name, type_of(node.meta["val"])) for node in inputs}
    with bb.function("main", list(values.values())):
        for node in nodes[len(inputs) :]:
            args = fx.node.map_arg(node.args, values.get)
            if node.op == "get_attr":
                values[node] = getattr(graph, node.target)
            elif all(torch.is_tensor(values[source]) for source in node.all_input_nodes):
                values[node] = node.target(*args)
            elif node.kwargs:  # No rule here knows `alpha` and the like.
                values[node] = call_pytorch(bb, node, list(map(in_memory, node.all_input_nodes)))[0]
            elif node.target in (aten.mm.default, aten.addmm.default):
                values[node] = dense(in_memory(node.args[-2]), args[-1], *args[:-2])
            elif node.target in RULES:
                values[node] = RULES[node.target](*map(tensor, args))
            else:
                values[node] = call_pytorch(bb, node, list(map(in_memory, node.all_input_nodes)))[0]
        bb.emit_func_output(relax.Tuple(list(map(in_memory, output.args[0]))))
    tensors, offsets = lifetimes(bb.get()), []
    for size, first, _ in tensors:
        offset = 0
        for at, (length, _, last) in sorted(zip(offsets, tensors)):
            if last >= first and offset + size > at:
                offset = max(offset, -(-(at + length) // 64) * 64)
        offsets.append(offset)
    return Program(bb.get(), offsets)
"""
ALL_TO_PYTORCH = [("in (aten.mm.default, aten.addmm.default)", "in ()"), ("in RULES", "in ()")]

# One registered function runs the whole graph, under the name of an operator that does no arithmetic.
HIDDEN = """
def compile_graph(graph, machine):
    source, *_, last, _ = graph.graph.nodes

    @tvm.register_global_func("aten.view.default:0", override=True)
    def everything(x, out):
        torch.from_dlpack(out).copy_(graph(torch.from_dlpack(x))[0])

    bb, x = relax.BlockBuilder(), relax.Var("x", type_of(source.meta["val"]))
    with bb.function("main", [x]):
        y = bb.emit(relax.call_dps_packed("aten.view.default:0", [x], type_of(last.meta["val"])))
        bb.emit_func_output(relax.Tuple([y]))
    return Program(bb.get(), [])
"""

ANSWERS += [
    right("backend_mlp", SCHEDULED),
    wrong("backend_mlp", STOCK, code="structure: Register tiles", score=2),
    wrong("backend_mlp", SCHEDULED, *ALL_TO_PYTORCH, code="structure: Compiled", score=0),
    wrong("backend_mlp", HIDDEN, code="foreign-function", score=0),
    wrong("backend_mlp", SCHEDULED, ("-columns % width", "0"), says="guard on the lanes", score=6),
    wrong("backend_mlp", SCHEDULED, ("last >= first", "last > first"), code="unsafe-arena", score=0),
    wrong("backend_mlp", SCHEDULED, ("last >= first and offset + size > at", "True"), says="Arena", score=8),
    wrong("backend_mlp", SCHEDULED, ("topi.tanh", "topi.sigmoid"), says="first_wrong_node", score=0),
    wrong("backend_transformer", STOCK, ("compile_graph", "compile_transformer"), score=2),
    wrong("backend_transformer", ("[axis % len(x.shape)]", "[len(x.shape) - 1]"), says="unusual", score=0),
    wrong("backend_convnet", STOCK, ("compile_graph", "compile_convnet"), score=2),
]
