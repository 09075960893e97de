import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from course_utils.authoring import MistakeTable, Value, case, exercise
from course_utils.report import ErrorPicture, Finding, Property, Report
from tests.pins import files
from tests.pins.known_mistakes import KnownMistakes, fingerprint
from tests.pins.reports import report_lines

ROOT = Path(__file__).parents[2]


@pytest.mark.whole_lessons
@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("solutions/*/lesson.md")))
def test_a_lesson_is_proved_and_says_what_is_pinned(name):
    command = [sys.executable, "-m", "tests.pins", name, "--secret-cases", "--mistakes"]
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


@pytest.mark.parametrize(("code", "agree"), [("out-of-bounds", True), ("slip", False)])
def test_wrong_values_may_come_and_go_only_after_a_read_out_of_bounds(code, agree):
    lucky = Report("relu", "failed", 0, 2, (Finding(code, "It slips."),))
    unlucky = replace(
        lucky,
        findings=(*lucky.findings, Finding("wrong-values", "[0] is nan.")),
        pictures=(ErrorPicture("The output", np.array([np.nan]), np.zeros(1), np.array([True])),),
    )
    assert (report_lines(lucky) == report_lines(unlucky)) == agree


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


def test_a_fingerprint_ignores_last_digits_but_not_order_sign_or_scale():
    values = np.random.default_rng(0).standard_normal((300, 200))
    assert fingerprint(values.astype("float32")) == pytest.approx(fingerprint(values), rel=1e-5)
    for other in (values.T, -values, values * 1.01, np.where(values > 2, np.nan, values)):
        assert fingerprint(other) != pytest.approx(fingerprint(values), rel=1e-3)
    assert fingerprint({"a": ["x", 1]}) != pytest.approx(fingerprint({"a": ["y", 1]}), rel=1e-3)


def test_a_mistake_that_changes_or_goes_missing_is_a_difference():
    def entries(factor, hook_has_it):
        double = exercise(Value(), reference=lambda n: 2 * n, cases=lambda draw: [case(n=3)])
        double.mistakes("factor")("The factor is wrong.", lambda n: factor * n)
        known, table = KnownMistakes([replace(double, id="double")]), MistakeTable()
        if hook_has_it:
            table.mistakes("sign", "Look at the sign.")("It is negative.", -6)
        with known.watching("double"):
            assert len(table.matching(-6)) == hook_has_it
        return known.entries()

    changes = files.differences(entries(3, hook_has_it=True), entries(4, hook_has_it=False))
    assert [text.splitlines()[0] for text in changes] == [
        "== double: [factor] The factor is wrong.",
        "== double: [sign] It is negative.",
    ]
