"""Turns a Relax function into a `Dag`, and a `Dag` into a Relax function, with or without fused groups."""

from collections.abc import Callable, Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from .dag import RULES, Dag, Operation, sample_constant

Groups = Sequence[Collection[str]]
_BLANK = relax.ShapeExpr([])


def from_relax(module: tvm.IRModule) -> Dag:
    """Reads `main`, which must have static shapes, and no branch. It returns a tensor or a tuple of them.

    An operator that the lesson doesn't know gets a hash of its attributes as its one option.
    """
    main = module["main"]
    names: dict[Any, str] = {}
    ops: dict[str, Operation] = {}
    tuples: dict[Any, Any] = {}

    def add(hint: str, kind: str, ty: Any, inputs: Sequence[str] = (), **more: Any) -> str:
        name = hint
        while name in ops:
            name = f"{name}_{len(ops)}"
        ops[name] = Operation(name, kind, inputs, **_described(name, ty), **more)
        return name

    def name_of(value: Any) -> str:
        if value not in names:
            names[value] = add("const", "const", value.ty, options=(len(ops),), source=(value, value.ty))
        return names[value]

    def read(var: Any, value: Any) -> str:
        inputs: list[str] = []
        blanked = _with_operands(value, lambda operand: inputs.append(name_of(operand)) or _BLANK)
        kind = _kind(value)
        if kind == "reshape":
            return add(var.name, kind, var.ty, inputs[:1])
        if kind == "permute_dims":
            rank, axes = var.ty.ndim, value.attrs.axes
            axes = reversed(range(rank)) if axes is None else axes
            return add(var.name, kind, var.ty, inputs, options=[int(axis) % rank for axis in axes])
        if kind == "softmax":
            return add(var.name, kind, var.ty, inputs, options=[int(value.attrs.axis) % var.ty.ndim])
        if kind in RULES and not getattr(value.attrs, "out_dtype", None):
            return add(var.name, kind, var.ty, inputs)
        options = (tvm_ffi.structural_hash(blanked),)
        return add(var.name, kind, var.ty, inputs, options=options, source=(value, var.ty))

    names |= {param: add(param.name, "input", param.ty) for param in main.params}
    for binding in (binding for block in main.body.blocks for binding in block.bindings):
        var, value = binding.var, _without_tuples(binding.value, tuples)
        if isinstance(value, tvm.ir.Tuple):
            tuples[var] = value
        else:
            names[var] = name_of(value) if _is_operand(value) else read(var, value)
    result = _without_tuples(main.body.body, tuples)
    return Dag(ops.values(), map(name_of, result.fields if isinstance(result, tvm.ir.Tuple) else [result]))


def to_relax(dag: Dag, module: tvm.IRModule | None = None) -> tvm.IRModule:
    """Writes the graph as `main`. If it calls kernels or functions, pass the `module` that has those."""
    builder = _builder(module)
    _function(builder, "main", dag.inputs, lambda values: _emit(builder, dag.ops, values), dag.outputs)
    return builder.get()


def lower(dag: Dag, module: tvm.IRModule | None = None) -> tvm.IRModule:
    """Makes a kernel of each call, but for a reshape, which only gives its operand's memory a new shape."""
    return relax.transform.LegalizeOps(skip_ops=["relax.reshape"])(to_relax(dag, module))


def fuse(dag: Dag, groups: Groups, module: tvm.IRModule | None = None) -> tvm.IRModule:
    """Makes one kernel of each group, by way of a `Primitive` function and `FuseTIR`."""
    if sorted(name for group in groups for name in group) != sorted(op.name for op in dag.calls):
        raise ValueError("Each call of the graph must be in exactly one group, and nothing else in any.")
    # Taking an item of a tuple is no work, and goes with the call that makes the tuple.
    head = {op.name: op.inputs[0] if op.kind == "item" else op.name for op in dag.calls}
    groups = [[name for name in head if head[name] in group] for group in groups]
    builder, steps = _builder(module), []
    for number in running_order(dag, groups):
        members = [op for op in dag.calls if op.name in groups[number]]
        inside = {op.name for op in members}
        reads = [
            dag[name] for name in dict.fromkeys(n for op in members for n in op.inputs if n not in inside)
        ]
        needed = {*dag.outputs, *(name for op in dag.calls if op.name not in inside for name in op.inputs)}
        if results := [op.name for op in members if op.name in needed]:
            name = "_".join(["fused", *(op.kind for op in members[:4]), str(number)])
            kernel = _function(
                builder, name, reads, lambda values, ops=members: _emit(builder, ops, values), results
            )
            steps.append((kernel, reads, results))

    def body(values: dict[str, Any]) -> None:
        _emit(builder, [op for op in dag.ops if op.kind == "const"], values)
        for kernel, reads, results in steps:
            made = builder.emit(kernel(*(values[op.name] for op in reads)), "_".join(results))
            for place, name in enumerate(results):
                values[name] = builder.emit(made[place], name) if len(results) > 1 else made

    _function(builder, "main", dag.inputs, body, dag.outputs)
    return relax.transform.FuseTIR()(relax.transform.LegalizeOps()(builder.get()))


