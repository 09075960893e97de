"""Assertions on reports."""

from course_utils import assess


def assert_right(exercise, answer):
    report = assess(exercise, answer)
    assert report.passed and report.score == report.points, str(report)
    assert report.faults == ()
    return report


def assert_wrong(exercise, answer, code, *words, status="failed"):
    """The first finding has this code, and the report is short and holds these words."""
    report = assess(exercise, answer)
    text = str(report)
    assert report.status == status and report.score < report.points, text
    assert status == "partial" or report.score == 0, text
    assert report.findings[0].code == code, f"{report.findings[0].code}\n{text}"
    assert [word for word in words if word not in text] == [], text
    assert len(text.splitlines()) <= 20, text
    assert report.faults == ()
    return report
