"""`grade_class`, the one way to grade a class. Workers judge, and this process then enters all the marks."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from sqlalchemy import make_url

from autograder import store
from autograder.course import Course
from autograder.gradebook import cells, placing, receiving
from autograder.gradebook.book import Book
from autograder.gradebook.facts import GradingRecord, StoredCell
from autograder.gradebook.results import Result
from autograder.gradebook.term import Intake, admitted
from autograder.grading import workers
from autograder.grading.grader import Grader, Work
from autograder.grading.marked import UNSANDBOXED, marked_notebook
from autograder.intake.collecting import Collected, collect
from autograder.sheets.grade_sheet import Sheet
from autograder.store import FolderStore
from course_utils.grading.jobs import JobOutcome, digest
from course_utils.grading.reading import Refused, clip
from course_utils.processes.launch import support
from course_utils.settings import Settings

#: nbgrader's exchange needs it, to release feedback to the student who submitted.
SECRET = "submission_secret.txt"


#: Is given the results as they come, and their number. It passes each on, and may show the progress.
Tracker = Callable[[Iterator[Result], int], Iterable[Result]]


@dataclass(frozen=True)
class GradedClass:
    students: list[str]  #: Those whose work was graded.
    kept_out: dict[str, str]  #: For each other submitter, the reason why it was not.
    unknown: set[str]  #: Those who were passed over because the gradebook lacks them.
    judged: int  #: How many notebooks had to be run. The others' verdicts were known.


def grader_for(book: Book, assignment: str) -> Grader:
    """A grader that hides nbgrader's folders and gradebook too, which may lie outside the course folder."""
    folders = book.folders
    steps = (folders.submitted_directory, folders.autograded_directory, folders.feedback_directory)
    others = filter(None, [make_url(folders.db_url).database, book.config.Exchange.get("root")])
    return Grader(book.course, assignment, [*(book.course.root / step for step in steps), *others])


def grade_class(
    book: Book,
    grader: Grader,
    command: str,
    pattern: str = "*",
    *,
    first: Callable[[], None] = lambda: None,
    only_known: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    track: Tracker = lambda results, _total: results,
) -> GradedClass:
    """Grades the students whose ids match `pattern`, in one transaction that the history calls `command`.

    `first` runs at the start of that transaction, and may take in a download. A run that is killed keeps its
    verdicts, and enters none.
    """
    assignment, grading = grader.lesson.name, book.course.settings.grading
    if not (scheduler := scheduler or grading.scheduler):
        grader.require_sandbox()
    with book.changing(command):
        first()
        students, kept_out = admitted(book, assignment, pattern)
        unknown = set(students) - book.students() if only_known else set()
        students = [student for student in students if student not in unknown]
        book.disk.keep()
        with workers.open_workers(jobs or grading.jobs, scheduler) as pool:
            run = _ClassRun(book, grader, pool)
            for _ in track(run.judge(students), len(students)):
                pass
        run.enter()
    return GradedClass(students, kept_out, unknown, run.judged)


def take_in(book: Book, grader: Grader, source: Path | None, sheet: Sheet | None) -> list[str]:
    """Adds a download and a grade sheet to the record, and gives what there is to say about them."""
    course, assignment, collected, fresh = book.course, grader.lesson.name, Collected(), []
    with book.learning() as facts:
        if source:
            has_work = bool(facts.of(assignment).uploads)
            collected = collect(source, course, book.submitted, assignment, grader.recognise, has_work)
            fresh = receiving.receive(facts, assignment, collected)
        if sheet:
            receiving.take_in_sheet(facts, course, assignment, sheet, fresh)
    passed_over = receiving.passed_over(book.plan.of(assignment), fresh)
    return [*collected.notes, *Intake.of(book, assignment).notes, *passed_over]


