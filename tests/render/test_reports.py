import re

import numpy as np
import pytest

from course_utils.ir.loops import Block, Kernel
from course_utils.ir.outline import Graph, Node
from course_utils.render.report import finding_html, hints_html, progress_view, report_html
from course_utils.report import ErrorPicture, Finding, GraphPicture, LoopPicture, Property, Report, Standing

TEXT = '"><script>alert(1)</script>`<b>`'
FINDING = Finding("code", TEXT, TEXT, TEXT, TEXT)
KERNEL = Kernel(TEXT, (), (Block(TEXT),))
PICTURES = (
    LoopPicture(KERNEL, KERNEL),
    GraphPicture(Graph(TEXT, (Node(TEXT, "extern", TEXT, (), (TEXT,), TEXT, TEXT),), (TEXT,)), TEXT),
    ErrorPicture(TEXT, np.ones(2), np.zeros(2), np.ones(2, bool)),
)
REPORT = Report(
    TEXT, "failed", 0, 4, (FINDING,), (Property(TEXT, False, *[TEXT] * 3),), (TEXT,), PICTURES, TEXT
)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: report_html(REPORT),
        lambda: finding_html([FINDING, FINDING]),
        lambda: hints_html(TEXT, [TEXT], 3),
        lambda: str(progress_view(TEXT, [Standing(TEXT, TEXT, 4, "stale", 2)]).html),
    ],
)
def test_text_stays_text_and_nothing_needs_trust_or_a_network(draw):
    html = draw()
    assert "&lt;script&gt;" in html
    tags = set(re.findall(r"<(\w+)", html))
    assert tags <= {"div", "span", "details", "summary", "table", "tr", "th", "td", "img"}
    assert all(source.startswith("data:image/") for source in re.findall(r'src="([^"]*)', html))


def test_the_cause_comes_first_and_long_detail_is_folded_and_cut():
    finding = Finding("code", "the cause", "the place", "the advice", "head" + "x" * 10**6 + "tail")
    html = report_html(Report("cnn", "failed", 0, 4, (finding,)))
    order = [
        html.index(part) for part in ("0 / 4", "the cause", "the place", "the advice", "<details", "headx")
    ]
    assert order == sorted(order) and "xtail" in html and len(html) < 30_000 and " open=" not in html


def test_progress_adds_up_and_a_graders_fault_is_no_zero():
    rows = [
        Standing("A", "a", 2, "passed", 2),
        Standing("B", "b", 3, "error"),
        Standing("C", "c", 5, "unchecked"),
    ]
    html = progress_view("Lesson", rows).html
    assert "2 of 10 points" in html and "– / 3" in html and "not checked yet" in html


def test_hints_say_whether_more_are_left():
    assert "next hint" in hints_html("ReLU", ["one"], 2)
    assert "last hint" in hints_html("ReLU", ["one", "two"], 2)


def test_one_next_step_is_shown_at_a_time():
    unmet = tuple(Property(name, False, "a", "b", f"mend the {name}") for name in ("order", "lanes"))
    html = report_html(Report("s", "partial", 1, 4, (Finding("c", "cause", advice="mend the order"),), unmet))
    assert html.count("mend the order") == 1 and html.index("<details") < html.index("mend the lanes")
