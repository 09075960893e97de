"""Which kernels a program launches, on which arrays. The simulator and the real run both follow this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from course_utils.gpu.arithmetic import Value, on_the_host
from course_utils.gpu.lowering import Lowered, lower
from course_utils.ir.device_code import Body, Code, For, If, Let, Memory, Start, Store, Unsupported, within
from course_utils.ir.read_device import DeviceReader, read_code
from course_utils.ir.read_graph import bindings
from course_utils.ir.read_kernel import find_all
from course_utils.ir.read_module import as_module, functions_of
from course_utils.simulation import Triple

MOST_LAUNCHES = 1000
MOST_ELEMENTS = 1 << 25  #: In one buffer, with all its copies.
_ONLY_RESHAPE = tuple(f"relax.{name}" for name in ("reshape", "flatten", "squeeze", "expand_dims"))


class BadInputs(ValueError):
    """The arrays don't fit the program."""


class TooManyLaunches(Exception):
    """A loop on the host goes past `MOST_LAUNCHES`."""


class NotOnTheGPU(Exception):
    """The message is the name of a buffer that a PrimFunc writes or keeps outside all its kernels."""


@dataclass(frozen=True, eq=False)
class Storage:
    """A piece of global memory, and what it holds at first if it is an input or a constant."""

    name: str
    size: int
    dtype: str
    initial: np.ndarray | None = None


@dataclass(frozen=True)
class Tensor:
    storage: Storage
    shape: tuple[int, ...]

    @classmethod
    def of(cls, name: str, shape: Sequence[int], dtype: str, initial: np.ndarray | None = None) -> Tensor:
        return cls(Storage(name, prod(shape), dtype, initial), tuple(shape))


@dataclass(frozen=True, eq=False)
class Planned:
    """One launch."""

    function: str
    code: Code
    kernel: tirx.PrimFunc
    args: tuple[Tensor | Value, ...]
    grid: Triple
    block: Triple

    @property
    def scalars(self) -> dict[str, Value]:
        return {p: arg for p, arg in zip(self.code.params, self.args, strict=True) if isinstance(p, str)}

    @property
    def threads(self) -> int:
        """The number of threads in all blocks together."""
        return prod(self.grid) * prod(self.block)

    def elements(self, memory: Memory) -> int:
        """The number of a buffer's elements, counting the copy of each block or thread."""
        copies = {"global": 1, "shared": prod(self.grid), "local": self.threads}
        return prod(self.shape(memory)) * copies[memory.scope]

    def shape(self, memory: Memory) -> tuple[int, ...]:
        if memory in self.code.params:
            return self.args[self.code.params.index(memory)].shape
        return tuple(int(on_the_host(size, self.scalars)) for size in memory.shape)

    def bytes_by_buffer(self, scope: str) -> dict[str, int]:
        own = (memory for memory in self.code.allocated if memory.scope == scope)
        return {memory.name: prod(self.shape(memory)) * np.dtype(memory.dtype).itemsize for memory in own}