def read_attempt(book: Book, grader: Grader, student: str) -> tuple[Work | JobOutcome, bytes]:
    """Reads the attempt that counts, or gives the verdict that it can't be. With it comes its `SECRET`."""
    course, assignment = book.course, grader.lesson.name
    upload = book.plan.of(assignment).rows[student].counted.upload
    with store.scratch(course) as folder:
        try:
            FolderStore.of_attempts(course).unpack(upload.now, folder)
        except store.Lost:  # The copy in submitted/ may still be whole.
            folder = book.folder("submitted", student, assignment)
            if not folder.is_dir() or FolderStore.of_attempts(course).put(folder) != upload.now:
                return JobOutcome(fault="Its files are lost. Collect it again."), b""
        try:
            work = grader.prepare(folder)
        except Refused as refusal:
            return JobOutcome(refusal=str(refusal)), b""
        except Exception as error:  # Whatever one folder holds, the rest of the class is graded.
            fault = clip(f"Reading the files failed with {type(error).__name__}: {error}", 300)
            return JobOutcome(fault=fault), b""
        return work, (folder / SECRET).read_bytes()[:1000] if (folder / SECRET).is_file() else b""


def known_verdict(course: Course, key: str, pool: workers.Workers) -> JobOutcome | None:
    """Gives the verdict that is kept for a job, unless it had no sandbox and could have one now."""
    known = store.load(course.state / "verdicts" / f"{key}.json", JobOutcome)
    return known if known and (known.sandboxed or (not pool.remote and support().obstacle)) else None


def keep_verdict(course: Course, key: str, verdict: JobOutcome) -> None:
    if verdict.is_final:
        store.save(course.state / "verdicts" / f"{key}.json", verdict)


@dataclass
class _Task:
    """One job, and everyone who handed in just that code."""

    students: list[tuple[str, Work, bytes]] = field(default_factory=list)
    retried: bool = False


class _ClassRun:
    def __init__(self, book: Book, grader: Grader, pool: workers.Workers) -> None:
        self._book, self._grader, self._workers, self._assignment = book, grader, pool, grader.lesson.name
        self._tasks: dict[str, _Task] = {}
        self._running: dict[Future[JobOutcome], str] = {}
        self._done: dict[str, tuple[GradingRecord, dict[str, StoredCell]]] = {}
        self.judged = 0

    def judge(self, students: list[str]) -> Iterator[Result]:
        """Yields each student's result as it comes, without its total."""
        # A worker is warm for one release's settings at a time, so each release gets a round of its own.
        self._later = students
        while self._later:
            students, self._later = self._later, []
            self._round: Settings | None = None
            for student in students:
                yield from self._start(student)
                # Reading only a little ahead keeps memory flat however large the class is.
                while self._running and len(self._running) >= 2 * self._workers.slots():
                    yield from self._collect()
            while self._running:
                yield from self._collect()

    def _start(self, student: str) -> Iterator[Result]:
        work, secret = read_attempt(self._book, self._grader, student)
        if isinstance(work, JobOutcome):
            yield self._note(student, work)
            return
        key = work.job.key
        if known := known_verdict(self._book.course, key, self._workers):
            yield self._note(student, known, work, secret)
            return
        self._round = self._round or work.job.terms.settings
        if work.job.terms.settings != self._round:
            self._later.append(student)
            return
        waiting = self._tasks.setdefault(key, _Task()).students
        waiting.append((student, work, secret))
        if len(waiting) == 1:
            self._submit(key)

    def _submit(self, key: str) -> None:
        self._running[self._workers.submit(self._tasks[key].students[0][1].job)] = key

    def _collect(self) -> Iterator[Result]:
        done = wait(self._running, timeout=5, return_when=FIRST_COMPLETED).done
        self._workers.slots()  # Raises if the cluster is gone, which is no job's fault.
        for future in done:
            key = self._running.pop(future)
            task = self._tasks[key]
            try:
                verdict = future.result()
            except Exception as error:
                if not task.retried:
                    task.retried = True
                    self._submit(key)
                    continue
                verdict = JobOutcome(fault=clip(f"Its worker died twice ({type(error).__name__}).", 300))
            keep_verdict(self._book.course, key, verdict)
            self.judged += 1
            for student, work, secret in self._tasks.pop(key).students:
                yield self._note(student, verdict, work, secret)

    def _note(
        self, student: str, verdict: JobOutcome, work: Work | None = None, secret: bytes = b""
    ) -> Result:
        """Keeps the marked notebook, and of the rest only what `enter` needs."""
        verdict = work.settled(verdict) if work else verdict
        # As it will be read back, with 2.0 for 2, so that a page that is drawn from it does not change then.
        result = store.adapter(Result).validate_python(asdict(self._grader.result(student, work, verdict)))
        attempt = self._book.plan.of(self._assignment).rows[student].counted
        grading, automatic = GradingRecord(attempt.id, attempt.upload.now, result), {}
        if work and verdict.exercises:
            grading.work, grading.answers = digest([asdict(c) for c in work.submission.cells]), _answers(work)
            grading.unasked = [
                name for name in self._grader.lesson.all_points if name not in work.lesson.all_points
            ]
            automatic = _automatic(work, verdict, grading.unasked)
            remarks = [*result.repairs, *([] if verdict.sandboxed else [UNSANDBOXED])]
            notebook = json.dumps(marked_notebook(work.lesson, work.layout, verdict, remarks), indent=1)
            with store.scratch(self._book.course) as folder:
                (folder / f"{self._assignment}.ipynb").write_bytes(notebook.encode() + b"\n")
                if secret:
                    (folder / SECRET).write_bytes(secret)
                grading.marked = self._book.history.contents.put(folder)
        self._done[student] = grading, automatic
        return result

    def enter(self) -> None:
        """Writes all the marks into the gradebook."""
        book, work = self._book, self._book.facts.of(self._assignment)
        book.place()
        cells.register(book.gradebook, self._grader.lesson, work)
        marks = cells.MarkTables(book.gradebook, self._assignment)
        terms = self._grader.terms
        work.checks = digest([terms.grader, terms.lesson_digest(self._assignment), terms.private])[:16]
        for student, (grading, automatic) in sorted(self._done.items()):
            before, held = work.gradings.get(student), marks.read(student)
            if not before:
                book.gradebook.update_or_create_student(student)
            if before and before.upload != grading.upload:
                placing.shelve(work, book.plan.of(self._assignment), marks, student)
            if before:
                grading.omitted, grading.outdated = before.omitted, before.outdated
            if not automatic:
                # Its marks are withdrawn. A marker's stay, with the answers that they were for.
                grading.work, grading.answers = (before.work, before.answers) if before else ("", {})
                held = {name: replace(cell, auto_score=None) for name, cell in held.items()}
            else:
                held = _with_automatic(held, automatic, before, grading)
            if held:
                marks.write(student, held)
            work.gradings[student] = replace(grading, checks=work.checks)


