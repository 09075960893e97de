"""Says which step of a schedule, or which line of TVMScript, a buffer or a loop comes from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tvm import s_tir, tirx

from course_utils.ir.places import quoted_line
from course_utils.ir.read_kernel import find_all
from course_utils.ir.read_trace import changes_program

_MAKE_A_BUFFER = ("CacheRead", "CacheWrite", "RFactor", "ReindexCacheRead", "ReindexCacheWrite", "SetScope")


@dataclass(frozen=True)
class _Step:
    kind: str
    where: str
    buffers: frozenset[str]  #: That it makes, or that the blocks which it acts on write.
    thread: str = ""
    extent: int | None = None


class Places:
    """`lines` holds the learner's line for each instruction of the trace, or their TVMScript."""

    def __init__(self, program: Any, lines: Mapping[str, str]) -> None:
        is_traced = isinstance(program, s_tir.Schedule) and program.trace is not None
        self._steps = list(_steps(program, lines)) if is_traced else []
        self._lines = lines

    @property
    def is_a_schedule(self) -> bool:
        return bool(self._steps)

    def of_lines(self, *lines: int) -> str:
        """Lines of TVMScript. Those of a schedule's program are not the learner's."""
        known = [] if self.is_a_schedule else sorted(set(filter(None, lines)))
        return " and ".join(quoted_line(number, self._lines) for number in known)

    def of_kind(self, kind: str) -> str:
        return next((step.where for step in self._steps if step.kind == kind), "")

    def of_buffer(self, buffer: str, *kinds: str) -> str:
        """The last step of these kinds that concerns the buffer, or else the step that made it."""
        for wanted in (kinds, _MAKE_A_BUFFER):
            if found := [step for step in self._steps if step.kind in wanted and buffer in step.buffers]:
                return found[-1].where
        return ""

    def of_binding(self, thread: str, extent: int | None = None, last: bool = False) -> str:
        steps = (step for step in self._steps[:: -1 if last else 1] if step.thread == thread)
        return next((step.where for step in steps if extent in (None, step.extent)), "")


def _steps(sch: s_tir.Schedule, lines: Mapping[str, str]) -> Iterator[_Step]:
    changes = [(n, step) for n, step in enumerate(sch.trace.insts) if changes_program(step.kind.name)]
    for count, (number, step) in enumerate(changes, 1):
        kind = str(step.kind.name)
        name = "".join(f"_{c.lower()}" if c.isupper() else c for c in kind.replace("RFactor", "Rfactor"))[1:]
        where = lines.get(str(number)) or f"step {count} of the schedule, `{name}`"
        buffers, extent = [], None
        with suppress(Exception):  # A later step may have removed the loop or the block.
            subject = sch.get(
                (step.outputs if kind.endswith(("Read", "Write", "Factor")) else step.inputs)[0]
            )
            if isinstance(subject, tirx.For):
                extent = int(subject.extent)
            if kind in ("CacheWrite", "ReverseComputeAt"):
                buffers = [region.source for region in subject.reads]
            else:
                buffers = [store.buffer for store in find_all(subject, tirx.BufferStore)]
        thread = str(step.attrs[0]) if kind == "Bind" else ""
        yield _Step(kind, where, frozenset(str(buffer.name) for buffer in buffers), thread, extent)
