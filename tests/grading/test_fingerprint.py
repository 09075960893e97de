"""The fingerprint must follow the code wherever it lies."""

from pathlib import Path

import pytest

from autograder.grading import jobs

PACKAGE = Path(jobs.__file__).parents[1]


@pytest.mark.parametrize(
    "name",
    ["grading/batch.py", "export/feedback.html.j2", "../course_utils/grading/session.py", "encoding.py"],
)
def test_the_fingerprint_follows_what_marks_and_feedback_depend_on(name, monkeypatch):
    before, read = jobs.fingerprint.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: b"" if path == (PACKAGE / name).resolve() else read(path)
    )
    assert jobs.fingerprint.__wrapped__() != before