def _automatic(work: Work, verdict: JobOutcome, unasked: list[str]) -> dict[str, StoredCell]:
    """An exercise's mark is on its check cell, and the comment on its answer's."""
    found = {name: StoredCell(0) for key in unasked for name in (key, f"{key}_check")}
    for result in verdict.exercises:
        found[f"{result.id}_check"] = StoredCell(None if result.status == "error" else result.score)
        is_blank = result.status == "unanswered" and not work.layout.is_answered(result.id)
        found[result.id] = StoredCell(auto_comment="No response." if is_blank else None)
    for question in work.lesson.questions:
        found[question] = (
            StoredCell(0, auto_comment="No response.") if question in work.layout.blank else StoredCell()
        )
    return found


def _with_automatic(
    held: dict[str, StoredCell],
    automatic: dict[str, StoredCell],
    before: GradingRecord | None,
    grading: GradingRecord,
) -> dict[str, StoredCell]:
    """Manual marks and comments stay. One whose answer has changed asks to be looked at again."""
    found = {}
    for name, new in automatic.items():
        answer, old = name.removesuffix("_check"), held.get(name, StoredCell())
        cell = found[name] = replace(old, auto_score=new.auto_score, auto_comment=new.auto_comment)
        if old.by_hand is None or (old.manual_score, new.auto_score) == (None, None):
            cell.needs_manual_grade = new.auto_score is None
            continue
        # A change in a helper's file shows only in the mark.
        moved = answer != name and old.auto_score not in (None, new.auto_score)
        if not before or not before.is_alike(grading, answer) or (moved and before.files != grading.files):
            grading.outdate(name, cell)
    for name, cell in grading.omitted.items():
        if before and not before.is_alike(grading, name.removesuffix("_check")):
            grading.outdate(name, cell)
    return found


def _answers(work: Work) -> dict[str, str]:
    """A digest of each answer's cell, and of the student's own cells that follow it."""
    layout, found = work.layout, {}
    for name, start in layout.places.items():
        own = takewhile(lambda at: layout.originals[at] is None, range(start + 1, len(layout.cells)))
        found[name] = digest([asdict(layout.cells[at]) | {"id": ""} for at in (start, *own)])[:16]
    return found
