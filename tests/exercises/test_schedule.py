import pytest

from autograder.build.lesson import read_lesson
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.pictures import show_target
from course_utils.settings import Settings
from tests.solutions import SOLUTIONS, run_cell


@pytest.mark.parametrize("tile", [(4, 1, 26, 1), (1, 2, 1, 26)])
def test_the_solutions_follow_the_terms_tile(tile):
    settings, namespace = Settings(tile=tile), {"TILE": tile}
    for cell in read_lesson(SOLUTIONS / "03-schedule" / "lesson.md", settings):
        if cell.options.answer in ("conv_schedule", "bias_under_tile"):
            run_cell(cell.source, namespace)
            exercise = find(cell.options.answer, settings)
            report = judge(exercise, LocalAnswer(namespace[exercise.answer], exercise))
            assert report.passed, str(report)
    assert {"schedule_conv2d", "schedule_conv2d_bias"} <= namespace.keys()


def test_the_picture_of_a_target_follows_the_tile(capsys):
    show_target("conv_schedule", tile=(1, 8, 1, 13))
    text = capsys.readouterr().out
    assert "parallel 832" in text and "vectorized 13" in text
    with pytest.raises(ValueError, match="no target"):
        show_target("contiguous_conv")
