"""Reports, errors, hints and progress as self-contained HTML, with no script and no style sheet."""

from collections.abc import Sequence

from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.code import script_view
from course_utils.render.dataflow import graph_view
from course_utils.render.heat import error_view
from course_utils.render.nest import loops_view
from course_utils.render.view import View
from course_utils.report import (
    Finding,
    GraphPicture,
    LessonPicture,
    LoopPicture,
    Picture,
    Property,
    Report,
    ScriptPicture,
    Standing,
)

_STATUS = {
    "passed": ("✓", m.GREEN, "passed"),
    "partial": ("◐", m.AMBER, "partly right"),
    "failed": ("✗", m.RED, "not right yet"),
    "unanswered": ("○", m.GREY, "not answered yet"),
    "error": ("!", m.VIOLET, "no mark"),
}
_STATES = _STATUS | {
    "unchecked": ("○", m.GREY, "not checked yet"),
    "stale": ("↻", m.AMBER, "stale: check it again"),
    "blank": ("○", m.AMBER, "blank when last saved"),
    "written": ("✎", m.BLUE, "written: a person marks it"),
    "unread": ("?", m.GREY, "a person marks it"),
}
_MOST_TEXT = 20_000


def report_html(report: Report, offer: str = "", caution: str = "") -> str:
    """Draws a report. In a notebook, `offer` says how to get the failing case, `caution` why it is stale."""
    sign, hue, _ = _STATES["stale" if caution else report.status]
    wrong_numbers = any(not isinstance(picture, LoopPicture | GraphPicture) for picture in report.pictures)
    body = [
        m.div(m.prose(report.headline), style="margin:4px 0") if caution else None,
        *_findings(report.findings),
        _properties(report.properties, report.findings) if report.properties else None,
        *(m.div(m.quiet(m.prose(note)), style="margin:4px 0") for note in report.notes),
        m.div(m.quiet(m.prose(offer)), style="margin:4px 0") if offer else None,
        *(_picture(picture, report.passed, wrong_numbers) for picture in report.pictures),
        m.folded("What your code printed", _long(report.output)) if report.output.strip() else None,
    ]
    return str(_card(sign, hue, caution or report.headline, m.join(body)))


def finding_html(findings: Sequence[Finding]) -> str:
    """Findings without a mark, for an error in any cell. The first one's cause is the headline."""
    if not findings:
        return ""
    first, *others = findings
    return str(_card("✗", m.RED, first.message, m.join([_explanation(first), *_findings(others)])))


def hints_html(title: str, hints_so_far: Sequence[str], total: int) -> str:
    if not hints_so_far:
        return str(_card("?", m.BLUE, f"{title}: there are no hints", Markup()))
    seen = len(hints_so_far)
    hints = (_labelled(f"Hint {n}", text) for n, text in enumerate(hints_so_far, 1))
    rest = "Run this again for the next hint." if seen < total else "That was the last hint."
    return str(_card("?", m.BLUE, f"{title}: hint {seen} of {total}", m.join([*hints, m.quiet(rest)])))


def progress_view(title: str, rows: Sequence[Standing]) -> View:
    lines, texts, segments, earned = [], [], [], 0.0
    for row in rows:
        sign, hue, state = _STATES[row.state]
        state = "right numbers only" if row.state == "partial" and not row.score else state
        is_marked = row.state in _STATUS and row.state != "error"
        score = row.score if is_marked else 0
        earned += score
        marks = f"{score:g}" if is_marked else "–"
        marks += f" / {row.points:g}" + (f" (was {row.score:g})" if row.state == "stale" else "")
        name = m.join([m.prose(row.title), " ", m.quiet(m.mono(row.id))])
        lines.append([name, m.chip(f"{sign} {state}", hue), m.span(marks, style="white-space:nowrap")])
        texts.append(f"  {row.id}: {state}, {marks}")
        fill = m.div(style=f"height:8px;width:{score / (row.points or 1):.0%};background-color:{hue}")
        look = f"border-radius:4px;overflow:hidden;background-color:{m.tint(m.GREY, 0.25)}"
        segments.append(m.div(fill, style=f"flex:{row.points:g};{look}"))

    headline = f"{title}: {earned:g} of {sum(row.points for row in rows):g} points"
    for states, words in (
        (("stale",), "changed since their check"),
        (("blank",), "left blank"),
        (("written", "unread"), "for a person to mark"),
    ):
        if points := sum(row.points for row in rows if row.state in states):
            headline += f"; {points:g} {words}"
    is_done = bool(rows) and all(row.state in ("passed", "written") for row in rows)
    sign, hue, _ = _STATUS["passed"] if is_done else ("◐", m.BLUE, "")
    bar = m.div(*segments, style="display:flex;gap:3px;margin:8px 0;max-width:560px")
    body = m.join([bar, m.table(["Exercise", "State", "Points"], lines)])
    return View(_card(sign, hue, headline, body), "\n".join([headline, *texts]))


