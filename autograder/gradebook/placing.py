"""Makes the gradebook's rows follow the rules: each person has one, with the marks of their own work."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

from nbgrader.api import Gradebook, Student, SubmittedAssignment
from sqlalchemy import select

from autograder.gradebook.cells import MarkTables
from autograder.gradebook.entries import Key
from autograder.gradebook.facts import AssignmentFacts, Facts, GradingRecord, Shelved, StoredCell
from autograder.gradebook.plan import AssignmentPlan, Own, TermPlan


def place(gradebook: Gradebook, facts: Facts, plan: TermPlan) -> dict[Key, Key]:
    """Moves marks to their owners of today, and gives each move from one id to another."""
    present = set(gradebook.db.scalars(select(Student.id)))
    removed, moved = set(facts.roster.entered) - present, dict[Key, Key]()
    registered = {assignment.name for assignment in gradebook.assignments if assignment.notebooks}
    for name, work in facts.assignments.items():
        if name in registered and work.uploads:
            moves = _Moves(gradebook, name, work, plan.of(name)).run(removed)
            moved |= {(name, old): (name, new) for old, new in moves.items()}
    graded = {student for work in facts.assignments.values() for student in work.gradings}
    for student in sorted((facts.roster.people.keys() | graded) - present - removed):
        gradebook.update_or_create_student(student)
    for student in sorted((present & {*facts.roster.entered}) - plan.people.keys()):
        successors = plan.successors.get(student, [])
        for name, work in facts.assignments.items():
            if name in registered and work.out_of and len(successors) == 1:
                _hand_over(MarkTables(gradebook, name), student, successors[0])
                moved[name, student] = name, successors[0]
        gradebook.db.expire_all()  # nbgrader's objects have not seen those writes.
        _retire(gradebook, student, successors)
    present = set(gradebook.db.scalars(select(Student.id)))
    facts.roster.entered = sorted(present | (removed & plan.people.keys()))
    return moved


def shelve(work: AssignmentFacts, wanted: AssignmentPlan, marks: MarkTables, student: str) -> None:
    """Keeps a copy of the student's marks with the attempt that they were given to."""
    grading, cells = work.gradings.get(student), marks.read(student)
    if not grading or not (cells or grading.result.status == "flagged"):
        return
    work.shelf.setdefault(grading.upload, {})[student] = deepcopy(Shelved(grading, cells))
    # Partners who stay with this attempt had their written marks from this student's row.
    for partner, own in wanted.rows.items():
        if own.counted.id == grading.upload and partner != student and (theirs := marks.read(partner)):
            for name, cell in cells.items():
                is_written = not name.endswith("_check")
                if is_written and cell.manual_score is not None and not theirs[name].is_touched:
                    theirs[name] = replace(cell, extra_credit=None)
            marks.write(partner, theirs)


