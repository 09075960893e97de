"""Drives the process in which one student's notebook runs, and starts it again after it has ended."""

import mmap
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from course_utils.diagnose.externs import ANSWER_PREFIX
from course_utils.diagnose.locate import sentence
from course_utils.grading.jobs import Job, clipped
from course_utils.grading.plan import Plan, Step, Stop
from course_utils.grading.reach import Held, Reach, screen
from course_utils.grading.reading import Refused, clip
from course_utils.grading.session import MOST_OUTPUT, Checks
from course_utils.grading.statements import parse
from course_utils.judge.messages import Build, Call, Called, Failure
from course_utils.processes.process import Ended, Limits, Process
from course_utils.report import Finding

_MOST_CUTS = 20
#: What an answer may add to the memory that the notebook's cells already hold.
_ROOM_MEGABYTES = 400
#: Bytes that Python and a library may touch in any call.
_NOISE = 1 << 20
_MOST_TRIES = 3


class RemoteAnswer:
    """An answer in the notebook's process. It does not take that process's word where it need not."""

    def __init__(self, ask: Callable[[Any], Any], page_faults: Callable[[], int]) -> None:
        self._ask, self._page_faults = ask, page_faults

    def ask(self, request: Build | Call) -> Any:
        try:
            reply = self._ask(request)
            match request, reply:
                case Call(name) as call, Called(allocated=claimed) if name.startswith(ANSWER_PREFIX):
                    return replace(reply, allocated=self._allocated(call, claimed))
            return reply
        except Ended as ended:
            subject = sentence(request.subject) if isinstance(request, Call) else "Your function"
            return Failure((ended.finding(subject),))

    def _allocated(self, call: Call, claimed: int) -> int:
        """The bytes of temporaries, by the new pages that the kernel gives the process in a further call.

        A library may repack the inputs, so this shows only temporaries that are well above their size.
        """
        *inputs, output = [arg.nbytes for arg in call.args if isinstance(arg, np.ndarray)] or [0]
        slack, touched = 2 * sum(inputs) + _NOISE, list[int]()
        if output <= slack or claimed > slack:
            return claimed
        # The kernel's own housekeeping can add pages to one try.
        while len(touched) < _MOST_TRIES:
            self._ask(("stage", call))
            before = self._page_faults()
            self._ask(("repeat",))
            touched.append((self._page_faults() - before) * mmap.PAGESIZE)
            if touched[-1] <= slack:
                return claimed
        return min(touched)


