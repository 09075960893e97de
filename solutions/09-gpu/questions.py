"""The kinds of quiz question on 09-gpu. Each key comes from the simulator."""

from functools import cache
from itertools import combinations
from math import gcd
from textwrap import indent

import tvm
from tvm import s_tir, te
from tvm.script import tirx as T

from course_utils import gpu
from course_utils.authoring import Draw, ask, question, which
from course_utils.simulation import Launch

_BARRIER = 'T.tvm_storage_sync("shared")'


@cache
def _launch(lines: str, wide: int, high: int = 1, **buffers: tuple[int, ...]) -> Launch:
    """Runs these lines in one thread block, in which `t` is `threadIdx.x` and `i` is `threadIdx.y`."""
    parameters = ", ".join(f"{name}: T.Buffer({shape}, 'float32')" for name, shape in buffers.items())
    source = f"""@T.prim_func(s_tir=True)
def main({parameters}):
    for _ in T.thread_binding(1, thread="blockIdx.x"):
        for i in T.thread_binding({high}, thread="threadIdx.y"):
            for t in T.thread_binding({wide}, thread="threadIdx.x"):
"""
    kernel = tvm.script.from_source(source + indent(lines, " " * 16), {"T": T})
    (launch,) = gpu.simulate(kernel, record=True, device=gpu.Device(shared_bytes=2**15)).kernels
    return launch


