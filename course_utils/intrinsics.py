"""One dot-product tensor intrinsic, with an exact implementation for each kind of CPU.

    C[i] += sum(A[k] * B[i, k] for k in range(4)), for 16 values of i; uint8 A, int8 B, int32 C

All share one description, so a schedule that tensorizes with one can tensorize with any. TVM's own are not
used: importing them takes half a minute, its VNNI one does not compile on LLVM 22, and its AVX-512 one
saturates at 16 bits. `signed_dot` gives the same intrinsic for a signed A.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import tvm
from tvm import s_tir, tirx
from tvm.script import tirx as T
from tvm.target.codegen import llvm_get_intrinsic_name, target_has_features

from course_utils.device import host_target
from course_utils.ir.read_kernel import find_all

PORTABLE = "dot_16x4_portable"

#: CPUs to read the assembly of, from any machine.
CASCADE_LAKE = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "cascadelake"}
HASWELL = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}
APPLE_M1 = {"kind": "llvm", "mtriple": "arm64-apple-macos", "mcpu": "apple-m1"}

_VPDPBUSD = "llvm.x86.avx512.vpdpbusd.512"
_VPMADDWD = "llvm.x86.avx2.pmadd.wd"
_SDOT = "llvm.aarch64.neon.sdot"
_FEATURES = {_VPDPBUSD: "avx512vnni", _VPMADDWD: "avx2", _SDOT: "dotprod"}

#: From the running sums, A's four bytes in every 32-bit lane, and four bytes of B a lane: the new sums.
Step = Callable[[Any, Any, Any], Any]


def _described(a: str, b: str) -> tirx.PrimFunc:
    @T.prim_func(s_tir=True)
    def description(
        A: T.Buffer((4,), a, offset_factor=1),  # type: ignore[valid-type]
        B: T.Buffer((16, 4), b, offset_factor=1),  # type: ignore[valid-type]
        C: T.Buffer((16,), "int32", offset_factor=1),  # type: ignore[valid-type]
    ) -> None:
        with T.sblock("root"):
            T.reads(C[0:16], A[0:4], B[0:16, 0:4])
            T.writes(C[0:16])
            for lane, term in T.grid(16, 4):
                with T.sblock("update"):
                    i, k = T.axis.remap("SR", [lane, term])
                    C[i] = C[i] + T.Cast("int32", A[k]) * T.Cast("int32", B[i, k])

    return description


description = _described("uint8", "int8")


def _instruction(name: str, dtype: str, *operands: Any) -> Any:
    return tirx.call_llvm_pure_intrin(dtype, name, *operands)


def _vnni(sums: Any, a: Any, b: Any) -> Any:
    operands = tirx.reinterpret("uint8x64", a), tirx.reinterpret("int8x64", b)
    return _instruction(_VPDPBUSD, "int32x16", sums, *operands)


def _avx2(sums: Any, a: Any, b: Any) -> Any:
    # vpmaddubsw would take the bytes as they are, but saturates. So widen the even and the odd ones in place.
    a, b = tirx.reinterpret("uint16x16", a), tirx.reinterpret("int16x16", b)
    for left, right in (((a << 8) >> 8, (b << 8) >> 8), (a >> 8, b >> 8)):
        sums += _instruction(_VPMADDWD, "int32x8", tirx.reinterpret("int16x16", left), right)
    return sums


def _avx2_signed(sums: Any, a: Any, b: Any) -> Any:
    """vpmaddubsw adds two products in 16 bits, which hold 255 * 128. That is why A's pairs are limited."""
    operands = tirx.reinterpret("int8x32", b), tirx.reinterpret("int8x32", a)
    pairs = _instruction("llvm.x86.avx2.pmadd.ub.sw", "int16x16", *operands)
    return sums + _instruction(_VPMADDWD, "int32x8", pairs, tirx.Broadcast(tirx.const(1, "int16"), 16))


def _sdot_signed(sums: Any, a: Any, b: Any) -> Any:
    return _instruction(_SDOT, "int32x4", sums, *(tirx.reinterpret("int8x16", x) for x in (a, b)))


def _sdot(sums: Any, a: Any, b: Any) -> Any:
    # sdot is signed by signed, so shift down and compensate: a * b = (a - 128) * b - (-128) * b.
    a, b = tirx.reinterpret("int8x16", a), tirx.reinterpret("int8x16", b)
    lowest = tirx.Broadcast(tirx.const(-128, "int8"), 16)
    zero = tirx.Broadcast(tirx.const(0, "int32"), 4)
    return _instruction(_SDOT, "int32x4", sums, a ^ lowest, b) - _instruction(
        _SDOT, "int32x4", zero, lowest, b
    )


