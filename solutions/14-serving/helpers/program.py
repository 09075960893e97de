"""Compiles lists of kernel calls into a program that allocates nothing while it runs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from course_utils import device
from course_utils.arena import on_stack
from course_utils.llm.packing import side_by_side

from .product import prefetch

#: A kernel, and the names of the arrays that it is called with.
Call = tuple[Any, tuple[str, ...]]


def compile_kernels(module: Any, target: Any = None) -> Any:
    """`tvm.compile`, with register tiles on the stack and weights prefetched.

    LLVM may not reorder a sum, since a row's result must not depend on the kernel that it happens to get.
    """

    def pipeline() -> tuple[Any, ...]:
        lower, *finish = tirx.get_tir_pipeline("s_tir")
        ours = [tirx.transform.prim_func_pass(one, opt_level=0) for one in (on_stack, prefetch)]
        return tvm.transform.Sequential([lower, *ours, tirx.transform.StmtSimplify()]), *finish

    tirx.register_tir_pipeline("serving", pipeline)
    settings = dict(tvm.target.Target(target or device.host_target()).export())
    # Only without NaNs and signed zeros does LLVM vectorize a search for the largest float.
    settings |= {"fast-math-nnan": True, "fast-math-nsz": True, "opt-level": 2}
    # `prefetch` needs each index written out in full. LLVM finds the common parts anyway.
    with tvm.transform.PassContext(config={"tirx.disable_cse_tir": True}):
        return tvm.compile(module, tvm.target.Target(settings), tir_pipeline="serving")


class _View(NamedTuple):
    """The start of an array, as one kernel sees it. A size that varies is given by its name."""

    name: str
    shape: tuple[Any, ...]
    dtype: str

    def sized(self, sizes: Mapping[str, int]) -> tuple[str, list[int], str]:
        return self.name, [sizes.get(size, size) for size in self.shape], self.dtype


class Program:
    """`held` has the arrays that exist already. The others are made here, filled with zeros.

    `most` has the largest value of each size that varies. `bytes` has every array's memory, by name.
    """

    def __init__(
        self, functions: Mapping[str, list[Call]], held: Mapping[str, Any], most: dict[str, int], target: Any
    ) -> None:
        self._fixed: dict[_View, int] = {}
        self._varying: dict[_View, int] = {}
        self.module = self._assemble(functions)
        self.machine = device.machine(compile_kernels(self.module, target))
        self._functions = {name: self.machine[name] for name in functions}

        lengths: dict[str, int] = {}
        for name, shape, dtype in (view.sized(most) for view in (*self._fixed, *self._varying)):
            lengths[name] = max(prod(shape) * np.dtype(dtype).itemsize, lengths.get(name, 0))
        blank = {name: np.zeros(size, "uint8") for name, size in lengths.items() if name not in held}
        every = {**held, **side_by_side(blank)}
        self.bytes = {name: np.from_dlpack(one).reshape(-1).view("uint8") for name, one in every.items()}
        fixed = self._tensors(self._fixed, {})
        self._arguments = lru_cache(256)(
            lambda sizes: (fixed, self._tensors(self._varying, dict(zip(most, sizes, strict=True))))
        )

    def view(self, name: str, shape: Sequence[int], dtype: str) -> np.ndarray:
        return self.bytes[name][: prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)

    def run(self, function: str, *sizes: int) -> None:
        """Makes a function's calls. The sizes come in the order of `most`."""
        self._functions[function](*self._arguments(sizes))

    def _tensors(self, views: Mapping[_View, int], sizes: Mapping[str, int]) -> Any:
        return tvm_ffi.Array([tvm.runtime.from_dlpack(self.view(*view.sized(sizes))) for view in views])

    def _assemble(self, functions: Mapping[str, list[Call]]) -> tvm.IRModule:
        """Each Relax function takes a tuple of the fixed views, and one of those that vary."""
        bb, added = relax.BlockBuilder(), dict[int, Any]()
        for function, calls in functions.items():
            tuples = [relax.Var(name, relax.AnyType()) for name in ("fixed", "varying")]
            items: dict[_View, Any] = {}
            with bb.function(function, tuples, pure=False):
                for kernel, names in calls:
                    if id(kernel) not in added:
                        marked = kernel.without_attr("global_symbol").with_attr("tirx.noalias", True)
                        added[id(kernel)] = bb.add_func(marked, str(kernel.attrs["global_symbol"]))
                    views = list(map(_view_of, names, kernel.params))
                    items |= {view: bb.emit(self._item(view, *tuples)) for view in views if view not in items}
                    bb.emit(relax.Call(added[id(kernel)], [items[view] for view in views]))
                bb.emit_func_output(relax.Tuple([]))
        return bb.get()

    def _item(self, view: _View, fixed: Any, varying: Any) -> Any:
        views, source = (self._varying, varying) if str in map(type, view.shape) else (self._fixed, fixed)
        place = views.setdefault(view, len(views))
        ty = relax.TensorType(None, view.dtype, ndim=len(view.shape))
        return relax.call_pure_packed("vm.builtin.tuple_getitem", source, place, ty_args=ty)


def _view_of(name: str, buffer: Any) -> _View:
    shape = tuple(str(size.name) if isinstance(size, tirx.Var) else int(size) for size in buffer.shape)
    return _View(name, shape, str(buffer.dtype))
