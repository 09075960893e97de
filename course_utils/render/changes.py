"""What changed between two programs, and a stepper through a series of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, groupby

from markupsafe import Markup

from course_utils.render import code
from course_utils.render import markup as m
from course_utils.render.view import View, flipbook

_CONTEXT = 3
_ALIKE = 0.5  #: Lines that share less than this are a removal and an addition, not an edit.
_HUES = {"+": m.GREEN, "-": m.RED, " ": ""}


@dataclass(frozen=True)
class Line:
    sign: str
    text: str
    changed: tuple[range, ...] = ()


def compare(before: str, after: str) -> list[Line]:
    """Merges both programs' lines. One that is only indented is unchanged, or a split would repaint all."""
    old, new = before.splitlines(), after.splitlines()
    matcher = SequenceMatcher(None, [t.strip() for t in old], [t.strip() for t in new], autojunk=False)
    lines: list[Line] = []
    for kind, a, b, c, d in matcher.get_opcodes():
        lines += [Line(" ", text) for text in new[c:d]] if kind == "equal" else _edit(old[a:b], new[c:d])
    # A statement that moves out of a loop changes nothing but its indentation.
    if all(line.sign == " " for line in lines) and old != new:
        pairs = zip(old, new, strict=True)
        return [line for a, b in pairs for line in ([Line(" ", a)] if a == b else _edit([a], [b]))]
    return lines


def _words(text: str) -> list[str]:
    return re.findall(r"^\s+|\w+(?:\.\w+)*|\S| ", text)


def _edit(old: list[str], new: list[str]) -> list[Line]:
    removed, added = [Line("-", text) for text in old], [Line("+", text) for text in new]
    first = 0
    for i, text in enumerate(old):
        candidates = {
            j: SequenceMatcher(lambda word: word == " ", _words(text), _words(new[j]), autojunk=False)
            for j in range(first, min(first + 8, len(new)))
        }
        best = max(candidates, key=lambda j: candidates[j].ratio(), default=None)
        if best is None or candidates[best].ratio() < _ALIKE:
            continue
        edits = [edit for edit in candidates[best].get_opcodes() if edit[0] != "equal"]
        removed[i] = Line("-", text, _columns(text, [edit[1:3] for edit in edits]))
        added[best] = Line("+", new[best], _columns(new[best], [edit[3:5] for edit in edits]))
        first = best + 1
    return removed + added


def _columns(text: str, word_ranges: list[tuple[int, int]]) -> tuple[range, ...]:
    starts = [0, *accumulate(map(len, _words(text)))]
    indent = len(text) - len(text.lstrip())
    return tuple(range(max(starts[a], indent), starts[b]) for a, b in word_ranges)


def _stretches(lines: list[Line]) -> Iterator[tuple[bool, list[Line]]]:
    """Runs of lines, each with whether it lies near enough to a change to be shown."""
    near = {
        n + by for n, line in enumerate(lines) if line.sign != " " for by in range(-_CONTEXT, _CONTEXT + 1)
    }
    for shown, run in groupby(enumerate(lines), key=lambda pair: pair[0] in near):
        part = [line for _, line in run]
        yield shown or len(part) <= _CONTEXT, part


def _html(lines: list[Line]) -> Markup:
    parts: list[Markup] = []
    for shown, run in _stretches(lines):
        drawn = (code.line(line.text, line.sign + " ", _HUES[line.sign], line.changed) for line in run)
        label = m.quiet(f"{len(run)} unchanged lines")
        if shown:
            parts += drawn
        else:
            summary = m.tag("summary", label, style="cursor:pointer;display:list-item;padding-left:8px")
            parts.append(m.tag("details", summary, *drawn, style="margin:0"))
    return code.listing(*parts)


def _text(lines: list[Line]) -> str:
    return "\n".join(
        "\n".join(f"{line.sign} {line.text}" for line in run) if shown else f"  ({len(run)} unchanged lines)"
        for shown, run in _stretches(lines)
    )


def diff_view(before: str, after: str) -> View:
    if before == after:
        return View(m.root("The two programs are the same."), "The two programs are the same.")
    lines = compare(before, after)
    removed, added = (sum(line.sign == sign for line in lines) for sign in "-+")
    counts = m.row(m.chip(f"− {removed} removed", m.RED), m.chip(f"+ {added} added", m.GREEN), gap=6)
    return View(m.root(code.STYLE, m.div(counts, style="margin-bottom:6px"), _html(lines)), _text(lines))


def stepper_view(steps: Sequence[tuple[str, str]]) -> View:
    """`steps` holds each primitive's text and the program after it; the first is the start."""
    last = len(steps) - 1
    changes = [compare(before, after) for (_, before), (_, after) in zip(steps, steps[1:], strict=False)]
    called = [re.search(r"sch\.(\w+)", text) for text, _ in steps[1:]]
    names = ["start", *(found[1] if found else "step" for found in called)]

    def frame(step: int) -> Markup:
        trail = (m.chip(f"▸ {name}", m.BLUE) if n == step else m.quiet(name) for n, name in enumerate(names))
        head = m.div(m.join(m.join([name, "  "]) for name in trail), style="white-space:pre-wrap")
        text, script = steps[step]
        title = m.span(f"Step {step} of {last}: " if step else "Before any primitive", style=m.BOLD)
        call = m.div(title, m.mono(code.highlight(text)), style="margin:6px 0")
        if step and script != steps[step - 1][1]:
            return m.join([head, call, _html(changes[step - 1])])
        same = m.div(m.quiet("This step left the program as it was.")) if step else None
        return m.join([head, call, same, code.listing(*(code.line(t, "  ") for t in script.splitlines()))])

    pages = flipbook("Step", [frame(step) for step in range(last + 1)], min(1, last))
    told = (f"Step {n} of {last}: {steps[n][0]}\n{_text(lines)}" for n, lines in enumerate(changes, 1))
    return View(code.STYLE + pages, "\n\n".join([steps[0][1], *told]))
