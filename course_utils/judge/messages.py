"""What the judge, the answer's process and the throwaway process say to one another."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm_ffi

from course_utils import device
from course_utils.diagnose.externs import function_label
from course_utils.ir.outline import Graph
from course_utils.processes.wire import message
from course_utils.report import Finding


@message
@dataclass(frozen=True)
class Build:
    """Asks an answer for its artefact. It is told the inputs' shapes and dtypes, never their values."""

    exercise: str
    given: dict[str, Any]
    inputs: tuple[tuple[tuple[int, ...], str], ...]


@message
@dataclass(frozen=True)
class Artefact:
    """What calling an answer yields: a module, a trace or a plain value."""

    module: str = ""  #: `tvm.ir.save_json`; only the throwaway process may load it.
    trace: tuple[list[list[Any]], list[Any]] | None = None
    #: These are the intrinsics that the trace tensorizes with.
    intrinsics: dict[str, tuple[str, str]] = field(default_factory=dict)
    value: Any = None
    #: Where `arena.load` is to put the module's tensors when it is timed. Other runs leave that to TVM.
    offsets: tuple[int, ...] | None = None
    lines: dict[str, str] = field(default_factory=dict)  #: The learner's line, by graph node or step number.
    missing: tuple[str, ...] = ()  #: Externs that the module calls and that are not registered.
    registered: tuple[str, ...] = ()  #: Every registered name, sent only when some are missing.
    has_placeholder: bool = False
    is_wrapped: bool = False  #: Whether its only output is the item of a list or a tuple.
    doubts: tuple[Finding, ...] = ()  #: Likely slips, seen while it was built. They never cost a mark.
    #: The arguments that the answer changed, by the names of their classes.
    changed: dict[str, Finding] = field(default_factory=dict)
    notes: dict[str, list[Any]] = field(default_factory=dict)  #: What `note` was given, by its class's name.


@message
@dataclass(frozen=True)
class Failure:
    """Any request's reply when it raised. `graph` is as much of a Relax function as had been built."""

    findings: tuple[Finding, ...]
    unanswered: bool = False
    graph: Graph | None = None
    lines: dict[str, str] = field(default_factory=dict)


@message
@dataclass(frozen=True)
class Call:
    """Asks for a registered function to be run, in the process that defined it."""

    name: str
    args: tuple[np.ndarray | int | float | str | tuple[int, ...] | None, ...]

    @property
    def subject(self) -> str:
        return function_label(self.name)


@message
@dataclass(frozen=True)
class Called:
    """The arguments after the call, what it returned, and the bytes of temporary tensors that it made."""

    args: tuple[np.ndarray | int | float | str | tuple[int, ...] | None, ...]
    result: np.ndarray | None = None
    allocated: int = 0
    where: str = ""  #: The line that defines the function.


@message
@dataclass(frozen=True)
class Values:
    """Arrays from a run. A probing run labels each with its graph node and its buffer within that node."""

    arrays: tuple[np.ndarray, ...]
    labels: tuple[tuple[str, str], ...] = ()


def to_plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Tensor):
        return np.array(np.from_dlpack(value))
    if isinstance(value, tvm_ffi.Shape):
        return tuple(map(int, value))
    return value


def to_tvm(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return device.tensor(value)
    return tvm_ffi.Shape(value) if isinstance(value, tuple) else value