class NotebookRunner:
    """Making one raises `Held` for work that reaches into the judge. So do `answer`, and what that gives."""

    def __init__(self, job: Job, plan: Plan, launch: Callable[[], Process]) -> None:
        self._allowed = sorted(screen(job)) if job.may_be_held else None
        self._job, self._plan, self._launch = job, plan, launch
        self._grading = job.terms.settings.grading
        self._limits = Limits(self._grading.cell_seconds, self._grading.memory_megabytes)
        self._process: Process | None = None
        self._position = 0
        self._read: set[int] = set()
        self._seconds: dict[int, float] = {}  #: How long each step took when it first ran.
        self._needed = set(plan.needed)
        self._failing: set[int] = set()  #: Steps that raised in this process.
        self._lost: set[int] = set()  #: Blocks that were cut off, and so was what could be saved of them.
        #: Steps that were left out, each with the one above it that was cut off; None if for want of time.
        self.skipped: dict[int, int | None] = {}
        self.cut: dict[int, Ended] = {}  #: Steps that ended the process, and are not run whole again.
        self.raised: dict[int, Finding] = {}
        self.outputs: dict[int, str] = defaultdict(str)
        self.checks: Checks = {}  #: What `solved` is to say. The judge adds each as it is known.
        self.undefined: set[str] = set()  #: Names that the latest answer may use, and that are missing.

    def answer(self, exercise: str, stop: Stop) -> RemoteAnswer:
        """The exercise's answer as it stands at the stop."""
        position = stop.position
        if position < self._position or (self._process and self._megabytes() > self._limits.megabytes / 2):
            self.close()
        if any(at < self._position for at in stop.steps - self._needed):
            self.close()
        self._needed |= stop.steps
        while not (self._advance(position) and self._mend(stop)):
            self.close()
        assert self._process
        # The answer's own clock, which can name the line, gets to ring first.
        megabytes = max(self._limits.megabytes, self._megabytes() + _ROOM_MEGABYTES)
        limits = Limits(self._grading.answer_seconds + 1, megabytes)
        with suppress(Ended):  # The judge's first request will meet the same end, and report it.
            request = ("choose", exercise, stop.answer, sorted(stop.names), self.checks)
            undefined = self._ask(request, limits)
            names = undefined if isinstance(undefined, list) else ()
            self.undefined = {name for name in names if isinstance(name, str)} & stop.names
        return RemoteAnswer(partial(self._ask, limits=limits), self._process.page_faults)

    def close(self) -> None:
        process, self._process, self._position = self._process, None, 0
        if process:
            process.close()

    def _ask(self, request: Any, limits: Limits) -> Any:
        assert self._process
        if isinstance(reply := self._process.ask(request, limits), Reach):
            raise Held(reply, self._job)
        return reply

    def _megabytes(self) -> int:
        return self._process.usage()[1] >> 20 if self._process else 0

    def _advance(self, position: int) -> bool:
        """Runs the steps up to this position. Gives False if one of them ended the process."""
        if not self._process:
            self._process, self._read, self._failing = self._launch(), set(), set()
            if self._allowed is not None:
                self._ask(("guard", self._allowed), Limits())
            data = {name: np.frombuffer(content, np.uint8) for name, content in self._job.data.items()}
            self._ask(("write", self._job.files, data), Limits())
        for at in range(self._position, position):
            if self._is_wanted(at) and not self._run(at, self._process):
                return False
        self._position = position
        return True

    def is_salvaged(self, at: int) -> bool:
        """Whether the parts that the answers need are run of this step, which was cut off."""
        statement = self._plan.steps[at].statement
        has_parts = statement.is_block or statement.runs_file
        return at in self.cut and has_parts and at in self._plan.essential and at not in self._lost

    def has_raised(self, at: int) -> bool:
        """Whether this step raised in the latest process."""
        return at in self._failing

    def _mend(self, stop: Stop) -> bool:
        """Runs again what raised, now that the cells below it have run. False if that ended the process."""
        before = None
        while stop.any_order and (failing := sorted(self._failing & stop.sources)) != before:
            assert self._process
            before = failing
            if not all(self._run(at, self._process) for at in failing):
                return False
        return True

    def _is_wanted(self, at: int) -> bool:
        step = self._plan.steps[at]
        if at not in self._needed or at in self.skipped:
            return False
        if at in self.cut:
            return self.is_salvaged(at)
        if at in self._seconds:
            return True
        spent, most = sum(self._seconds.values()), self._grading.notebook_seconds
        if step.is_students and not step.statement.light and at not in self._plan.essential:
            above = [other for other in self.cut if other < at and self._plan.steps[other].cell == step.cell]
            if above or spent > most / 2 or len(self.cut) > _MOST_CUTS / 2:
                self.skipped[at] = min(above, default=None)
                return False
        if spent > most or len(self.cut) > _MOST_CUTS:
            raise Refused(
                f"The notebook's cells ran for over {most:g} seconds in all, or had to be cut off "
                f"more than {_MOST_CUTS} times."
            )
        return True

    def _run(self, at: int, process: Process) -> bool:
        step, before, first = self._plan.steps[at], process.usage()[0], at not in self._seconds
        name, limits = f"<cell {step.cell}>", self._limits
        # The course's own code is not held to a limit that is meant for experiments.
        if not step.is_students:
            limits = replace(limits, seconds=max(limits.seconds, 60))
        # What `solved` guards is often slow, and stays unrun unless a mark may depend on it.
        checks = self.checks if at in self._plan.essential else {}
        wanted = sorted(self._plan.wanted_from(at)) if at in self.cut else None
        try:
            if step.cell not in self._read:
                self._read.add(step.cell)
                self._ask(("read", name, parse(step.code.source).python), limits)
            reply = self._ask(("run", name, step.statement.index, checks, wanted), limits)
        except Ended as ended:
            if at in self.cut:
                self._lost.add(at)
            self.cut.setdefault(at, ended)
            self._seconds[at] = self._seconds.get(at, 0) + (limits.seconds if ended.code == "timeout" else 0)
            return False
        if first:
            self._seconds[at] = max(0, process.usage()[0] - before) if step.is_students else 0
        self._record(at, step, reply, first)
        return True

    def _record(self, at: int, step: Step, reply: Any, first: bool) -> None:
        self._failing.discard(at)
        match reply:
            case (str(printed), Finding() | None as error):
                if error:
                    self._failing.add(at)
                    self.raised[at] = error = clipped(replace(error, message=clip(error.message, 600)))
                    printed = f"{clip(printed, MOST_OUTPUT)}Line {step.statement.line}: {error.message}\n"
                if printed and first and step.is_students:
                    self.outputs[step.code.number] = clip(
                        self.outputs[step.code.number] + printed, MOST_OUTPUT
                    )
