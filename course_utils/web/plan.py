"""Flattens programs with static shapes to lists of kernel calls, which take the virtual machine's place."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from course_utils.ir.read_kernel import find_all
from course_utils.ir.read_module import as_module, extern_names, functions_of
from course_utils.web.errors import ExportError

_ALIGNMENT = 64
_DTYPES = {"bool", "float16", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: A module that has been through the later passes allocates for itself. The plan does that anew.
_ALLOCATING = ("relax.builtin.alloc_tensor", "relax.memory.alloc_tensor", "relax.vm.alloc_tensor")
_IGNORED = ("alloc_storage", "kill_storage", "kill_tensor", "kill_object", "null_value")


@dataclass(eq=False)
class Memory:
    size: int
    data: np.ndarray | None = None  #: What it starts with, if not zeros.
    is_scratch: bool = False  #: Whether other tensors may use it before and after.
    at: int = 0


@dataclass(frozen=True)
class Tensor:
    memory: Memory
    shape: tuple[int, ...]
    dtype: str


@dataclass
class Entry:
    inputs: list[tuple[str, Tensor]] = field(default_factory=list)
    #: A PrimFunc's outputs come after these, and a caller may say what they start with.
    required: int = 0
    calls: list[tuple[str, list[Tensor]]] = field(default_factory=list)
    output: Any = None  #: A tensor, or nested lists of them.


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value, order="C")


class Plan:
    """The entry functions of one or more programs, which share their kernels, constants and held tensors."""

    def __init__(self, program: Any, held: Mapping[str, Any], functions: Sequence[str] | None) -> None:
        self.kernels: dict[str, tirx.PrimFunc] = {}
        self.entries: dict[str, Entry] = {}
        self._given, self._held = held, dict[str, Any]()
        self._constants: dict[bytes, Memory] = {}
        self._alike: dict[int, list[str]] = defaultdict(list)
        if isinstance(program, Mapping):
            for name, part in program.items():
                self._load(part)
                found = self._public()
                if "main" not in found and len(found) > 1:
                    raise ExportError(f"`{name}` needs a function called main. It has {', '.join(found)}.")
                self._add(name, "main" if "main" in found else found[0])
        else:
            self._load(program)
            for name in self._public() if functions is None else functions:
                self._add(name, name)
        if not self.entries:
            raise ExportError("There is no function to export.")
        if unused := held.keys() - self._held.keys():
            raise ExportError(f"`held` names `{min(unused)}`, and no function has a parameter of that name.")

    def _load(self, program: Any) -> None:
        module = as_module(program)
        self._refuse_externs(module)
        if any(isinstance(function, relax.Function) for function in module.functions.values()):
            passes = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
            with tvm.target.Target("llvm"):
                passes.append(relax.transform.LegalizeOps(skip_ops=["relax.reshape"]))
                module = tvm.transform.Sequential(passes)(module)
        self._functions, self._symbols = functions_of(module), dict[str, str]()

    @staticmethod
    def _refuse_externs(module: tvm.IRModule) -> None:
        names = extern_names(module)
        if any(name.startswith("vm.builtin.") for name in names):
            raise ExportError(
                "This module has been lowered to calls of TVM's virtual machine, which a browser lacks. "
                "Export it as it was before the pass LowerRuntimeBuiltin."
            )
        if names:
            raise ExportError(
                f"The module calls the extern `{names[0]}`, which lives in Python or in a library of this "
                "machine, so a browser can't run it. Write that layer as a kernel."
            )

    def _public(self) -> list[str]:
        graphs = {name: f for name, f in self._functions.items() if isinstance(f, relax.Function)}
        chosen = graphs or self._functions
        if not chosen:
            raise ExportError("There is no function to export.")
        return [name for name, f in chosen.items() if "global_symbol" in (f.attrs or {})] or list(chosen)

    def _add(self, name: str, source: str) -> None:
        if source not in self._functions:
            raise ExportError(f"There is no function `{source}`. Choose from: {', '.join(self._functions)}.")
        function, entry = self._functions[source], self.entries.setdefault(name, Entry())
        self._entry = entry
        if isinstance(function, relax.Function):
            arguments = [self._parameter(p.name, p.ty) for p in function.params]
            entry.required = len(entry.inputs)
            entry.output = self._inline(function, arguments)
        else:
            symbol = self._kernel(source)
            arguments = [self._parameter(p.name, p) for p in function.params]
            written = {store.buffer.name for store in find_all(function, tirx.BufferStore)}
            blocks = find_all(function, s_tir.SBlock)
            written |= {region.source.name for block in blocks for region in block.writes}
            outputs = [a for p, a in zip(function.params, arguments, strict=True) if p.name in written]
            read = [n for n, (_, tensor) in enumerate(entry.inputs, 1) if tensor not in outputs]
            entry.required = max(read, default=0)
            entry.calls.append((symbol, arguments))
            entry.output = outputs[0] if len(outputs) == 1 else outputs
        for tensor in leaves(entry.output):
            if not isinstance(tensor, Tensor):
                raise ExportError(f"`{name}` returns something that is neither a tensor nor a tuple of them.")
            tensor.memory.is_scratch = False

    def _parameter(self, name: str, kind: Any) -> Any:
        if name in self._given:
            if name not in self._held:
                self._held[name] = _holding(self._given[name])
            found, wanted = (_types(value) for value in (self._held[name], _new(kind, name)))
            if len(found) != len(wanted):
                raise ExportError(f"`{name}` takes {len(wanted)} tensors, and `held` gives it {len(found)}.")
            for one, other in zip(found, wanted, strict=True):
                if one != other:
                    raise ExportError(f"`{name}` takes {other}, and `held` gives it {one}.")
            return self._held[name]
        value = _new(kind, name)
        for n, tensor in enumerate(leaves(value)):
            tensor.memory.is_scratch = False
            self._entry.inputs.append((f"{name}[{n}]" if isinstance(value, list) else name, tensor))
        return value

    def _inline(self, function: relax.Function, arguments: Sequence[Any]) -> Any:
        values = dict(zip(function.params, arguments, strict=True))
        for binding in (binding for block in function.body.blocks for binding in block.bindings):
            values[binding.var] = self._value(binding.value, values, binding.var.name)
        return self._value(function.body.body, values, "the result")

    def _value(self, node: Any, values: dict[Any, Any], name: str) -> Any:
        if isinstance(node, relax.Var):
            return values[node]
        if isinstance(node, relax.Tuple):
            return [self._value(item, values, name) for item in node.fields]
        if isinstance(node, relax.TupleGetItem):
            return self._value(node.tuple_value, values, name)[node.index]
        if isinstance(node, tvm.ir.GenericConst) and isinstance(node.ty, relax.TensorType):
            data = as_array(node.value)
            memory = self._constants.setdefault(hashlib.sha256(data.tobytes()).digest(), _memory_of(data))
            return Tensor(memory, _shape(node.ty, name), _dtype(node.ty, name))
        if isinstance(node, relax.Call):
            return self._call(node, values, name)
        if isinstance(node, relax.If):
            raise ExportError(f"`{name}` comes from an `if`, and a page runs one fixed list of calls.")
        raise ExportError(
            f"`{name}` needs a value that is not a tensor: `{node}`. Only tensors can be passed."
        )

    def _call(self, call: Any, values: dict[Any, Any], name: str) -> Any:
        if isinstance(call.op, relax.GlobalVar):
            callee = self._functions[call.op.name_hint]
            arguments = [self._value(argument, values, name) for argument in call.args]
            if isinstance(callee, relax.Function):
                return self._inline(callee, arguments)
            self._entry.calls.append((self._kernel(call.op.name_hint), list(leaves(arguments))))
            return []
        operator = str(call.op.name)
        if operator == "relax.reshape":
            source = self._value(call.args[0], values, name)
            return Tensor(source.memory, _shape(call.ty, name), source.dtype)
        if operator in _ALLOCATING:
            return _new(call.ty, name)
        if operator.endswith(_IGNORED):
            return []
        if operator not in ("relax.call_tir", "relax.call_tir_inplace"):
            raise ExportError(
                f"`{name}` comes from `{operator}`, which has no kernel that a browser can run."
            )
        result = _new(call.ty, name)
        arguments, outputs = list(leaves(self._value(call.args[1], values, name))), list(leaves(result))
        places = list(map(int, call.attrs.inplace_indices)) if operator.endswith("inplace") else []
        for n, place in enumerate(places or [-1] * len(outputs)):
            if place < 0:
                arguments.append(outputs[n])
            else:
                outputs[n] = arguments[place]
        self._entry.calls.append((self._kernel(call.args[0].name_hint), arguments))
        return outputs if isinstance(result, list) else outputs[0]

    def _kernel(self, name: str) -> str:
        """Gives the kernel's symbol. Kernels that are alike are compiled once."""
        if name not in self._symbols:
            function = self._functions[name].without_attr("global_symbol").without_attr("target")
            _refuse_native(name, function)
            alike = self._alike[tvm_ffi.structural_hash(function)]
            symbol = next((s for s in alike if tvm_ffi.structural_equal(self.kernels[s], function)), "")
            if not symbol:
                alike.append(symbol := f"{name if name.isascii() else 'kernel'}_{len(self.kernels)}")
                self.kernels[symbol] = function
            self._symbols[name] = symbol
        return self._symbols[name]

    def laid_out(self) -> tuple[dict[str, Any], bytearray]:
        """Gives the plan as the runtime reads it, and the bytes with which its memory begins."""
        numbers: dict[Tensor, int] = {}

        def number(value: Any) -> Any:
            if isinstance(value, list):
                return [number(item) for item in value]
            return numbers.setdefault(value, len(numbers))

        functions = {
            name: {
                "inputs": [[label, number(tensor)] for label, tensor in entry.inputs],
                "required": entry.required,
                "calls": [[symbol, number(arguments)] for symbol, arguments in entry.calls],
                "output": number(entry.output),
            }
            for name, entry in self.entries.items()
        }
        lasting = dict.fromkeys(tensor.memory for tensor in numbers if not tensor.memory.is_scratch)
        stored, top = bytearray(), 0
        for memory in sorted(lasting, key=lambda memory: memory.data is None):
            memory.at, top = top, top + _aligned(memory.size)
            if memory.data is not None:
                stored += memory.data.tobytes().ljust(top - memory.at, b"\0")
        size = max(_place_scratch(entry, top) for entry in self.entries.values())
        if size > 2**31 - 2**26:
            raise ExportError(f"The tensors take {size / 2**30:.1f} GB, and a page has room for under 2.")
        tensors = [[tensor.memory.at, tensor.dtype, tensor.shape] for tensor in numbers]
        return {"functions": functions, "tensors": tensors, "size": size}, stored


