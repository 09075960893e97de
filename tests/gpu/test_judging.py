"""The simulator as the judge uses it, and bound loops in a target nest."""

from dataclasses import replace

import pytest
from tvm import te

from course_utils import authoring as a
from course_utils.gpu import Device
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.render.nest import loops_view
from course_utils.render.report import report_html
from tests.gpu import schedules as s
from tests.gpu.test_hazards import scan


def judged(spec, answer):
    exercise = replace(spec, id="it", points=4)
    return judge(exercise, LocalAnswer(answer, exercise))


@a.exercise(
    a.Simulated(a.Scheduled(lambda given: s.transpose().mod), Device(shared_bytes=5000)),
    reference=lambda x: x.T,
    structure=lambda attempt: [
        a.Property("Coalesced", attempt.simulation.wasted == 1, "", ""),
        a.Property("No conflicts", attempt.simulation.bank_conflicts == 0, "", ""),
    ],
)
def transposing(draw):
    yield a.case(draw.signed(64, 64))


@pytest.mark.parametrize(("padding", "score"), [(1, 4), (0, 2), (16, 0)])
def test_marks_come_from_the_counts(padding, score):
    report = judged(transposing, lambda sch: s.staged_transpose(sch, padding))
    assert report.score == score, report
    if not score:
        assert "the device has 5,000" in report.findings[0].message
        assert "`sch.compute_at(copy, j0)`" in report.findings[0].where


def test_wrong_numbers_fail_and_known_mistakes_are_named():
    @a.exercise(a.Simulated(a.Module()), reference=lambda x: x.T)
    def spec(draw):
        yield a.case(draw.signed(8, 8))

    spec.mistake("is not transposed")(lambda x: x)

    def answer():
        x = te.placeholder((8, 8))
        return s.spread(s.schedule(x, te.compute((8, 8), lambda i, j: x[i, j], name="B")), "B")

    report = judged(spec, answer)
    assert report.score == 0 and "is not transposed" in report.findings[0].message


@pytest.mark.parametrize(
    ("axes", "missed"),
    [
        (("blockIdx.x", "threadIdx.x"), []),
        (("threadIdx.x", "blockIdx.x"), ["blockIdx.x", "threadIdx.x"]),
        (("blockIdx.x", "threadIdx.y"), ["threadIdx.x", "threadIdx.y"]),
        (("blockIdx.x",), ["threadIdx.x"]),
    ],
)
def test_nests_are_compared_by_their_bindings(axes, missed):
    inner = a.loop({"columns": 64}, a.block("B", "rows columns"), thread="threadIdx.x")
    wanted = a.target(a.loop({"rows": 64}, inner, thread="blockIdx.x"))
    sch = s.transpose()
    for loop, axis in zip(sch.get_loops(sch.get_sblock("B")), axes, strict=False):
        sch.bind(loop, axis)
    properties = a.compare(a.outline(sch).kernel, wanted)
    assert [entry.name for entry in properties if not entry.ok] == [
        f"Loop bound to {axis}" for axis in missed
    ]


@a.exercise(a.Simulated(a.Module()), reference=lambda x: x.cumsum(0))
def running_sums(draw):
    yield a.case(draw.signed(64))


def test_a_race_is_quoted_and_marked_in_the_kernel_as_it_was_written():
    report = judged(running_sums, lambda: scan("in place"))
    racy = "sums[t] = sums[t] + sums[t - (1 << step)]"
    assert report.findings[0].code == "race" and report.findings[0].where.endswith(f": `{racy}`")
    (picture,) = report.pictures
    assert [picture.lines[number].strip() for number in picture.marked] == [racy]
    html = report_html(report)
    assert html.count("▸") == 1 and "thread_binding" in html


def test_a_nest_names_its_statements_by_what_they_do():
    rows = loops_view(a.outline(scan("mended")).kernel).text.splitlines()
    statements = [row.partition("block ")[2] for row in rows if "block " in row]
    assert statements == ["sums ← x", "earlier ← sums", "barrier", "sums ← sums, earlier", "y ← sums"]