class _Moves:
    def __init__(
        self, gradebook: Gradebook, name: str, work: AssignmentFacts, wanted: AssignmentPlan
    ) -> None:
        self.gradebook, self.work, self.wanted = gradebook, work, wanted
        self.rows = {student: own for student, own in wanted.rows.items() if not own.held}
        self.marks = cache(lambda: MarkTables(gradebook, name))  # Most commands move nothing.

    def run(self, removed: set[str]) -> dict[str, str]:
        work, moved = self.work, {}
        for student in list(work.gradings):
            if not self._has(student, work.gradings[student].upload):
                shelve(work, self.wanted, self.marks(), student)
                self.marks().clear(student)
                del work.gradings[student]
        for student, own in self.rows.items():
            grading = work.gradings.get(student)
            if student in removed or (grading and grading.upload == own.counted.id):
                continue
            # Marks of an attempt that no longer counts are still the student's, until the next is graded.
            uploads = [own.counted.id, *(() if grading else (a.id for a in reversed(own.attempts)))]
            if found := next(filter(None, (self._shelved(student, upload) for upload in uploads)), None):
                self._put_on(student, deepcopy(found[1]))
                moved[found[0]] = student
            elif not grading:
                self._share(student, own)
        for student, grading in work.gradings.items():  # What is in the gradebook again is kept only there.
            holders = work.shelf.get(grading.upload, {})
            for former in [h for h in holders if h == student or not self._has(h, grading.upload)]:
                del holders[former]
        work.shelf = {upload: holders for upload, holders in work.shelf.items() if holders}
        return {old: new for old, new in moved.items() if old not in work.gradings}

    def _has(self, student: str, upload: str) -> bool:
        return student in self.rows and any(attempt.id == upload for attempt in self.rows[student].attempts)

    def _shelved(self, student: str, upload: str) -> tuple[str, Shelved] | None:
        holders = self.work.shelf.get(upload, {})
        former = student if student in holders else next((h for h in holders if not self._has(h, upload)), "")
        return (former, holders[former]) if former else None

    def _put_on(self, student: str, shelved: Shelved) -> None:
        grading = replace(shelved.grading, is_stale=shelved.grading.checks != self.work.checks)
        cells, now = grading.omitted | shelved.cells, self.marks().read(student)
        if before := self.work.gradings.get(student):
            shelve(self.work, self.wanted, self.marks(), student)
            # What a marker has since given to the very same answer is the newer word.
            for name, cell in (before.omitted | now).items():
                answer, own = name.removesuffix("_check"), cells.get(name, StoredCell())
                is_stale = cell.needs_manual_grade and cell.by_hand is not None
                if cell.is_touched and not is_stale and before.is_alike(grading, answer):
                    cells[name] = replace(cell, auto_score=own.auto_score, auto_comment=own.auto_comment)
        self._enter(student, grading, cells)

    def _share(self, student: str, own: Own) -> None:
        """Gives a student who turns out to be in a group that group's automatic marks."""
        for partner, grading in self.work.gradings.items():
            if grading.upload == own.counted.id and (theirs := self.marks().read(partner)):
                cells = {
                    name: StoredCell(cell.auto_score, None, None, cell.auto_score is None, cell.auto_comment)
                    for name, cell in theirs.items()
                }
                return self._enter(student, replace(deepcopy(grading), omitted={}, outdated={}), cells)

    def _enter(self, student: str, grading: GradingRecord, cells: dict[str, StoredCell]) -> None:
        self.gradebook.update_or_create_student(student)
        if cells:  # Work that is flagged has none.
            self.marks().put(student, cells, grading)
        self.work.gradings[student] = replace(grading, result=replace(grading.result, student=student))


def _hand_over(marks: MarkTables, student: str, successor: str) -> None:
    """Moves the marks of an assignment with no notebook. Any that the successor already has stand."""
    if cells := marks.read(student):
        own = {name: cell for name, cell in marks.read(successor).items() if cell.is_touched}
        marks.write(successor, cells | own)
        marks.clear(student)


def _retire(gradebook: Gradebook, student: str, successors: list[str]) -> None:
    """Takes out an id that has given way. An extension goes to its successors, or waits for them."""
    submissions = gradebook.find_student(student).submissions
    for old in (row for row in submissions if row.extension and not row.notebooks):
        for successor in successors:
            new = submission_of(gradebook, successor, old.assignment.name)
            new.extension = max(new.extension or old.extension, old.extension)
    if not any(old.notebooks or (old.extension and not successors) for old in submissions):
        gradebook.remove_student(student)


def submission_of(gradebook: Gradebook, student: str, assignment: str) -> SubmittedAssignment:
    """Finds or makes a student's row. nbgrader sees no marks in it until work is entered."""
    owner, given = gradebook.update_or_create_student(student), gradebook.find_assignment(assignment)
    if not (found := next((own for own in owner.submissions if own.assignment is given), None)):
        gradebook.db.add(found := SubmittedAssignment(assignment_id=given.id, student_id=student))
        gradebook.db.commit()
    return found
