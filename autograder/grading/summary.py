"""The lines that close a run: what was done, and what needs the instructor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from autograder.gradebook.results import Result
from autograder.terminal import some
from course_utils.archives import printable
from course_utils.processes.launch import support


def attention(results: Sequence[Result], problems: Mapping[str, str]) -> Iterator[str]:
    """Says who has no score, or had no sandbox. `problems` are causes from before grading, by name."""
    graded = {result.student for result in results if result.status == "graded"}
    excused = {result.student for result in results if result.excused}
    causes = {result.student: result.cause for result in results} | dict(problems)
    for name, cause in sorted(causes.items()):
        if name not in graded and name not in excused:
            yield printable(f"No score for {name}: {cause}")
    if count := sum(not result.sandboxed for result in results):
        why = f": {support().obstacle}" if support().obstacle else ""
        yield (
            f"{count} graded with NO SANDBOX{why}. Their code could read and change your files. "
            "`loopcraft doctor` says how to get one."
        )


def before_use(results: Sequence[Result]) -> Iterator[str]:
    """What is unfinished or doubtful in the scores that there are."""
    results = [result for result in results if not result.excused]
    if waiting := [result.student for result in results if result.waiting]:
        yield (
            f"Written answers are waiting to be marked, and add nothing to these totals yet: {some(waiting)}."
        )
    if again := [result.student for result in results if result.has_old_mark]:
        yield (
            "No sheet is filled in where a manual mark is from before the answer or its points changed, so "
            f"look at it again: {some(again)}."
        )
    named = defaultdict(list)
    for result in results:
        for line in (*(f"{doubt} The score is held back." for doubt in result.doubts), *result.notes):
            named[line].append(result.student)
    for line, students in named.items():
        yield printable(f"{some(students, most=40)}: {line}")


def overview(results: Sequence[Result], judged: int) -> Iterator[str]:
    scores = [result.score for result in results if result.score is not None and result.is_sure]
    average = f", mean {mean(scores):.1f} of {results[0].max_score:g}" if scores else ""
    yield f"{len(scores)} of {len(results)} graded{average}. Notebooks that had to be run: {judged}."
    if repaired := [result.student for result in results if result.repairs and result.status == "graded"]:
        yield printable(f"Repaired or cut short, as their feedback says: {some(repaired)}.")
    if late := [result.student for result in results if result.late_penalty]:
        yield printable(f"Late penalty taken: {some(late)}.")
    if waiting := sum(result.needs_manual_grade for result in results):
        yield f"To mark by hand: {waiting}. Use `loopcraft marking` or the formgrader, and then export."
