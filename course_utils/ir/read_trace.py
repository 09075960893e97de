"""A schedule's trace as plain data, and back."""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, tirx


def trace_data(sch: s_tir.Schedule) -> list[Any]:
    """`[instructions, decisions]`, made only of lists, strings and numbers."""
    return _plain(sch.trace.as_json())


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return value.value
    return str(value) if isinstance(value, str) else value


def changes_program(kind: str) -> bool:
    """Whether an instruction of this kind does more than fetch a handle or draw a number."""
    return not kind.startswith(("Get", "Sample", "EnterPostproc"))


def replay(start: tvm.IRModule, trace: list[Any], count: int | None = None) -> s_tir.Schedule:
    """Apply the first `count` instructions of `trace` (all by default) to `start`."""
    instructions, decisions = trace
    instructions = instructions[:count]
    sch = s_tir.Schedule(start, seed=1)
    if instructions:
        kept = [decision for decision in decisions if decision[0] < len(instructions)]
        s_tir.Trace.apply_json_to_schedule([instructions, kept], sch)
    return sch


@dataclass(frozen=True)
class Step:
    """A primitive as Python text, and the module after it."""

    text: str
    module: tvm.IRModule


def steps(sch: s_tir.Schedule, start: tvm.IRModule) -> list[Step]:
    """`start`, then one step for each primitive of `sch` that changes the program."""
    trace = trace_data(sch)
    found = [Step("", start)]
    for number, (instruction, text) in enumerate(zip(trace[0], sch.trace.as_python(), strict=True)):
        if changes_program(instruction[0]):
            found.append(Step(str(text), replay(start, trace, number + 1).mod))
    return found
