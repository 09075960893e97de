"""`loopcraft verify` holds the lessons' answers to their verdicts, so it must object when one differs."""

import pytest

from autograder.gradebook.results import ExerciseResult
from autograder.verify import Trial
from course_utils.grading.jobs import JobOutcome
from course_utils.report import Finding


def objections(kind, status="partial", score=1, text="Loop order: found rows first.", **expected):
    result = ExerciseResult("tile", "Tile", status, score, 4, (Finding("order", "Rows come first."),))
    return list(Trial(kind, "It", None, **expected).objections(JobOutcome((result,), text={"tile": text})))


def test_a_wrong_answer_with_its_verdict_raises_no_objection():
    assert objections("wrong", code="order", says=("Loop order", "rows"), share=0.25) == []


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("right", {}, "gets 1 of 4"),
        ("starter", {}, "gets 1 of 4"),
        ("wrong", {"status": "passed", "score": 4}, "gets 4 of 4"),
        ("wrong", {"status": "unanswered", "score": 0}, "no answer at all"),
        ("wrong", {"code": "lanes"}, "diagnosed as 'lanes', and gets 'order'"),
        ("wrong", {"says": ("rows", "columns")}, "should be told 'columns'"),
        ("wrong", {"share": 0}, "should get 0"),
        ("wrong", {"code": "order", "text": "line\n" * 21}, "21 lines"),
    ],
)
def test_another_verdict_is_objected_to(kind, changes, words):
    (objection,) = objections(kind, **changes)
    assert words in objection
