"""Pictures of a server at work. Each function but `stream_chats` gives a `View`, which has `draw()`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from course_utils.interrupts import interruptible
from course_utils.llm.checkpoint import Tokenizer
from course_utils.render import markup as m
from course_utils.render.losses import ticks
from course_utils.render.view import View, growing

from .traffic import Share, Step

_LEFT, _LANE, _PLOT = 76, 18, 44  #: In pixels: the room for names, a request's lane, and a bar chart.
#: What a request can do in a step, with its colour, the height of its bar, and a sign of that shape.
_DOING = {
    "waits": (m.GREY, 2, "─"),
    "reads its prompt": (m.BLUE, 15, "█"),
    "gains a token": (m.GREEN, 6, "▬"),
    "gains several": (m.VIOLET, 11, "■"),
}
_CELL = (
    "display:inline-block;box-sizing:border-box;width:26px;margin:1px;text-align:center;border-radius:3px;"
)


def block_tables(tables: Mapping[str, Sequence[int]], pages: int) -> View:
    """Draws which pages each request holds. A cell gives the page's place in that request's table."""
    users = Counter(page for table in tables.values() for page in table)

    def cells(words: Iterable[object], is_filled: bool = True) -> object:
        def look(page: int, word: object) -> str:
            hue = m.GREY if word == "·" else m.AMBER if users[page] > 1 else m.BLUE
            return _CELL + f"background-color:{m.tint(hue, 0.12 if word == '·' else 0.3)}" * is_filled

        return m.div(*(m.span(w, style=look(n, w)) for n, w in enumerate(words)), style="white-space:nowrap")

    rows = [
        (name, cells(list(table).index(page) if page in table else "·" for page in range(pages)))
        for name, table in tables.items()
    ]
    rows.append((m.quiet("references"), cells((users[page] for page in range(pages)), False)))
    shared = sum(number > 1 for number in users.values())
    summary = f"Of {m.plural(pages, 'page')}: {len(users)} in use, {shared} of them shared."
    note = m.quiet(f"{summary} A number in a cell is the page's place in that table.")
    lines = [f"{name}: pages {list(table)}" for name, table in tables.items()]
    return View(
        m.root(m.table(("page", cells(range(pages), False)), rows), note), "\n".join([*lines, summary])
    )


def _doing(share: Share) -> str:
    if not share.rows:
        return "waits"
    return (
        "gains several" if len(share.gained) > 1 else "gains a token" if share.replied else "reads its prompt"
    )


def _lanes(steps: Sequence[Step]) -> dict[int, list[tuple[str, int, int]]]:
    """Gives each request's stretches of doing one thing: what it is, the first step, and how many."""
    events: dict[int, list[tuple[int, str]]] = {}
    for now, step in enumerate(steps):
        seen = [(share.request, _doing(share)) for share in step.shares]
        seen += [(number, "is refused") for number, _ in step.refused]
        for number, doing in (*seen, *((number, "is cancelled") for number in step.cancelled)):
            events.setdefault(number, []).append((now, doing))
    runs = {n: [list(run) for _, run in groupby(events[n], lambda event: event[1])] for n in sorted(events)}
    return {number: [(run[0][1], run[0][0], len(run)) for run in runs[number]] for number in runs}


def _story(number: int, steps: Sequence[Step]) -> str:
    """The step that reads the end of a prompt also gives the reply's first token, so it counts for both."""
    own = [(now, share) for now, step in enumerate(steps) for share in step.shares if share.request == number]
    read = {now: share.rows for now, share in own if share.rows and not share.replied}
    gained = {now: len(share.gained) for now, share in own if share.gained}
    events = {
        "waits": [now for now, share in own if not share.rows],
        f"reads {m.plural(sum(read.values()), 'row')} of its prompt": list(read),
        f"gains {m.plural(sum(gained.values()), 'token')}": list(gained),
        "is cancelled": [now for now, step in enumerate(steps) if number in step.cancelled],
        "is refused": [now for now, step in enumerate(steps) if number in dict(step.refused)],
    }
    parts = [
        f"{what} in " + (f"steps {when[0]} to {when[-1]}" if when[1:] else f"step {when[0]}")
        for what, when in events.items()
        if when
    ]
    return f"Request {number} {', '.join(parts)}."


