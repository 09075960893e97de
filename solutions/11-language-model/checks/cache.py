"""The exercise on writing into the cache, and the form that tries such a kernel over a whole conversation."""

from collections.abc import Iterator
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
    Draw,
    Finding,
    Invocation,
    MistakeTable,
    Property,
    Wrong,
    WrongResult,
    exercise,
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


_FORM = OverCache(
    order=(1, 2, 0),
    axes="`new` is indexed by (row, head, element), and `cache` by (head, slot, element). "
    "Row `i` belongs in the slot `start[0] + i`.",
)


def _written(cache: np.ndarray, new: np.ndarray, first: int) -> np.ndarray:
    after = cache.copy()
    kept = [row for row in range(len(new)) if 0 <= first + row < cache.shape[1]]
    after[:, [first + row for row in kept]] = new[kept].swapaxes(0, 1)
    return after


def _explain(attempt: Attempt) -> Iterator[Finding]:
    case, call, (found,) = attempt.case, attempt.invocation, attempt.state
    number = case.calls.index(call)
    (before,) = case.calls[number - 1].state if number else case.state
    (new, (start,)), (wanted,) = call.inputs, call.state
    fed = sum(len(earlier.inputs[0]) for earlier in case.calls[:number])
    table = MistakeTable(_written)
    table.add(
        "nothing-written", "It leaves `cache` as it was.", "Assign to elements of `cache` itself.", before
    )
    slot = "Row `i` of `new` belongs in the slot `start[0] + i`."
    table.add("start-ignored", "It writes from slot 0 on, over the earlier tokens.", slot, first=0)
    table.add("off-by-one", "It writes each token one slot too late.", slot, first=start + 1)
    table.add("off-by-one", "It writes each token one slot too early.", slot, first=start - 1)
    table.add("one-slot", "It writes every row into the same slot.", slot, new=new[-1:])
    table.add("one-row", "It writes only the first row of `new`.", slot, new=new[:1])
    table.add("not-reset", "It goes on after the old conversation, not at `start`.", slot, first=fed)
    table.add("too-late", "It writes `rows` slots too late.", slot, first=start + len(new))
    message = "It adds to what the slots held, and they may hold an earlier conversation."
    table.add("adds", message, "Assign with `=`.", before + _written(np.zeros_like(before), new, start))
    own = np.s_[:, start : start + len(new)]
    if findings := table.matching(found, cache=before, new=new, first=start):
        yield from findings
    elif same(found[own], wanted[own]):
        message = "It writes the new tokens rightly, but changes other slots too."
        yield Finding("other-slots", message, advice="Touch only the `rows` slots from `start[0]` on.")


def _structure(attempt: Attempt) -> Iterator[Property]:
    """The numbers can't show a slot that is read, or written back as it was."""
    if not attempt.case.given["is_counted"]:
        return
    (heads, _, size), draw, touched = attempt.case.given["sizes"], Draw(np.random.PCG64(0)), []
    for capacity in (SHORT, LONG):
        cache, new, start = draw.signed(heads, capacity, size), draw.signed(1, heads, size), capacity // 2
        label, after = f"one token in a cache of {capacity}", _written(cache, new, start)
        watched = watch_step(attempt, Invocation(label, (new, position(start)), state=(after,)), (cache,))
        name = attempt.outline.kernels["main"].params[-1].name
        touched.append(watched.reads[name] + watched.writes[name])
    short, long = touched
    yield Property(
        "Written in place",
        long <= short,
        f"{short:,} reads and writes for one token in a cache of {SHORT}, and {long:,} in one of {LONG}",
        "only the new token's slot touched, however long the cache is",
        "Loop over the elements of `new`, and leave the rest of the cache alone.",
    )


@exercise(_FORM, before_run=misuses, explain=_explain, structure=_structure)
def cache_append(draw: Draw) -> Iterator[Case]:
    for heads, capacity, size in ((3, SHORT, 8), (int(draw.integers(1, 3)), int(draw.integers(14, 19)), 13)):
        # What lies beyond the position is left over from earlier talk, and is not zero.
        first = cache = draw.signed(heads, capacity, size)
        calls = []
        for label, start, rows in (*CALLS, ("a token in the last slot", capacity - 1, 1)):
            cache = _written(cache, new := draw.signed(rows, heads, size), start)
            calls.append(Invocation(label, (new, position(start)), (), function_for(rows), (cache,)))
        given = {"sizes": [heads, capacity, size], "rows": [1, 4], "is_counted": heads == 3}
        yield Case.sequence(f"a conversation in a cache of shape {cache.shape}", calls, (first,), **given)