def _portable(sums: Any, a: Any, b: Any) -> Any:
    for bits in (0, 8, 16, 24):
        sums += ((a >> bits) & 255) * ((b << (24 - bits)) >> 24)
    return sums


def _swapped(step: Step) -> Step:
    return lambda sums, a, b: step(sums, b, a)


class Dot(NamedTuple):
    """One implementation. `lanes` is the number of sums that its `step` takes, which is a register's."""

    name: str
    step: Step
    lanes: int
    types: tuple[str, str] = ("uint8", "int8")  #: Those of A and of B.
    offset: int = 0  #: What must be added to a signed code to make it an element of B.

    def implementation(self) -> tirx.PrimFunc:
        step, lanes, (a, b) = self.step, self.lanes, self.types

        @T.prim_func(s_tir=True)
        def dot(
            A: T.Buffer((4,), a, offset_factor=1),  # type: ignore[valid-type]
            B: T.Buffer((16, 4), b, offset_factor=1),  # type: ignore[valid-type]
            C: T.Buffer((16,), "int32", offset_factor=1),  # type: ignore[valid-type]
        ) -> None:
            with T.sblock("root"):
                T.reads(C[0:16], A[0:4], B[0:16, 0:4])
                T.writes(C[0:16])
                for part in T.unroll(16 // lanes):
                    C[T.ramp(part * lanes, 1, lanes)] = step(
                        C.vload([part * lanes], f"int32x{lanes}"),
                        T.broadcast(T.reinterpret("int32", A.vload([0], f"{a}x4")), lanes),
                        T.reinterpret(f"int32x{lanes}", B.vload([part * lanes, 0], f"{b}x{4 * lanes}")),
                    )

        return dot

    def register(self) -> str:
        _guard_code_generator()
        s_tir.TensorIntrin.register(self.name, _described(*self.types), self.implementation(), override=True)
        return self.name


#: By the feature that each needs, the best first.
_UNSIGNED = {
    "avx512vnni": Dot("dot_16x4_vpdpbusd", _vnni, 16),
    "avx2": Dot("dot_16x4_vpmaddwd", _avx2, 8),
    "dotprod": Dot("dot_16x4_sdot", _sdot, 4),
    "": Dot(PORTABLE, _portable, 16),
}
#: The same for a signed A: the step, and the offset of a B of 8 bits.
_SIGNED: dict[str, tuple[Step, int]] = {
    "avx512vnni": (_swapped(_vnni), 128),
    "avx2": (_avx2_signed, 128),
    "dotprod": (_sdot_signed, 0),
    "": (_swapped(_portable), 128),
}


def _best_feature(target: Any) -> str:
    target = host_target() if target is None else tvm.target.Target(target)
    return next(feature for feature in _UNSIGNED if not feature or target_has_features(feature, target))


def implementation(name: str) -> tirx.PrimFunc:
    return next(dot for dot in _UNSIGNED.values() if dot.name == name).implementation()


def dot_intrinsic(target: Any = None) -> str:
    """Register the best implementation that `target` (by default this machine) has, and return its name."""
    return _UNSIGNED[_best_feature(target)].register()


def signed_dot(target: Any = None, bits: int = 8) -> Dot:
    """Gives the best dot product of a signed A with a B that holds codes of 8 or 4 bits.

    It is exact on every CPU if both A[0] + A[1] and A[2] + A[3] lie from -128 to 128.
    """
    feature = _best_feature(target)
    plain, (step, offset) = _UNSIGNED[feature], _SIGNED[feature]
    if bits == 4:
        offset = 8
    types = ("int8", "uint8" if offset else "int8")
    return Dot(f"{plain.name}_signed_by_{bits}_bits", step, plain.lanes, types, offset)


@cache
def _guard_code_generator() -> None:
    """LLVM ends the process over an instruction that the target lacks. Raise an exception before it can."""
    generate = tvm.get_global_func("target.build.llvm")
    instruction = tvm.ir.Op.get("tirx.call_llvm_pure_intrin")

    def guarded(mod: tvm.IRModule, target: tvm.target.Target) -> Any:
        calls = [call for function in mod.functions.values() for call in find_all(function, tvm.ir.Call)]
        for name in {
            llvm_get_intrinsic_name(int(call.args[0])) for call in calls if call.op.same_as(instruction)
        }:
            if name in _FEATURES and not target_has_features(_FEATURES[name], target):
                raise ValueError(
                    f"This program uses `{name}`, and the target's CPU has no {_FEATURES[name]}. "
                    "Tensorize with `dot_intrinsic(target)` for the target that you compile for."
                )
        return generate(mod, target)

    tvm.register_global_func("target.build.llvm", guarded, override=True)
