"""The ladder of a network's versions, and a search's progress."""

from collections.abc import Mapping, Sequence

from course_utils.render import markup as m
from course_utils.render.charts import bar, duration
from course_utils.render.view import View

Rung = tuple[str, int]  #: A name, and a number of threads.
_APART = "display:flex;justify-content:space-between;gap:12px"


def _label(rung: Rung) -> str:
    return rung[0] if rung[1] == 1 else f"{rung[0]}, {rung[1]} threads"


def ladder_view(steps: Mapping[Rung, float], peers: Mapping[Rung, float], batch: int, newest: Rung) -> View:
    """Bars of images a second, so that faster is longer. Each peer is held against the newest step."""
    fastest, title = min(*steps.values(), *peers.values()), f"Images a second, in batches of {batch}"
    rows, lines = [], [title]

    def add(rung: Rung, seconds: float, hue: str, remark: str, style: str = "") -> None:
        share, rate = fastest / seconds, f"{batch / seconds:,.0f}"
        about = duration(seconds) + (remark and f", {remark}")
        figures = m.span(m.quiet(about), " ", m.span(rate, style=m.BOLD), style="text-align:right")
        head = m.div(m.span(_label(rung), style=style), figures, style=_APART)
        rows.append(m.div(head, bar(share, hue), style="margin:5px 0"))
        lines.append(f"{_label(rung):<30} {'#' * max(1, round(24 * share)):<24} {rate:>8}  {about}")

    previous = None
    for rung, seconds in steps.items():
        # More threads are held against one thread, and one thread against the step before.
        remark = (
            f"{previous / seconds:.2f}× {'the step before' if rung[1] == 1 else 'one thread'}"
            if previous
            else ""
        )
        add(rung, seconds, m.GREEN if rung == newest else m.BLUE, remark, m.BOLD if rung == newest else "")
        previous = seconds if rung[1] == 1 else previous
    rows.append(m.div(style=f"margin:10px 0 6px;{m.border('top')}"))
    for rung, seconds in peers.items():
        add(rung, seconds, m.GREY, f"yours is {seconds / steps[newest]:.2f}× this" * (rung[1] == newest[1]))
    return View(m.root(m.div(m.div(title, style=m.BOLD), *rows, style="max-width:640px")), "\n".join(lines))


def search_view(times: Sequence[float], total: int) -> View:
    """A progress bar made of the trials so far: a faster one is taller, and each new best is green."""
    best = min(times)
    text = (
        f"{len(times)} of at most {total} trials. Fastest: {duration(best)}. Slowest: {duration(max(times))}."
    )
    columns = []
    for number, seconds in enumerate(times):
        hue = m.GREEN if seconds == min(times[: number + 1]) else m.BLUE
        look = (
            f"flex:0 0 {1 / total:.3%};height:{best / seconds:.1%};border-radius:2px;background-color:{hue}"
        )
        columns.append(
            m.div(
                style=f"{look};box-sizing:border-box;border:1px solid transparent;background-clip:padding-box"
            )
        )
    look = f"display:flex;align-items:flex-end;height:64px;background-color:{m.tint(m.GREY, 0.12)}"
    legend = m.quiet("One column a trial. Taller is faster, and green is the best so far.")
    alt = f"The trials in order. The fastest is trial {list(times).index(best) + 1}."
    return View(
        m.root(m.div(text, m.div(*columns, style=look, alt=alt), legend, style="max-width:640px")), text
    )
