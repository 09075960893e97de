"""Enters the marks of markers' files. Every row is checked before the first is written."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from autograder.build.assignment import built_assignments
from autograder.course import SETTINGS_FILE, CourseError, suggest
from autograder.gradebook import decisions, paper
from autograder.gradebook.book import Book
from autograder.gradebook.cells import MarkTables
from autograder.gradebook.facts import Entered, StoredCell
from autograder.gradebook.results import Mark
from autograder.gradebook.written import PREFIX, Answers, by_hand, rubric_code
from autograder.sheets.marks import MarkRow
from autograder.sheets.table import is_ambiguous, number


@dataclass(frozen=True)
class _Given:
    """A row that has been understood."""

    row: MarkRow
    answers: Answers
    student: str
    held: Mark  #: What the gradebook has now.
    value: float

    def __str__(self) -> str:
        return f"{self.student}, {self.answers.name}, {self.held.id}"


@dataclass
class Checked:
    """What some files would change, and what is wrong with the rest of their rows."""

    sound: list[_Given] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    disputed: bool = False  #: Whether `overrule` would settle some of the problems.


def check(book: Book, rows: Sequence[MarkRow], overrule: bool) -> Checked:
    """`overrule` lets a row replace a mark that somebody else gave."""
    book.place()
    checked, by_name = Checked(), defaultdict(list)
    known = {_key(name): name for name in (*book.course.settings.out_of, *built_assignments(book.course))}
    for row in rows:
        by_name[known.get(_key(row.assignment), row.assignment)].append(row)
    for name, own in by_name.items():
        if _key(name) not in known:
            checked.problems.append(f"{own[0].place}: {_unknown(book, name, own, [*known.values()])}")
            continue
        answers, by_answer = Answers(book, name, book.results(name)), defaultdict(list)
        for row in own:
            try:
                for given in _understood(answers, row):
                    by_answer[min(answers.group(given.student) or [given.student]), given.held.id].append(
                        given
                    )
            except CourseError as error:
                checked.problems.append(f"{row.place}: {error.message}")
        for alike in by_answer.values():
            if clash := _clash(alike):
                checked.problems.append(clash)
                continue
            for given in _merged(alike):
                if not overrule and (dispute := _dispute(given)):
                    checked.problems.append(f"{given.row.place}: {given}: {dispute}")
                    checked.disputed = True
                else:
                    checked.sound.append(given)
    return checked


def _key(name: str) -> str:
    """A spreadsheet may give a name a capital, and write the question 1.2 as 1,2."""
    return name.casefold().replace(",", ".")


def _unknown(book: Book, name: str, rows: list[MarkRow], known: list[str]) -> str:
    if not name:
        return "The column `assignment` is empty."
    if (book.course.solutions / name).is_dir():
        return f"{name} is not a lesson that `loopcraft build` has made. Mark it in the formgrader."
    close = suggest(name, get_close_matches(name, known, 1))
    return f"There is no assignment {name!r}.{close} {_to_write(book, name, [r.question for r in rows])}"


def _to_write(book: Book, name: str, questions: list[str]) -> str:
    def spelled(key: str) -> str:
        return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)

    keys = [*dict.fromkeys(question or paper.TOTAL for question in questions)]
    value = "N" if keys == [paper.TOTAL] else f"{{ {', '.join(f'{spelled(key)} = N' for key in keys)} }}"
    has_table = bool(book.course.settings.out_of)
    where = f"under [out_of] in {SETTINGS_FILE}" if has_table else f"at the end of {SETTINGS_FILE}"
    lines = [*([] if has_table else ["[out_of]"]), f"{spelled(name)} = {value}"]
    advice = (
        f"If it is a quiz, an exam or a project with no notebook, write this {where}, with its points for N:"
    )
    return "\n    ".join([advice, *lines])


def _understood(answers: Answers, row: MarkRow) -> Iterator[_Given]:
    """Yields the row once for each student whose own mark it is. A group's partners share one."""
    if row.fault:
        raise CourseError(row.fault)
    question = _question(answers, row)
    is_label = row.student.casefold().startswith(PREFIX) and row.student not in answers.book.plan.people
    students = _labelled(answers, row, question) if is_label else [_student(answers.book, row.student)]
    for student in students:
        held = _held(answers, student, question)
        yield _Given(row, answers, student, held, _value(answers, row, held))


