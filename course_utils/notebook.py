"""The calls that a student makes: `check`, `hint`, `progress` and their kin."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field, replace
from io import StringIO
from types import TracebackType
from typing import Any

from IPython import get_ipython
from IPython.display import display

from course_utils import exercises, lessons
from course_utils.diagnose import slips
from course_utils.diagnose.errors import explain, recognise
from course_utils.diagnose.frames import Raised
from course_utils.interrupts import interruptible
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.marks import Marks, Runs
from course_utils.processes.launch import local_launcher
from course_utils.render.report import finding_html, hints_html, progress_view, report_html
from course_utils.report import Finding, Report
from course_utils.settings import Settings
from course_utils.updating import watching


@dataclass
class _Notebook:
    settings: Settings = field(default_factory=Settings)
    assignment: str = ""
    reports: dict[str, Report] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    runs: Runs = field(default_factory=Runs)
    watching: ExitStack | None = None
    hints_seen: Counter[str] = field(default_factory=Counter)


_state = _Notebook()


class Score(float):
    """A check cell's value. nbgrader reads the mark from its plain text; a browser shows nothing."""

    def _repr_html_(self) -> str:
        return "<span></span>"


def start(assignment: str, settings: Mapping[str, Any] | None = None) -> None:
    """Begin a lesson: warm up the checker, and shorten TVM's errors in every cell from here on."""
    chosen = Settings.model_validate(settings or {})
    lessons.unpack(assignment)
    exercises.assignment(assignment, chosen)
    _state.settings, _state.assignment = chosen, assignment
    local_launcher()
    if shell := get_ipython():
        shell.set_custom_exc((Exception, KeyboardInterrupt), _show_error)
        if hasattr(shell, "kernel"):
            _state.marks = Marks.of_kernel(assignment, _state.runs)
            watching.watch(assignment)
        if _state.watching is None:
            _state.watching = ExitStack()
            doubts = _state.watching.enter_context(slips.watching())
            shell.events.register("post_run_cell", lambda _: _show_doubts(doubts))
            _follow_cells(shell, _state.runs)


def assess(exercise_id: str, answer: Any) -> Report:
    """Judge an answer. A wrong answer never raises; an unknown id raises `LookupError`."""
    with interruptible(f"The check of `{exercise_id}` was interrupted, so it gave no mark."):
        exercise = exercises.find(exercise_id, _state.settings, _state.assignment)
        with _captured_stderr() as written:
            report = judge(exercise, LocalAnswer(answer, exercise))
    return replace(report, output=written.getvalue()[:20_000])


def check(exercise_id: str, answer: Any) -> float:
    """Judge an answer, show the report, and return the mark."""
    report = _state.reports[exercise_id] = assess(exercise_id, answer)
    name = exercises.find(exercise_id, _state.settings, _state.assignment).answer
    if not (shell := get_ipython()) or shell.user_ns.get(name) is not answer:
        name = getattr(answer, "__name__", "")
    caution = _state.marks.keep(report, name, _cells_run())
    offer = (
        f'To experiment, `assess("{exercise_id}", {name if name.isidentifier() else "answer"}).case` hands '
        "you this case: its `.given`, `.inputs`, `.expected` and `.got`."
        if report.case and report.status == "failed"
        else ""
    )
    _show(f"{caution}\n{report}\n  {offer}".strip(), lambda: report_html(report, offer, caution))
    if report.status == "error":
        raise RuntimeError(report.findings[0].message)
    return Score(report.score)


def solved(exercise_id: str) -> bool:
    """Whether `progress` shows it as passed, and its answer has been run. Guards a cell that uses it."""
    exercise = exercises.find(exercise_id, _state.settings, _state.assignment)
    if obstacle := _state.marks.obstacle(exercise, _cells_run()):
        print(obstacle)
    return not obstacle


def hint(exercise_id: str) -> None:
    """Show one more of the exercise's hints than last time."""
    exercise = exercises.find(exercise_id, _state.settings, _state.assignment)
    _state.hints_seen[exercise_id] += 1
    hints, total = exercise.hints[: _state.hints_seen[exercise_id]], len(exercise.hints)
    text = "\n".join(f"Hint {number} of {total}: {line}" for number, line in enumerate(hints, 1))
    _show(text, lambda: hints_html(exercise.title, hints, total))


def progress() -> None:
    """Show the assignment's marks, from the latest `check` of each exercise, and its written question."""
    if _state.assignment:
        started = [exercises.assignment(_state.assignment, _state.settings)]
    else:
        every = exercises.assignments(_state.settings).values() if _state.reports else ()
        started = [own for own in every if any(exercise.id in _state.reports for exercise in own.exercises)]
    if not started:
        print("Nothing has been checked yet.")
    for assignment in started:
        progress_view(assignment.title, _state.marks.standing(assignment, _cells_run())).draw()


def _show(text: str, html: Any) -> None:
    if hasattr(get_ipython(), "kernel"):
        display({"text/plain": text, "text/html": html()}, raw=True)
    else:
        print(text)


def _cells_run() -> list[str]:
    shell = get_ipython()
    return list(shell.history_manager.input_hist_raw) if shell and shell.history_manager else []


def _follow_cells(shell: Any, runs: Runs) -> None:
    shell.events.register(
        "pre_run_cell", lambda info: runs.begin(info.raw_cell, shell.user_ns, _state.marks.last_save())
    )
    shell.events.register("post_run_cell", lambda result: runs.end(shell.user_ns, not result.success))


def _show_doubts(doubts: list[Finding]) -> None:
    if doubts:
        _show("\n".join(map(str, doubts)), lambda: finding_html(doubts))
        doubts.clear()


def _show_error(
    shell: Any,
    kind: type[BaseException],
    error: BaseException,
    tb: TracebackType,
    tb_offset: int | None = None,
) -> None:
    if isinstance(error, KeyboardInterrupt):
        where = f"Interrupted at {place}." if (place := Raised(error).where) else "Interrupted."
        shell._showtraceback(kind, error, [str(error) or where])
        return
    cause = slips.original(error)
    raised = Raised(cause)
    if not (raised.in_tvm or recognise(raised)):
        shell.showtraceback((kind, error, tb), tb_offset=tb_offset)
        return
    finding = explain(cause)
    _show(str(finding), lambda: finding_html([finding]))
    # The cell must still count as failed, so that "Run All" stops here.
    shell._showtraceback(kind, error, [f"{kind.__name__}: see above."])


@contextmanager
def _captured_stderr() -> Iterator[StringIO]:
    """Captures stderr, with TVM's C++ warnings. nbgrader gives no marks to a cell that writes there."""
    written = StringIO()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file, redirect_stderr(written):
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield written
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            written.write(file.read(20_000).decode(errors="replace"))
