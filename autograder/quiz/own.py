"""Makes a question for each student from their own code: one line is changed, and they say what happens."""

import random
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

from autograder.build.versions import statement
from autograder.course import Course, CourseError
from autograder.gradebook.book import Book
from autograder.gradebook.term import admitted, submitters
from autograder.grading import workers
from autograder.grading.batch import grader_for, keep_verdict, known_verdict, read_attempt
from autograder.grading.grader import Grader, Work
from autograder.grading.jobs import JobInParts
from autograder.quiz.changes import Change, changes
from autograder.quiz.forms import Form, Item
from course_utils.grading.jobs import ExerciseResult, Job, JobOutcome, Observation, digest
from course_utils.grading.reach import HELD

#: Of an answer's changes, so many are tried for a good question, and so many for any question at all.
_ENOUGH, _MOST = 3, 10
_LARGE = 300  #: An answer with more changes than this is slow to run, so its first fair question will do.
#: One student in so many may get an error at the first try, and one in so many a change with no effect.
#: Otherwise a class could guess that it is never either.
_ERRORS, _NO_EFFECT = 4, 6
_MOST_WORDS = 600  #: In characters, of the exercise's statement and of each finding.

_CHOICES = (
    "There may be an error, a result of the wrong shape, or wrong numbers. The numbers may stay right while "
    "the program loses something else that the exercise asks for. Or nothing may change. If numbers go "
    "wrong, say which and how; you need not work out their values."
)
_HEADLINES = {
    "error": "There is an error, and no result.",
    "refused": "The program has a fault that the check finds before it compares any numbers.",
    "shape": "The result has the wrong shape.",
    "numbers": "It runs, and gives wrong numbers.",
    "unwritten": "It runs with no error, and never writes its output.",
    "rule": "It runs, and its result no longer does what the exercise asks.",
}


class _NoQuestion(Exception):
    """Says why a student's work on one assignment gives no question."""


def own_forms(
    book: Book, names: Sequence[str], track: Callable[..., Iterable[object]]
) -> tuple[list[Form], dict[str, str]]:
    """Gives each student one question on one of these assignments, or else the reason why there is none.

    `track` is given an iterator and its `total`, and may show the progress.
    """
    grading, seed = book.course.settings.grading, book.course.secret_seed()
    graders = {name: grader_for(book, name) for name in names}
    if not grading.scheduler:
        graders[names[0]].require_sandbox()
    if not (known := {student for name in names for student in submitters(book, name)}):
        raise CourseError(
            f"Nobody has handed in {', '.join(names)}. Run `loopcraft grade` on the class first."
        )
    students = sorted((known | book.students()) - book.left_out().keys())
    order = {student: random.Random(f"{seed} {student}").sample(names, len(names)) for student in students}
    found: dict[str, dict[str, Item | str]] = {student: {} for student in students}
    items: dict[str, Item] = {}
    with workers.open_workers(grading.jobs, grading.scheduler) as pool:
        # A worker is warm for a few lessons at a time, so each lesson has its students together.
        for turn, name in product(range(len(names)), names):
            due = [student for student in students if student not in items and order[student][turn] == name]
            for student, result in _ask(book, graders[name], pool, due, track).items():
                found[student][name] = result
                items |= {student: result} if isinstance(result, Item) else {}
    called = {student: "".join(person.names[-1:]) for student, person in book.plan.people.items()}
    forms = [Form(student, (items[student],), called.get(student, "")) for student in sorted(items)]
    return forms, {
        student: " ".join(f"{name}: " * bool(names[1:]) + str(found[student][name]) for name in names)
        for student in students
        if student not in items
    }


