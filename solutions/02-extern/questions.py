"""The kinds of quiz question on 02-extern. Each key comes from running the lines that a student reads."""

from itertools import product

import numpy as np
import torch
import tvm

from course_utils.authoring import Draw, ask, crossed, question, which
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
    ("t.numpy()", "{p} += {n}", "`.numpy()` makes a copy, so writing to `{p}` leaves `t` as it was."),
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
    slips = {write[2].format(p=p): {p: _WRITES[-1 if write in _WRITES[:3] else 0]} for p, _, write in writes}
    text = f"Which number does the TVM tensor `t` hold after these lines?\n\n```\n{lines()}\n```"
    return ask(text, *crossed(draw, held, slips))


@question
def destination(draw: Draw):
    x, leftover, a, b = draw.picks(range(2, 10), 4)
    rebinds, keeps = " `out = ...` only rebinds the name.", " Adding in place keeps the leftover."
    missed = [
        (f"out = x * {a}", rebinds),
        (f"out = torch.mul(x, {a})", rebinds),
        (f"out.add_(x * {a})", keeps),
    ]
    lost = [
        (f"out = out + {b}", f" `out + {b}` is a new tensor, and not the destination."),
        (f"out.add({b})", " `add` makes a new tensor, and leaves `out` as it was."),
        (f"return out + {b}", " What an extern returns is ignored."),
    ]
    first = draw.pick([f"out.copy_(x * {a})", f"out[...] = x * {a}", f"torch.mul(x, {a}, out=out)"])
    second = draw.pick([f"out += {b}", f"out.add_({b})", f"out[...] = out + {b}"])
    causes = {
        f"`{one}; {two}`": "The caller finds {}." + why + more
        for (one, why), (two, more) in product(
            [(first, ""), draw.pick(missed)], [(second, ""), draw.pick(lost)]
        )
    }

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
    return which(text, a * x + b, {choice: found(choice.strip("`")) for choice in causes}, causes)


#: Each line, and why it allocates what it does.
_LINES = {
    "torch.matmul(a.T, b.T, out=out)": "`.T` is a view, and `out=` writes in place",
    "torch.mul(a, b, out=out); out += c": "both `out=` and `+=` write in place",
    "out.add_(a.T); out.add_(b)": "`.T` is a view, and `add_` writes in place",
    "out += a * b": "`a * b` is the one temporary",
    "torch.add(a @ b, c.T, out=out)": "`a @ b` is the one temporary, since `.T` is a view",
    "out.copy_(torch.matmul(a.T, b))": "the product is the one temporary, since `.T` is a view",
    "out[...] = a * b + c": "the product and the sum are temporaries",
    "torch.matmul(a + b, b + c, out=out)": "the two sums are temporaries",
    "out += a * b; out += b @ c.T": "the two products are temporaries",
    "out += a * b + b * c": "the two products and their sum are temporaries",
    "torch.add(a * b + c, a @ c, out=out)": "the two products and the inner sum are temporaries",
}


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
    causes = {f"`{line}`": f"That allocates {{}} MB: {why}." for line, why in _LINES.items()}
    return which(text, wanted, outcomes, causes)
