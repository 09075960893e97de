"""The kinds of quiz question on 02-extern. Each key comes from running the lines that a student reads."""

import numpy as np
import torch
import tvm

from course_utils.authoring import Draw, ask, question, which
from course_utils.judge.watch import Allocations

_VIEW, _COPY = "torch.from_dlpack(t)", "torch.from_numpy(t.numpy())"
#: The two lines of a write through `p`, and what is so about them. The first three reach TVM's tensor.
_WRITES = [
    (_VIEW, "{p}.add_({n})", "`{p}` is a view, and `add_` works in place."),
    (_VIEW, "{p} += {n}", "`{p}` is a view, and `+=` works in place."),
    (_VIEW, "{p}[...] = {p} + {n}", "`{p}` is a view, and `[...] =` writes into it."),
    (_VIEW, "{p}.add({n})", "`{p}.add` returns a new tensor, and leaves `{p}` as it was."),
    (_VIEW, "{p} = {p} + {n}", "`{p} = ...` rebinds the name, and writes into nothing."),
    (_COPY, "{p}.add_({n})", "`.numpy()` makes a copy, so `{p}` is a view of that copy."),
    ("t.numpy()", "{p} += {n}", "`{p}` is a copy."),
]


@question
def shared_memory(draw: Draw):
    start, amounts = draw.integers(1, 10), draw.picks([10, 20, 40, 80], 4)
    writes = list(zip("abcd", amounts, draw.picks(_WRITES, 4), strict=True))

    def lines(**changed):
        chosen = [(p, n, changed.get(p, write)) for p, n, write in writes]
        made = (f"{p} = {source}; {line.format(p=p, n=n)}" for p, n, (source, line, _) in chosen)
        return "\n".join([f't = tvm.runtime.tensor(np.array([{start}], dtype="float32"))', *made])

    def held(**changed):
        exec(lines(**changed), names := {"np": np, "torch": torch, "tvm": tvm})
        return names["t"].numpy().item()

    # A reader who misjudges a line takes it for one that does the opposite.
    (one, a), (two, b) = (
        (write[2].format(p=p), {p: _WRITES[-1] if write in _WRITES[:3] else _WRITES[0]})
        for p, _, write in draw.picks(writes, 2)
    )
    text = f"Which number does the TVM tensor `t` hold after these lines?\n\n```\n{lines()}\n```"
    return ask(text, held(), {one: held(**a), two: held(**b), f"{one} {two}": held(**a, **b)})


@question
def destination(draw: Draw):
    x, leftover, a, b = draw.picks(range(2, 10), 4)
    firsts = [
        draw.pick([f"out.copy_(x * {a})", f"out[...] = x * {a}", f"torch.mul(x, {a}, out=out)"]),
        draw.pick([f"out = x * {a}", f"out = torch.mul(x, {a})", f"out.add_(torch.mul(x, {a}))"]),
    ]
    seconds = [
        draw.pick([f"out += {b}", f"out.add_({b})", f"out[...] = out + {b}"]),
        draw.pick([f"out = out + {b}", f"out.add({b})", f"return out + {b}"]),
    ]

    def found(body: str) -> float:
        tensors = [tvm.runtime.tensor(np.float32([value])) for value in (x, leftover)]
        exec(f"def extern(x, out): {body}", names := {"torch": torch})
        names["extern"](*map(torch.from_dlpack, tensors))
        return tensors[1].numpy().item()

    text = (
        f"Inside an extern, `x` is a PyTorch view of an input that holds {x}. `out` is a view of the "
        f"destination, in which {leftover} is left over. After which lines does the caller find {a * x + b} "
        "there?"
    )
    bodies = [f"{first}; {second}" for first in firsts for second in seconds]
    cause = "The caller finds {}. A new tensor never reaches it, and adding in place keeps the leftover."
    return which(text, a * x + b, {f"`{body}`": found(body) for body in bodies}, cause)


_LINES = [
    "torch.matmul(a.T, b.T, out=out)",
    "torch.mul(a, b, out=out); out += c",
    "out.add_(a.T); out.add_(b)",
    "out += a * b",
    "torch.add(a @ b, c.T, out=out)",
    "out.copy_(torch.matmul(a.T, b))",
    "out[...] = a * b + c",
    "torch.matmul(a + b, b + c, out=out)",
    "out += a * b; out += b @ c.T",
    "out += a * b + b * c",
    "torch.add(a * b + c, a @ c, out=out)",
]


@question
def temporaries(draw: Draw):
    size = draw.integers(2, 50)
    names = {name: torch.ones(128, 128) for name in ("a", "b", "c", "out")}

    def allocated(line: str) -> int:
        code = compile(line, "<choice>", "exec")
        with Allocations([tvm.runtime.from_dlpack(tensor) for tensor in names.values()]) as allocations:
            exec(code, {"torch": torch, **names})
        return size * allocations.bytes // names["out"].nbytes

    outcomes = {f"`{line}`": allocated(line) for line in draw.picks(_LINES, 4)}
    wanted = draw.pick(outcomes.values())
    text = (
        f"`a`, `b`, `c` and `out` are square PyTorch tensors of {size} MB each. "
        f"Which choice allocates exactly {wanted} MB of temporaries in all?"
    )
    cause = "That allocates {} MB. Each result that is not written in place is a tensor, and `.T` is a view."
    return which(text, wanted, outcomes, cause)
