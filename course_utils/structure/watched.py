"""What was seen and counted in one run of a hand-written kernel, and how each event is put to a student."""

from dataclasses import dataclass, field

import numpy as np

from course_utils.processes.wire import message
from course_utils.report import Finding

_STARTS = "Give it a starting value each time that you begin it anew, and read only the part that you filled."
#: For each kind of event: a finding's code, its cause and its next step.
_WORDS = {
    "outside": (
        "out-of-bounds",
        "An index leaves `{buffer}`: it has shape {shape}, and the index of its axis {axis} is {index}.",
        "Check which index goes with that axis, and how far that index runs.",
    ),
    "unwritten": (
        "read-before-written",
        "An element of `{buffer}` is read before it is written. A fresh buffer holds leftovers, not zeros.",
        _STARTS,
    ),
    "moved": (
        "read-before-written",
        "An element of `{buffer}` is read before it is written. A fresh buffer holds leftovers, not zeros.",
        f"{_STARTS} TVM moves a `T.sblock_alloc_buffer` into the innermost loop around its uses; a "
        "`T.alloc_buffer` stays.",
    ),
    "shared": (
        "shared-scratch",
        "Several turns of a parallel loop write the same element of `{buffer}`, so the threads race.",
        "Each turn needs elements of its own. Make a scratch buffer or a variable inside that loop.",
    ),
    "open-length": (
        "open-length",
        "A loop whose length is known only when the kernel runs can't be vectorized or unrolled.",
        "Use `range` for it.",
    ),
    "open-size": (
        "size-unknown",
        "The size of `{buffer}` is known only when the kernel runs, and TVM can't compile that.",
        "Give it a fixed size, the largest that it needs, and use only a part of it.",
    ),
    "pointer": (
        "uses-pointer",
        "The kernel reaches memory through a pointer, so its reads can't be checked or counted.",
        "Index the buffers themselves.",
    ),
    "returns": (
        "kernel-returns",
        "The kernel returns a buffer, and a PrimFunc can't: what it writes into its buffers is its result.",
        "Remove that `return`.",
    ),
    "lanes": (
        "vectorized-sum",
        "All the lanes of a vectorized loop write the same `{buffer}` at once.",
        "Use `range` for a loop that sums into one number.",
    ),
    "lane-variable": (
        "vectorized-variable",
        "`{buffer}` is a variable inside a vectorized loop, so every lane gets the last one's value.",
        "Write its expression where it is used, or keep it in a buffer with an element for each lane.",
    ),
    "rounded": (
        "integer-variable",
        "`{buffer}` is an integer, since its first value was one, so what is assigned to it is rounded.",
        "Write that first value as `T.float32(...)`.",
    ),
    "overflow": ("exp-overflows", "This `exp` is given an enormous number.", ""),
}


@message
@dataclass(frozen=True)
class Event:
    kind: str  #: A key of `_WORDS`.
    line: int = 0
    buffer: str = ""
    shape: tuple[int | str, ...] = ()
    axis: int = 0
    index: int = 0

    @property
    def where(self) -> str:
        return f"line {self.line}" if self.line else ""

    @property
    def finding(self) -> Finding:
        code, cause, advice = _WORDS[self.kind]
        return Finding(code, cause.format(**vars(self)), self.where, advice)


@message
@dataclass(frozen=True)
class Watched:
    """The dicts go by the names of buffers, the parameters first and in order."""

    stop: Event | None = None  #: What makes the kernel wrong whatever its numbers. The run ended there.
    #: The first event of each kind that does not end the run, since a right kernel may have it too.
    doubts: dict[str, Event] = field(default_factory=dict)
    arrays: tuple[np.ndarray, ...] = ()  #: Every parameter, as the run left it.
    turns: int = 0  #: Of all the loops together.
    reads: dict[str, int] = field(default_factory=dict)  #: In elements, as are the writes.
    writes: dict[str, int] = field(default_factory=dict)
    allocated: dict[str, int] = field(default_factory=dict)  #: The bytes of each buffer of the kernel's own.

    @property
    def cause(self) -> Event | None:
        """The likeliest reason why the kernel as it is fails, or gives wrong numbers."""
        kinds = (kind for kind in ("open-length", "lane-variable", "rounded", "lanes") if kind in self.doubts)
        return next(map(self.doubts.get, kinds), self.stop)
