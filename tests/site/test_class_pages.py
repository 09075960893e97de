"""Feedback and the instructor's reports, on a phone, with names and messages as long as real ones get."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from autograder.export import feedback_page, leaderboard, summary
from autograder.export.leaderboard import TimedAnswer
from autograder.gradebook.results import ExerciseResult, Mark, Result
from autograder.similar import report as similar
from course_utils.render.report import report_html
from course_utils.report import Finding, Property, Report
from tests.site import axe, phone

LONG_ID = "student-with-a-long-login_0123456789@faculty-of-engineering.example.edu"
CALL = "tvm.s_tir.meta_schedule.relax_integration.tune_relax_for_the_target_that_was_given"
CODE = f"def schedule(sch):\n    return {CALL}(sch, max_trials_global=64, work_dir='tuning')"
CODE += f"\n{'':16}sch.reverse_compute_inline(block)"
TABLE = (
    "Name | Does | Before\n-|-|-\n`reverse_compute_inline` | Substitutes | `sch.decompose_reduction(block)`"
)
FINDING = Finding("raised", f"`{CALL}` was given `conv2d_nchw_update`.", "line 2", "Call `compute_at`.", CODE)
RESULT = Result(
    LONG_ID,
    "03-schedule",
    "graded",
    score=3.5,
    max_score=12,
    exercises=(
        ExerciseResult("tile_the_convolution", "Tile the convolution", "partial", 3.5, 9, (FINDING,)),
    ),
    marks=(
        Mark("tile_the_convolution", 9, False, 3.5, comment=f"See {CALL}"),
        Mark("why_lanes_matter", 3, True),
    ),
    repairs=(f"{LONG_ID}.ipynb was renamed.",),
)


def feedback(folder):
    wanted = Property("Block `conv2d_nchw_update`", False, "`T.serial`", "`T.vectorized`", "Use `vectorize`.")
    report = report_html(Report("tile_the_convolution", "partial", 3.5, 9, (FINDING,), (wanted,)))
    check = {"nbgrader": {"grade": True, "grade_id": "tile_the_convolution_check"}}
    cells = [
        ("markdown", "", {}, []),
        ("markdown", f"# Scheduling\n\nSee [`{CALL}`](#top).\n\n{TABLE}\n\n```\n{CODE}\n```", {}, []),
        ("code", CODE, {}, [{"text": f"{CALL:<100}12.5 ms"}]),
        ("code", "check()", check, [{"data": {"text/html": report}}]),
        ("markdown", f"{TABLE}\n\n{CALL}", {"nbgrader": {"grade_id": "why_lanes_matter"}}, []),
    ]
    cells = [dict(zip(("cell_type", "source", "metadata", "outputs"), cell, strict=True)) for cell in cells]
    (folder / "marked.ipynb").write_text(json.dumps({"cells": cells}))
    return feedback_page.page(RESULT, folder / "marked.ipynb", {})


def class_report():
    results = [RESULT, replace(RESULT, student="s2"), Result("s3", "03-schedule", "flagged", cause=CALL)]
    return summary.page(
        "03-schedule", "Scheduling", results, {f"{LONG_ID}.pdf": "It is a PDF."}, [CALL], [CALL]
    )


def similar_answers(folder):
    text = SimpleNamespace(source=CODE, lines_shared_with=lambda *_: {1})
    match = SimpleNamespace(
        exercise="tile", texts=(text, text), share=1, reasons=["alike"], mistake=FINDING.message
    )
    pairs = [SimpleNamespace(student=LONG_ID, other=other, matches=[match]) for other in ("s2", None)]
    lesson = SimpleNamespace(name="03-schedule", answers=["tile"])
    work = SimpleNamespace(
        lesson=lesson, answers=["s2"], results=[], published=["tile"], unread={LONG_ID: CALL}
    )
    return similar.write(work, SimpleNamespace(pairs=pairs, crowds={"tile": 9}), folder)[0]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "feedback.html").write_text(feedback(folder), encoding="utf-8")
    (folder / "report.html").write_text(class_report(), encoding="utf-8")
    entries = [TimedAnswer(LONG_ID, 0.00012, 0.0003), TimedAnswer("s2", 0.0125, 0.0003)]
    board = leaderboard.write("04-fast-model", "64 images", entries, folder)[0]
    return [folder / "feedback.html", folder / "report.html", board, similar_answers(folder)]


@pytest.fixture(scope="module")
def browser(need):
    with phone.browser_of(need) as browser:
        yield browser


def test_they_fit_a_phone(browser, pages):
    assert phone.faults(browser, pages) == []


@pytest.mark.whole_lessons
def test_axe_finds_nothing_serious(browser, pages):
    assert axe.faults(browser, pages) == []


@pytest.mark.whole_lessons
def test_the_marks_are_in_sight_without_scrolling(browser, pages):
    tab = browser.new_page(viewport={"width": phone.WIDTH, "height": 800})
    for page, figures in zip(
        pages, ("td.number", "#exercises :is(td.number, .stack, .key)", "td.number b"), strict=False
    ):
        tab.goto(page.as_uri())
        edges = tab.locator(figures).evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
        assert edges and max(edges) < phone.WIDTH, page.name