def _bar(x: float, y: float, wide: float, tall: float, hue: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{wide:.1f}" height="{tall:.1f}" fill="{hue}"/>'


def timeline(steps: Sequence[Step]) -> View:
    """Draws a lane for each request, and under those the rows and the pages of each step."""
    lanes, budget, pages = _lanes(steps), steps[0].budget, steps[0].pages
    users = [Counter(page for share in step.shares for page in share.table) for step in steps]
    used, rows = [pages - step.free for step in steps], [step.rows for step in steps]
    shared = [sum(number > 1 for number in counted.values()) for counted in users]
    plots = {"rows": (budget, [(rows, m.GREY)]), "pages": (pages, [(used, m.TEAL), (shared, m.AMBER)])}
    bottom = len(lanes) * _LANE + 2 * (_PLOT + 18)

    def shapes(width: int) -> Iterator[str]:
        pitch = (width - _LEFT - 12) / len(steps)
        wide = pitch - (pitch > 5)
        for lane, (number, stretches) in enumerate(lanes.items()):
            y = (lane + 0.5) * _LANE
            yield m.label(_LEFT - 6, y + 4, f"request {number}", m.END)
            for doing, first, length in stretches:
                if doing not in _DOING:
                    yield m.label(
                        _LEFT + first * pitch + 5, y + 4, "✗" if "cancel" in doing else "⊘", fill=m.RED
                    )
                    continue
                hue, tall, _ = _DOING[doing]
                yield from (
                    _bar(_LEFT + (first + n) * pitch, y - tall / 2, wide, tall, hue) for n in range(length)
                )
            for now, step in enumerate(steps):  # The end of a prompt gives the first token.
                if any(s.request == number and s.gained and not s.replied for s in step.shares):
                    yield _bar(_LEFT + now * pitch, y - 3, wide, 6, m.GREEN)
        for place, (name, (limit, series)) in enumerate(plots.items(), 1):
            base, up = len(lanes) * _LANE + place * (_PLOT + 18), _PLOT / max(limit, *series[0][0])
            for values, hue in series:
                yield from (
                    _bar(_LEFT + n * pitch, base - v * up, wide, v * up, hue) for n, v in enumerate(values)
                )
            y = base - limit * up
            yield f'<path d="M{_LEFT} {y:.1f}H{width - 12}" stroke="{m.GREY}" stroke-dasharray="5 4"/>'
            yield m.label(_LEFT - 6, y + 4, str(limit), m.END)
            yield m.label(_LEFT - 6, base, name, m.END)
        yield m.label(_LEFT - 6, bottom + 16, "step", m.END)
        for now in range(0, len(steps), len(steps) * 45 // width + 1):
            yield m.label(_LEFT + (now + 0.5) * pitch, bottom + 16, str(now))

    summary = (
        f"{m.plural(len(steps), 'step')}, with at most {m.plural(max(rows), 'row')} of a budget of {budget}, "
        f"and at most {max(used)} of {m.plural(pages, 'page')} in use."
    )
    stories = "\n".join(_story(number, steps) for number in lanes)
    keys = {doing: (sign, hue) for doing, (hue, _, sign) in _DOING.items()}
    keys |= {"is cancelled": ("✗", m.RED), "is refused": ("⊘", m.RED), "shared pages": ("▂", m.AMBER)}
    seen = {doing for stretches in lanes.values() for doing, _, _ in stretches} | {
        "shared pages" * any(shared)
    }
    legend = [
        m.span(m.span(s, style=f"color:{hue}"), " ", m.quiet(w)) for w, (s, hue) in keys.items() if w in seen
    ]
    text, words = f"{summary}\n{stories}", m.folded("Each request in words", m.verbatim(stories))
    chart = m.chart(shapes, bottom + 22, text)
    return View(m.root(m.div(m.quiet(summary)), chart, m.row(*legend, gap=12), words), text)


def guessed_text(steps: Sequence[Step], tokenizer: Tokenizer) -> View:
    """Shows one request's reply, with the tokens underlined that were guessed and so took no step."""
    gains = [share.gained for step in steps for share in step.shares if share.gained]
    wrong = sum(s.rows - len(s.gained) for step in steps for s in step.shares if s.replied and s.rows)
    parts = [(tokenizer.decode(gained[:-1]), tokenizer.decode(gained[-1:])) for gained in gains]
    look = f"background-color:{m.tint(m.VIOLET, 0.25)};border-bottom:2px solid {m.VIOLET}"
    spans = [m.span(m.span(guessed, style=look), own) if guessed else own for guessed, own in parts]
    tokens = sum(map(len, gains))
    note = (
        f"{m.plural(tokens, 'token')} in {m.plural(len(gains), 'step')}, with {tokens - len(gains)} guessed "
        f"rightly (marked) and {m.plural(wrong, 'row')} wasted."
    )
    text = "".join(f"[{guessed}]" * bool(guessed) + own for guessed, own in parts)
    return View(
        m.root(m.div(*spans, style="white-space:pre-wrap;max-width:680px"), m.quiet(note)), f"{text}\n{note}"
    )


def latency_curve(points: Mapping[str, tuple[float, float]]) -> View:
    """Joins points, each of which is a pair: tokens a second in all, and seconds between a user's tokens."""
    right, top = (1.15 * max(point[axis] for point in points.values()) for axis in (0, 1))
    lines = [
        f"{n}: {rate:,.0f} tokens a second, {1e3 * wait:.1f} ms a token" for n, (rate, wait) in points.items()
    ]

    def shapes(width: int) -> Iterator[str]:
        at = [(50 + (width - 70) * rate / right, 210 - 186 * wait / top) for rate, wait in points.values()]
        yield m.label(2, 12, "latency: ms between a user's tokens", 'text-anchor="start"')
        yield m.label(width / 2 + 15, 246, "throughput: tokens a second, all users together")
        for tick in ticks(0, 1e3 * top):
            y = 210 - 0.186 * tick / top
            yield f'<path d="M50 {y:.1f}H{width - 20}" stroke="{m.tint(m.GREY, 0.3)}"/>'
            yield m.label(44, y + 4, f"{tick:g}", m.END)
        yield from (m.label(50 + (width - 70) * tick / right, 227, f"{tick:,g}") for tick in ticks(0, right))
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in at)
        yield f'<polyline points="{path}" fill="none" stroke="{m.BLUE}" stroke-width="2"/>'
        named: list[tuple[float, float]] = []
        for name, (x, y) in zip(points, at, strict=True):
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{m.BLUE}"/>'
            if all(abs(x - a) > 50 or abs(y - b) > 13 for a, b in named):  # Names must not overlap.
                named.append((x, y))
                yield m.label(x - 8, y - 6, name, m.END, m.BLUE)

    text = "\n".join(lines)
    chart = m.chart(shapes, 252, f"Latency against throughput. {'; '.join(lines)}.")
    return View(m.root(chart, m.folded("The figures", m.verbatim(text))), text)


def stream_chats(messages: Sequence[str], source: Iterable[Step], tokenizer: Tokenizer) -> list[Step]:
    """Draws each message with its reply, which grows as `source` yields steps. It returns those steps."""
    steps: list[Step] = []
    replies: list[list[int]] = [[] for _ in messages]
    states = ["has not arrived"] * len(messages)

    def view() -> View:
        box = f"flex:1 1 260px;padding:6px 10px;border-radius:8px;background-color:{m.tint(m.GREY, 0.12)}"
        cards, lines = [], []
        for number, (message, reply, state) in enumerate(zip(messages, replies, states, strict=True)):
            text = tokenizer.decode(reply)
            body = m.div(text, style="white-space:pre-wrap;overflow-wrap:anywhere;font-size:13px")
            cards.append(
                m.div(m.div(message, style=m.BOLD), body, m.quiet(f"Request {number} {state}"), style=box)
            )
            lines.append(f"> {message}\n{text}\n(Request {number} {state})")
        return View(
            m.root(m.row(*cards, gap=8, align="stretch", style="max-width:860px")), "\n\n".join(lines)
        )

    with growing(view, 0.05) as redraw, interruptible("The chats were interrupted."):
        for step in source:
            steps.append(step)
            for share in step.shares:
                replies[share.request] += share.gained
                states[share.request] = (
                    "is done" if share.is_done else "writes" if share.gained else _doing(share)
                )
            for number, reason in step.refused:
                states[number] = f"is refused: {reason}"
            for number in step.cancelled:
                states[number] = "is cancelled"
            redraw()
    return steps
