"""Where each student stands now. Every sheet, table, page and report is drawn from what this gives."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from autograder.gradebook.entries import SubmissionRow
from autograder.gradebook.facts import GradingRecord
from autograder.gradebook.lateness import Policy
from autograder.gradebook.plan import AssignmentPlan, Own
from autograder.gradebook.results import Mark, Result
from autograder.gradebook.when import Extension, Timing

_SET = "`loopcraft attempt` sets it."
_UNTIMED = "No time of submission is known, so no late penalty was taken here."
_LATE = "The platform marks this as late but gives no time, so no late penalty was taken here."
_EXTENDED = "Moodle shows an extension"


def take_time(entry: SubmissionRow, timing: Timing, shown: Extension | None) -> None:
    entry.timestamp = timing.stamp.time and timing.stamp.time.replace(tzinfo=None)
    if shown and entry.deadline and not shown.withdrawn and (shown.until or not entry.is_extended):
        entry.deadline = shown.until and max(shown.until.replace(tzinfo=None), entry.deadline)


def take_grading(entry: SubmissionRow, grading: GradingRecord) -> None:
    for part in entry.parts:
        part.marks = [mark for mark in part.marks if mark.id not in grading.unasked]
        # A program that sets a mark may leave nbgrader's flag up, so the mark must be the same too.
        for at, mark in enumerate(part.marks):
            if mark.look_again and grading.outdated is not None:
                was = grading.outdated.get(mark.id)
                is_same = was is not None and was in (mark.manual, (mark.manual or 0) + mark.extra)
                # An override that the new answer has earned needs no second look.
                is_earned = not mark.is_written and mark.score == mark.automatic
                part.marks[at] = replace(mark, look_again=is_same and not is_earned)


def share_written_marks(partners: Iterable[SubmissionRow]) -> None:
    """Joint work is read once: a written answer's mark goes to each partner who has none of their own."""
    parts = [part for entry in partners if entry.is_marked for part in entry.parts]
    for name in {mark.id for part in parts for mark in part.marks if mark.is_written}:
        places = [(part, at) for part in parts for at, mark in enumerate(part.marks) if mark.id == name]
        marks = [part.marks[at] for part, at in places]
        given = {mark.manual for mark in marks} - {None}
        said = {part.marks[at].comment for part, at in places if name in part.commented}
        if not given and not said and all(mark.automatic is not None for mark in marks):
            continue  # It was left blank.
        for (part, at), mark in zip(places, marks, strict=True):
            automatic = next(iter(given)) if len(given) == 1 and mark.manual is None else None
            again = any(other.look_again for other in marks) if automatic is not None else mark.look_again
            if not given and all(other.automatic is not None for other in marks):
                automatic = mark.automatic
            comment = mark.comment if name in part.commented else next(iter(said)) if len(said) == 1 else ""
            part.marks[at] = replace(
                mark, automatic=automatic, comment=comment, look_again=again, is_shared=bool(given)
            )


def standing(
    blank: Result,
    entry: SubmissionRow | None,
    grading: GradingRecord | None,
    own: Own | None,
    points: Mapping[str, float] | None,
) -> Result:
    """Works out one student's result. `blank` names the student, the assignment and its maximum.

    `points` are the lesson's as they are now set, or None for an ordinary nbgrader assignment.
    """
    result = replace(grading.result, student=blank.student) if grading else blank
    again = f"Run `{'nbgrader autograde' if points is None else 'loopcraft grade'} {blank.assignment}`."
    if not entry or not entry.is_marked or result.status == "flagged":
        if result.status == "graded":
            cause = "The gradebook lacks these marks." if grading else "It has not been graded."
            result = replace(result, status="error", cause=f"{cause} {again}")
        return replace(result, max_score=blank.max_score)
    order = {name: at for at, name in enumerate(points or ())}
    marks = sorted(entry.marks, key=lambda mark: order.get(mark.id, len(order)))
    top = round(sum(mark.points for mark in marks), 6)
    given = {m: m.automatic if m.manual is None and m.is_written else m.manual for m in marks}
    doubts = [
        f"{mark.id} has the mark {value:g}, and is worth {mark.points:g}. Mend it in the formgrader, where a "
        "bonus goes under extra credit."
        for mark, value in given.items()
        if value is not None and not 0 <= value <= mark.points
    ]
    notes = list(result.notes)
    if not doubts and (entry.total or 0) > top:
        notes.append(f"Extra credit takes the total to {entry.total:g}, above the maximum of {top:g}.")
    doubts += [
        f"The mark of {mark.id} was set by hand before the answer or its points changed. Look at it again "
        "in the formgrader."
        for mark in marks
        if mark.look_again and not mark.is_written
    ]
    if points is not None:
        if not result.exercises and any(not mark.is_written for mark in marks):
            notes.append(f"The marks are the gradebook's, but the reasons for them are gone. {again}")
        asked = {name: worth for name, worth in points.items() if not grading or name not in grading.unasked}
        if _has_other_points(marks, result, asked):
            doubts.append(f"The points or the exercises have changed since it was graded. {again}")
        if grading and own and own.counted.upload.now != grading.files:
            doubts.append(f"The files have changed since they were graded. {again}")
        elif grading and grading.is_stale:
            doubts.append(f"The class has been graded again since these marks were given. {again}")
    return replace(
        result,
        status="graded",
        cause="",
        score=entry.total,
        max_score=top,
        late_penalty=entry.penalty,
        seconds_late=entry.seconds_late,
        needs_manual_grade=any(mark.score is None or mark.look_again for mark in marks),
        marks=tuple(marks),
        notes=tuple(notes),
        doubts=tuple(doubts),
    )


def with_the_rules(result: Result, entry: SubmissionRow, found: AssignmentPlan, policy: Policy) -> Result:
    """Adds what the rules have to say of whose the work is, which attempt counts, and when it came."""
    choice, shown = found.rows[result.student].choice, found.extensions.get(result.student)
    timing, rival = choice.attempt.timing, found.doubts.get(result.student, "")
    stamp = timing.stamp
    notes, doubts = [choice.note], [] if choice.is_chosen else [choice.doubt, timing.doubt, rival]
    unclear = stamp.unclear and f"The time {stamp.text!r} {stamp.unclear}. {_SET}"
    matters = bool(entry.deadline) and policy.takes_marks
    if unclear:
        notes, doubts = ([*notes, _UNTIMED], [*doubts, unclear]) if matters else ([*notes, unclear], doubts)
    elif not stamp.time and (timing.late or matters):
        notes.append(f"{_LATE if timing.late else _UNTIMED} {_SET}")
    if shown and not entry.is_extended and policy.takes_marks:
        if shown.withdrawn:
            gone = "Moodle showed an extension, and a newer worksheet does not. Use `loopcraft due`."
            doubts += [gone] if entry.penalty else []
        elif shown.until:
            notes.append(f"{_EXTENDED}, and lateness is counted from its end.")
        elif shown.late:
            doubts.append(f"{_EXTENDED} and lateness too. Give the extension with `loopcraft due`.")
        else:
            notes.append(f"{_EXTENDED}, so no lateness is counted until you give it with `loopcraft due`.")
    notes, doubts = [*result.notes, *notes], [*result.doubts, *doubts]
    return replace(result, notes=tuple(filter(None, notes)), doubts=tuple(filter(None, doubts)))


def _has_other_points(marks: list[Mark], result: Result, points: Mapping[str, float]) -> bool:
    judged = (points.get(exercise.id) == exercise.points for exercise in result.exercises)
    return {mark.id: mark.points for mark in marks} != points or not all(judged)
