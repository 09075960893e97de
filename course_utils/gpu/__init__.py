"""GPU kernels on any machine: simulated, run through WebGPU, and shown as source. See docs/gpu.md."""

from typing import Any

from tvm import tirx

from course_utils.diagnose.errors import explain
from course_utils.gpu import lowering
from course_utils.gpu.plan import is_a_view, legalized
from course_utils.gpu.simulator import simulate
from course_utils.gpu.webgpu import adapter, run
from course_utils.ir.read_module import functions_of
from course_utils.render.code import Sources
from course_utils.simulation import Device, Simulation

__all__ = ["Device", "Simulation", "adapter", "run", "simulate", "sources"]


def sources(program: Any, insert_barriers: bool = True) -> Sources:
    """The WGSL, CUDA and Metal that TVM writes for a Schedule, a PrimFunc or a module."""
    functions = functions_of(legalized(program))
    funcs = {
        n: func for n, func in functions.items() if isinstance(func, tirx.PrimFunc) and not is_a_view(func)
    }
    texts = {}
    for language in lowering.TARGETS:
        try:
            kernels = [lowering.lower(n, f, insert_barriers, language).kernels for n, f in funcs.items()]
            text = "\n".join(lowering.source(*kernel) for some in kernels for kernel in some.items())
        except Exception as error:  # One language may lack what the others have, such as a vector of 8.
            text = f"// TVM cannot write this kernel in this language. {explain(error).message}"
        if not text:
            findings = simulate(program, insert_barriers=insert_barriers).findings
            text = f"// {findings[0].message if findings else 'The program has no kernel.'}"
        texts[language] = text
    return Sources(**texts)
