"""The form that runs an answer in the GPU simulator, in place of compiling it for the CPU."""

from dataclasses import dataclass

import tvm

from course_utils.diagnose.locate import Located, Probe, locate
from course_utils.ir.places import quoted_line, script_of
from course_utils.judge import diagnosis, hooks, loading
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.cases import Case
from course_utils.judge.forms import Answer, Compiled, Form, Given
from course_utils.judge.messages import Artefact, Build
from course_utils.report import Finding, Picture, ScriptPicture
from course_utils.simulation import Device, Simulation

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
        for case in (*attempt.case.also, attempt.case):
            run = attempt.simulate(case, self.device, self.insert_barriers)
            if run.findings:
                raise Wrong(*run.findings, pictures=_pictures(attempt, run.findings[0]))
            if case.expected and (
                observed := diagnosis.mismatch(run.outputs, case, attempt.exercise.tolerance)
            ):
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
        probes, tolerance = [Probe(run.outputs[0])], attempt.exercise.tolerance
        located = diagnosis._searched(locate, case.layers, case.inputs, probes, tolerance)
        causes = [located.finding] if located and located.finding.code != "wrong-values" else []
    return Wrong(*causes, observed.finding, pictures=[observed.picture] if observed.picture else [])
