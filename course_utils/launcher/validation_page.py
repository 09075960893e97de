"""What `check NOTEBOOK` found, in the form that nbgrader's Validate dialog takes. `validate` runs this."""

import json
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

from markupsafe import Markup

from course_utils.grading.reading import Refused
from course_utils.grading.rehearsal import Rehearsal, rehearse
from course_utils.launcher import check
from course_utils.render import markup as m

_HUES = {"passed": m.GREEN, "partial": m.AMBER, "failed": m.RED, "unanswered": m.GREY, "error": m.VIOLET}
# The dialog knows only success and failed cells. This hides its words about a cell, and leaves the report.
_STYLE = Markup(
    "<style>#validation-message > div:not(:last-child) {display: none}"
    "#validation-message .jp-RenderedText {padding: 0}"
    "#validation-message .jp-RenderedText > pre {border: 0; margin: 0; padding: 0; white-space: normal;"
    "word-break: normal}</style>"
)


def reply(path: Path) -> dict[str, Any]:
    """`failed` and `passed` are nbgrader's lists. The first is empty only if there is nothing to mend.

    `shown` takes the place of `failed` in the dialog, which has no other way to show a report.
    """
    try:
        found = rehearse(path)
    except Refused as refusal:
        text = check.printable(str(refusal))
        shown = [_entry(path, m.prose(text), text)]
        return {"text": text, "is_judged": False, "passed": [], "failed": shown, "shown": shown}
    text = check.as_text(found)
    passed = [{"source": result.id} for result in found.exercises if result.status == "passed"]
    is_written = all(answer.is_found and not answer.is_blank for answer in found.written)
    is_done = len(passed) == len(found.exercises) and is_written and not found.notes and not found.files
    shown = [_entry(path, _page(found), text)]
    failed = [] if is_done else shown
    return {"text": text, "is_judged": True, "passed": passed, "failed": failed, "shown": shown}


def _entry(path: Path, page: Markup, text: str) -> dict[str, str]:
    return {
        "source": path.name,
        "error": str(_STYLE + m.root(page, style="max-width:720px")),
        "raw_error": text,
    }


def _page(found: Rehearsal) -> Markup:
    rows = []
    for result in found.exercises:
        score = "–" if result.status == "error" else f"{result.score:g}"
        state = [m.chip(check.state(result), _HUES[result.status])]
        for finding in result.findings[: result.status != "unanswered"]:
            state += [m.div(m.prose(finding.message)), m.div(m.quiet(m.prose(finding.where)))]
        rows.append([m.mono(result.id), _mark(score, result.points), m.join(state)])
    for answer in found.written:
        score, words = check.written_state(answer)
        hue = m.BLUE if answer.is_found and not answer.is_blank else m.RED
        rows.append([m.mono(answer.id), _mark(score, answer.points), m.chip(words, hue)])
    remarks = [*found.notes, *([check.hand_in(found)] if found.files else [])]
    return m.join(
        [
            m.div(check.total(found), style=f"{m.BOLD}margin-bottom:8px"),
            m.table(["Exercise", "Points", "State"], rows),
            *(m.div(m.prose(remark), style="margin:8px 0") for remark in remarks),
            m.div(m.quiet(check.VISIBLE), style="margin:8px 0"),
        ]
    )


def _mark(score: str, points: float) -> Markup:
    return m.span(f"{score} / {points:g}", style="white-space:nowrap")


if __name__ == "__main__":
    with chdir(sys.argv[2] if sys.argv[2:] else "."):  # The course to which the notebook was handed in.
        print(f"\n{json.dumps(reply(Path(sys.argv[1])))}")
