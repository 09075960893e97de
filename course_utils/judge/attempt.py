"""One answer on one case: its artefact, loaded in the throwaway process, and what can be asked of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import tvm
from pydantic import ConfigDict, TypeAdapter, ValidationError

from course_utils.diagnose import flow
from course_utils.diagnose.externs import bad_output
from course_utils.diagnose.numbers import is_poison, poison
from course_utils.diagnose.reference import as_torch
from course_utils.ir.loops import Kernel
from course_utils.ir.outline import Graph, Node, Outline
from course_utils.judge.cases import Case, Invocation
from course_utils.judge.messages import Artefact, Build, Call, Called, Failure, Values
from course_utils.processes.process import Ended, Process
from course_utils.report import FailingCase, Finding, GraphPicture, LoopPicture, Picture
from course_utils.simulation import Device, Simulation
from course_utils.structure.costs import KernelCost, ModuleCosts
from course_utils.structure.watched import Watched

if TYPE_CHECKING:
    from course_utils.judge.exercise import Exercise

T = TypeVar("T")
_MOST_CALLS = 500
_BAD_MESSAGE = Finding("bad-message", "Your code's process sent something other than what it was asked for.")


class AnswerSide(Protocol):
    def ask(self, request: Build | Call) -> Any:
        """An `Artefact` for a `Build` and a `Called` for a `Call`, or a `Failure`. The judge checks which."""


class Wrong(Exception):
    """Ends a trial with a verdict against the answer."""

    def __init__(
        self, *findings: Finding, pictures: Sequence[Picture] = (), failure: Failure | None = None
    ) -> None:
        super().__init__(*findings)
        self.findings, self.pictures, self.failure = findings, tuple(pictures), failure
        self.case: FailingCase | None = None  #: Set by the judge.


def expect(reply: Any, kind: type[T]) -> T:
    if isinstance(reply, Failure):
        raise Wrong(*reply.findings[:5], failure=reply)
    if not isinstance(reply, kind):
        raise Wrong(_BAD_MESSAGE)
    return reply


class Runner:
    """The throwaway process of one assessment, started when it is first needed and again after it has
    ended."""

    def __init__(self, launcher: Callable[[], Process]) -> None:
        self._launcher = launcher
        self._process: Process | None = None

    @property
    def process(self) -> Process:
        self._process = self._process or self._launcher()
        return self._process

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


@dataclass(frozen=True, eq=False)
class ExternCall:
    """One call of a registered function, as the judge saw it."""

    name: str
    inputs: tuple[np.ndarray, ...]
    outputs: tuple[np.ndarray, ...]
    allocated: int  #: Bytes of temporaries, as counted in the answer's own process.
    where: str = ""


#: Given a call's number within the run and one of its outputs, gives the output to use instead.
Tamper = Callable[[int, np.ndarray], np.ndarray]


class Attempt:
    """Methods raise `Wrong` when the learner's code fails, crashes or runs past the exercise's limits."""

    outline: Outline  #: Set by `load`.
    simulation: Simulation  #: Set by `simulate`.

    def __init__(self, exercise: Exercise, case: Case, answer: AnswerSide, runner: Runner) -> None:
        self.exercise, self.case = exercise, case
        self._answer, self._runner = answer, runner
        self.calls: list[ExternCall] = []  #: Those of the last run.
        #: Functions of arrays that the judge runs itself, in place of the registered ones of these names.
        self.stand_ins: dict[str, Callable[..., None]] = {}
        self.outputs: tuple[np.ndarray, ...] = ()
        self.invocation: Invocation | None = None  #: In a sequence, the latest call.
        self.state = case.state  #: As that call left it.
        self._state_before = case.state
        self._ran = case  #: Or one of its `also`.
        specs = tuple((array.shape, array.dtype.name) for array in case.inputs)
        self.artefact = expect(answer.ask(Build(exercise.id, case.given, specs)), Artefact)

    @property
    def kernel(self) -> Kernel:
        if self.outline.kernel is None:
            raise Wrong(
                Finding("wrong-result", "This exercise wants a PrimFunc, and was given a Relax function.")
            )
        return self.outline.kernel

    @property
    def graph(self) -> Graph:
        if self.outline.graph is None:
            raise Wrong(
                Finding(
                    "wrong-result", "This exercise wants a Relax function `main`, and was given a PrimFunc."
                )
            )
        return self.outline.graph

    @property
    def steps(self) -> list[str]:
        """The kinds of a trace's instructions, such as `Split`."""
        return (
            [str(step[0]) if step else "" for step in self.artefact.trace[0]] if self.artefact.trace else []
        )

    def noted(self, kind: type[T]) -> list[T]:
        """Each value of this class that the lesson gave to `note` while it called the answer."""
        notes = TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            return notes.validate_python(self.artefact.notes.get(kind.__name__, []))
        except ValidationError:
            raise Wrong(_BAD_MESSAGE) from None

    def known_mistakes(self) -> list[Finding]:
        """The mistakes of the exercise's table that give the answer's value, or its latest outputs."""
        tried = self.failing_case()
        inputs = (*tried.inputs, *self._state_before) if self.invocation else tried.inputs
        got = tried.got or self.state
        found = got[0] if len(got) == 1 else got
        return self.exercise.table_for(self._ran).matching(found, *map(as_torch, inputs), **tried.given)

    def place(self, node: Node) -> str:
        """Where the student's code made this node of the graph, for a finding's `where`."""
        return flow.place(node, self.artefact.lines)

    def pictures(self) -> list[Picture]:
        """The loaded module's loop nest beside the target's, or its graph."""
        if not hasattr(self, "outline"):
            return []
        if self.outline.kernel:
            return [LoopPicture(self.outline.kernel, self.exercise.target_nest)]
        return [GraphPicture(self.outline.graph)] if self.outline.graph else []

    def failing_case(self) -> FailingCase:
        """What was tried last, and what came of it."""
        tried = self.invocation or self._ran
        got = self.outputs if self.artefact.value is None else (self.artefact.value,)
        return FailingCase(tried.label, self.case.given, tried.inputs, tried.expected, got)

    def load(self, steps: int | None = None) -> Outline:
        """Load the artefact; of a trace, only the first `steps` instructions if that is given."""
        module = self.exercise.form.replays_on(self.case.given)
        start = "" if module is None else tvm.ir.save_json(module)
        self.outline = self._request(Outline, "load", self.artefact, start, steps, self.exercise.target)
        allowed = self.exercise.allows
        forbidden = [name for name in self.outline.outside_calls if name not in allowed]
        if forbidden := forbidden + ([] if "extern" in allowed else list(self.outline.externs)):
            names = ", ".join(f"`{name}`" for name in forbidden[:4])
            message = f"The module calls out of TVM ({names}), which this exercise does not allow."
            raise Wrong(Finding("outside-call", message, advice="Compute it in the module itself."))
        return self.outline

    def run(
        self, case: Case | None = None, second: bool = False, tamper: Tamper | None = None
    ) -> tuple[np.ndarray, ...]:
        self._ran = case or self.case
        return self._values("run", self._ran, second, tamper).arrays

    def invoke(self, call: Invocation, second: bool = False) -> None:
        """Make one call of a sequence, which renews `outputs` and `state`."""
        self.calls, self.invocation, self._state_before = [], call, self.state
        shapes, kept = tuple(array.shape for array in call.expected), len(self.state)
        request = ("invoke", call.function, call.inputs, self.state, shapes, second)
        arrays = self._request(Values, *request, second=second).arrays
        self.state, self.outputs = arrays[:kept], arrays[kept:]

    def simulate(self, case: Case, device: Device, insert_barriers: bool) -> Simulation:
        """Run it in the GPU simulator, which renews `simulation` and `outputs`."""
        self._ran = case
        self.simulation = self._request(Simulation, "simulate", case.inputs, device, insert_barriers)
        self.outputs = self.simulation.outputs
        return self.simulation

    def watch(self, inputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], entry: str = "") -> Watched:
        """Run a kernel with every access checked and counted. Of `expected`, only the shapes are sent."""
        shapes = tuple(array.shape for array in expected)
        return self._request(Watched, "watch", entry or self.outline.entry, tuple(inputs), shapes)

    def probe(self, case: Case | None = None, second: bool = False) -> Values:
        return self._values("probe", case or self.case, second, None)

    def costs(self) -> dict[str, KernelCost]:
        """Each kernel's arithmetic and memory, as counted from its loops."""
        return self._request(ModuleCosts, "costs").functions

    def assembly(self, target: dict[str, Any] | str) -> str:
        return self._request(str, "assembly", target)

    def time(self, budget: float = 0.1) -> float:
        """Seconds for one run on this CPU. For notes only: no mark may depend on it."""
        shapes = tuple(array.shape for array in self.case.expected)
        return self._request(float, "time", self.case.inputs, shapes, budget)

    def tvm_functions(self) -> tuple[str, ...]:
        """The names that TVM registers by itself."""
        return self._request(tuple, "own_functions")

    def _values(self, method: str, case: Case, second: bool, tamper: Tamper | None) -> Values:
        self.calls = []
        shapes = tuple(array.shape for array in case.expected)
        return self._request(Values, method, case.inputs, shapes, second, second=second, tamper=tamper)

    def _request(self, kind: type[T], *request: Any, second: bool = False, tamper: Tamper | None = None) -> T:
        process, limits = self._runner.process, self.exercise.limits
        try:
            reply = process.ask(request, limits)
            for _ in range(_MOST_CALLS):
                if not isinstance(reply, Call) or "extern" not in self.exercise.allows:
                    break
                reply = process.ask(self._call(reply, second, tamper), limits)
            if isinstance(reply, Call):
                raise Ended(
                    "timeout", f"called registered functions more than {_MOST_CALLS} times, and was stopped"
                )
        except (Ended, Wrong) as error:
            self._runner.close()
            if isinstance(error, Wrong):
                raise
            raise Wrong(
                error.finding("Loading your IR" if request[0] == "load" else "The compiled code")
            ) from None
        return expect(reply, kind)

    def _ask_extern(self, call: Call) -> Called:
        if stand_in := self.stand_ins.get(call.name):
            stand_in(*(args := deepcopy(call.args)))
            return Called(args)
        called = expect(self._answer.ask(call), Called)
        if list(map(_form_of, called.args)) != list(map(_form_of, call.args)):
            raise Wrong(Finding("bad-message", f"`{call.name}` changed the shapes of its arguments."))
        return called

    def _call(self, call: Call, second: bool, tamper: Tamper | None) -> Called:
        called = self._ask_extern(call)
        before = {i: arg for i, arg in enumerate(call.args) if isinstance(arg, np.ndarray)}
        after: list[Any] = list(called.args)
        # Outputs come last, and still hold what the throwaway process filled them with.
        outputs: list[int] = []
        for i in reversed(before):
            if not np.array_equal(
                before[i], poison(before[i].shape, before[i].dtype, second), equal_nan=True
            ):
                break
            outputs.insert(0, i)
        if not second and any(is_poison(after[i]).any() for i in outputs):
            refilled = list(call.args)
            for i in outputs:
                refilled[i] = poison(before[i].shape, before[i].dtype, second=True)
            again: Sequence[Any] = self._ask_extern(Call(call.name, tuple(refilled))).args
            for i in outputs:
                axes = next(
                    (layer.axes for layer in self.case.layers if len(layer.axes) == after[i].ndim), ()
                )
                returned = called.result is not None
                if finding := bad_output(
                    call.subject, after[i], again[i], extern=True, returned=returned, axes=axes
                ):
                    raise Wrong(replace(finding, where=called.where))
        changed = [i for i in before if i not in outputs and before[i].tobytes() != after[i].tobytes()]
        if outputs and changed:
            message = (
                f"Argument {changed[0] + 1} is an input, and {call.subject} changed it. Other calls "
                "may still need it."
            )
            raise Wrong(
                Finding(
                    "input-changed", message, advice="Write only into the output, which is the last argument."
                )
            )
        inputs = tuple(array for i, array in before.items() if i not in outputs)
        results = [after[i] for i in outputs] or [array for array in [called.result] if array is not None]
        self.calls.append(ExternCall(call.name, inputs, tuple(results), called.allocated, called.where))
        if tamper is None:
            return called
        number = len(self.calls) - 1
        args = tuple(tamper(number, arg) if i in outputs else arg for i, arg in enumerate(after))
        return Called(args, None if called.result is None else tamper(number, called.result))


def _form_of(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else None
