import pytest
from tvm import s_tir

from course_utils import assess
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.settings import Settings
from tests.networks import conv_schedule
from tests.verdicts import assert_right, assert_wrong


def another_order(sch):
    def loops():
        return sch.get_loops(sch.get_sblock("conv2d_nchw"))

    for position, factors in ((3, [13, 2]), (2, [13, None]), (1, [None, 4]), (0, [2, 2])):
        sch.split(loops()[position], factors)
    sch.reorder(*(loops()[i] for i in (0, 2, 4, 6, 8, 9, 10, 1, 3, 5, 7)))
    sch.vectorize(sch.fuse(*loops()[-2:]))
    sch.unroll(sch.fuse(*loops()[-3:-1]))
    for _ in range(3):
        sch.fuse(*loops()[:2])
    sch.parallel(loops()[0])
    sch.decompose_reduction(sch.get_sblock("conv2d_nchw"), loops()[1])
    sch.compute_inline(sch.get_sblock("pad_temp"))


@pytest.mark.parametrize("answer", [conv_schedule(), another_order])
def test_the_target_by_any_route(answer):
    assert_right("conv_schedule", answer)


@pytest.mark.parametrize(
    ("answer", "missed", "words"),
    [
        (conv_schedule(inline=False), ["Block `pad_temp`"], "a block of its own"),
        (conv_schedule(tile=(2, 8, 2, 2)), ["Split factors"], "found channels 4 × 8; wanted channels 8 × 4"),
        (
            conv_schedule(lanes="unroll"),
            ["Unrolled loop", "Vectorized loop"],
            "2 rows × 2 columns is unrolled",
        ),
        (conv_schedule(decompose=None), ["Init block"], "decompose_reduction"),
        (conv_schedule(reduction_last=True), ["Loop order", "Init block"], "reduction loops innermost"),
    ],
)
def test_structure_earns_marks_property_by_property(answer, missed, words):
    report = assess("conv_schedule", answer)
    assert [entry.name for entry in report.properties if not entry.ok] == missed, str(report)
    assert report.score == round(report.points * (1 - len(missed) / len(report.properties)), 2)
    assert words in str(report) and not report.passed


def test_a_token_step_earns_nothing():
    report = assess(
        "conv_schedule", lambda sch: sch.split(sch.get_loops(sch.get_sblock("conv2d_nchw"))[1], [2, 16])
    )
    assert (report.status, report.score) == ("partial", 0)


def test_decomposing_too_early_takes_a_few_lines():
    report = assert_wrong(
        "conv_schedule", conv_schedule(decompose="first"), "decompose-too-early", "after `parallel`"
    )
    assert "sch.parallel(tiles)" in report.findings[0].where
    assert len(str(report).splitlines()) < 8 < len(report.findings[0].detail.splitlines())


def test_only_the_given_schedule_counts():
    def elsewhere(sch):
        other = s_tir.Schedule(sch.mod)
        conv_schedule()(other)
        return other

    assert_wrong("conv_schedule", elsewhere, "schedule-unchanged")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda sch: sch.get_block("conv2d_nchw"), ("old-api", "get_sblock")),
        (lambda sch: sch.get_sblock("conv"), ("no-such-block", "`pad_temp`, `conv2d_nchw`")),
        (lambda sch: sch.parallel(sch.get_loops("conv2d_nchw")[5]), ("reduction-loop-kind",)),
        (lambda sch: sch.fuse(*sch.get_loops("conv2d_nchw")[:3:2]), ("fuse-not-adjacent",)),
        (lambda sch: sch.split(sch.get_loops("conv2d_nchw")[1], [2, 2]), ("split-too-small",)),
        (lambda sch: sch.compute_inline("conv2d_nchw"), ("inline-reduction",)),
        (lambda sch: sch.parallel(sch.get_sblock("conv2d_nchw")), ("handle-type",)),
    ],
)
def test_refused_primitives_are_explained(answer, expected):
    assert_wrong("conv_schedule", answer, *expected)


@pytest.mark.parametrize("tile", [(4, 2, 1, 2), (1, 8, 2, 13)])
def test_the_target_follows_the_terms_tile(tile):
    exercise = find("conv_schedule", Settings(tile=tile))
    assert judge(exercise, LocalAnswer(conv_schedule(tile), exercise)).passed
    assert judge(exercise, LocalAnswer(conv_schedule(), exercise)).status == "partial"