@dataclass
class Plan:
    module: tvm.IRModule
    insert_barriers: bool
    to_simulate: bool
    launches: list[Planned] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    function: str = ""  #: The PrimFunc that was looked at last.
    _lowered: dict[str, tuple[Lowered, Code, dict[str, Code]]] = field(default_factory=dict)

    def make(self, inputs: Sequence[np.ndarray]) -> None:
        """Plans the launches for these inputs. If there are none, it draws them at random."""
        functions = functions_of(self.module)
        entry = "main" if "main" in functions or len(functions) != 1 else next(iter(functions))
        if entry not in functions:
            raise BadInputs(f"The module has no function `main`, only {', '.join(functions)}.")
        func = functions[entry]
        params = list(func.params)
        if any(getattr(param.ty, "shape", None) is None for param in params):
            raise Unsupported("a parameter that is not a tensor of a stated shape")
        is_graph = isinstance(func, relax.Function)
        if len({param.__chandle__() for param in params}) < len(params):
            raise BadInputs("Two parameters are one buffer. Give each a `T.Buffer(...)` of its own.")
        is_output = [False] * len(params) if is_graph else _outputs(func, len(inputs))
        if inputs and (len(inputs) > len(params) or not all(is_output[len(inputs) :])):
            names = ", ".join(f"`{p.name}`" for p, out in zip(params, is_output, strict=True) if not out)
            raise BadInputs(f"The program's inputs are {names}, and it was given {len(inputs)} arrays.")
        sizes = _Sizes()
        rng = np.random.default_rng(0)
        args = []
        for number, param in enumerate(params):
            name, dtype = str(param.name), tensor_dtype(param.ty)
            array = np.asarray(inputs[number]) if number < len(inputs) else None
            if array is not None and not (sizes.match(param.ty, array.shape) and array.dtype == dtype):
                raise BadInputs(
                    f"`{name}` is {dtype} of shape {sizes.text(param.ty)}, and was given {array.dtype} of "
                    f"shape {array.shape}."
                )
            if not inputs and any(within(tuple(sizes.declared(param.ty)), str)):
                raise BadInputs(f"`{name}` has shape {sizes.text(param.ty)}, so it needs arrays to go by.")
            shape = sizes.shape(param.ty)
            if array is None and not is_output[number] and prod(shape) <= MOST_ELEMENTS:
                array = (rng.standard_normal(shape) * (1 if "float" in dtype else 3)).astype(dtype)
            args.append(Tensor.of(name, shape, dtype, array))
        if is_graph:
            self.outputs = _flat(self._graph(func, args))
        else:
            self._prim_func(entry, args)
            self.outputs = [arg for arg, out in zip(args, is_output, strict=True) if out]

    def _graph(self, func: relax.Function, args: Sequence[Any]) -> Any:
        sizes, values = _Sizes(), {}
        for param, arg in zip(func.params, args, strict=True):
            values[param.__chandle__()] = arg
            if isinstance(arg, Tensor):
                sizes.match(param.ty, arg.shape)

        def value(expr: Any, name: str = "constant") -> Any:
            if isinstance(expr, tvm.ir.Var):
                return values[expr.__chandle__()]
            if isinstance(expr, tvm.ir.GenericConst):
                array = expr.value.numpy()
                return Tensor.of(name, array.shape, array.dtype.name, array)
            if isinstance(expr, tvm.ir.Tuple):
                return [value(part) for part in expr.fields]
            if isinstance(expr, tvm.ir.TupleGetItem):
                return value(expr.tuple_value)[expr.index]
            if not isinstance(expr, tvm.ir.Call):
                raise Unsupported(f"Relax's `{type(expr).__name__}`")
            if isinstance(expr.op, tvm.ir.GlobalVar) and isinstance(self.module[expr.op], relax.Function):
                return self._graph(self.module[expr.op], [value(arg) for arg in expr.args])
            op = str(getattr(expr.op, "name", expr.op))
            if op in _ONLY_RESHAPE:
                return Tensor(value(expr.args[0]).storage, sizes.shape(expr.ty))
            if op != "relax.call_tir":
                raise Unsupported(f"`{op}`, which is no call of a PrimFunc")
            callee, inputs = expr.args[0], value(expr.args[1])
            if is_a_view(self.module[callee]):
                return Tensor(inputs[0].storage, sizes.shape(expr.ty))
            types = getattr(expr.ty, "fields", [expr.ty])
            outputs = [Tensor.of(name, sizes.shape(ty), tensor_dtype(ty)) for ty in types]
            self._prim_func(str(callee.name_hint), [*inputs, *outputs])
            return outputs if hasattr(expr.ty, "fields") else outputs[0]

        for binding in bindings(func):
            values[binding.var.__chandle__()] = value(binding.value, str(binding.var.name))
        return value(func.body.body)

    def _prim_func(self, name: str, args: Sequence[Tensor]) -> None:
        self.function = name
        if name not in self._lowered:
            lowered = lower(name, self.module[name], self.insert_barriers, to_simulate=self.to_simulate)
            host = read_code(name, lowered.host, lowered.shapes)
            for store in within(host.body, Store):
                raise NotOnTheGPU(store.memory.name)
            codes = {key: read_code(key, func, lowered.shapes) for key, func in lowered.kernels.items()}
            self._lowered[name] = lowered, host, codes
        host = self._lowered[name][1]
        if len(args) != len(host.params):
            raise BadInputs(f"`{name}` takes {len(host.params)} arguments, and is called with {len(args)}.")
        known: dict[Any, Any] = {}
        for param, arg in zip(host.params, args, strict=True):
            if not isinstance(param, Memory):
                raise Unsupported("a parameter that is not a tensor")
            if not _match(param.shape, arg.shape, known) or param.dtype != arg.storage.dtype:
                raise BadInputs(
                    f"`{name}` declares `{param.name}` as {param.dtype} of shape {param.shape}, and is "
                    f"called with {arg.storage.dtype} of shape {arg.shape}."
                )
            known[param] = arg
        self._host(name, host.body, known)

    def _host(self, name: str, body: Body, known: dict[Any, Any]) -> None:
        lowered, _, codes = self._lowered[name]
        for statement in body:
            match statement:
                case Let():
                    known[statement.name] = on_the_host(statement.value, known)
                case If():
                    holds = on_the_host(statement.condition, known)
                    self._host(name, statement.body if holds else statement.otherwise, known)
                case For():
                    for number in range(min(on_the_host(statement.extent, known), MOST_LAUNCHES + 1)):
                        known[statement.name] = on_the_host(statement.start, known) + number
                        self._host(name, statement.body, known)
                case Start() if len(self.launches) < MOST_LAUNCHES:
                    extents = {tag: int(on_the_host(extent, known)) for tag, extent in statement.extents}
                    grid, block = (
                        (
                            extents.get(f"{kind}.x", 1),
                            extents.get(f"{kind}.y", 1),
                            extents.get(f"{kind}.z", 1),
                        )
                        for kind in ("blockIdx", "threadIdx")
                    )
                    args = tuple(_argument(arg, known) for arg in statement.args)
                    kernel = statement.kernel
                    if min(*grid, *block) <= 0:
                        continue
                    self.launches.append(
                        Planned(name, codes[kernel], lowered.kernels[kernel], args, grid, block)
                    )
                case Start():
                    raise TooManyLaunches
                case _:
                    kind = type(statement).__name__.lower()
                    raise Unsupported(f"a {kind} statement outside the loops that are bound to threads")


