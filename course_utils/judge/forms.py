"""The forms that an answer takes: how it is called, what becomes its artefact, and how that is tried.

By default an answer gets its case's `given` values in order; a form's `call` replaces that, for instance to
hand the answer a module or a traced network that is made from `given`.
"""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Protocol

import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx, topi

from course_utils.diagnose.blocks import out_of_bounds
from course_utils.diagnose.externs import ANSWER_PREFIX
from course_utils.diagnose.locate import Located
from course_utils.ir.places import quoted_line, script_lines, script_of
from course_utils.ir.read_module import as_module, extern_names, functions_of
from course_utils.ir.read_trace import changes_program, trace_data
from course_utils.judge import diagnosis, hooks, loading
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.cases import Case
from course_utils.judge.messages import Artefact, Build
from course_utils.report import Finding, Picture, ScriptPicture
from course_utils.simulation import Device, Simulation

Answer = Callable[..., Any]
Given = dict[str, Any]


class WrongResult(Exception):
    """The answer returned the wrong kind of thing."""

    def __init__(self, result: Any, wanted: str) -> None:
        found = "nothing (`None`)" if result is None else f"a `{type(result).__name__}`"
        super().__init__(f"Your function returned {found}, but it should return {wanted}.")


def _with_given(answer: Answer, given: Given) -> Any:
    return answer(*given.values())


def module_artefact(result: Any) -> Artefact:
    """Raises `WrongResult` unless `result` is an IRModule, a PrimFunc or a Schedule."""
    if not isinstance(result, tvm.IRModule | tirx.PrimFunc | s_tir.Schedule):
        is_undecorated = inspect.isfunction(result)
        wanted = (
            "a PrimFunc, which takes `@T.prim_func(s_tir=True)` above the inner function"
            if is_undecorated
            else "an IRModule or a PrimFunc"
        )
        raise WrongResult(result, wanted)
    module = as_module(result)
    missing = tuple(
        name for name in extern_names(module) if tvm.get_global_func(name, allow_missing=True) is None
    )
    registered = tuple(tvm_ffi.registry.list_global_func_names()) if missing else ()
    text = tvm.ir.save_json(module)
    return Artefact(module=text, lines=script_lines(module), missing=missing, registered=registered)


class Form(Protocol):
    """All that the judge asks of a form. A lesson may write its own; a subclass inherits the defaults."""

    results: ClassVar[str] = "numbers"  #: Completes "The ... are right for".

    @abstractmethod
    def produce(self, answer: Answer, request: Build) -> Artefact:
        """Call the answer. This runs in the answer's process, so the judge does not trust what it returns."""

    @abstractmethod
    def examine(self, attempt: Attempt) -> None:
        """Raise `Wrong` unless the artefact is right for the attempt's case. This runs in the judge."""

    def replays_on(self, given: Given) -> tvm.IRModule | None:
        """The module that the artefact's trace is applied to, if the artefact is a trace."""
        return None


