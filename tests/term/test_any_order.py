"""The term's commands in any order, against a model that keeps the totals by itself."""

import copy
import math
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.term.crashes import FAULTS, run_broken, state_of
from tests.term.office import A, B, C, Office

WEEKS, STUDENTS = [A, B, C], ["s01", "s02", "s03", "s04"]
weeks, students, days = st.sampled_from(WEEKS), st.sampled_from(STUDENTS), st.integers(1, 6)
#: Whether each exercise is right, or None for a notebook that is cut short.
answers = st.one_of(
    st.tuples(st.booleans(), st.booleans()), st.tuples(st.just(True), st.booleans()), st.none()
)
#: The slip days, how many to drop, and the weights.
policies = st.tuples(
    st.sampled_from([2, 1, 4, 0]), st.sampled_from([1, 0, 3]), st.sampled_from([(1, 2.5, 4), (), (3, 0, 1)])
)


@dataclass
class Record:
    """What `restore` brings back."""

    listed: set = field(default_factory=lambda: set(STUDENTS))
    work: dict = field(default_factory=dict)  #: By week and student: the answers and the day.
    manual: dict = field(default_factory=dict)
    due: dict = field(default_factory=dict)  #: By week, and by week and student.
    excused: set = field(default_factory=set)


class Term(RuleBasedStateMachine):
    def __init__(self, template, scratch):
        super().__init__()
        os.chdir(root := shutil.copytree(template, Path(tempfile.mkdtemp(dir=scratch), "course")))
        self.office, self.record, self.kept = Office(root), Record(), []
        self.tile, self.percent, self.uploads, self.told = 4, 10, 0, {}
        self.fault, self.slip_days, self.drop, self.weights = None, 0, 0, {}
        self.write_settings()

    def write_settings(self):
        text = f"tile = [2, {self.tile}, 2, 2]\n[late]\npercent_per_day = {self.percent}\n"
        text += f"slip_days = {self.slip_days}\n[term]\ndrop_lowest = {self.drop}\n[term.weights]\n"
        text += "".join(f"{week} = {weight}\n" for week, weight in self.weights.items())
        (self.office.root / "loopcraft.toml").write_text(text)

    def due(self, week, student):
        return self.record.due.get((week, student)) or self.record.due.get(week) or math.inf

    def total(self, week, student, flagged_spend=False):
        """As the gradebook holds it, where flagged work has used no slip day."""
        right, day = self.record.work[week, student]
        if right is None:
            return None
        left, late = self.slip_days, max(0, day - self.due(week, student))
        for other in sorted(WEEKS, key=lambda other: self.due(other, student)):
            if (other, student) in self.record.excused or self.weights.get(other) == 0:
                continue
            if other == week:
                late = max(0, late - left)
            elif (work := self.record.work.get((other, student))) and (work[0] or flagged_spend):
                left = max(0, left - max(0, work[1] - self.due(other, student)))
        earned = 2 * right[0] + 4 * right[1] + self.record.manual.get((week, student), 0)
        return round(max(0, earned - late * 9 * self.percent / 100), 6)

    def is_in_doubt(self, week, student):
        key = week, student
        return key in self.record.work and self.total(*key) != self.total(*key, flagged_spend=True)

    def shown(self, week, student):
        return None if self.is_in_doubt(week, student) else self.total(week, student)

    def term_percent(self, student, graded):
        """Tries each way to drop, where the product sorts. Every deadline here has passed."""
        weights = {w: self.weights.get(w, 9) for w in graded if (w, student) not in self.record.excused}
        scores = {
            week: self.shown(week, student) if (week, student) in self.record.work else 0
            for week, weight in weights.items()
            if weight
        }
        if not scores or None in scores.values():
            return None
        count = max(1, len(scores) - self.drop)
        return max(
            100 * sum(weights[week] * scores[week] / 9 for week in kept) / sum(map(weights.get, kept))
            for kept in combinations(scores, count)
            if sorted(map(scores.get, kept)) == sorted(scores.values())[-count:]
        )

    def run(self, *words):
        """Each command has to name every total that has gone down since the one before it."""
        said = self.office.run(*words) if not self.fault else self.run_twice(words)
        if self.fault:  # What the broken run had to tell may have gone with it.
            self.fault, self.told = None, {}
        now = {key: self.total(*key) for key in self.record.work}
        for (week, student), was in self.told.items():
            if was is not None and (now.get((week, student)) is None or now[week, student] < was):
                assert f"{student}, {week}: " in said
        self.told = now
        return said

    def run_twice(self, words):
        """Broken off at one write and run again, it must end as a copy of the course does with no fault."""
        root, (kind, share) = self.office.root, self.fault
        os.chdir(copy := shutil.copytree(root, Path(tempfile.mkdtemp(dir=root.parent), "course")))
        writes = run_broken(Office(copy), words)
        os.chdir(root)
        run_broken(self.office, words, kind, int(share * writes))
        said = self.office.run(*words)
        assert state_of(root) == state_of(copy)
        return said

    @precondition(lambda self: hasattr(os, "fork"))
    @rule(kind=st.sampled_from(FAULTS), share=st.floats(0, 0.99))
    def break_the_next_command(self, kind, share):
        self.fault = kind, share

    @rule(week=weeks, student=students, undo=st.booleans())
    def excuse(self, week, student, undo):
        (self.record.excused.discard if undo else self.record.excused.add)((week, student))
        self.run("excuse", week, "--student", student, *["--undo"] * undo)

    @precondition(lambda self: self.record.work)
    @rule(data=st.data(), later=st.integers(0, 2))
    def set_time(self, data, later):
        week, student = key = data.draw(st.sampled_from(sorted(self.record.work)))
        right, day = self.record.work[key]
        self.record.work[key] = right, day + later if day < 7 else day
        self.run(
            "attempt", week, "--student", student, "--at", f"2026-03-0{self.record.work[key][1]} 12:00 UTC"
        )

    @initialize(order=st.permutations(WEEKS), policy=policies)
    def start(self, order, policy):
        self.roster(None)
        self.change_policy(policy)
        for week, right, due in ((order[0], (True, True), 2), (order[1], (False, True), 1)):
            self.hand_in(week, dict.fromkeys(STUDENTS[:3], right), 3, "{s}/a.ipynb")
            self.set_deadline(week, due)

    @rule(policy=policies)
    def change_policy(self, policy):
        self.slip_days, self.drop, weights = policy
        self.weights = dict(zip(WEEKS, weights, strict=False))
        self.write_settings()

    @rule(dropped=st.none() | students)
    def roster(self, dropped):
        self.record.listed = set(STUDENTS) - {dropped}
        rows = "".join(f"{student},Sample {student}\n" for student in sorted(self.record.listed))
        self.run("roster", self.office.file(f"id,name\n{rows}"))

    @rule(
        week=weeks,
        given=st.dictionaries(students, answers, min_size=1),
        day=days,
        name=st.sampled_from(["{s}/a.ipynb", "{s}@example.edu/a.ipynb"]),
    )
    def hand_in(self, week, given, day, name):
        files = {}
        for student, right in given.items():
            if student in self.record.listed and day > self.record.work.get((week, student), (None, 0))[1]:
                self.uploads += 1
                work = (
                    "{"
                    if right is None
                    else self.office.work(week, int(right[0]), self.tile * right[1], f"{self.uploads}.")
                )
                files[name.format(s=student)] = work
                files[name.format(s=student).replace("a.ipynb", "timestamp.txt")] = (
                    f"2026-03-0{day} 12:00 UTC"
                )
                self.record.work[week, student] = right, day
        if files:
            self.run("grade", week, self.office.zip(files))

    @rule(week=weeks)
    def wrong_download(self, week):
        other = self.office.folders(dict.fromkeys(STUDENTS, self.office.work(A if week == B else B)))
        assert "another assignment" in self.office.run("grade", week, other, code=1)
        self.told = {}  # What changed before it was told with the refusal.

    @precondition(lambda self: any(right for right, _ in self.record.work.values()))
    @rule(data=st.data(), score=st.sampled_from([0, 1.5, 3]))
    def mark(self, data, score):
        key = data.draw(st.sampled_from(sorted(key for key, (right, _) in self.record.work.items() if right)))
        self.office.mark(*key, "why", score)
        self.record.manual[key] = score

    @rule(week=weeks, day=days)
    def set_deadline(self, week, day):
        due = self.record.due
        self.record.due = {key: own for key, own in due.items() if key[0] != week or own > day} | {week: day}
        self.run("due", week, f"2026-03-0{day} 12:00 UTC")

    @rule(week=weeks, student=students, more=st.integers(1, 3))
    def extend(self, week, student, more):
        if (day := self.record.due.get(week)) is not None:
            self.record.due[week, student] = day + more
            self.run("due", week, f"2026-03-0{day + more} 12:00 UTC", "--student", student)

    @rule(tile=st.sampled_from([2, 4, 8]), percent=st.sampled_from([0, 10, 50]))
    def change_settings(self, tile, percent):
        self.tile, self.percent = tile, percent
        self.write_settings()
        self.office.append(f"solutions/{A}/lesson.md", f"\n+++\n\nA remark, number {self.office.downloads}.")
        self.office.run("build")

    @rule(week=weeks)
    def grade_again_and_look(self, week):
        if ours := {
            s: self.shown(week, s) for w, s in self.record.work if w == week and s in self.record.listed
        }:
            self.run("grade", week)
            excused = {student: None for student in ours if (week, student) in self.record.excused}
            assert self.office.grades() == ours | excused
            for student in (student for student, total in (ours | excused).items() if total is not None):
                assert f"Score: {float(ours[student])} /" in self.office.page(week, student)

    @rule()
    def export_the_term(self):
        graded = [
            (w, s) for w, s in self.record.work if s in self.record.listed and self.total(w, s) is not None
        ]
        if graded:
            self.run("export")
            sums = {
                s: round(sum(self.total(w, s) for w, own in {*graded} - self.record.excused if own == s), 6)
                for s in self.record.listed
            }
            sums |= {s: None for w, s in graded if self.is_in_doubt(w, s)}
            assert self.office.grades("term-grades.csv", "total") == sums
            percents = {s: self.term_percent(s, {week for week, _ in graded}) for s in self.record.listed}
            assert self.office.grades("term-grades.csv", "percent") == pytest.approx(percents, abs=0.0051)
            number = re.findall(r"restore (\d+)", self.office.run("restore"))[-1]
            self.kept.append((number, copy.deepcopy(self.record)))

    @precondition(lambda self: self.kept)
    @rule(is_damaged=st.booleans())
    def restore(self, is_damaged):
        number, record = self.kept[-1]
        if (self.office.root / f".loopcraft/history/{number}.json").exists():
            if is_damaged:
                (self.office.root / "gradebook.db").write_bytes(b"")
            self.record, self.told = copy.deepcopy(record), {}
            self.run("restore", number)

    def teardown(self):
        self.export_the_term()


def test_any_order_of_commands_keeps_the_true_totals(three_weeks, quick_grading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = settings(
        max_examples=int(os.environ.get("LOOPCRAFT_FUZZ", 6)),
        stateful_step_count=14,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(lambda: Term(three_weeks, tmp_path)), settings=options)
