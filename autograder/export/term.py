"""The views of the whole term: its table, its percent in a grade sheet, and one student's line explained."""

from collections.abc import Iterator, Mapping, Sequence

from autograder.export import filling
from autograder.export.tables import about, as_csv, as_number, as_text, cost_of_lateness, two_decimals
from autograder.gradebook.lateness import Policy
from autograder.gradebook.percent import Line, Part
from autograder.gradebook.results import Result, Status
from autograder.gradebook.term import Term
from autograder.intake.identity import Identity
from autograder.people.person import Person
from autograder.sheets.grade_sheet import Sheet
from autograder.times import spelled
from course_utils.render.markup import plural

TERM = "term-grades.csv"


def table(term: Term, lines: Sequence[Line]) -> bytes:
    names = [as_text(column.name) for column in term.graded]
    rows = [["student", "last_name", "first_name", "email", *names, "total", "max_total", "percent", "notes"]]
    for student, line in zip(term.students, lines, strict=True):
        numbers = map(as_number, (*(part.score for part in line.parts), line.total, line.max_total))
        percent = "" if line.percent is None else two_decimals(line.percent)
        notes = [f"{part.column.name}: {note}" for part in line.parts for note in _notes(part, student.id)]
        notes += [f"{name}: not graded yet." for name in term.awaited]
        notes += [f"No percent, as {line.held}."] if term.is_misnamed else []
        rows.append([*about(student), *numbers, percent, as_text(" ".join(notes))])
    return as_csv(rows)


def _notes(part: Part, student: str) -> Iterator[str]:
    yield from part.column.caveats(student)
    yield from ["dropped from the percent."] if part.is_dropped else []


def fill(sheet: Sheet, lines: Sequence[Line], people: Mapping[str, Person]) -> tuple[bytes, list[str]]:
    """Enters each percent as if it were the score of one assignment, so the same rules hold it back."""
    results = []
    for line in lines:
        # A dropped score counts too, since a change in it could change what is dropped.
        own = (p.column.results.get(line.student) for p in line.parts if p.counts or p.is_dropped)
        old = tuple(mark for result in own if result and result.has_old_mark for mark in result.marks)
        status: Status = "flagged" if line.held else "graded"
        results.append(Result(line.student, "", status, line.percent, 100, cause=line.held, marks=old))
    whos = {line.student: Identity("folder", line.student) for line in lines}
    return filling.fill(sheet, results, whos, people)


def explain(term: Term, line: Line, policy: Policy) -> Iterator[str]:
    """Yields the steps from a student's marks to their percent."""
    student, results = line.student, [column.results.get(line.student) for column in term.columns]
    yield f"1. The scores of {student}. {policy}"
    for part in line.parts:
        yield f"   {part.column.name}: {' '.join(_score(part, student))}"
    if policy.slip_days and all(result.is_sure or result.excused for result in results if result):
        used = sum(result.slip_days for result in results if result)
        yield f"   They have used {used} of their {plural(policy.slip_days, 'slip day')}."
    if line.total is None:
        yield "2. There is no total, as a score is in doubt or not graded yet."
    else:
        added = " + ".join(as_number(part.score) for part in line.parts if part.score is not None) or "0"
        yield f"2. The total is {added} = {as_number(line.total)}, out of {as_number(line.max_total)}."
    if line.percent is None:
        yield f"3. There is no percent, as {line.held}."
        return
    source = "those in loopcraft.toml" if term.scheme.weights else "the points"
    yield f"3. The weights are {source}.{_drop(term, line)}"
    for part in line.parts:
        said = f"left out ({part.why_not})."
        if part.counts or part.is_dropped:
            said = f"{_out_of(part)} is {two_decimals(100 * part.share)}%"
            counts = f"counts for {two_decimals(part.counts)} of 100, and adds {two_decimals(part.adds)}"
            said += f". With the weight {part.weight:g}, it {'is dropped' if part.is_dropped else counts}."
        yield f"   {part.column.name}: {said}"
    yield f"4. The percent is the sum of what they add, before rounding: {two_decimals(line.percent)}."


def _score(part: Part, student: str) -> Iterator[str]:
    column, result = part.column, part.column.results.get(student)
    if result and part.score is not None:
        marks = sum(mark.score or 0 for mark in result.marks)
        extra = sum(mark.extra for mark in result.marks if mark.score is not None)
        bonus = f", of which {extra:g} is extra credit" if extra else ""
        yield f"The marks come to {as_number(marks)}{bonus}."
    if student in column.own_deadlines:
        yield f"Their own deadline is {spelled(column.own_deadlines[student])}."
    if result and result.seconds_late and part.score is not None:
        yield cost_of_lateness(result)
    yield from (caveat[0].upper() + caveat[1:] for caveat in column.caveats(student))
    if result and not result.excused:
        yield from filter(None, (result.cause, *result.notes))
    if part.score is not None:
        yield f"The score is {_out_of(part)}."


def _out_of(part: Part) -> str:
    return f"{as_number(part.score)} of {as_number(part.maximum)}"


def _drop(term: Term, line: Line) -> str:
    if not (wanted := term.scheme.drop_lowest):
        return ""
    count = sum(part.is_dropped for part in line.parts)
    but = f", other than {' and '.join(term.scheme.never_drop)}" if term.scheme.never_drop else ""
    fewer = f" Only {count} can be, as one always stays." if count < wanted else ""
    lowest = "lowest share is" if wanted == 1 else f"{wanted} lowest shares are"
    return f" The {lowest} dropped{but}, and the rest take up that weight.{fewer}"
