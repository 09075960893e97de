import subprocess
import sys
from pathlib import Path

import pytest

from course_utils.report import Finding, Property, Report
from tests.pins import files
from tests.pins.reports import report_lines

ROOT = Path(__file__).parents[2]


@pytest.mark.whole_lessons
@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("solutions/*/lesson.md")))
def test_a_lesson_is_proved_and_says_what_is_pinned(name):
    command = [sys.executable, "-m", "tests.pins", name, "--secret-cases"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_difference_names_its_answer_and_only_the_lines_that_changed(tmp_path):
    def lines(advice):
        finding, entry = Finding("slip", "It slips.", "line 2", advice), Property("loops", False, "1", "2")
        return report_lines(Report("relu", "partial", 1, 2, (finding,), (entry,), ("A note.",)))

    files.write(tmp_path / "pins.txt", {"relu: one": lines("Mend it."), "relu: two": lines("Mend it.")})
    found = {"relu: two": lines("Leave it."), "relu: one": lines("Mend it.")}
    assert list(files.differences(files.read(tmp_path / "pins.txt"), found)) == [
        "== relu: two\n-   advice: Mend it.\n+   advice: Leave it."
    ]


@pytest.mark.parametrize(
    ("pinned", "found", "agree"),
    [
        ("[0, 3] is -1.30877, not 2e-08.", "[0, 3] is -1.30878, not 3e-08.", True),
        ("[0, 3] is -1.30877.", "[0, 3] is -1.32.", False),
        ("Wrong in 1000 of 1200 elements.", "Wrong in 1001 of 1200 elements.", False),
        ("Wrong in <anything> of 64 elements<anything>", "Wrong in 7 of 64 elements: [0] is nan.", True),
        ("Wrong in <anything> of 64 elements<anything>", "Wrong in 7 of 32 elements: [0] is nan.", False),
    ],
)
def test_only_last_digits_and_marked_text_may_differ(pinned, found, agree):
    assert files.agrees(pinned, found) == agree
