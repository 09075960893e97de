"""The form of the kernels that work on the cache, which are tried over a whole conversation."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    Finding,
    Invocation,
    Wrong,
    WrongResult,
    module_artefact,
    same,
)

#: Each call's label, position and number of tokens.
CALLS = (
    ("a prompt of 4 tokens", 0, 4),
    ("the first new token", 4, 1),
    ("the second new token", 5, 1),
    ("the third new token", 6, 1),
    ("a second turn of 4 tokens", 7, 4),
    ("a prompt of 4 tokens after a reset", 0, 4),
    ("the first new token after the reset", 4, 1),
)
#: The capacities at which a step's work is counted.
SHORT, LONG = 40, 160
#: A stray write can end the process in any way, or hang it.
_ENDINGS = ("crash", "exit", "timeout", "out-of-memory", "bad-message")
#: These findings tell what was seen, and not why. They are reported last, in this order.
_SYMPTOMS = (*_ENDINGS, "heads-other", "all-nan", "fails-one-call", "wrong-values")


def function_for(rows: int) -> str:
    return "main" if rows == 1 else f"rows_{rows}"


def position(start: int) -> np.ndarray:
    return np.array([start], "int32")


@dataclass(frozen=True)
class OverCache(Compiled):
    """The answer makes a kernel from `rows` and the case's `sizes`, whose last but one is the capacity.

    The module has that kernel for each number of rows. `order` puts the cache's buffers after the inputs.
    """

    order: tuple[int, ...]
    axes: str  #: This advice says how the buffers are indexed.

    def produce(self, answer: Answer, request: Build) -> Artefact:
        *heads, capacity, size = request.given["sizes"]

        @cache  # Reading TVMScript is most of a check's time.
        def kernel(rows: int, capacity: int) -> tirx.PrimFunc:
            made = answer(rows, *heads, capacity, size)
            if not isinstance(made, tirx.PrimFunc) or len(made.params) != len(self.order):
                wanted = f"a PrimFunc, marked `@T.prim_func(s_tir=True)`, of {len(self.order)} buffers"
                raise WrongResult(made, wanted)
            return tirx.PrimFunc([made.params[n] for n in self.order], made.body, attrs=made.attrs)

        kernels = {function_for(rows): kernel(rows, capacity) for rows in request.given["rows"]}
        if request.given["is_counted"]:
            kernels["long"] = kernel(1, LONG)
        module = tvm.IRModule({name: made.with_attr("global_symbol", name) for name, made in kernels.items()})
        return module_artefact(module)

    def run_sequence(self, attempt: Attempt, case: Case) -> None:
        runs = [
            attempt.watch((*call.inputs, *case.state), call.expected, call.function) for call in case.calls
        ]
        stops = [(run.stop, call) for run, call in zip(runs, case.calls, strict=True) if run.stop]
        # A race shows in the numbers only on some runs. But what strays is often better told by its numbers.
        if stops and stops[0][0].kind != "outside":
            raise Wrong(stops[0][0].finding)
        strays = [self._stray(stop.finding, call.label) for stop, call in stops[:1]]
        try:
            super().run_sequence(attempt, case)
        except Wrong as wrong:
            findings = [self._plainer(finding) for finding in wrong.findings]
            if all(finding.code in _SYMPTOMS for finding in findings):
                findings += strays
            findings[:0] = [run.cause.finding for run in runs if run.cause != run.stop][:1]
            findings.sort(key=lambda f: _SYMPTOMS.index(f.code) if f.code in _SYMPTOMS else -1)
            raise Wrong(*findings, pictures=wrong.pictures, failure=wrong.failure) from None
        if strays:
            raise Wrong(*strays)

    def _stray(self, found: Finding, label: str) -> Finding:
        return replace(found, message=f"For {label}, a{found.message[1:]}", advice=self.axes)

    @staticmethod
    def _plainer(finding: Finding) -> Finding:
        """The functions' names are this form's, and mean nothing to the student."""
        if finding.code != "fails-one-call":
            return finding
        opening, _, label = finding.message.split("`")
        return replace(finding, message=f"{opening}{label.removeprefix(' for ')}", advice="")


def watch_step(attempt: Attempt, call: Invocation, caches: tuple[np.ndarray, ...]) -> Any:
    """Watches one token, in caches of SHORT or LONG slots. Its work counts only if it is right."""
    function = "long" if caches[0].shape[1] == LONG else function_for(1)
    watched = attempt.watch((*call.inputs, *caches), call.expected, function)
    if watched.stop:
        raise Wrong(watched.stop.finding)
    wanted = call.expected or call.state
    if not all(map(same, watched.arrays[-len(wanted) :], wanted)):
        raise Wrong(Finding("wrong-values", f"It is wrong for {call.label}."))
    return watched


def misuses(attempt: Attempt) -> list[Finding]:
    """Finds what the numbers show only by luck, or not at all. A kernel's last buffer is its result."""
    kernel = attempt.outline.kernels[attempt.case.calls[0].function]
    inputs = {buffer.name for buffer in kernel.params[:-1]}
    ready = {buffer.name for buffer in kernel.params} if not attempt.case.expected else set(inputs)
    for placed in kernel.blocks():
        block, written = placed.block, {access.buffer for access in placed.block.writes}
        where = f"line {block.line}" * bool(block.line)
        early = {access.buffer for access in block.reads if not access.conditional} & written - ready
        if changed := written & inputs:
            message = f"It writes into `{min(changed)}`, which is an input that later calls still need."
            advice = f"The result belongs in `{kernel.params[-1].name}`."
            return [Finding("input-changed", message, where, advice)]
        if early and not block.has_init:
            name = min(early).removesuffix("_1")  # After `mixed = 0`, a variable has the buffer's name too.
            message = f"It builds on `{name}` before giving it a value, and new memory holds anything."
            return [
                Finding("no-start", message, where, "Set each element of a sum to 0 before you add to it.")
            ]
        ready |= written
    return []
