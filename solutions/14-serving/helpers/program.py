"""Compiles lists of kernel calls into a program that allocates nothing while it runs."""

from collections.abc import Mapping, Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from course_utils import device
from course_utils.arena import on_stack
from course_utils.llm.packing import side_by_side

from .prefetching import prefetch_weights

#: A kernel, and the names of the arrays that it is called with.
Call = tuple[Any, tuple[str, ...]]


def compile_kernels(module: Any, target: Any = None) -> Any:
    """`tvm.compile`, with register tiles on the stack and weights prefetched.

    LLVM may not reorder a sum, since a row's result must not depend on the kernel that it happens to get.
    """

    def pipeline() -> tuple[Any, ...]:
        lower, *finish = tirx.get_tir_pipeline("s_tir")
        ours = [tirx.transform.prim_func_pass(one, opt_level=0) for one in (on_stack, prefetch_weights)]
        return tvm.transform.Sequential([lower, *ours, tirx.transform.StmtSimplify()]), *finish

    tirx.register_tir_pipeline("serving", pipeline)
    settings = dict(tvm.target.Target(target or device.host_target()).export())
    # Only without NaNs and signed zeros does LLVM vectorize a search for the largest float.
    settings |= {"fast-math-nnan": True, "fast-math-nsz": True, "opt-level": 2}
    # Prefetching needs each index written out in full. LLVM finds the common parts anyway.
    # And a tile of sums that is given the memory of an earlier buffer can't be kept in registers.
    with tvm.transform.PassContext(
        config={"tirx.disable_cse_tir": True, "tirx.disable_storage_rewrite": True}
    ):
        return tvm.compile(module, tvm.target.Target(settings), tir_pipeline="serving")


class Program:
    """Each function is one native call, which hands its kernels bare addresses.

    A step of decoding makes hundreds of short calls, and Relax's virtual machine would add a twentieth to it.
    `held` has the arrays that exist already. The others are made here, as large as any kernel needs them when
    each size that varies has its value in `most`. `bytes` has every array's memory, by name.
    """

    def __init__(
        self, functions: Mapping[str, list[Call]], held: Mapping[str, Any], most: dict[str, int], target: Any
    ) -> None:
        lengths: dict[str, int] = {}
        for kernel, names in chain(*functions.values()):
            for name, buffer in zip(names, kernel.params, strict=True):
                shape = [
                    most[size.name] if isinstance(size, tirx.Var) else int(size) for size in buffer.shape
                ]
                if prod(shape) >= 2**31:
                    raise ValueError(f"`{name}` of shape {shape} is too large for indices of 32 bits.")
                lengths[name] = max(prod(shape) * np.dtype(str(buffer.dtype)).itemsize, lengths.get(name, 0))
        blank = {name: np.zeros(size, "uint8") for name, size in lengths.items() if name not in held}
        every = {**held, **side_by_side(blank)}
        self.bytes = {name: np.from_dlpack(one).reshape(-1).view("uint8") for name, one in every.items()}
        if short := [name for name, length in lengths.items() if length > len(self.bytes[name])]:
            raise ValueError(f"A kernel takes `{short[0]}` to be larger than it is.")
        self._addresses = device.tensor(np.array([one.ctypes.data for one in self.bytes.values()], "int64"))
        self.library = compile_kernels(_module(functions, list(self.bytes), list(most)), target)
        self._functions = {name: self.library[name] for name in functions}

    def view(self, name: str, shape: Sequence[int], dtype: str) -> np.ndarray:
        return self.bytes[name][: prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)

    def run(self, function: str, *sizes: int) -> None:
        """Makes a function's calls. The sizes come in the order of `most`."""
        self._functions[function](self._addresses, *sizes)


def _module(functions: Mapping[str, list[Call]], arrays: list[str], varying: list[str]) -> tvm.IRModule:
    module, place = tvm.IRModule(), {name: n for n, name in enumerate(arrays)}
    error, message = map(tvm.ir.StringImm, ("MemoryError", "A kernel found no memory for its own buffers."))
    callees: dict[int, Any] = {}
    for kernel, _ in chain(*functions.values()):
        if id(kernel) not in callees:
            callees[id(kernel)] = tvm.ir.GlobalVar(f"{kernel.attrs['global_symbol']}_{len(callees)}")
            module[callees[id(kernel)]] = _on_addresses(kernel, varying)
    for function, calls in functions.items():
        table = tirx.decl_buffer((len(arrays),), "int64", "addresses", layout=None)
        sizes = [tirx.Var(name, "int32") for name in varying]
        body = []
        for kernel, names in calls:
            arguments = [*(table[place[name]] for name in names), *sizes]
            status = tvm.ir.Call(callees[id(kernel)], arguments, ret_ty=tvm.ir.PrimType("int32"))
            body.append(tirx.AssertStmt(tirx.EQ(status, 0), error, [message]))
        entry = tirx.PrimFunc([table, *sizes], tirx.SeqStmt(body))
        module[function] = entry.with_attr("global_symbol", function).with_attr("s_tir", True)
    return module


def _on_addresses(kernel: tirx.PrimFunc, varying: list[str]) -> tirx.PrimFunc:
    """Makes a kernel take its buffers' addresses, and then the sizes that vary."""
    known = {
        size.name: size for buffer in kernel.params for size in buffer.shape if isinstance(size, tirx.Var)
    }
    sizes = [known[name] if name in known else tirx.Var(name, "int32") for name in varying]
    addresses = [tirx.Var(f"{buffer.name}_at", "int64") for buffer in kernel.params]
    views = [
        tirx.DeclBuffer(buffer, data=tirx.reinterpret(buffer.data.ty, address))
        for buffer, address in zip(kernel.params, addresses, strict=True)
    ]
    body = kernel.body
    # A kernel's large buffers come from its device, which its arguments no longer name.
    for key, value in {
        "device_id": device.DEVICE.index,
        "device_type": device.DEVICE.dlpack_device_type(),
    }.items():
        body = tirx.AttrStmt("default", key, tirx.const(int(value), "int32"), body)
    body = tirx.SeqStmt([*views, body, tirx.Return(tirx.const(0, "int32"))])
    inner = tirx.PrimFunc([*addresses, *sizes], body, tvm.ir.PrimType("int32"), kernel.attrs)
    return inner.without_attr("global_symbol").with_attr("tirx.noalias", True)