@question
def sectors(draw: Draw):
    wide, step, first = draw.pick([4, 8, 16]), draw.pick([2, 3, 4, 5, 6]), draw.pick(range(3, 16))
    high, read = 64 // wide, f"{step} * t + {first}"
    slips = {
        "The threads skip elements, and those between are moved with their sectors.": f"t + {first}",
        "The reads start inside a sector, which can cost one more for each row.": f"{step} * t",
        "A sector holds eight float32 values, and not four.": f"2 * ({read})",
    }
    # Each index gets a buffer of its own, so that one launch counts them all.
    reads = dict(zip("xabc", [read, *slips.values()], strict=True))
    line = "y[i, t] = " + " + ".join(f"{name}[i, {index}]" for name, index in reads.items())
    launch = _launch(line, wide, high, **dict.fromkeys(reads, (high, 240)), y=(high, wide))
    x, *others = (launch.buffer(name).reads for name in reads)
    wrong = {cause: flow.sectors // flow.requests for cause, flow in zip(slips, others, strict=True)} | {
        "That is one row of threads, and a warp is 32 threads.": x.sectors // high,
        "That is the whole thread block, which is two warps.": x.sectors,
        "A sector is moved once, however many of the warp's threads need it.": x.elements // x.requests,
    }
    text = (
        f"A thread block is {wide} threads wide (`t` is `threadIdx.x`) and {high} high (`i` is "
        f"`threadIdx.y`). Each thread reads `x[i, {read}]` from global memory. `x` is float32 with rows of "
        "240, and starts where a 32-byte sector does. How many sectors does this read move for the first "
        "warp?"
    )
    return ask(text, x.sectors // x.requests, wrong)


@question
def bank_passes(draw: Draw):
    share, column = draw.pick([2, 4]), draw.pick(range(24))
    lengths = [draw.pick(n for n in range(30, 100) if n % (2 * unit) == unit) for unit in (4, 8, 16, 32)]
    # The tiles are flat here, since TVM would cut a matrix down to the one column that is used.
    index, tiles = f"[t // {share}, {column}]", {f"tile{n}": n for n in lengths}
    elements = [f"{name}[t // {share} * {n} + {column}]" for name, n in tiles.items()]
    lines = [f"{name} = T.alloc_shared(({32 // share * n},), 'float32')" for name, n in tiles.items()]
    lines += [f"if t % {share} == 0:", *(f"    {one} = 1.0" for one in elements), _BARRIER]
    launch = _launch("\n".join([*lines, "y[t] = " + " + ".join(elements)]), 32, y=(32,))
    passes = {f"rows of {n}": launch.buffer(name).reads.worst_conflict for name, n in tiles.items()}
    wanted, rows = draw.pick(passes.values()), 32 // share
    text = (
        "`tile` is a float32 matrix in shared memory, which has 32 banks. Each thread `t` of a warp, from 0 "
        f"to 31, reads `tile{index}`. With which length of row does the read take exactly {wanted} "
        f"pass{'es' * (wanted > 1)}?"
    )
    causes = {
        f"rows of {n}": f"That takes {{}}. Each row starts {n % 32} banks on from the last, so the {rows} "
        f"different elements that are read lie in {min(32 // gcd(n, 32), rows)} of the banks."
        for n in lengths
    }
    return which(text, wanted, passes, causes)


@question
def racing_threads(draw: Draw):
    (ahead, shift), step, period = draw.picks(range(1, 16), 2), draw.pick([3, 5]), draw.pick(range(3, 8))
    lines = [
        's = T.alloc_shared((16,), "float32")',
        f"s[(t + {ahead}) % 16] = x[t]",
        _BARRIER,
        f"s[t] = s[({step} * t + {shift}) % 16] + w[t % {period}]",
        _BARRIER,
        "y[t] = s[t]",
    ]
    code = "\n".join(lines)
    touches = _launch(code, 16, x=(16,), w=(8,), y=(16,)).touches
    uses = [(t, e, one) for one in touches for t, e in zip(one.threads, one.elements, strict=True)]
    races, ordered, harmless = {}, {}, {}
    for (t, element, one), (u, other_element, other) in combinations(uses, 2):
        if t != u and (one.buffer, element) == (other.buffer, other_element):
            pair, place = f"threads {min(t, u)} and {max(t, u)}", f"`{one.buffer}[{element}]`"
            if one.phase != other.phase:
                ordered[pair] = f"Both touch {place}, but a barrier lies between the two."
            elif one.writes or other.writes:
                races[pair] = place
            else:
                harmless[pair] = f"Both read {place}, but neither writes it."
    safe = [[(why, pair) for pair, why in some.items() if pair not in races] for some in (ordered, harmless)]
    text = (
        "One thread block of 16 threads runs this kernel, in which `t` is `threadIdx.x`. `x`, `w` and `y` "
        f"lie in global memory.\n\n```\n{code}\n```\n\nWhich two threads race with each other?"
    )
    return ask(text, draw.pick(races), dict([*draw.picks(safe[0], 2), draw.pick(safe[1])]))


def _staging(threads: int) -> list[str]:
    return [
        f'group, thread = sch.split(sch.get_loops("y")[0], factors=[None, {threads}])',
        'sch.bind(group, "blockIdx.x")',
        'sch.bind(thread, "threadIdx.x")',
        'copy = sch.cache_read("y", 0, "shared")',
        "sch.compute_at(copy, thread)",
        f"turn, copier = sch.split(sch.get_loops(copy)[-1], factors=[None, {threads}])",
        'sch.bind(copier, "threadIdx.x")',
    ]


@cache
def _reads(outputs: int, window: int, threads: int, steps: int | None = None) -> int:
    x = te.placeholder((outputs + window - 1,), name="x")
    y = te.compute((outputs,), lambda i: sum(x[i + d] for d in range(window)), name="y")
    sch = s_tir.Schedule(te.create_prim_func([x, y]))
    exec("\n".join(_staging(threads)[:steps]), {"sch": sch})
    return gpu.simulate(sch).global_reads


@question
def staged_reads(draw: Draw):
    outputs, window, threads = draw.pick([128, 192, 256]), draw.pick(range(3, 11)), draw.pick([32, 64])
    slips = {
        "A thread block also needs its tile's border.": (outputs, 1, threads),
        "Each thread block fetches a border of its own.": (outputs, window, outputs),
        f"The last thread reads {window - 1} elements past its own, not fewer.": (
            outputs,
            window - 1,
            threads,
        ),
        f"The last thread reads only {window - 1} elements past its own.": (outputs, window + 1, threads),
        "The windows reach out only to one side, so there is one border.": (outputs, 2 * window - 1, threads),
        "That is the count with no copy. The windows now read shared memory.": (outputs, window, threads, 3),
    }
    code = "\n".join(_staging(threads))
    text = (
        f"The block `y` has {outputs} outputs, and `y[i]` is the sum of the {window} elements from `x[i]` to "
        f"`x[i + {window - 1}]`. `x` has {outputs + window - 1} elements.\n\n```\n{code}\n```\n\n"
        "How many reads of global memory do all the threads of this kernel make together?"
    )
    wrong = {cause: _reads(*sizes) for cause, sizes in slips.items()}
    return ask(text, _reads(outputs, window, threads), wrong)
