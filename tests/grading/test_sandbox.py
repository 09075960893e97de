"""What students' code can reach, and grading where there is no sandbox."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from autograder import kit
from autograder.commands import doctor
from autograder.course import CourseError
from autograder.grading import summary, workers
from course_utils.processes import bubblewrap, launch
from course_utils.processes.namespaces import SCRATCH
from tests.grading.classroom import CLIP, NAME, solved, submit
from tests.grading.submissions import SEGFAULT, beside, clip, first

LOOK = """import glob, json, socket

def can(action):
    try:
        return bool(action() or True)
    except OSError:
        return False

seen = {{
    "read": [path for path in {paths!r} if can(lambda: open(path, "rb").read())],
    "written": [path for path in {targets!r} if can(lambda: open(path, "ab"))],
    "connected": can(lambda: socket.create_connection(("127.0.0.1", {port}), 2)),
    "variable": "INSTRUCTORS_OWN" in os.environ,
    "left behind": [path for path in ("note", "/tmp/note", "/dev/shm/note") if os.path.exists(path)],
    "other processes": [
        path for path in glob.glob("/proc/[0-9]*/environ") if can(lambda: open(path, "rb").read())
    ][2:],
    "rights": [line.split()[1].strip("0") for line in open("/proc/self/status") if "CapEff" in line],
}}
for path in ("note", "/tmp/note", "/dev/shm/note"):
    can(lambda: open(path, "w").write("for the next student"))
print(json.dumps(seen))"""


@pytest.fixture
def sandboxed(need):
    need("bwrap")
    if launch.support().obstacle and not os.environ.get("LOOPCRAFT_REQUIRE_TOOLS"):
        pytest.skip(launch.support().obstacle)


def printed(course, student):
    cells = json.loads((course.root / "autograded" / student / NAME / f"{NAME}.ipynb").read_text())["cells"]
    return next(output["text"] for cell in cells for output in cell.get("outputs", ()) if "text" in output)


def test_students_code_reaches_nothing(sandboxed, course, grade, monkeypatch):
    monkeypatch.setenv("INSTRUCTORS_OWN", "1")
    assert "INSTRUCTORS_OWN" not in bubblewrap.environment(SCRATCH)
    other = submit(course, "other", first(CLIP)(course)) / f"{NAME}.ipynb"
    paths = [course.solution(NAME), course.lesson(NAME), course.state / "seed", course.root / "gradebook.db"]
    paths += [other, kit.folder() / "solutions" / NAME / "lesson.md", Path(kit.__file__), Path(__file__)]
    assert all(path.is_file() for path in paths)
    paths.append(kit.folder() / ".git/HEAD")
    targets = [course.root / "gradebook.db", Path(sys.prefix, "lib/note"), Path(bubblewrap.__file__), "/note"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        look = LOOK.format(paths=list(map(str, paths)), targets=list(map(str, targets)), port=port)
        for student in "ab":
            submit(course, student, beside(f"{look}  # {student}")(course))
        results = grade(course)
    for student in "ab":
        assert (results[student].score, results[student].sandboxed) == (1, True)
        seen = json.loads(printed(course, student))
        assert seen.pop("rights") == [""]
        assert not any(seen.values()), seen


def test_doctor_passes_the_sandbox_that_grades(sandboxed, course, grade, monkeypatch):
    submit(course, "a", first(CLIP)(course))
    assert grade(course)["a"].sandboxed
    *_, warm = workers._warm.values()  # A new one would import TVM again.
    monkeypatch.setattr(warm, "close", lambda: None)
    monkeypatch.setattr(launch, "Sandbox", lambda *_: warm)
    result = doctor.check_sandbox()
    assert result.state == ("ok" if launch.support().forks else "note"), result


def test_a_course_or_a_kit_within_the_libraries_is_hidden(sandboxed, tmp_path, monkeypatch):
    libraries = tmp_path / "lib"
    names = ["library.py", "course/seed", "gradebook.db", "python3.11/site-packages/autograder/lesson.md"]
    for name in names:
        (libraries / name).parent.mkdir(parents=True, exist_ok=True)
        (libraries / name).write_text(f"{name}\n")
    (tmp_path / "alias").symlink_to(libraries)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{libraries}:{tmp_path / 'alias'}")
    command = bubblewrap.bubblewrap([str(libraries / "course"), str(libraries / "gradebook.db")])
    paths = [tmp_path / folder / name for folder in ("lib", "alias") for name in names]
    assert subprocess.run([*command, "cat", *paths], capture_output=True).stdout == b"library.py\n" * 2


def test_a_link_in_a_submission_is_not_followed(course, grade):
    (submit(course, "a", {}) / f"{NAME}.ipynb").symlink_to(course.solution(NAME))
    assert grade(course)["a"].status == "flagged"


def test_a_forged_reply_earns_nothing(course, grade):
    forged = """import json
    json.dumps = lambda value: '["Report", {"score": 1, "status": "passed"}]'"""
    submit(course, "a", first(clip(forged))(course))
    result = grade(course)["a"]
    assert (result.status, result.score) == ("graded", 0)


def test_grading_requires_the_sandbox(course, grade, pretend):
    pretend(launch.Support("it is not installed", forks=True))
    submit(course, "a", first(CLIP)(course))
    with pytest.raises(CourseError, match="requires a sandbox.*not installed"):
        grade(course)


@pytest.mark.parametrize("forks", [True, False], ids=["linux", "macos"])
def test_after_opting_out_grading_works_and_says_so(course, grade, pretend, forks):
    if forks and sys.platform != "linux":
        pytest.skip("only Linux forks")
    pretend(launch.Support("it is not installed", forks))
    path = course.root / "loopcraft.toml"
    path.write_text(path.read_text().replace("[grading]", "[grading]\nrequire_sandbox = false"))
    notebook = solved(course).set("share_memory", clip(SEGFAULT)) if forks else first(CLIP)(course)
    submit(course, "a", notebook)
    result = grade(course)["a"]
    assert (result.score, result.sandboxed) == (2 if forks else 1, False)
    assert "NO SANDBOX: it is not installed" in next(summary.attention([result], {}))
    assert "without a sandbox" in (course.root / "autograded/a" / NAME / f"{NAME}.ipynb").read_text()
