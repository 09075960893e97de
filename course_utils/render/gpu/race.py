"""A race as two threads on a timeline, in the two orders that it allows."""

from dataclasses import dataclass

from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.gpu.touches import element_name
from course_utils.render.view import View
from course_utils.simulation import Hazard, Launch, Simulation, ThreadEvent, Triple

_AROUND = 2  #: Accesses shown on each side of a racing one.


@dataclass(frozen=True, eq=False)
class _Access:
    writes: bool
    element: str


@dataclass(frozen=True)
class _Lane:
    """One thread's accesses to the buffer between two barriers."""

    name: str
    before: list[_Access]
    racing: _Access
    after: list[_Access]


def _flat(place: Triple, sizes: Triple) -> int:
    return place[0] + sizes[0] * (place[1] + sizes[1] * place[2])


def _lane(kernel: Launch, hazard: Hazard, event: ThreadEvent, name_block: bool) -> _Lane:
    block, thread = _flat(event.block, kernel.grid), _flat(event.thread, kernel.block)
    shape = kernel.buffer(hazard.buffer).shape
    before: list[_Access] = []
    after: list[_Access] = []
    for touch in kernel.touches:
        if touch.buffer == hazard.buffer and touch.phase == event.phase and touch.step != event.step:
            for element in touch.elements[(touch.blocks == block) & (touch.threads == thread)].tolist():
                access = _Access(touch.writes, element_name(hazard.buffer, element, shape))
                (before if touch.step < event.step else after).append(access)
    racing = _Access(event.writes, element_name(hazard.buffer, hazard.element, shape))
    name = f"thread {thread}" + f" of thread block {block}" * name_block
    return _Lane(name, before[-_AROUND:], racing, after[:_AROUND])


def _outcome(early: _Lane, late: _Lane) -> str:
    element = early.racing.element
    if early.racing.writes and late.racing.writes:
        return f"`{element}` is left with what {late.name} wrote."
    if early.racing.writes:
        return (
            f"Here {late.name} reads `{element}` after {early.name} has written it, and gets the new value."
        )
    return f"Here {early.name} reads `{element}` before {late.name} has written it, and gets the old value."


def _box(access: _Access, racing: bool) -> Markup:
    hue = m.RED if racing else m.GREY
    look = f"border:2px solid {hue if racing else 'transparent'};border-radius:5px;padding:1px 6px;"
    verb = m.div("writes" if access.writes else "reads", style=f"font-size:12px;{m.BOLD * racing}")
    return m.div(verb, m.mono(access.element), style=f"{look}background-color:{m.tint(hue, 0.16)}")


def _timeline(heading: str, lanes: tuple[_Lane, _Lane], early: _Lane, late: _Lane) -> Markup:
    order = [*early.before, early.racing, *late.before, late.racing, *early.after, *late.after]
    plain = "border:none;background:transparent;"
    look = f"{plain}padding:3px;text-align:center;white-space:nowrap;line-height:1.3;{m.border('bottom')}"
    rows = []
    for lane in lanes:
        own = [*lane.before, lane.racing, *lane.after]
        cells = (_box(access, access is lane.racing) if access in own else "" for access in order)
        name = m.tag("td", lane.name, style=f"{look}text-align:left;padding-right:12px")
        rows.append(m.tag("tr", name, *(m.tag("td", cell, style=look) for cell in cells), style=plain))
    table = m.tag("table", *rows, style="border-collapse:collapse;table-layout:auto;margin:0;font-size:13px")
    head = m.div(m.span(heading, style=m.BOLD), " ", m.quiet("time →"))
    return m.div(head, m.div(table, style=m.SCROLL), m.prose(_outcome(early, late)), style="margin:10px 0")


def race_view(run: Simulation) -> View:
    hazard = next((hazard for hazard in run.hazards if hazard.code == "race"), None)
    if hazard is None or hazard.second is None:
        text = "The simulator found no race." + "".join(f" {found.message}" for found in run.findings[:1])
        return View(m.root(m.prose(text)), text)
    kernel = next(kernel for kernel in run.kernels if kernel.name == hazard.kernel)
    apart = hazard.first.block != hazard.second.block
    events = sorted((hazard.first, hazard.second), key=lambda event: (event.block[::-1], event.thread[::-1]))
    lanes = (_lane(kernel, hazard, events[0], apart), _lane(kernel, hazard, events[1], apart))
    one, other = sorted(lanes, key=lambda lane: not lane.racing.writes)
    title = f"A race on `{one.racing.element}`, in {hazard.scope} memory"
    why = (
        "No barrier can hold two thread blocks"
        if apart
        else "No barrier stands between the outlined accesses"
    )
    why += ", so a GPU may take them in either order."
    where = next((found.where for found in run.findings if found.code == "race"), "")
    where = where and f"Where: {where}"
    html = m.root(
        m.div(m.prose(title), style=m.BOLD),
        m.div(m.prose(where), style="margin:2px 0") if where else None,
        m.div(why),
        _timeline("The first order", lanes, one, other),
        _timeline("The second order", lanes, other, one),
    )
    return View(
        html, "\n".join([title, f"{why} {where}".strip(), _outcome(one, other), _outcome(other, one)])
    )