def _place_scratch(entry: Entry, top: int) -> int:
    """A tensor takes over the place of a dead one of its size, which is likely to be in the cache."""
    uses = [dict.fromkeys(t.memory for t in arguments if t.memory.is_scratch) for _, arguments in entry.calls]
    last = {memory: n for n, used in enumerate(uses) for memory in used}
    vacant, placed = defaultdict[int, list[int]](list), set[Memory]()
    for n, used in enumerate(uses):
        for memory in (memory for memory in used if memory not in placed):
            placed.add(memory)
            if vacant[memory.size]:
                memory.at = vacant[memory.size].pop()
            else:
                memory.at, top = top, top + _aligned(memory.size)
        for memory in (memory for memory in used if last[memory] == n):
            vacant[memory.size].append(memory.at)
    return top


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _memory_of(data: np.ndarray) -> Memory:
    return Memory(data.nbytes, data if data.reshape(-1).view("uint8").any() else None)


def _holding(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple):
        return [_holding(item) for item in (value.values() if isinstance(value, Mapping) else value)]
    data = as_array(value)
    return Tensor(_memory_of(data), data.shape, str(data.dtype))


def _types(value: Any) -> list[str]:
    return [f"{tensor.dtype} of shape {tensor.shape}" for tensor in leaves(value)]


