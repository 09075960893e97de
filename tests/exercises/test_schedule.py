import pytest

from autograder.build.lesson import read_lesson
from course_utils.exercises import find
from course_utils.exercises.preview import show_target
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.settings import Settings
from tests.networks import conv_schedule
from tests.solutions import SOLUTIONS, run_cell, solution
from tests.verdicts import assert_right, assert_wrong


@pytest.mark.parametrize("tile", [(4, 1, 26, 1), (1, 2, 1, 26)])
def test_the_solutions_follow_the_terms_tile(tile):
    settings, namespace = Settings(tile=tile), {"TILE": tile}
    for cell in read_lesson(SOLUTIONS / "03-schedule" / "lesson.md", settings):
        if cell.options.answer in ("conv_schedule", "bias_under_tile"):
            run_cell(cell.source, namespace)
            exercise = find(cell.options.answer, settings)
            report = judge(exercise, LocalAnswer(namespace[exercise.answer], exercise.form))
            assert report.passed, str(report)
    assert {"schedule_conv2d", "schedule_conv2d_bias"} <= namespace.keys()


@pytest.mark.parametrize(
    ("exercise", "edit", "missed", "words"),
    [
        (
            "tile_matmul",
            ("[None, 8]", "[8, None]"),
            "Split factors",
            "found columns 8 × 4; wanted columns 4 × 8",
        ),
        ("tile_matmul", ("terms, row, column)", "row, column, terms)"), "Loop order", "innermost"),
        ("mark_relu", ("sch.vectorize", "sch.unroll"), "Unrolled loop", "is unrolled; wanted it vectorized"),
        ("mark_relu", ("sch.fuse(images, channels)", "images"), "Fused loops", "4 images × 32 channels"),
        ("split_init", ("(product, terms)", "(product, rows)"), "Init block", "a loop nest of its own"),
    ],
)
def test_a_missed_property_is_shown_beside_the_wanted_one(exercise, edit, missed, words):
    assert_wrong(exercise, solution(exercise, edit), f"structure: {missed}", words, status="partial")


def test_a_bias_left_in_its_own_nest_is_named_with_how_to_move_it():
    words = "a loop nest of its own", "reverse_compute_at(block, loop)"
    report = assert_wrong(
        "bias_under_tile", conv_schedule(), "structure: Block `T_add`", *words, status="partial"
    )
    assert report.score == report.points / 2


def test_a_bias_inside_the_reduction_loses_its_marks():
    def schedule(sch):
        conv_schedule(decompose=None, reduction_last=True, lanes="unroll")(sch)
        sch.reverse_compute_at(sch.get_sblock("T_add"), sch.get_loops("conv2d_nchw")[-1])

    assert_wrong("bias_under_tile", schedule, "structure: Block `T_add`", "reduction loop", status="partial")


def test_the_loops_inside_the_bias_tile_are_free():
    def schedule(sch):
        conv_schedule()(sch)
        sch.reverse_compute_at("T_add", sch.get_loops("conv2d_nchw_update")[0])

    assert_right("bias_under_tile", schedule)


def test_the_bias_tile_has_the_terms_size():
    answer = solution("bias_under_tile", ("TILE", "(1, 4, 2, 2)"))
    assert_wrong("bias_under_tile", answer, "structure: Tile loop", "5408 tiles", "2704", status="partial")


def loops(sch):
    return sch.get_loops("conv2d_nchw")


def partitioned(sch):
    most, _ = sch.loop_partition(loops(sch)[3], [24, None])
    sch.vectorize(sch.split(most, [None, 8])[1])


def channels_last(sch):
    sch.cache_write("conv2d_nchw", 0, "global")
    sch.cache_read("conv2d_nchw", 1, "global")
    sch.transform_layout("conv2d_nchw", ("write", 0), lambda n, c, h, w: (n, h, w, c))
    sch.transform_layout("conv2d_nchw", ("read", 1), lambda o, i, h, w: (i, h, w, o))
    _, channels, *others = loops(sch)
    sch.reorder(*others, channels)
    sch.vectorize(channels)


@pytest.mark.parametrize("answer", [conv_schedule((1, 2, 1, 13)), partitioned, channels_last])
def test_any_contiguous_lanes_pass(answer):
    assert_right("contiguous_conv", answer)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (conv_schedule(), "unevenly spaced"),
        (lambda sch: sch.vectorize(sch.split(loops(sch)[2], [None, 2])[1]), "28 elements apart"),
        (lambda sch: sch.vectorize(sch.split(loops(sch)[3], [None, 8])[1]), "guard"),
        # Its first vector is contiguous. The seventh runs over the end of a row.
        (lambda sch: sch.vectorize(sch.split(sch.fuse(*loops(sch)[2:4]), [None, 4])[1]), "unevenly spaced"),
        (lambda sch: sch.vectorize(sch.get_loops("pad_temp")[3]), "no vectorized loop around `conv2d_nchw`"),
    ],
)
def test_other_lanes_earn_nothing(answer, words):
    assert (
        assert_wrong("contiguous_conv", answer, "structure: Contiguous lanes", words, status="partial").score
        == 0
    )


def test_the_picture_of_a_target_follows_the_tile(capsys):
    show_target("conv_schedule", (1, 8, 1, 13))
    text = capsys.readouterr().out
    assert "parallel 832" in text and "vectorized 13" in text
    with pytest.raises(ValueError, match="no target"):
        show_target("contiguous_conv")