def _ask(
    book: Book, grader: Grader, pool: workers.Workers, due: list[str], track: Callable[..., Iterable[object]]
) -> dict[str, Item | str]:
    """Gives each of these students a question on one assignment, or the reason why there is none."""
    (able, held), found = admitted(book, grader.lesson.name), dict[str, Item | str]()
    alike: dict[str, dict[str, Work]] = defaultdict(dict)
    for student in due:
        work = read_attempt(book, grader, student)[0] if student in able else None
        if isinstance(work, Work):
            alike[work.job.key][student] = work
        else:
            found[student] = _why(work) if work else held.get(student, "Nothing was handed in.")

    def ask(members: dict[str, Work]) -> None:
        team = _Team(grader.course, pool)
        for student, work in members.items():
            try:
                found[student] = team.item(student, work)
            except _NoQuestion as none:
                found[student] = str(none)

    threads = ThreadPoolExecutor(2 * pool.slots())
    try:
        list(track(threads.map(ask, alike.values()), total=len(alike)) if alike else ())
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return found


def _why(verdict: JobOutcome) -> str:
    if HELD in verdict.refusal:  # Its cause would read as a charge, and the key may be seen.
        return "The submission is waiting for a person to look at it. `loopcraft grade` says why."
    return f"The submission can't be graded. {verdict.refusal}" if verdict.refusal else verdict.fault


class _Team:
    """The students who handed in the same code. Each gets a change that the others have not got."""

    def __init__(self, course: Course, pool: workers.Workers) -> None:
        self._course, self._pool = course, pool
        self._taken: dict[tuple[object, ...], Item] = {}

    def _run(self, job: Job) -> JobOutcome:
        """Shares grading's verdicts, so that nothing is run twice."""
        course, key = self._course, job.key
        if known := known_verdict(course, key, self._pool):
            return known
        try:
            verdict = self._pool.submit(job).result()
        except Exception as error:
            raise _NoQuestion(f"Its worker died ({type(error).__name__}). Run this again.") from None
        keep_verdict(course, key, verdict)
        return verdict

    def item(self, student: str, work: Work) -> Item:
        verdict = work.settled(self._run(work.job))
        if verdict.refusal or not verdict.exercises:
            raise _NoQuestion(_why(verdict))
        rng = random.Random(digest([work.job.terms.secret, work.lesson.name, student]))
        worked = [result for result in verdict.exercises if result.status in ("passed", "partial")]
        if not worked:
            is_blank = all(result.status == "unanswered" for result in verdict.exercises)
            raise _NoQuestion(
                "No exercise is answered." if is_blank else "No answer gives the right result yet."
            )
        rng.shuffle(worked)
        for result in sorted(worked, key=lambda result: result.status != "passed"):
            for job in _experiments(work.job, result.id):
                found = changes(job)
                before = self._run(job).observed if found else None
                if before and before.effect == "right" and (best := self._best(job, found, before, rng)):
                    text = _question(work, result, best[0], before)
                    item = Item(f"{work.lesson.name}/{result.id}", text, best[1])
                    return self._taken.setdefault(_identity(best[0]), item)
        if self._taken:
            return rng.choice(list(self._taken.values()))
        raise _NoQuestion("In the answers that work, no change of a line was found that has a clear effect.")

    def _best(
        self, job: Job, found: list[Change], before: Observation, rng: random.Random
    ) -> tuple[Change, str] | None:
        """Tries changes until one makes a good question. Gives it with its key."""
        likes_errors, likes_none = not rng.randrange(_ERRORS), not rng.randrange(_NO_EFFECT)
        enough = 1 if len(found) > _LARGE else _ENOUGH + 2 * likes_none
        used = {identity[:2] for identity in self._taken}
        # Each line is as likely as any other, however many changes it has.
        turns, rank = defaultdict[object, int](int), dict[Change, tuple[float, ...]]()
        for change in rng.sample(found, len(found)):
            line = _identity(change)[:2]
            rank[change] = line in used, change.distance, turns[line], rng.random()
            turns[line] += 1
        queue = sorted((c for c in found if _identity(c) not in self._taken), key=rank.__getitem__)
        seen: list[tuple[int, Change, str]] = []
        idle, live = dict[object, Change](), set[object]()
        for count, change in enumerate(queue[:_MOST], 1):
            line, after = _identity(change)[:2], self._run(change.applied(job)).observed
            if after and after.effect == "right" and after.properties == before.properties:
                idle[line] = change
            elif after and (answer := _answer(before, after)):
                live.add(line)
                seen.append((_worth(after, likes_errors), change, answer))
            # Only another change's effect shows that the line is run at all.
            if likes_none and line in live and line in idle:
                return idle[line], _no_change(before)
            if seen and (count >= enough or (seen[-1][0] == 2 and not likes_none)):
                break
        return max(seen, key=lambda entry: entry[0])[1:] if seen else None