def _new(kind: Any, name: str) -> Any:
    """Makes a tensor for a Relax type or a buffer, or a list of them for a tuple."""
    if isinstance(kind, relax.TupleType):
        return [_new(item, name) for item in kind.fields]
    shape, dtype = _shape(kind, name), _dtype(kind, name)
    return Tensor(Memory(math.prod(shape) * np.dtype(dtype).itemsize, is_scratch=True), shape, dtype)


def _shape(kind: Any, name: str) -> tuple[int, ...]:
    if not hasattr(kind, "shape"):
        raise ExportError(f"`{name}` is not a tensor, and a page can pass nothing else.")
    sizes = [None] if kind.shape is None or isinstance(kind.shape, relax.Var) else list(kind.shape)
    for size in sizes:
        if not isinstance(size, int | tirx.IntImm):
            which = "" if size is None else f", with the size `{size}`"
            raise ExportError(
                f"`{name}` has a dynamic shape{which}, and a page needs every size in advance. "
                "Build the module with numbers for its sizes."
            )
    return tuple(map(int, sizes))  # type: ignore[arg-type]


def _dtype(kind: Any, name: str) -> str:
    if (dtype := str(kind.dtype)) not in _DTYPES:
        raise ExportError(f"`{name}` holds {dtype or 'an unknown type'}, for which a page has no arrays.")
    return dtype


def _refuse_native(name: str, kernel: tirx.PrimFunc) -> None:
    """LLVM would end the whole process on some of these."""
    for call in find_all(kernel, tvm.ir.Call):
        if isinstance(call.op, relax.GlobalVar):
            raise ExportError(f"The kernel `{name}` calls `{call.op.name_hint}`. Inline that function first.")
        operator = str(getattr(call.op, "name", ""))
        if "packed" in operator:
            raise ExportError(
                f"The kernel `{name}` calls the extern {call.args[0]}, which lives in Python or in a library "
                "of this machine, so a browser can't run it."
            )
        if operator.startswith("tirx.call_llvm"):
            intrinsic = str(tvm.target.codegen.llvm_get_intrinsic_name(int(call.args[0])))
            if intrinsic.split(".")[1] in (
                "x86",
                "aarch64",
                "arm",
                "riscv",
                "ppc",
                "nvvm",
                "amdgcn",
                "hexagon",
            ):
                raise ExportError(
                    f"The kernel `{name}` uses `{intrinsic}`, an instruction that WebAssembly lacks. "
                    "Export it as it was before `tensorize`."
                )
    for loop in find_all(kernel, tirx.For):
        if loop.kind == tirx.ForKind.THREAD_BINDING:
            raise ExportError(
                f"The kernel `{name}` binds a loop to a GPU's threads, and a page runs on the CPU."
            )
    marks = [str(node.attr_key) for node in find_all(kernel, tirx.AttrStmt)]
    marks += [str(key) for node in find_all(kernel, tirx.For, s_tir.SBlock) for key in node.annotations or ()]
    if any(mark.startswith("pragma_import") for mark in marks):
        raise ExportError(f"The kernel `{name}` imports code that was compiled for another machine.")
