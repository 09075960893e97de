"""Compiling for a named CPU."""

import re
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from tvm import s_tir, te
from tvm.target import Target

from course_utils.authoring import Answer, Attempt, Case, Draw, Finding, Given, Value, Wrong, case, exercise

#: A CPU, a triple, and what the CPU's multiply-add on a whole register looks like.
_MACHINES = {
    ("haswell", "x86_64-linux-gnu"): r"vfmadd\w+\s.*%ymm",
    ("skylake-avx512", "x86_64-apple-macos"): r"vfmadd\w+\s.*%zmm",
    ("apple-m1", "arm64-apple-macos"): r"fmla",
}
_KEYS = 'A target is a dict: its `kind` is `"llvm"`, `mtriple` takes the triple, and `mcpu` the processor.'
_ASM = 'Call `inspect_source("asm")` on what `tirx.build` returns.'
_ERRORS = (
    ("target-key", r"Unknown config option '(\w+)'", "A target has no key `{}`.", _KEYS),
    ("target-key", r'Field "kind" is not found', "The target has no `kind`.", _KEYS),
    ("not-assembly", r"source code with format: (\w+)", "`inspect_source` knows no format `{}`.", _ASM),
    ("not-built", "'Executable' object has no", "What `tvm.compile` returns has no source of its own.", _ASM),
)
_RETURNS = str, "the assembly as a string, which `inspect_source` gives"


def _assembly(answer: Answer, given: Given) -> str:
    # The square root tells this function's code from any other of the lesson's.
    a, b = (te.placeholder((16,), name=name) for name in "ab")
    y = te.compute((16,), lambda i: a[i] * b[i] + te.sqrt(a[i]), "y")
    sch, make_target = s_tir.Schedule(te.create_prim_func([a, b, y])), Target.__init__
    sch.vectorize(*sch.get_loops("y"))

    def checking(self: Target, target: Any, *rest: Any, **options: Any) -> None:
        """LLVM ends the whole process, and so the notebook's kernel, when its triple is a processor."""
        if isinstance(target, dict) and target.get("mtriple") == given["cpu"]:
            raise Wrong(Finding("target-key", "The target's `mtriple` is the processor.", advice=_KEYS))
        make_target(self, target, *rest, **options)

    with patch.object(Target, "__init__", checking):
        return str(answer(sch.mod["main"], given["triple"], given["cpu"]))


def _check_assembly(attempt: Attempt) -> Iterator[Finding]:
    text, (triple, cpu) = str(attempt.artefact.value), attempt.case.given.values()
    own = "Without `mtriple`, a target means this machine's. Give it the argument `triple`."
    if "target triple" in text:
        advice = 'Ask `inspect_source` for `"asm"`.'
        yield Finding("not-assembly", "This is LLVM's intermediate language, not assembly.", advice=advice)
    elif not re.search(r"^\s*ret", text, re.MULTILINE):
        advice = 'Build `func` first, and return all that `inspect_source("asm")` gives.'
        yield Finding("not-assembly", f"This is not assembly: {text!r:.60}.", advice=advice)
    elif "sqrt" not in text:
        message = "This is not the code of `func`: it lacks the square root that `func` takes here."
        yield Finding("wrong-function", message, advice="Build the function that you are given.")
    elif bool(re.search(r"%[xyz]mm", text)) != triple.startswith("x86"):
        yield Finding("wrong-triple", f"The code is not for the instruction set of `{triple}`.", advice=own)
    elif ("__TEXT" in text) != ("apple" in triple):
        yield Finding("wrong-triple", f"The code is not for the operating system of `{triple}`.", advice=own)
    elif re.search(_MACHINES[cpu, triple], text):
        return
    elif "vfmadd" in text:
        message = f"The code is for another CPU than `{cpu}`: its vector registers have another width."
        yield Finding("wrong-cpu", message, advice="Give the argument `cpu` to the target's `mcpu`.")
    else:
        message = f"The code is for the oldest CPU of its family, with none of `{cpu}`'s multiply-adds."
        yield Finding("generic-cpu", message, advice="Give the argument `cpu` to the target's `mcpu`.")


@exercise(Value(_assembly), errors=_ERRORS, returns=_RETURNS, requires=_check_assembly)
def cpu_target(_draw: Draw) -> Iterator[Case]:
    return (case(label=f"{cpu} ({triple})", triple=triple, cpu=cpu) for cpu, triple in _MACHINES)