def running_order(dag: Dag, groups: Groups) -> list[int]:
    """Numbers the groups so that each comes after those that it reads. Raises `CycleError` if none can."""
    home = {name: number for number, group in enumerate(groups) for name in group}
    waits = {
        number: sorted({home.get(read, number) for name in group for read in dag[name].inputs} - {number})
        for number, group in enumerate(groups)
    }
    try:
        return list(TopologicalSorter(waits).static_order())
    except CycleError as error:
        circle = " → ".join(f"[{', '.join(sorted(groups[number]))}]" for number in error.args[1])
        raise CycleError(f"Each of these groups waits for the one before it: {circle}.") from None


def _described(name: str, ty: Any) -> dict[str, Any]:
    """Gives a value's shape and dtype. Several results, as of a `split`, count as one value with no shape."""
    if isinstance(ty, tvm.ir.TupleType):
        return {"shape": ()}
    sizes = ty.shape.values if isinstance(getattr(ty, "shape", None), relax.ShapeExpr) else None
    if sizes is None or not all(isinstance(size, tvm.tirx.IntImm) for size in sizes):
        raise ValueError(f"`{name}` is not a tensor with a static shape, and a Dag holds only those.")
    return {"shape": map(int, sizes), "dtype": str(ty.dtype)}


def _kind(value: Any) -> str:
    if isinstance(value, tvm.ir.TupleGetItem):
        return "item"
    if not isinstance(value, tvm.ir.Call):
        raise ValueError(f"A Dag can't hold a `{type(value).__name__}`.")
    return value.op.name.rpartition(".")[2] if isinstance(value.op, tvm.ir.Op) else "function"


def _is_operand(value: Any) -> bool:
    return isinstance(value, tvm.ir.Var | tvm.ir.GenericConst) and isinstance(
        value.ty, relax.TensorType | tvm.ir.TupleType
    )


def _with_operands(value: Any, new: Callable[[Any], Any]) -> Any:
    """Copies a binding's value, with `new(operand)` for each variable and constant in it, in order."""
    if _is_operand(value):
        return new(value)
    if isinstance(value, tvm.ir.Tuple):
        return relax.Tuple([_with_operands(part, new) for part in value.fields])
    if isinstance(value, tvm.ir.TupleGetItem):
        return relax.TupleGetItem(_with_operands(value.tuple_value, new), value.index)
    if isinstance(value, tvm.ir.Call):
        return relax.Call(
            value.op, [_with_operands(arg, new) for arg in value.args], value.attrs, value.ty_args
        )
    return value


def _without_tuples(value: Any, tuples: dict[Any, Any]) -> Any:
    """Writes each tuple that has a name of its own where it is used."""
    value = _with_operands(value, lambda operand: tuples.get(operand, operand))
    is_item = isinstance(value, tvm.ir.TupleGetItem) and isinstance(value.tuple_value, tvm.ir.Tuple)
    return value.tuple_value.fields[value.index] if is_item else value


def _builder(module: tvm.IRModule | None) -> relax.BlockBuilder:
    others = {
        var: one for var, one in (module.functions.items() if module else ()) if var.name_hint != "main"
    }
    return relax.BlockBuilder(tvm.IRModule(others))


def _function(
    builder: relax.BlockBuilder,
    name: str,
    reads: Sequence[Operation],
    body: Callable[[dict[str, Any]], None],
    results: Sequence[str],
) -> Any:
    """Adds a function, whose `body` gets the values by name and adds to them. All but `main` are groups."""
    values = {op.name: relax.Var(op.name, _type(op)) for op in reads}
    group = {} if name == "main" else {"attrs": {"Primitive": 1}, "private": True}
    with builder.function(name, list(values.values()), **group):
        with builder.dataflow():
            body(values)
            outputs = [values[result] for result in results]
            output = builder.emit_output(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
        return builder.emit_func_output(output)


def _type(op: Operation) -> Any:
    return relax.TensorType(op.shape, op.dtype) if op.source is None else op.source[1]


def _emit(builder: relax.BlockBuilder, ops: Sequence[Operation], values: dict[str, Any]) -> None:
    for op in ops:
        if op.is_call:
            values[op.name] = builder.emit(_call(op, [values[name] for name in op.inputs]), op.name)
        elif op.kind == "const":
            values[op.name] = relax.const(sample_constant(op)) if op.source is None else op.source[0]


def _call(op: Operation, operands: list[Any]) -> Any:
    if op.source is not None:
        return _with_operands(op.source[0], lambda _: operands.pop(0))
    extra = {"reshape": [op.shape], "permute_dims": [op.options]}.get(op.kind, op.options)
    return (getattr(relax.op, op.kind, None) or getattr(relax.op.nn, op.kind))(*operands, *extra)
