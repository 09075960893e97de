"""The class report and the feedback page follow the gradebook's marks."""

import json
import re
from dataclasses import replace

import pytest
from markupsafe import Markup

from autograder.export import feedback_page, summary
from autograder.gradebook.results import ExerciseResult, Mark, Result
from course_utils.launcher import check
from course_utils.render.report import progress_view, report_html
from course_utils.report import Finding, Report, Standing

CAUSE = Finding("no-bias", "The bias is never added.")
FAILED = ExerciseResult("dense", "A dense layer", "failed", 0, 2, (CAUSE,))
PASSED = ExerciseResult("dense", "A dense layer", "passed", 2, 2)
HALF = replace(FAILED, status="partial", score=1)
NUMBERS = replace(FAILED, status="partial")
WHY = Mark("why", 3, True, manual=3)


def graded(judged, student="s01", written=WHY, **entered):
    marks = (Mark("dense", 2, False, judged.score, **entered), written)
    total = sum(mark.score or 0 for mark in marks)
    return Result(student, "lab", "graded", total, 5, exercises=(judged,), marks=marks)


def report(*results):
    """The text of each section."""
    page = summary.page("lab", "Lab", results, {}, [], [])
    sections = re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.S)
    top = page.partition("<body>")[2].partition("<section")[0]
    return {name: Markup(html.replace("<", " <")).striptags() for name, html in [*sections, ("top", top)]}


@pytest.fixture
def feedback(tmp_path):
    def draw(result, form=feedback_page.page):
        (judged,) = result.exercises
        html = report_html(Report("dense", judged.status, judged.score, 2, judged.findings))
        options = {"nbgrader": {"grade": True, "grade_id": "dense_check"}}
        outputs = [{"data": {"text/html": html}}]
        cell = {"cell_type": "code", "source": "check()", "metadata": options, "outputs": outputs}
        (tmp_path / "marked.ipynb").write_text(json.dumps({"cells": [{}, cell]}))
        return form(result, tmp_path / "marked.ipynb", {})

    return draw


@pytest.mark.parametrize(
    "judged, entered, outcome, is_mistake",
    [
        (FAILED, {}, "0 of 2 1 wrong", True),
        (FAILED, {"manual": 2}, "2 of 2 1 passed (1 marked by hand)", False),
        (FAILED, {"manual": 1}, "1 of 2 1 partly right", True),
        (FAILED, {"extra": 0.5}, "0.5 of 2 1 wrong", True),
        (HALF, {}, "1 of 2 1 partly right", True),
        (HALF, {"manual": 0}, "0 of 2 1 wrong", True),
        (NUMBERS, {}, "0 of 2 1 right numbers only", True),
        (PASSED, {"manual": 0}, "0 of 2 1 wrong", False),
        (PASSED, {"manual": 1.5}, "1.5 of 2 1 partly right", False),
    ],
)
def test_outcomes_and_mistakes_follow_the_mark(feedback, judged, entered, outcome, is_mistake):
    result = graded(judged, **entered)
    said, page = report(result), feedback(result)
    assert f"dense {outcome}" in said["exercises"]
    assert (CAUSE.message in said["mistakes"]) == is_mistake
    assert page.count(CAUSE.message) == 2 * is_mistake, "in the table, and beside the answer"
    assert (f"({judged.score} / 2)" in page) == ("manual" not in entered) == ("marker gave" not in page)


def test_a_partners_mark_of_zero_is_not_a_blank_answer():
    shared, blank = Mark("why", 3, True, 0, is_shared=True), Mark("why", 3, True, 0, comment="No response.")
    said = report(graded(PASSED, written=shared), graded(PASSED, "s02", blank))["exercises"]
    assert "why 0 of 3 1 wrong 1 not answered" in said


def test_only_those_who_still_lose_marks_are_named():
    said = report(graded(FAILED, "s01", manual=2), graded(FAILED, "s02"), graded(PASSED, "s03"))["mistakes"]
    assert "1 of 3" in said and said.endswith("Who s02")