class Compiled(Form):
    """A form whose artefact is loaded, compiled and run. A subclass supplies `produce`."""

    def examine(self, attempt: Attempt) -> None:
        loading.load(attempt)
        if attempt.case.expected or attempt.case.calls:
            for case in (*attempt.case.also, attempt.case):
                (self.run_sequence if case.calls else self.run)(attempt, case)
        self.check_bounds(attempt)

    def run(self, attempt: Attempt, case: Case) -> None:
        """Raise `Wrong` unless the outputs are right, under both fillings of fresh memory."""
        try:
            refilled = attempt.run(case, second=True)
            attempt.outputs = attempt.run(case)
        except Wrong as wrong:
            raise self.why_it_failed(attempt, case, wrong) from None
        for outputs in (attempt.outputs, refilled):
            if observed := diagnosis.mismatch(outputs, case, attempt.exercise.tolerance):
                raise self.why_it_differs(attempt, case, observed)

    def run_sequence(self, attempt: Attempt, case: Case) -> None:
        try:
            _run_calls(attempt, case)
        except Wrong as wrong:
            self.check_bounds(attempt, *wrong.findings[:2])
            raise

    def check_bounds(self, attempt: Attempt, *symptoms: Finding) -> None:
        for entry in dict.fromkeys(call.function for call in attempt.case.calls) or [attempt.outline.entry]:
            if stray := out_of_bounds(replace(attempt.outline, entry=entry), attempt.artefact.lines):
                raise Wrong(stray.finding, *symptoms)

    def why_it_failed(self, attempt: Attempt, case: Case, wrong: Wrong) -> Wrong:
        """The verdict when compiling or running ended with `wrong`."""
        self.check_bounds(attempt, *wrong.findings[:1])
        if wrong.failure and wrong.failure.unanswered:
            return wrong
        return diagnosis.with_graph_cause(wrong, attempt.outline.graph, attempt.artefact.lines, case, True)

    def why_it_differs(self, attempt: Attempt, case: Case, observed: Located) -> Wrong:
        """The verdict when it ran, and gave wrong outputs."""
        return diagnosis.wrong_numbers(attempt, case, attempt.outputs, observed)


@dataclass(frozen=True)
class Module(Compiled):
    """The answer returns an IRModule or a PrimFunc. A translator or a pass is this form with its own
    `call`."""

    call: Callable[[Answer, Given], Any] = _with_given
    #: Which of the two the statement asks for, if it does. An IRModule must then have a Relax `main`.
    returns: Literal["", "IRModule", "PrimFunc"] = ""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        result = self.call(answer, request.given)
        if self.returns == "PrimFunc" and isinstance(result, tvm.IRModule | s_tir.Schedule):
            raise WrongResult(result, "the PrimFunc itself")
        if self.returns == "IRModule":
            _require_main(result)
            returned = result["main"].ret_ty
            is_wrapped = isinstance(returned, tvm.ir.TupleType) and len(returned.fields) == 1
            return replace(module_artefact(result), is_wrapped=is_wrapped)
        return module_artefact(result)


def _require_main(result: Any) -> None:
    if not isinstance(result, tvm.IRModule):
        source = (
            "a schedule holds in `.mod`"
            if isinstance(result, s_tir.Schedule)
            else "a builder's `get()` gives"
        )
        raise WrongResult(result, f"an IRModule, such as {source}")
    functions = functions_of(result)
    if not isinstance(functions.get("main"), relax.Function):
        names = ", ".join(f"`{name}`" for name, one in functions.items() if isinstance(one, relax.Function))
        message = f"The module has no Relax function named `main`. Its Relax functions: {names or 'none'}."
        raise Wrong(
            Finding("no-main", message, advice='`bb.function("main", ...)` gives a function that name.')
        )


@dataclass(frozen=True)
class Tensors(Compiled):
    """The answer gets a placeholder for each input, then the `given` values, and returns tensor
    expressions."""

    names: tuple[str, ...] = ("x", "weight", "bias")
    call: Callable[[Answer, Given], Any] = _with_given  #: Its `answer` has the placeholders already.

    def produce(self, answer: Answer, request: Build) -> Artefact:
        inputs = [
            te.placeholder(*spec, name=self.names[number]) for number, spec in enumerate(request.inputs)
        ]
        result = self.call(partial(answer, *inputs), request.given)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(output, te.Tensor) for output in outputs):
            raise WrongResult(result, "a tensor expression, such as `te.compute` gives")
        # An input that is returned as it is needs a copy to be an output.
        outputs = [topi.identity(t) if any(t.op.same_as(x.op) for x in inputs) else t for t in outputs]
        is_wrapped = isinstance(result, list | tuple) and len(outputs) == 1
        return replace(module_artefact(te.create_prim_func([*inputs, *outputs])), is_wrapped=is_wrapped)