def _card(sign: str, hue: str, headline: str, body: Markup) -> Markup:
    head = m.div(
        m.span(sign, style=f"{m.ink(hue)}margin-right:8px"),
        m.prose(headline),
        style=f"display:flex;padding:7px 12px;{m.BOLD}background-color:{m.tint(hue, 0.12)}",
    )
    look = f"{m.border()}border-left:4px solid {hue};border-radius:6px;"
    return m.root(head, m.div(body, style="padding:4px 12px 6px") if body else None, style=look)


def _labelled(label: str, text: str) -> Markup:
    name = m.quiet(label, style="display:inline-block;min-width:52px;flex:none")
    return m.div(name, " ", m.prose(text), style="display:flex;align-items:baseline;margin:4px 0")


def _explanation(finding: Finding) -> Markup:
    return m.join(
        [
            _labelled("Where", finding.where) if finding.where else None,
            _labelled("Next", finding.advice) if finding.advice else None,
            m.folded("The full message", _long(finding.detail)) if finding.detail else None,
        ]
    )


def _findings(findings: Sequence[Finding]) -> list[Markup]:
    return [
        m.div(
            m.div(m.prose(finding.message), style="font-weight:500"),
            _explanation(finding),
            style="padding:6px 0;" + (m.border("top") if number else ""),
        )
        for number, finding in enumerate(findings)
    ]


def _long(text: str) -> Markup:
    """Shortens a long error. Both ends are kept, since Python names the cause last and TVM first."""
    if len(text) > _MOST_TEXT:
        half = _MOST_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - _MOST_TEXT:,} characters left out]\n{text[-half:]}"
    return m.verbatim(text)


def _properties(properties: Sequence[Property], findings: Sequence[Finding]) -> Markup:
    rows = []
    for item in properties:
        sign, hue, label = ("✓", m.GREEN, "met") if item.ok else ("✗", m.RED, "not met")
        icon = m.tag("span", sign, style=f"{m.ink(hue)}{m.BOLD}margin-right:6px", title=label)
        name = m.div(icon, m.prose(item.name), style="display:flex;" + m.BOLD * (not item.ok))
        rows.append([name, m.prose(item.found), m.prose(item.wanted)])
    # One next step at a time: the rest is there for whoever asks.
    given = {finding.advice for finding in findings} - {""}
    unmet = [item for item in properties if item.advice and not item.ok and item.advice not in given]
    first = _labelled("Next", unmet.pop(0).advice) if unmet and not given else None
    later = (m.div(m.prose(f"{item.name}: {item.advice}"), style="margin:4px 0") for item in unmet)
    rest = m.folded("Advice for the other properties", *later) if unmet else None
    return m.join([m.table(["Property", "Found", "Wanted"], rows), first, rest])


def _picture(picture: Picture, passed: bool, beside_errors: bool) -> Markup:
    """Open where it helps to find the mistake, and folded where it would only push the lesson down."""
    if isinstance(picture, LessonPicture):
        return m.folded(picture.title, picture.html, opened=not passed)
    if isinstance(picture, LoopPicture):
        title = "Your loop nest" + (" beside the target" if picture.wanted else "")
        view, opened = loops_view(picture.found, picture.wanted), not beside_errors
    elif isinstance(picture, GraphPicture):
        title, view, opened = "Your dataflow graph", graph_view(picture.graph, wrong=picture.wrong), True
    elif isinstance(picture, ScriptPicture):
        title, view, opened = "Your kernel", script_view(picture), True
    else:
        title, view, opened = "Where the values differ", error_view(picture), True
    return m.folded(title, view.html, opened=opened and not passed)