def _question(answers: Answers, row: MarkRow) -> str:
    known = {_key(question): question for question in answers.points}
    if [*answers.out_of] == [paper.TOTAL]:
        known |= dict.fromkeys(("", _key(answers.name)), paper.TOTAL)
    if found := (row.question if row.question in answers.points else known.get(_key(row.question))):
        return found
    said = f"{answers.name} has no question {row.question!r}.{suggest(row.question, answers.points)}"
    raise CourseError(
        said + f" Its questions are listed under [out_of] in {SETTINGS_FILE}." * bool(answers.out_of)
    )


def _student(book: Book, name: str) -> str:
    if not name:
        raise CourseError("The column `student` is empty.")
    if name not in book.plan.people and name.isdecimal():  # A spreadsheet drops the zeros of 00123.
        padded = [student for student in book.plan.people if student.lstrip("0") == name]
        name = padded[0] if len(padded) == 1 else name
    return decisions.student_named(book, name)


def _held(answers: Answers, student: str, question: str) -> Mark:
    result = answers.results.get(student)
    if not (held := answers.mark(student, question)):
        why = answers.book.left_out().get(student) or f"has no graded answer to {question} of {answers.name}."
        raise CourseError(f"{student} {why} {result.cause if result else ''}".rstrip())
    if not answers.is_current(student, held):
        raise CourseError(
            f"The work of {student}, or the points of {question}, changed after grading. First run "
            f"`loopcraft grade {answers.name}`."
        )
    return held


def _labelled(answers: Answers, row: MarkRow, question: str) -> list[str]:
    label = row.student.casefold()
    if not (owners := answers.owners(label)):
        raise CourseError(f"No work in {answers.name} has the label {row.student}.")
    owners = [student for student in owners if answers.mark(student, question)] or owners
    same = [s for s in owners if label.endswith(f"-{answers.seal(s, _held(answers, s, question))}")]
    if not same:
        raise CourseError(
            f"{owners[0]}, {answers.name}, {question}: the answer, or its points, changed since the page was "
            f"made. `loopcraft marking {answers.name}` hands out the new one."
        )
    students = []
    for group in {tuple(answers.group(student)) for student in same}:
        marks = {student: _held(answers, student, question) for student in group}
        unmarked = [student for student, mark in marks.items() if mark.score is None]
        students += unmarked[:1] or [s for s, mark in marks.items() if mark.manual is not None] or [group[0]]
    return sorted(students)


def _ticks(answers: Answers, row: MarkRow, question: str) -> tuple[int, ...] | None:
    """Gives the row's ticks, unless the rubric has changed since they were made."""
    if row.ticks is None or row.rubric not in ("", rubric_code(rubric := answers.rubric(question))):
        return None
    if not rubric or max(row.ticks, default=0) > len(rubric):
        raise CourseError(f"The rubric of {question} has {len(rubric)} items, so the ticks don't fit it.")
    return row.ticks


def _value(answers: Answers, row: MarkRow, held: Mark) -> float:
    ticks = _ticks(answers, row, held.id)
    if not row.mark:
        if ticks is None:
            raise CourseError(f"The rubric of {held.id} changed after these ticks were made. Give the mark.")
        share = sum(answers.rubric(held.id)[number - 1].share for number in ticks)
        return held.points if share > 1 - 1e-6 else min(held.points, round(share * held.points + 1e-9, 2))
    if (value := number(row.mark)) is None or re.search(r"\d\s+\d", row.mark):
        raise CourseError(
            f"The mark {row.mark!r} is not a number. Leave the cell empty for no mark, and use `loopcraft "
            "excuse` for an excuse."
        )
    if is_ambiguous(row.mark) and 1000 * value <= held.points:
        raise CourseError(f"The mark {row.mark} may be {value:g} or {1000 * value:g}. Write it another way.")
    if not 0 <= value <= held.points:
        raise CourseError(
            f"The mark {row.mark} is out of range: {held.id} is marked from 0 to {held.points:g}."
        )
    return value + 0.0  # Not -0.


def _clash(alike: list[_Given]) -> str:
    """Compares the rows for one answer. One marker may give partners different marks."""
    for one, other in ((one, other) for at, one in enumerate(alike) for other in alike[:at]):
        if one.value != other.value and (one.student == other.student or one.row.marker != other.row.marker):
            said = (f"{g.row.marker or 'it'} gives {g.value:g} in {g.row.place}" for g in (other, one))
            return f"{one}: two rows disagree: {', and '.join(said)}. Delete the mark that is not to count."
    return ""