@dataclass(frozen=True)
class Extern(Compiled):
    """The answer is a destination-passing function of TVM's tensors. `output` gives its output's shape."""

    output: Callable[[Build], tuple[int, ...]]

    def produce(self, answer: Answer, request: Build) -> Artefact:
        name = ANSWER_PREFIX + request.exercise
        tvm.register_global_func(name, answer, override=True)
        params = [
            relax.Var(f"x{number}", relax.TensorType(*spec)) for number, spec in enumerate(request.inputs)
        ]
        builder = relax.BlockBuilder()
        with builder.function("main", params):
            call = relax.call_dps_packed(
                name, params, relax.TensorType(self.output(request), request.inputs[0][1])
            )
            builder.emit_func_output(builder.emit(call))
        return module_artefact(builder.get())

    def why_it_failed(self, attempt: Attempt, case: Case, wrong: Wrong) -> Wrong:
        return wrong  # The graph is this form's own, so the cause is not there.


@dataclass(frozen=True)
class Scheduled(Compiled):
    """The answer transforms a Schedule of `start(given)`. Only its trace counts: the judge replays it."""

    start: Callable[[Given], Any]
    call: Callable[[Answer, s_tir.Schedule, Given], Any] = lambda answer, sch, given: answer(sch)

    def produce(self, answer: Answer, request: Build) -> Artefact:
        # A copy: a schedule can write into loops that its module shares with the lesson's function.
        sch = s_tir.Schedule(tvm.ir.load_json(tvm.ir.save_json(self.replays_on(request.given))), seed=1)
        self.call(answer, sch, request.given)
        instructions, decisions = trace_data(sch)
        intrinsics = {}
        for name in (attributes[0] for kind, _, attributes, _ in instructions if kind == "Tensorize"):
            intrinsic = s_tir.TensorIntrin.get(name)
            intrinsics[name] = (tvm.ir.save_json(intrinsic.desc), tvm.ir.save_json(intrinsic.impl))
        return Artefact(trace=(instructions, decisions), intrinsics=intrinsics)

    def replays_on(self, given: Given) -> tvm.IRModule:
        return as_module(self.start(given))

    def examine(self, attempt: Attempt) -> None:
        if not any(map(changes_program, attempt.steps)):
            message = "The schedule that your function was given is unchanged."
            advice = (
                "Call its primitives, such as `sch.split`. Another schedule, or pasted TVMScript, "
                "does not count."
            )
            raise Wrong(Finding("schedule-unchanged", message, advice=advice))
        super().examine(attempt)

    def check_bounds(self, attempt: Attempt, *symptoms: Finding) -> None:
        """The indices are the course's and TVM's, not the learner's."""

    def why_it_failed(self, attempt: Attempt, case: Case, wrong: Wrong) -> Wrong:
        if wrong.findings and wrong.findings[0].code != "timeout":
            return diagnosis.broken_schedule(attempt, case, wrong)
        return super().why_it_failed(attempt, case, wrong)

    def why_it_differs(self, attempt: Attempt, case: Case, observed: Located) -> Wrong:
        symptom = Wrong(observed.finding, pictures=observed.pictures)
        return diagnosis.broken_schedule(attempt, case, symptom)


@dataclass(frozen=True)
class Value(Form):
    """The answer (or `call`) returns plain data: numbers, strings, arrays, and lists and dicts of them."""

    results: ClassVar[str] = "results"
    call: Callable[[Answer, Given], Any] = _with_given

    def produce(self, answer: Answer, request: Build) -> Artefact:
        value = self.call(answer, request.given)
        if value is None:
            raise WrongResult(value, "a value")
        return Artefact(value=value)

    def examine(self, attempt: Attempt) -> None:
        case, tolerance = attempt.case, attempt.exercise.tolerance
        if case.expected and (wrong := diagnosis.wrong_value(attempt.artefact.value, case, tolerance)):
            raise Wrong(*hooks.explanations(attempt), *wrong.findings, pictures=wrong.pictures)