def _worth(after: Observation, likes_errors: bool) -> int:
    """Gives 2 for a good question, 1 for wrong numbers of no known cause, and 0 for an error."""
    if after.effect in ("error", "refused"):
        return 2 * likes_errors
    return 1 if after.effect == "numbers" and after.findings[0].code == "wrong-values" else 2


def _identity(change: Change) -> tuple[object, ...]:
    return change.place, change.number, change.edit.start, change.edit.text


def _experiments(job: Job, key: str) -> Iterator[Job]:
    """Yields the job for one answer's first case, with each set of checks that may judge that answer."""
    ways = (
        [(job.parts[t.part], t.id) for t in job.tries[key]] if isinstance(job, JobInParts) else [(job, key)]
    )
    for part, name in ways:
        yield replace(part, terms=replace(part.terms, secret=None, private=""), only=name, is_experiment=True)


def _question(work: Work, result: ExerciseResult, change: Change, before: Observation) -> str:
    today = statement(work.lesson, result.id) if work.is_current else ""  # Another release may ask otherwise.
    paragraphs = today.partition("### Exercise:")[2].split("\n\n")[1:2]
    asked = [
        _short(text) for text in paragraphs if not re.search(r"```|\$|^\s*\|", text) and text[-1:] == "."
    ]
    file = f", in `{change.place.replace('`', '')}`" if isinstance(change.place, str) else ""
    case = "the one that the check tries" if before.case == "its one case" else _short(before.case)
    case += before.details and f"; {before.details}"
    return "\n\n".join(
        [
            " ".join([f"**{result.title}.**", *asked]),
            f"This is from your answer{file}, which works as it stands.",
            change.listing(),
            f"**What happens now, and why?** Take this case: {case}.",
            _CHOICES,
        ]
    )


def _answer(before: Observation, after: Observation) -> str:
    """Says what has happened, or gives "" if that makes no fair question."""
    if after.effect == "right":
        held = {entry.name for entry in before.properties if entry.ok}
        lost = [entry for entry in after.properties if not entry.ok and entry.name in held]
        headline = "The numbers stay right, but the program loses something that the exercise asks for."
        lines = [f"{entry.name}: found {entry.found}; wanted {entry.wanted}." for entry in lost]
    else:
        headline = _HEADLINES.get(after.effect, "")
        lines = [found.message for found in after.findings]
        if lines and "Wrong in " in lines[0]:  # The others only show the same numbers further on.
            del lines[1:]
    if not headline or not lines:
        return ""
    return f"**{headline}** The check says of the changed code:\n\n" + "\n".join(
        f"- {_short(s)}" for s in lines[:4]
    )


def _no_change(before: Observation) -> str:
    same = "".join(f"\n- {_short(f'{entry.name}: {entry.found}.')}" for entry in before.properties[:4])
    return (
        "**Nothing changes for this case.** The line is run, and the result is still right. Other cases were "
        "not tried, so a student may be right that one of them would differ."
        + (same and f" These are as they were:\n{same}")
    )


def _short(text: str) -> str:
    return textwrap.shorten(text, _MOST_WORDS, placeholder=" ...")
