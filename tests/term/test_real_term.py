"""Two real lessons go through the commands and the real judge, and end in sheets that the test works out."""

import shutil
import signal
import subprocess
import time

import nbformat
import psutil
import pytest

from autograder import kit
from autograder.course import Course
from course_utils.grading.regions import BEGIN, stubbed
from tests.grading.classroom import command, gradebook, rows, run
from tests.term.office import Office

FIRST, GPU = "00-tensor-programs", "09-gpu"
TOP = {FIRST: 23, GPU: 38}
NAMES = {"s01": "Sample One", "s02": "Sample Two", "s03": "Sample Three", "s04": "Sample Four"}
EARLY, LATE = "Monday, 2 March 2026, 11:15 AM", "Wednesday, 4 March 2026, 11:15 AM"


def notebook(course, name, *solved):
    """The starter with these exercises solved, and a written answer."""
    starter, solution = (nbformat.read(path, 4) for path in (course.starter(name), course.solution(name)))
    answers = {
        cell.metadata.nbgrader.grade_id: cell.source for cell in solution.cells if BEGIN in cell.source
    }
    for cell in starter.cells:
        if (key := cell.metadata.get("nbgrader", {}).get("grade_id")) in answers:
            right = answers[key] if key in solved else stubbed(answers[key])
            cell.source = right if cell.cell_type == "code" else "It depends on the axis."
    return nbformat.writes(starter)


def moodle(office, works, times):
    """A download and its worksheet, which is out of 100."""
    lines = ["Identifier,Full name,Email address,Status,Grade,Maximum Grade,Last modified (submission)"]
    lines += [f'Participant {s[1:]},{NAMES[s]},{s}@example.edu,Submitted,,100,"{times[s]}"' for s in NAMES]
    files = {f"{NAMES[s]}_{s[1:]}_assignsubmission_file/a.ipynb": work for s, work in works.items()}
    return office.zip(files), "--sheet", office.file("\n".join(lines))


def kill_after_a_verdict(course, *words):
    known = len(list(course.state.glob("verdicts/*")))
    process = subprocess.Popen(command("autograder", *words, "--jobs", 1), cwd=course.root)
    while len(list(course.state.glob("verdicts/*.json"))) <= known and process.poll() is None:
        time.sleep(0.02)
    started = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    psutil.wait_procs(started, timeout=60)


@pytest.mark.whole_lessons
@pytest.mark.timeout(1500)
@pytest.mark.skipif(not shutil.which("bwrap"), reason="It grades in the sandbox.")
def test_a_term_of_real_lessons(tmp_path, in_utc):
    kit.copy_course(root := tmp_path / "course")
    for folder in root.glob("solutions/[0-9]*"):
        if folder.name not in TOP:
            shutil.rmtree(folder)
    course, office = Course(root), Office(root)

    def loopcraft(*words):
        return run(course, "autograder", *words)

    office.append("loopcraft.toml", "[late]\npercent_per_day = 10")
    loopcraft("build")
    loopcraft("bundle")
    canvas = f"Student,ID,SIS Login ID,Section,{GPU} (1)\nPoints Possible,,,,{TOP[GPU]}\n"
    canvas += "".join(f"{name},1{s[1:]},{s},A,\n" for s, name in NAMES.items())
    loopcraft("roster", canvas := office.file(canvas + '"Student, Test",999,,A,\n'))
    for name in TOP:
        loopcraft("due", name, "2026-03-02 12:00")

    # s01 hands in again, late and with less. s02 and s03 are two days late, and s03 has an extension.
    most, some = (
        notebook(course, FIRST, "scale_add", "row_max", "bmm_schedule"),
        notebook(course, FIRST, "row_max"),
    )
    works, times = dict.fromkeys(NAMES, most) | {"s04": some}, dict.fromkeys(NAMES, LATE) | {"s04": EARLY}
    loopcraft("grade", FIRST, *moodle(office, works, times | {"s01": EARLY}))
    with gradebook(course) as book:
        grade = book.find_grade("why_axis_kinds", FIRST, FIRST, "s01")
        grade.manual_score, grade.needs_manual_grade = 2.5, False
        book.db.commit()
    second = moodle(office, works | {"s01": some}, times)
    assert f"s01, {FIRST}: down from 11.5 to 0" in loopcraft("grade", FIRST, *second)
    loopcraft("attempt", FIRST, "--student", "s01", "--use", 1)
    loopcraft("due", FIRST, "2026-03-05", "--student", "s03")

    # s03 hands in nothing and is excused. s04 hands in nothing. Canvas marks s02 as late.
    both, one = notebook(course, GPU, "gpu_bind", "gpu_reduce"), notebook(course, GPU, "gpu_race")
    download = office.zip({"sampleone_101_5001_a.ipynb": both, "sampletwo_LATE_102_5002_a.ipynb": one})
    kill_after_a_verdict(course, "grade", GPU, download)
    loopcraft("grade", GPU, download)
    loopcraft("attempt", GPU, "--student", "s02", "--at", "2026-03-02 12:30")
    loopcraft("excuse", GPU, "--student", "s03")
    run(course, "nbgrader", "autograde", FIRST)

    first = {"s01": 1 + 2 + 6 + 2.5, "s02": 9 - 2 * 2.3, "s03": 9, "s04": 2}
    gpu = {"s01": 2 + 4, "s02": round(4 - 3.8, 2)}
    loopcraft("export", FIRST, "--sheet", second[-1])
    loopcraft("export", GPU, "--sheet", canvas)
    loopcraft("export")
    filled = rows(root / f"{second[-1].stem}-filled.csv", "Email address")
    assert {s[:3]: float(row["Grade"]) for s, row in filled.items()} == {
        student: round(100 * total / TOP[FIRST], 2) for student, total in first.items()
    }
    filled = rows(root / f"{canvas.stem}-filled.csv", "SIS Login ID")
    assert {s: float(row[f"{GPU} (1)"]) for s, row in filled.items() if s and row[f"{GPU} (1)"]} == gpu
    assert office.grades("term-grades.csv", "total") == pytest.approx(
        {s: first[s] + gpu.get(s, 0) for s in NAMES}
    )
    assert office.grades("term-grades.csv", "max_total") == dict.fromkeys(NAMES, 61) | {"s03": 23}