def test_an_omitted_exercise_has_no_mistakes_and_no_mark(feedback):
    result = replace(graded(FAILED), marks=(WHY,), max_score=3)
    assert not any("dense" in text or CAUSE.message in text for text in report(result).values())
    assert CAUSE.message not in feedback(result) and "/ 2" not in feedback(result)


def test_a_markers_slip_moves_no_mean_and_gives_no_total():
    slip = replace(graded(FAILED, manual=20), doubts=("dense has the mark 20.",))
    said = report(slip, graded(HALF, "s02"))
    assert "dense 1 of 2" in said["exercises"] and "Mean 4 of 5" in said["top"]
    assert "Graded 1 of 2 Without a score 0 In doubt 1" in said["top"]
    assert "Every submission has a score" not in said["attention"]
    assert "s01 20 3 in doubt s02 1 3 4" in said["totals"]


def test_an_excused_student_is_in_no_figure(feedback):
    excused = replace(graded(FAILED), excused=True)
    said = report(excused, graded(PASSED, "s02"), Result("s03", "lab", "flagged", excused=True))
    assert "Graded 1 of 1 Without a score 0 Excused 2 Mean 5 of 5" in said["top"]
    assert "dense 2 of 2 1 passed" in said["exercises"] and CAUSE.message not in said["mistakes"]
    assert "s01 – – excused" in said["totals"] and "Every submission has a score" in said["attention"]
    assert "You are excused" in feedback(excused) and "excused" not in feedback(graded(FAILED))


def test_a_mark_of_zero_is_nowhere_partly_right():
    view = progress_view("Lab", [Standing("A dense layer", "dense", 2, "partial", 0)])
    assert "dense: right numbers only, 0 / 2" in view.text
    assert (check.state(NUMBERS), check.state(HALF)) == ("right numbers only", "partly right")


@pytest.mark.parametrize("form", [feedback_page.page, feedback_page.as_notebook])
@pytest.mark.parametrize("manual", [None, 1])
def test_a_blank_answer_has_no_comment(feedback, form, manual):
    blank = Mark("why", 3, True, 0, manual, comment="No response.")
    page = str(feedback(graded(FAILED, written=blank, comment="No response."), form))
    assert not re.search("There is a comment|Comment:|No response", page)


def test_a_comment_is_drawn(feedback):
    text = "**Close.** Use `a * b * c`:\n\n- $x_i^2$ costs $5 or $6\n- see [this](https://example.org)"
    page = feedback(graded(FAILED, comment=text))
    for html in "<strong>Close.</strong>", "<code>a * b * c</code>", "<msubsup>", " costs $5 or $6</li>":
        assert html in page
    assert '<a href="https://example.org">' in page and "There is a comment." in page
    cells = json.loads(feedback(graded(FAILED, comment="**Close**, $x$."), feedback_page.as_notebook))[
        "cells"
    ]
    assert "**Close**, $x$." in [cell["source"] for cell in cells]


@pytest.mark.parametrize("form", [feedback_page.page, feedback_page.as_notebook])
def test_products_and_comparisons_in_a_comment_stay_as_written(feedback, form):
    page = str(feedback(graded(FAILED, comment="*Not* 2*3*4, (a+b)*c*d or x**2 + y**2: a<b and c>d"), form))
    assert "<em>Not</em> 2*3*4, (a+b)*c*d or x**2 + y**2: a&lt;b and c&gt;d" in page


@pytest.mark.parametrize(
    "text",
    [
        "<script>planted()</script> <img src=x onerror=planted()>",
        "[a](javascript:planted()) ![b](https://example.org/planted.png)",
        r"$\text{<script>planted()</script>}$ $\frac{<img src=planted>$ $\href{javascript:planted()}{a}$",
        r'$$\begin{<img src=planted>}$$ $\hspace{"><img src=planted>}$',
    ],
)
def test_a_comment_can_run_and_fetch_nothing(feedback, text):
    result = graded(FAILED, comment=text)
    cells = json.loads(feedback(result, feedback_page.as_notebook))["cells"]
    (cell,) = (cell["source"] for cell in cells if "planted" in cell["source"])
    assert cell.startswith('<div class="tex2jax_ignore') and "\n" not in cell
    for html in feedback(result), cell:
        assert "planted" in html and not re.search('<script|<img|href="javascript', html)
