"""Twelve weeks of thirty students, against totals that the test works out by itself."""

import io
import math
import random
import statistics
import sys
import zipfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import nbformat
import pytest

from tests.term.crashes import run_broken
from tests.term.office import WEEKS, Office, gradescope_metadata, make_course

EVERYONE = [f"s{number:02}" for number in range(1, 31)]
LATECOMER, DROPOUT, RENAMED, PAIR = "s30", "s07", "s11", ("s01", "s02")
PLATFORMS = ["canvas", "moodle", "blackboard", "brightspace", "gradescope", "folders"]


@dataclass
class Work:
    easy: bool
    tiled: bool
    writes: bool
    hours_late: float | None  #: None where the platform gives no time.
    extension: int = 0  #: In hours.
    manual: dict = field(default_factory=dict)
    extra: float = 0

    def total(self, points):
        right = {"easy": self.easy, "tiled": self.tiled, "why": False}
        earned = (
            sum(self.manual.get(cell, worth * right[cell]) for cell, worth in points.items()) + self.extra
        )
        days = max(0, math.ceil(((self.hours_late or 0) - self.extension) / 24))
        return round(max(0, earned - days * sum(points.values()) / 10), 6)


class Term:
    def __init__(self, office):
        self.office, self.rng = office, random.Random(0)
        self.names = {student: f"Sample N{student[1:]}" for student in EVERYONE}
        self.listed = [student for student in EVERYONE if student != LATECOMER]
        self.work = {week: {} for week in WEEKS}
        self.points = {week: {"easy": 2, "tiled": 4, "why": 3} for week in WEEKS}
        self.settings, self.table = "", ""

    def set(self, line="", points=""):
        self.settings, self.table = self.settings + line, self.table + points
        text = f"{self.settings}\n[points]\n{self.table}\n[late]\npercent_per_day = 10\n"
        (self.office.root / "loopcraft.toml").write_text(text)

    def roster(self):
        rows = (f"{s},{self.names[s]},{s}@example.edu,1{s[1:]},{'Pair' * (s in PAIR)}\n" for s in self.listed)
        return self.office.run(
            "roster", self.office.file("id,name,email,lms_user_id,group\n" + "".join(rows))
        )

    def due(self, week, hours=0):
        return datetime(2026, 1, 5, 12) + timedelta(weeks=WEEKS.index(week), hours=hours)

    def download(self, week, platform, tile, together=False):
        files, folders = {}, {}
        for student in self.listed:
            if student not in PAIR and self.rng.random() < 0.05:
                continue
            hours = self.rng.choice([-30, -1, -1, -1, 0, 1, 25, 24 * 12])
            work = Work(*(self.rng.random() < 0.7 for _ in range(3)), None if platform == "canvas" else hours)
            owners = PAIR if together and student in PAIR else (student,)
            if student != owners[0]:
                continue
            self.work[week] |= dict.fromkeys(owners, work)
            notebook = self.office.work(week, int(work.easy), tile * work.tiled, "Because." * work.writes)
            time, name, number = self.due(week, hours), self.names[student], self.number(week, student)
            spoken = f"{time:%b} {time.day}, {time.year} {time.hour % 12 or 12}{time:%M %p}"
            path = {
                "canvas": f"{name.lower().replace(' ', '')}_1{student[1:]}_{number}_a.ipynb",
                "moodle": f"{name}_{number}_assignsubmission_file/a.ipynb",
                "blackboard": f"Lab_{student}_attempt_{time:%Y-%m-%d-%H-%M-%S}_a.ipynb",
                "brightspace": f"31{student[1:]}-77 - {name} - {spoken} - a.ipynb",
                "gradescope": f"submission_{number}/a.ipynb",
                "folders": f"{student}/a.ipynb",
            }[platform]
            files[path], folders[f"submission_{number}"] = notebook, (owners, f"{time} Z")
            files |= {f"{student}/timestamp.txt": f"{time} UTC"} if platform == "folders" else {}
        files |= {"submission_metadata.yml": gradescope_metadata(folders)} if platform == "gradescope" else {}
        return self.office.zip(files)

    def number(self, week, student):
        return 5000 + 100 * WEEKS.index(week) + int(student[1:])

    def sheet(self, week, platform):
        """The platform's own sheet, out of 100; the column that names the student, and the one to fill."""

        def time(student):
            work = self.work[week].get(student)
            return f'"{self.due(week, work.hours_late or 0):%A, %d %B %Y, %I:%M %p}"' if work else "-"

        if platform == "moodle":
            head = "Identifier,Full name,Username,Status,Grade,Maximum grade,Last modified (submission)"
            rows = [
                f"Participant {self.number(week, s)},{self.names[s]},{s},Submitted,,100,{time(s)}"
                for s in self.listed
            ]
            key, column = "Username", "Grade"
        elif platform == "blackboard":
            key, column = "Username", f"{week} [Total Pts: 100 Score] |2"
            head, rows = (
                f"Username,Midterm [Total Pts: 9 Score] |1,{column}",
                [f"{s},8," for s in self.listed],
            )
        elif platform == "brightspace":
            key, column = "Username", f"{week} Points Grade <Numeric MaxPoints:100>"
            head = f"Username,Midterm Points Grade,{column},End-of-Line Indicator"
            rows = [f"#{s},8,,#" for s in self.listed]
        else:
            key, column = "SIS Login ID", f"{week} (2)"
            head = f"Student,ID,{key},Section,Midterm (1),{column}\nPoints Possible,,,,9,100"
            rows = [f"{self.names[s]},1{s[1:]},{s},A,8," for s in self.listed]
        return self.office.file("\n".join([head, *rows])), key, column

    def mark_and_extend(self, week, together):
        chosen = self.rng.sample([s for s in self.work[week] if s not in PAIR], 8)
        for student in [*chosen[:5], *PAIR[:1] * together]:
            self.work[week][student].manual["why"] = score = self.rng.choice([0, 1.5, 3])
            self.office.mark(week, student, "why", score, comment="a<b * 2")
        work = self.work[week][chosen[5]]
        work.manual["easy"], work.extra = 0.5, 0.25
        self.office.mark(week, chosen[5], "easy", 0.5, extra=0.25)
        late = [s for s, work in self.work[week].items() if s not in PAIR and (work.hours_late or 0) > 0]
        for student in late[:1]:
            self.work[week][student].extension = 24
            self.office.run("due", week, f"{self.due(week, 24)} UTC", "--student", student)

    def totals(self, week):
        return {s: work.total(self.points[week]) for s, work in self.work[week].items() if s in self.listed}


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
@pytest.mark.whole_lessons
def test_every_view_ends_with_the_true_totals(quick_grading, in_utc, tmp_path, monkeypatch):
    office = Office(make_course(tmp_path / "course", WEEKS).root)
    monkeypatch.chdir(office.root)
    term, tile, downloads = Term(office), 4, {}
    term.set()
    term.roster()
    for number, week in enumerate(WEEKS, 1):
        platform = PLATFORMS[(number - 1) % 6]
        if number == 3:
            term.listed.append(LATECOMER)
            term.names[RENAMED] = "Sample Other"
            assert f"New: {LATECOMER}." in term.roster()
        if number == 8:
            term.listed.remove(DROPOUT)
            assert f"kept: {DROPOUT}." in term.roster()
        office.run("due", week, f"{term.due(week)} UTC")
        downloads[week] = term.download(week, platform, tile, together := platform == "gradescope")
        if number == 6:
            run_broken(office, ["grade", week, downloads[week]], "kill", 40)
        if number == 7:
            assert "another assignment" in office.run("grade", WEEKS[0], downloads[week], code=1)
        office.run("grade", week, downloads[week], "--sheet", term.sheet(week, platform)[0])
        term.mark_and_extend(week, together)
        if number == 4:
            office.edit(f"solutions/{week}/lesson.md", "## Looking back", "## In review")
            term.set("tile = [2, 8, 2, 2]\n", "tiled02 = 6\n")
            tile, term.points[WEEKS[1]]["tiled"] = 8, 6
            assert office.run("build").count("Students already have") == 4
            for earlier in (WEEKS[1], week):
                office.run("grade", earlier, downloads[earlier])

    for number, week in enumerate(WEEKS):
        totals, top = term.totals(week), sum(term.points[week].values())
        sheet, key, column = term.sheet(week, platform := PLATFORMS[number % 6])
        office.run("export", week, "--sheet", sheet)
        assert office.grades() == totals
        filled = office.table(f"{sheet.stem}-filled.csv", key)
        assert "Midterm" not in str(filled)
        entered = {
            s.strip("#"): float(row[column]) * top / 100 for s, row in filled.items() if s and row[column]
        }
        assert entered == pytest.approx(totals, abs=0.001)
        assert {s: float(row[-1]) for s, row in office.report_rows(week).items()} == totals
        mean = (office.root / f"{week}-report.html").read_text().split("Mean<b>")[1].split()[0]
        assert float(mean) == pytest.approx(statistics.fmean(totals.values()), abs=0.0051)
        assert {path.parts[-3] for path in office.root.glob(f"feedback/*/{week}/*.html")} == totals.keys()
        for student, total in totals.items():
            page, work = office.page(week, student), term.work[week][student]
            assert f"Score: {float(total)} / {float(top)}" in page
            assert ("waiting to be marked" in page) == (work.writes and "why" not in work.manual)
            assert ("a<b * 2" in page) == ("why" in work.manual)
        if platform == "canvas":
            with zipfile.ZipFile(office.root / f"{week}-feedback-canvas.zip") as archive:
                pages = {
                    f"s{n.split('_')[1][1:]}": nbformat.read(io.TextIOWrapper(archive.open(n)), 4)
                    for n in archive.namelist()
                }
            assert {
                s: float(page.cells[0].source.split("Score: ")[1].split()[0]) for s, page in pages.items()
            } == totals

    sums = {s: sum(term.totals(week).get(s, 0) for week in WEEKS) for s in term.listed}
    assert office.totals() == pytest.approx(sums)
    assert office.nbgrader("export", "--to", "stock.csv")[0] == 0
    stock = {
        (row[0], row[3]): row[9]
        for row in (line.split(",") for line in (office.root / "stock.csv").read_text().splitlines()[1:])
    }
    for week in WEEKS:
        everyone = {student: term.totals(week).get(student, 0) for student in term.listed}
        assert office.grades(f"{week}-grades.csv") == term.totals(week)
        assert office.grades("term-grades.csv", week) == everyone
        assert {student: float(score) for (name, student), score in stock.items() if name == week} == everyone
