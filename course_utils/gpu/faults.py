"""Puts what the simulator observed into words."""

import numpy as np

from course_utils.gpu.memory import Fault
from course_utils.gpu.places import Places
from course_utils.gpu.plan import Planned
from course_utils.ir.device_code import For, Load, Memory, Store, While, within
from course_utils.report import Finding
from course_utils.simulation import Hazard, ThreadEvent, Triple

_BARRIER = '`T.tvm_storage_sync("shared")`'


def index_of(element: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """An element outside the buffer overflows the first axis."""
    inner = []
    for size in shape[:0:-1]:
        element, rest = divmod(element, max(size, 1))
        inner.append(rest)
    return (element, *inner[::-1])


def element_name(buffer: str, element: int, shape: tuple[int, ...]) -> str:
    return f"`{buffer}[{', '.join(map(str, index_of(element, shape)))}]`"


def hazard(fault: Fault, code: str, launch: Planned) -> Hazard:
    if (memory := fault.memory) is None:
        return Hazard(code, launch.code.name, "", "shared", 0, (), fault.first, fault.second)
    place = (fault.element, index_of(fault.element, fault.shape))
    return Hazard(code, launch.code.name, memory.name, memory.scope, *place, fault.first, fault.second)


def not_written(name: str, shape: tuple[int, ...], written: np.ndarray) -> Finding:
    first = element_name(name, int(np.argmin(written)), shape)
    return Finding(
        "output-not-written",
        f"No thread writes {first}. Of {written.size:,} elements, {(~written).sum():,} are left unwritten.",
        advice="Launch enough blocks to cover the output, rounding up, and check each thread's index.",
    )


def describe(fault: Fault, launch: Planned, places: Places) -> Finding:
    first, second = fault.first, fault.second or fault.first
    where = places.of_lines(first.line, second.line)
    is_by_hand = bool(where)
    one, other = _who(first, launch), _who(second, launch)
    if fault.memory is None:
        return Finding(
            fault.code,
            f"A barrier{'' if first.line else ' that TVM inserted'} stands under a condition that {one} "
            f"meets and {other} does not. A barrier waits for every thread of the block, so on a GPU this "
            "hangs or goes wrong.",
            where,
            "Move the barrier out of the `if`, or of the loop whose length differs. Guard only the work."
            if first.line
            else "Give all threads the same loops around their use of shared memory. Guard only the work.",
        )
    name = fault.memory.name
    where = where or places.of_buffer(name, "Bind", "ComputeAt", "ReverseComputeAt")
    if launch.function != "main":
        where = ", ".join(filter(None, [where, f"in `{launch.function}`"]))
    element = element_name(name, fault.element, fault.shape)
    if fault.code == "same-value":
        return Finding(
            fault.code,
            f"{fault.writers} threads write the same value to {element}, among them {one} and {other}.",
            where,
            "One thread is enough for each element: spread the work over all the thread axes in use.",
        )
    if fault.code == "race":
        between = (
            "with no barrier between them" if first.block == second.block else "and blocks run in any order"
        )
        return Finding(
            fault.code,
            f"Two threads race for {element} in {fault.memory.scope} memory: {one} {_does(first)} it and "
            f"{other} {_does(second)} it, {between}.",
            where,
            _race_advice(fault, first, second, is_by_hand),
        )
    seen = f"{one[0].upper()}{one[1:]} {_does(first)} {element}, " + (
        f"but `{name}` has shape {fault.shape}."
        if fault.code == "out-of-bounds"
        else "which nobody has written."
    )
    if is_by_hand and _lacks_border(fault, launch, fault.memory):
        return Finding(
            "missing-border",
            f"The tile in `{name}` lacks its border, which the threads at the block's edge need. {seen}",
            where,
            "Make the buffer larger than the block by the window's reach, and copy those extra elements too.",
        )
    if fault.code == "out-of-bounds" and places.is_a_schedule:
        advice = "Split by factors that divide. TVM drops an uneven split's guard after a sum across threads."
        return Finding(fault.code, seen, where, advice)
    return Finding(fault.code, seen, where, _stray_advice(fault, fault.memory))


def _numbered(place: Triple, sizes: Triple) -> str:
    used = place[: 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1]
    return str(used[0] if len(used) == 1 else used)


def _who(event: ThreadEvent, launch: Planned) -> str:
    block = f" of block {_numbered(event.block, launch.grid)}" if launch.grid != (1, 1, 1) else ""
    return f"thread {_numbered(event.thread, launch.block)}{block}"


def _does(event: ThreadEvent) -> str:
    return "writes" if event.writes else "reads"


def _race_advice(fault: Fault, first: ThreadEvent, second: ThreadEvent, is_by_hand: bool) -> str:
    if first.block != second.block:
        return "No barrier reaches across blocks. Give each block its own elements, or use a second kernel."
    if not is_by_hand:
        return "Each element must belong to one thread. Look at which of this block's loops are bound."
    if fault.writers > 1:
        return (
            f"{fault.writers} threads write this element, and no barrier can take them in turn. Give "
            "each thread an element of its own, and combine those after a barrier."
        )
    if first.line == second.line:
        return (
            "One statement both reads another thread's element and writes its own. Read into a local "
            f"variable, then wait at {_BARRIER}, then write."
        )
    return f"Put {_BARRIER} between the two. In a loop, that includes the way from one turn to the next."


def _stray_advice(fault: Fault, memory: Memory) -> str:
    if fault.code == "out-of-bounds":
        return "Check the index, and the size of the buffer. Threads past the end of the data need an `if`."
    return {
        "local": "Local memory starts with no value, and a thread sees only its own. Write it first.",
        "shared": "Shared memory starts with no value. Check that the threads fill all that is read.",
        "global": "Global memory starts with no value, not with zeros. Write it before adding to it.",
    }[memory.scope]


def _lacks_border(fault: Fault, launch: Planned, memory: Memory) -> bool:
    """A copy of global memory is read as a window, and only threads at the block's edge miss."""
    body = launch.code.body
    stores = [store for store in within(body, Store) if store.memory is memory]
    sources = {load.memory for store in stores for load in within(store.value, Load)}
    is_a_copy = bool(sources) and memory not in sources
    reads = [load for load in within(body, Load) if load.memory is memory]
    in_loops = within((*within(body, For), *within(body, While)), Load)
    is_a_window = len(reads) > 1 or any(load.memory is memory for load in in_loops)
    if memory.scope != "shared" or fault.first.writes or not is_a_copy or not is_a_window:
        return False
    at_edge = np.zeros(len(fault.threads), bool)
    for along, size in zip(
        np.unravel_index(fault.threads, launch.block[::-1]), launch.block[::-1], strict=True
    ):
        at_edge |= np.minimum(along, size - 1 - along) < size // 4
    return bool(at_edge.all())