def _outputs(func: tirx.PrimFunc, given: int) -> list[bool]:
    """The parameters after those given, unless only read. If all or none are given, those written."""
    stored = {store.buffer.__chandle__() for store in find_all(func.body, tirx.BufferStore)}
    loaded = {load.source.__chandle__() for load in find_all(func.body, tvm.ir.TensorLoad)}
    keys = [param.__chandle__() for param in func.params]
    if 0 < given < len(keys):
        return [number >= given and key not in loaded - stored for number, key in enumerate(keys)]
    return [key in stored for key in keys]


def legalized(program: Any) -> tvm.IRModule:
    """Gives the module with a PrimFunc for each of Relax's operators."""
    module = as_module(program)
    has_graph = any(isinstance(func, relax.Function) for func in module.functions.values())
    return relax.transform.LegalizeOps()(module) if has_graph else module


def tensor_dtype(ty: Any) -> str:
    return str(getattr(ty.dtype, "dtype", ty.dtype))


def is_a_view(func: tirx.PrimFunc) -> bool:
    """A reshape that nobody has scheduled launches nothing, as in TVM's own pipeline."""
    is_bound = any(loop.thread_binding is not None for loop in find_all(func.body, tirx.For))
    return len(func.params) == 2 and not is_bound and bool(relax.analysis.has_reshape_pattern(func))


def _argument(arg: Any, known: dict[Any, Any]) -> Tensor | Value:
    if not isinstance(arg, Memory):
        return on_the_host(arg, known)
    if arg.scope != "global":
        raise NotOnTheGPU(arg.name)
    if arg not in known:
        known[arg] = Tensor.of(arg.name, [int(on_the_host(size, known)) for size in arg.shape], arg.dtype)
    return known[arg]


def _flat(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [tensor for part in value for tensor in _flat(part)]


def _match(declared: Sequence[Any], shape: Sequence[int], known: dict[Any, Any]) -> bool:
    """Gives symbolic sizes their values, and tells whether the shape fits."""
    for size, value in zip(declared, shape, strict=False):
        if isinstance(size, str):
            known.setdefault(size, value)
    return [on_the_host(size, known) for size in declared] == list(shape)


class _Sizes:
    """The values of the symbolic sizes in one function."""

    def __init__(self) -> None:
        self._reader = DeviceReader({})
        self._known: dict[str, Value] = {}

    def declared(self, ty: Any) -> list[Any]:
        if getattr(ty, "shape", None) is None:
            raise Unsupported("a tensor whose shape is not stated")
        return [self._reader.expression(size) for size in getattr(ty.shape, "values", ty.shape)]

    def match(self, ty: Any, shape: Sequence[int]) -> bool:
        return _match(self.declared(ty), shape, self._known)

    def shape(self, ty: Any) -> tuple[int, ...]:
        return tuple(int(on_the_host(size, self._known)) for size in self.declared(ty))

    def text(self, ty: Any) -> str:
        return str(tuple(self.declared(ty))).replace("'", "")