def _run_calls(attempt: Attempt, case: Case) -> None:
    """Makes the calls in order, under both fillings of fresh memory. Raises `Wrong` at a wrong one."""
    first: tuple[int, Wrong] | None = None
    for second in (False, True):
        # The second filling matters only if it shows a fault earlier than the first did.
        count = first[0] if first else len(case.calls)
        if count and attempt.invocation and (first or not case.state):
            attempt.load()  # The process may have ended, or the module may hold the state itself.
        first = _first_wrong(attempt, case, count, second) or first
    if first is None:
        return
    number, wrong = first
    if wrong.failure and wrong.failure.unanswered:
        raise wrong
    call = case.calls[number]
    finding = Finding(
        "fails-one-call",
        f"It first goes wrong at call {number + 1} of {len(case.calls)}, `{call.function}` for {call.label}.",
        advice="Look at this call, and at the state that the calls before it left behind." if number else "",
    )
    raise Wrong(finding, *wrong.findings, pictures=wrong.pictures)


def _first_wrong(attempt: Attempt, case: Case, count: int, second: bool) -> tuple[int, Wrong] | None:
    attempt.state, tolerance = case.state, attempt.exercise.tolerance
    for number, call in enumerate(case.calls[:count]):
        try:
            attempt.invoke(call, second)
        except Wrong as wrong:
            return number, wrong
        observed = None
        if call.expected:
            observed = diagnosis.mismatch(attempt.outputs, replace(case, expected=call.expected), tolerance)
        if call.state is not None and not observed:
            observed = diagnosis.mismatch(
                attempt.state, replace(case, expected=call.state), tolerance, "state tensor"
            )
        if observed:
            return number, Wrong(*hooks.explanations(attempt), observed.finding, pictures=observed.pictures)
    return None


#: Warnings that explain wrong numbers, should there be any.
_MAY_CAUSE_IT = ("extents-differ", "bound-twice", "copy-across-blocks", "lanes-collide")


@dataclass(frozen=True)
class Simulated(Form):
    """The answer is called as `form` calls it. Any finding of the simulator fails it, as wrong numbers do."""

    form: Compiled
    device: Device = Device()
    insert_barriers: bool = True

    def produce(self, answer: Answer, request: Build) -> Artefact:
        return self.form.produce(answer, request)

    def replays_on(self, given: Given) -> tvm.IRModule | None:
        return self.form.replays_on(given)

    def examine(self, attempt: Attempt) -> None:
        if attempt.case.calls:
            raise ValueError("The simulator runs one call for each case, not a sequence.")
        loading.load(attempt)
        tolerance = attempt.exercise.tolerance
        for case in (*attempt.case.also, attempt.case):
            run = attempt.simulate(case, self.device, self.insert_barriers)
            if run.findings:
                raise Wrong(*run.findings, pictures=_pictures(attempt, run.findings[0]))
            if case.expected and (observed := diagnosis.mismatch(run.outputs, case, tolerance)):
                raise _wrong_numbers(attempt, case, run, observed)


def _pictures(attempt: Attempt, finding: Finding) -> list[Picture]:
    """A hand-written kernel is shown as it was written, and a schedule as its loop nest."""
    lines = attempt.artefact.lines
    if not (script := script_of(lines)):
        return attempt.pictures()
    return [ScriptPicture(script, tuple(n for n in script if quoted_line(n, lines) in finding.where))]


def _wrong_numbers(attempt: Attempt, case: Case, run: Simulation, observed: Located) -> Wrong:
    causes = [*hooks.explanations(attempt), *(note for note in run.warnings if note.code in _MAY_CAUSE_IT)]
    if not causes and case.layers and observed.finding.code == "wrong-values":
        located = diagnosis.layer_mistake(case, run.outputs[0], attempt.exercise.tolerance)
        causes = [located.finding] if located else []
    return Wrong(*causes, observed.finding, pictures=observed.pictures)