def _merged(alike: list[_Given]) -> Iterator[_Given]:
    """Rows that agree become one, with all their comments."""
    for student in dict.fromkeys(given.student for given in alike):
        first, *others = (given for given in alike if given.student == student)
        comments = dict.fromkeys(given.row.comment for given in (first, *others) if given.row.comment)
        yield replace(first, row=replace(first.row, comment="\n".join(comments))) if comments else first


def _is_own(given: _Given) -> bool:
    origin = given.answers.origin(given.student, given.held)
    return bool(origin and origin.marker and origin.marker.casefold() == given.row.marker.casefold())


def _dispute(given: _Given) -> str:
    if (held := by_hand(given.held)) is None:
        return ""
    if given.held.look_again:
        # Only a label shows that the row is about the answer as it is now.
        is_fresh = given.row.student.casefold().startswith(PREFIX)
        return "" if is_fresh else f"the answer, or its points, changed after it was given {held:g}."
    if held == given.value or _is_own(given):
        return ""
    ours, theirs = given.row.marker or "the row", given.answers.marker(given.student, given.held)
    return f"{ours} gives {given.value:g}, and the gradebook has {held:g} from {theirs}."


def write(book: Book, checked: Checked) -> list[str]:
    """Writes the sound rows, and says what they changed."""
    tables, counts, changes = {}, defaultdict[str, list[int]](lambda: [0, 0]), []
    for given in checked.sound:
        answers, held = given.answers, given.held
        if answers.name not in tables:
            if answers.out_of:
                paper.register(book.gradebook, book.facts, answers.name, answers.out_of)
            tables[answers.name] = MarkTables(book.gradebook, answers.name)
        is_new = by_hand(held) != given.value or held.look_again
        counts[answers.name][not is_new] += 1
        if by_hand(held) not in (None, given.value):
            was = f"{by_hand(held):g}, from {answers.marker(given.student, held)}"
            changes.append(f"  {given}: {given.value:g} replaces {was}")
        _write(book, tables[answers.name], given, is_new)
    lines = [
        f"{name}: entered {new:,} mark{'s' * (new != 1)}."
        + f" The gradebook had {old:,} already." * bool(old)
        for name, (new, old) in counts.items()
    ]
    return [*lines, *changes]


def _write(book: Book, tables: MarkTables, given: _Given, is_new: bool) -> None:
    answers, row, held, student = given.answers, given.row, given.held, given.student
    origin, cells = answers.origin(student, held), tables.read(student)
    # A marker who only agrees with the mark adds their comment, and the mark stays the first marker's.
    takes_over = is_new or _is_own(given)
    said = cells.setdefault(held.id, StoredCell())
    kept, comment = said.manual_comment or "", row.comment or ""
    if takes_over and origin and row.comment is None and not held.look_again and _is_own(given):
        comment = origin.comment  # The file has no column for comments.
    if takes_over and origin and origin.comment != comment:
        kept = kept.replace(origin.comment, "", 1).strip()
    # A comment that was entered before, and then changed in the formgrader, does not come back.
    if comment not in kept and not (origin and origin.comment == comment and not is_new):
        kept = f"{kept}\n{comment}".strip()
    said.manual_comment = kept or None
    if takes_over and (is_new or held.manual is not None):
        cell = cells[held.id if held.is_written else f"{held.id}_check"]
        cell.manual_score, cell.needs_manual_grade = given.value, False
        work, ticks = book.facts.of(answers.name), _ticks(answers, row, held.id)
        grading, rubric = work.gradings.get(student), () if ticks is None else answers.rubric(held.id)
        upload, seal = grading.upload if grading else "", answers.seal(student, held)
        entered = Entered(student, held.id, given.value, row.marker, row.file, comment, upload, seal)
        if rubric:
            entered = replace(entered, rubric=rubric_code(rubric), ticks=ticks or ())
            work.rubrics[entered.rubric] = rubric
        elif origin and not is_new:
            entered = replace(entered, rubric=origin.rubric, ticks=origin.ticks)
        if not origin or entered != replace(origin, file=row.file):
            work.entered.append(entered)
    tables.write(student, cells)
