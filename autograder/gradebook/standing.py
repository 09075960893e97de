"""Where each student stands now. Every sheet, table, page and report is drawn from what this gives."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from autograder.gradebook.entries import SubmissionRow
from autograder.gradebook.facts import GradingRecord
from autograder.gradebook.lateness import Policy
from autograder.gradebook.plan import AssignmentPlan, Own, TermPlan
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


def take_slip_days(student: str, rows: Mapping[str, SubmissionRow], plan: TermPlan, policy: Policy) -> None:
    """Spends one student's slip days, in the order of their own deadlines.

    Work with a doubtful time, or with no marks yet, leaves open how many days remain. A later score is in
    doubt if its penalty depends on that.
    """
    left, possible, unsettled = policy.slip_days, {policy.slip_days}, list[str]()
    for name, entry in sorted(rows.items(), key=lambda row: (row[1].deadline or datetime.min, row[0])):
        if student in (found := plan.of(name)).excused:
            continue
        uses = {had: policy.slip(entry.seconds_late, had) for had in possible}
        if entry.is_marked:
            entry.slip_days = uses[left]
            left -= entry.slip_days
            costs = {sum(filter(None, penalties(student, entry, policy, n))) for n in {*uses.values()}}
            if len(costs) > 1:
                entry.slip_doubt = (
                    f"Its late penalty depends on the slip days used for {' and '.join(unsettled)}. Settle "
                    "that work first."
                )
        has_work = student in found.rows
        if _said_by_rules(student, entry, found, policy)[1] if has_work else student in found.doubts:
            possible = set(range(max(possible) + 1))
            unsettled.append(name)
        elif entry.is_marked:
            possible = {had - days for had, days in uses.items()}
        elif has_work and any(uses.values()):
            possible |= {had - days for had, days in uses.items()}
            unsettled.append(name)


def penalties(student: str, entry: SubmissionRow, policy: Policy, slip_days: int) -> list[float | None]:
    """Gives the late penalty of each of the entry's notebooks."""
    if not entry.seconds_late or not entry.is_marked:
        return [None for _ in entry.parts]
    return [policy.penalty(student, p.score, p.points, entry.seconds_late, slip_days) for p in entry.parts]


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
    doubts += [entry.slip_doubt] if entry.slip_doubt else []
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
        slip_days=entry.slip_days,
        needs_manual_grade=any(mark.score is None or mark.look_again for mark in marks),
        marks=tuple(marks),
        notes=tuple(notes),
        doubts=tuple(doubts),
    )


def with_the_rules(result: Result, entry: SubmissionRow, found: AssignmentPlan, policy: Policy) -> Result:
    """Adds what the rules have to say of whose the work is, which attempt counts, and when it came."""
    notes, doubts = _said_by_rules(result.student, entry, found, policy)
    return replace(result, notes=(*result.notes, *notes), doubts=(*result.doubts, *doubts))


def _said_by_rules(
    student: str, entry: SubmissionRow, found: AssignmentPlan, policy: Policy
) -> tuple[list[str], list[str]]:
    """Gives the notes and the doubts."""
    choice, shown = found.rows[student].choice, found.extensions.get(student)
    timing, rival = choice.attempt.timing, found.doubts.get(student, "")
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
            doubts += [gone] if (entry.seconds_late if policy.slip_days else entry.penalty) else []
        elif shown.until:
            notes.append(f"{_EXTENDED}, and lateness is counted from its end.")
        elif shown.late:
            doubts.append(f"{_EXTENDED} and lateness too. Give the extension with `loopcraft due`.")
        else:
            notes.append(f"{_EXTENDED}, so no lateness is counted until you give it with `loopcraft due`.")
    return list(filter(None, notes)), list(filter(None, doubts))


def _has_other_points(marks: list[Mark], result: Result, points: Mapping[str, float]) -> bool:
    judged = (points.get(exercise.id) == exercise.points for exercise in result.exercises)
    return {mark.id: mark.points for mark in marks} != points or not all(judged)
