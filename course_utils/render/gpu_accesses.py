"""Pictures of a simulated kernel's accesses: its threads over a buffer, one warp's access, and a race."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.view import View
from course_utils.simulation import (
    BANK_BYTES,
    BANKS,
    SECTOR_BYTES,
    WARP,
    Hazard,
    Launch,
    Simulation,
    ThreadEvent,
    Touch,
    Traffic,
    Triple,
    extents,
)


def accesses(run: Simulation, buffer: str, *directions: bool) -> tuple[Launch, list[Touch]]:
    """The first launch that touches `buffer` in the first of `directions` that occurs. True is writing."""
    if not any(kernel.touches for kernel in run.kernels):
        if run.findings and not run.outputs:
            raise ValueError(
                f"The program did not run, so there is nothing to draw. {run.findings[0].message}"
            )
        raise ValueError("This picture needs the accesses: call `gpu.simulate(..., record=True)`.")
    for writes in directions:
        for kernel in run.kernels:
            found = [
                t for t in kernel.touches if t.buffer == buffer and t.writes == writes and t.threads.size
            ]
            if found:
                return kernel, found
    verb = "touches" if len(directions) > 1 else "writes" if directions[0] else "reads"
    names = dict.fromkeys(touch.buffer for kernel in run.kernels for touch in kernel.touches)
    raise ValueError(f"No thread {verb} `{buffer}`. The buffers are: {', '.join(names)}.")


def element_name(buffer: str, element: int, shape: tuple[int, ...]) -> str:
    """Names an element, as in `x[2, 5]`. One outside the buffer keeps its flat number."""
    index = np.unravel_index(element, shape) if 0 <= element < np.prod(shape) else (element,)
    return f"{buffer}[{', '.join(map(str, index))}]"


_HUES = (m.BLUE, m.GREEN, m.VIOLET, m.PINK, m.TEAL)
_MOST_CELLS = 2048
_COMMON = m.tint(m.AMBER, 0.45)


def _fill(kernel: Launch, block: int, thread: int) -> str:
    # A step of 2 for each row of the grid keeps a block's colour from all four of its neighbours.
    down, across = divmod(block, kernel.grid[0])
    return m.tint(_HUES[(across + 2 * down) % len(_HUES)], 0.2 if thread // WARP % 2 else 0.4)


def _line(label: object, cells: list[Markup]) -> Markup:
    return m.div(m.span(label, style="flex:none;width:30px;opacity:0.6"), *cells, style="display:flex")


def _reaches(
    buffer: str, shape: tuple[int, ...], verb: str, elements: np.ndarray, blocks: np.ndarray
) -> Iterator[str]:
    """Says in words what the colours of the first thread blocks show."""
    for block in np.unique(blocks)[:4]:
        own = np.unique(elements[blocks == block])
        first, last = (element_name(buffer, int(element), shape) for element in own[[0, -1]])
        yield f"Thread block {block} {verb} {m.plural(len(own), 'element')}, from {first} to {last}."


def threads_view(run: Simulation, buffer: str, writes: bool | None = None) -> View:
    kernel, touches = accesses(run, buffer, *((True, False) if writes is None else (writes,)))
    shape, verb = kernel.buffer(buffer).shape, "writes" if touches[0].writes else "reads"
    if (size := prod(shape)) > _MOST_CELLS:
        raise ValueError(f"`{buffer}` has {size:,} elements, and this picture has room for {_MOST_CELLS:,}.")
    columns = [(touch.elements, touch.blocks, touch.threads) for touch in touches]
    elements, blocks, threads = np.concatenate(columns, axis=1)
    total = kernel.blocks * kernel.threads
    idle = np.setdiff1d(np.arange(total), blocks * kernel.threads + threads)
    inside = (elements >= 0) & (elements < size)
    elements, blocks, threads = elements[inside], blocks[inside], threads[inside]
    touched, first = np.unique(elements, return_index=True)
    block, thread, common = np.full(size, -1), np.full(size, -1), np.zeros(size, bool)
    block[touched], thread[touched] = blocks[first], threads[first]
    # Each block has a shared buffer of its own, so only global memory can be common to two.
    common[elements[blocks != block[elements]]] = touches[0].scope == "global"

    width = shape[-1] if len(shape) > 1 else WARP
    numbered = width <= WARP

    def cell(text: object, fill: str, more: str = "") -> Markup:
        return m.span(
            text, style=f"flex:none;width:{23 if numbered else 13}px;background-color:{fill};{more}"
        )

    def of_element(element: int) -> Markup:
        if block[element] < 0:
            return cell("·", m.tint(m.GREY, 0.12))
        if common[element]:
            return cell(thread[element] if numbered else "+", _COMMON, m.BOLD)
        return cell(thread[element] if numbered else "", _fill(kernel, block[element], thread[element]))

    starts = range(0, size, width)
    lines = [
        _line(row if len(shape) > 1 else start, [*map(of_element, range(start, min(start + width, size)))])
        for row, start in enumerate(starts)
    ]
    if numbered and 0 < len(idle) <= WARP:
        places = (divmod(number, kernel.threads) for number in idle)
        crossed = "text-decoration:line-through"
        lines.append(_line("idle", [cell(t, _fill(kernel, b, t), crossed) for b, t in places]))
    look = f"{m.MONO}font-size:10.5px;line-height:{19 if numbered else 13}px;text-align:center;margin:4px 0;"

    title = f"Which thread {verb} each element of `{buffer}` ({m.shape_text(shape)})"
    summary = f"{extents(kernel.grid)} thread block{'s' * (kernel.blocks > 1)} of {extents(kernel.block)}: "
    summary += m.plural(total, "thread") + f", with {len(idle):,} idle" * bool(len(idle)) + "."
    key = "A colour is a thread block" + ", and a number is a thread's place in it" * numbered + "."
    key += " Its warps are strong and pale in turn." * (kernel.threads > WARP)
    if common.any():
        summary += f" Several thread blocks touch {m.plural(int(common.sum()), 'element')}."
        key += " An element that several touch is amber and bold."
    head = m.div(m.prose(title), style=m.BOLD)
    alt = None if numbered else " ".join(_reaches(buffer, shape, verb, elements, blocks))
    html = m.root(head, m.div(summary), m.div(*lines, style=look + m.SCROLL, alt=alt), m.quiet(key))
    words = [f"{b}:{t}" if b >= 0 else "." for b, t in zip(block, thread, strict=True)]
    rows = (" ".join(words[start : start + width]) for start in starts)
    return View(html, "\n".join([f"{title}, as block:thread", summary, *rows]))


Wanted = dict[int, list[int]]  #: For each element, the threads that touch it.
_CELLS = f"{m.MONO}font-size:10.5px;line-height:19px;text-align:center;white-space:nowrap;"


def _cell(text: object, fill: str, width: int = 19) -> Markup:
    return m.span(text, style=f"flex:none;width:{width}px;margin:0 1px 1px 0;background-color:{fill}")


def _who(threads: list[int]) -> str:
    return f"{threads[0]}{'+' * (len(threads) > 1)}"


def _sectors(wanted: Wanted, buffer: Traffic) -> tuple[str, bool, Markup, str]:
    each = SECTOR_BYTES // buffer.itemsize
    sectors = sorted({element // each for element in wanted})
    boxes = []
    for sector in sectors:
        cells = (
            _cell(_who(wanted[element]), m.tint(m.BLUE, 0.4))
            if element in wanted
            else _cell("·", m.tint(m.AMBER, 0.2))
            for element in range(sector * each, (sector + 1) * each)
        )
        name = m.div(
            element_name(buffer.name, sector * each, buffer.shape), style="text-align:left;opacity:0.7"
        )
        boxes.append(m.div(name, m.div(*cells, style="display:flex")))
    used = len(wanted) / (len(sectors) * each)
    verdict = f"{m.plural(len(sectors), 'sector')}, {used:.0%} of the bytes used"
    key = "Each strip is a sector, named by its first element. A number is the thread that wants that element"
    key += ", and a dot is an element that moves for nothing." if used < 1 else "."
    return verdict, used == 1, m.row(*boxes, gap=6, style=f"{_CELLS}max-width:700px"), key


def _banks(wanted: Wanted, buffer: Traffic) -> tuple[str, bool, Markup, str]:
    words: dict[int, list[int]] = defaultdict(list)
    for element, threads in sorted(wanted.items()):
        words[element * buffer.itemsize // BANK_BYTES] += threads
    queues = [[threads for word, threads in words.items() if word % BANKS == bank] for bank in range(BANKS)]
    passes = max(map(len, queues))
    least = -(-len(words) // BANKS)  # A warp that reads vectors needs several passes at best.

    def line(label: str, cells: list[Markup]) -> Markup:
        name = m.span(label, style="flex:none;width:52px;text-align:left;opacity:0.7")
        return m.div(name, *cells, style="display:flex")

    lines = [line("bank", [_cell(bank, "transparent", 20) for bank in range(BANKS)])]
    for turn in range(passes):
        fill = m.tint(m.BLUE, 0.4) if turn < least else m.tint(m.AMBER, 0.5)
        cells = [
            _cell(_who(queue[turn]), fill, 20) if turn < len(queue) else _cell("", m.tint(m.GREY, 0.1), 20)
            for queue in queues
        ]
        lines.append(line(f"pass {turn + 1}", cells))
    verdict = f"{passes} pass{'es' * (passes > 1)}, {'a' if passes > least else 'no'} bank conflict"
    key = "A number is the thread that a bank serves in that pass."
    return verdict, passes == least, m.div(*lines, style=_CELLS + m.SCROLL), key


def warp_view(run: Simulation, buffer: str, writes: bool | None = None, title: str = "") -> View:
    kernel, (touch, *_) = accesses(run, buffer, *((False, True) if writes is None else (writes,)))
    chosen = (touch.blocks == touch.blocks[0]) & (touch.threads // WARP == touch.threads[0] // WARP)
    wanted: Wanted = defaultdict(list)
    for element, thread in zip(touch.elements[chosen].tolist(), touch.threads[chosen].tolist(), strict=True):
        wanted[element].append(thread)
    verdict, good, figure, key = (_sectors if touch.scope == "global" else _banks)(
        wanted, kernel.buffer(buffer)
    )
    if any(len(threads) > 1 for threads in wanted.values()):
        key += " A + stands for further threads that want the same element."
    subject = f"One warp {'writes' if touch.writes else 'reads'} `{buffer}` in {touch.scope} memory"
    subject = f"{title}. {subject}" if title else subject
    head = m.row(
        m.span(m.prose(subject), style=m.BOLD),
        m.chip(verdict, m.GREEN if good else m.AMBER),
        gap=8,
        align="center",
    )
    return View(m.root(head, figure, m.quiet(key), style="margin-bottom:14px"), f"{subject}: {verdict}.")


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
