"""Compiles kernels with TVM's own LLVM, and links them into one WebAssembly module."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from course_utils import extras
from course_utils.installer.steps import LESSON_EXTRAS
from course_utils.web.errors import ExportError

#: WebAssembly's vectors hold four float32. It has no limit on registers, but the x86 beneath it has.
LANES, REGISTERS = 4, 16
PLAIN = {"kind": "llvm", "mtriple": "wasm32-unknown-unknown-wasm", "mattr": ["+simd128"], "vector-width": 128}
#: With a fused multiply-add, which not every browser has.
RELAXED = PLAIN | {"mattr": ["+simd128", "+relaxed-simd"]}
TARGETS = (RELAXED, PLAIN)

#: The C library's functions that runtime.js provides, each for float64 and, with an `f`, for float32.
MATH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "copysign", "cos", "cosh", "erf"),
    *("exp", "exp10", "exp2", "expm1", "fma", "fmax", "fmin", "fmod", "hypot", "ldexp", "log", "log10"),
    *("log1p", "log2", "nextafter", "pow", "round", "sin", "sinh", "tan", "tanh"),
)
_PROVIDED = (
    *(name + width for name in MATH for width in ("", "f")),
    *("memcpy", "memmove", "memset", "__multi3", "__extendhfsf2", "__truncsfhf2", "__truncdfhf2"),
    *("TVMBackendAllocWorkspace", "TVMBackendFreeWorkspace"),
    *("TVMBackendParallelLaunch", "TVMBackendParallelBarrier"),
    *("TVMFFIEnvModRegisterSystemLibSymbol", "TVMFFIErrorSetRaisedFromCStrParts"),
    "TVMFFIErrorSetRaisedFromCStr",
)
# With __wasm_call_ctors exported, the linker does not run TVM's registration before each call.
_OPTIONS = "--no-entry --strip-all --export-table --export=__heap_base --export=__wasm_call_ctors"
_OPTIONS += " --export=__stack_pointer --stack-first -z stack-size=4194304"


def missing() -> str:
    """Says how to get the linker, or gives "" if it is there. In a notebook it first tries to install it."""
    extras.fetch("web")
    if find_spec("ziglang"):
        return ""
    return (
        "Compiling for the browser needs a linker, from the extra `web`, which is not installed. Start the "
        f"course with `python run.py --extras {','.join(LESSON_EXTRAS)} lab`, "
        'or run `pip install -e ".[web]"` in its folder.'
    )


def link(kernels: Mapping[str, tirx.PrimFunc], target: Any, pipeline: str) -> bytes:
    """Each kernel is exported under its name, with `__tvm_ffi_` before it."""
    target = tvm.target.Target(target)
    if not str(target.attrs.get("mtriple", "")).startswith("wasm32"):
        raise ExportError("A browser's target has the triple wasm32. Start from `web.PLAIN`.")
    if not kernels:
        raise ExportError("The program calls no kernel, so there is nothing to compile.")
    named = {name: kernel.with_attr("global_symbol", name) for name, kernel in kernels.items()}
    # A system library calls TVM's runtime by name, which lets the page provide it.
    built = tirx.build(tvm.IRModule(named).with_attr("system_lib_prefix", ""), target, pipeline)
    with tempfile.TemporaryDirectory(prefix="loopcraft-") as scratch:
        folder = Path(scratch)
        built.write_to_file(str(folder / "kernels.o"), "o")
        (folder / "provided").write_text("\n".join(_PROVIDED), encoding="utf-8")
        exports = "\n".join(f'"--export=__tvm_ffi_{name}"' for name in kernels)
        (folder / "exports").write_text(exports, encoding="utf-8")
        files = ["--allow-undefined-file=provided", "@exports", "kernels.o", "-o", "kernels.wasm"]
        command = [sys.executable, "-Pm", "ziglang", "wasm-ld", *_OPTIONS.split(), *files]
        result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
        if unknown := re.search(r"undefined symbol: (\S+)", result.stderr):
            raise ExportError(f"A kernel calls the extern C function `{unknown[1]}`, which a browser lacks.")
        if result.returncode:
            raise ExportError(f"The linker failed: {result.stderr.strip() or 'it gives no reason'}")
        return (folder / "kernels.wasm").read_bytes()
