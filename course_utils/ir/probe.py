"""Rewrites a module so that it also returns its intermediate values, those inside kernels too."""

from typing import Any

import tvm
from tvm import relax, s_tir, tirx

from course_utils.ir.read_graph import GraphReader, bindings, tensor_type
from course_utils.ir.read_kernel import read_kernel, read_shape
from course_utils.ir.read_module import functions_of


def expose_buffers(func: tirx.PrimFunc) -> tuple[tirx.PrimFunc, dict[str, Any]]:
    """`func` with the buffers that it allocates turned into further outputs, and those buffers by their
    names in its outline."""
    if not isinstance(func.body, s_tir.SBlockRealize):
        return func, {}
    root = func.body.block
    names = [buffer.name for buffer in read_kernel("", func).buffers if not buffer.is_param]
    exposed: dict[str, Any] = {}
    kept = []
    for name, var in zip(names, root.alloc_buffers, strict=False):
        is_static = all(isinstance(dim, int) for dim in read_shape(var.ty.shape))
        if is_static and var.ty.storage_scope in ("", "global"):
            exposed[name] = var
        else:
            kept.append(var)
    head = root.iter_vars, root.reads, root.writes, root.name_hint
    root = s_tir.SBlock(*head, root.body, root.init, kept, root.match_buffers, root.annotations)
    body = s_tir.SBlockRealize([], True, root)
    return tirx.PrimFunc([*func.params, *exposed.values()], body, func.ret_type, func.attrs), exposed


def expose_values(mod: tvm.IRModule, entry: str) -> tuple[tvm.IRModule, list[tuple[str, str]]]:
    """A module whose entry returns a tuple of every value, and each one's (graph node, buffer) names."""
    functions = functions_of(mod)
    main = functions[entry]
    reader = GraphReader(functions)
    for param in main.params:
        reader.operands(param)
    names = [reader.bind(binding.var, binding.value) for binding in bindings(main)]

    # Outside a dataflow block every variable may be returned. The bindings keep their order.
    mod = relax.transform.ToNonDataflow()(mod)
    main = mod[entry]
    builder = relax.BlockBuilder(mod)
    values, labels = [], []
    with builder.function("probe", list(main.params), pure=main.is_pure):
        for name, binding in zip(names, bindings(main), strict=True):
            node = reader.nodes.get(name)
            buffers: dict[str, Any] = {}
            if node and node.dtype and _is_plain_call_tir(binding.value):
                func, buffers = expose_buffers(functions[node.callee])
            if buffers:
                types = [
                    binding.var.ty,
                    *(relax.TensorType(var.ty.shape, str(var.ty.dtype)) for var in buffers.values()),
                ]
                callee = builder.add_func(func.without_attr("global_symbol"), "probed")
                results = builder.emit(relax.call_tir(callee, binding.value.args[1], types))
                binding = relax.VarBinding(binding.var, builder.normalize(relax.TupleGetItem(results, 0)))
                values += [builder.emit(relax.TupleGetItem(results, i + 1)) for i in range(len(buffers))]
                labels += [(name, buffer) for buffer in buffers]
            builder.emit_normalized(binding)
            if node and node.is_call and tensor_type(binding.var.ty)[1]:
                values.append(binding.var)
                labels.append((name, ""))
        builder.emit_func_output(relax.Tuple(values))
    probed = builder.get()
    del probed[entry]
    return relax.transform.DeadCodeElimination(["probe"])(probed), labels


def _is_plain_call_tir(value: Any) -> bool:
    return (
        isinstance(value, tvm.ir.Call)
        and getattr(value.op, "name", "") == "relax.call_tir"
        and len(value.args) == 2
    )
