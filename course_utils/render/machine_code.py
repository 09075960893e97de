"""The busiest inner loop of x86 or Arm assembly, with each instruction's kind."""

import re
from collections import Counter
from collections.abc import Sequence

from markupsafe import Markup

from course_utils.render import code
from course_utils.render import markup as m
from course_utils.render.view import View

#: Each kind's sign and hue.
_KINDS = {
    "vector arithmetic": ("■■", m.GREEN),
    "vector load or store": ("□□", m.BLUE),
    "lane shuffling": ("⇄ ", m.RED),
    "scalar arithmetic": ("■ ", m.AMBER),
    "scalar load or store": ("□ ", m.AMBER),
    "other": ("  ", ""),
}
_X86_SHUFFLES = re.compile(
    r"v?p?(shuf|insr|extr|insert|extract|unpck|perm|gather|scatter|align|mov(lh|hl|[hl]p|s[hl]dup))"
)
_ARM_SHUFFLES = re.compile(r"(zip|uzp|trn|ext|ins|tbl|rev)\d*\b")
_LANE = re.compile(r"\[\d+\]")
_SHOWN = 36
_MOST = 400


def classify(instruction: str) -> str:
    name, _, operands = re.sub(r"\s+", " ", instruction).partition(" ")
    if re.search(r"%[xyz]mm", operands):
        moves = re.match(r"v?p?(mov|maskmov|broadcast)", name)
        if _X86_SHUFFLES.match(name):
            return "lane shuffling"
        if re.match(r"v?p?xor", name) and len(set(operands.split(", "))) == 1:
            return "other"  # The idiom for zero.
        if (
            "broadcast" not in name
            and re.search(r"(?<!p)s[sdh]$|mov[dq]$", name)
            and not re.match("v?p", name)
        ):
            return "scalar load or store" if moves else "scalar arithmetic"
        return "vector load or store" if moves else "vector arithmetic"
    if name.startswith("movi"):
        return "other"  # A constant, nearly always zero.
    moves = re.match(r"ld|st|f?mov|dup", name)
    if re.search(r"(?<![\w.%])[vqz]\d+\b", operands):
        if _ARM_SHUFFLES.match(name) or (moves and _LANE.search(operands) and not name.startswith("dup")):
            return "lane shuffling"
        return "vector load or store" if moves else "vector arithmetic"
    if re.match(r"[sdh]\d+\b", operands):
        return "scalar load or store" if moves else "scalar arithmetic"
    return "other"


def inner_loop(assembly: str) -> tuple[list[str], bool]:
    """The innermost loop with most arithmetic, and True; or, with no such loop, the busiest function."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops, functions = [], [0]
    for raw in assembly.splitlines():
        text = re.split(r"#(?=\s|#|$)|//|;", raw)[0].strip()
        if text.endswith(":"):
            label = text[:-1]
            labels[label] = len(instructions)
            functions += [len(instructions)] * (not re.match(r"\.?L|l", label))
        elif text and not text.startswith("."):
            instructions.append(text)
            target = text.split()[-1]
            if re.match(r"j|b(\.\w+)?\s|[ct]bn?z", text) and target in labels:
                loops.append((labels[target], len(instructions)))
    # A jump back over a return goes to shared error handling, and is no loop.
    spans = [(a, b) for a, b in loops if not any(text.startswith("ret") for text in instructions[a:b])]

    def work(span: tuple[int, int]) -> int:
        return sum("arithmetic" in classify(text) for text in instructions[slice(*span)])

    busy = [span for span in spans if work(span)]
    inner = [(a, b) for a, b in busy if not any(a <= c and d <= b and (a, b) != (c, d) for c, d in busy)]
    whole = list(zip(functions, [*functions[1:], len(instructions)], strict=True))
    return instructions[slice(*max(inner or whole, key=work))], bool(inner)


def _line(instruction: str) -> Markup:
    sign, hue = _KINDS[classify(instruction)]
    name, *operands = instruction.split()
    mark = m.tag("span", sign, class_=f"lc-g lc-{hue[1:]}")
    body = m.tag("span", f"{name:<15} ", class_=f"lc-{hue[1:]}") if hue else f"{name:<15} "
    return m.tag("div", mark, body, " ".join(operands), class_="lc-m" if hue else "lc-m lc-o")


def _style() -> Markup:
    hues = "".join(f".lc-{hue[1:]}{{{m.ink(hue)}{m.BOLD}}}" for _, hue in _KINDS.values() if hue)
    rules = ".lc-m{padding:0 8px}.lc-o{opacity:.65}.lc-g{display:inline-block;width:4ch}"
    return Markup(f"<style>{hues}{rules}</style>")


def _busiest(kinds: Sequence[str]) -> int:
    """Where the listing starts: a long loop opens with address sums that say little."""
    first = next((n for n, kind in enumerate(kinds) if "arithmetic" in kind), 0)
    return max(0, min(first - _SHOWN // 3, len(kinds) - _SHOWN))


def assembly_view(assembly: str, cpu: str) -> View:
    loop, is_loop = inner_loop(assembly)
    kinds = [classify(instruction) for instruction in loop]
    counts = Counter(kinds)
    what = (
        "The busiest inner loop"
        if is_loop
        else "No loop does vector or float arithmetic. The busiest function"
    )
    title = f"{what}, for {cpu}: {m.plural(len(loop), 'instruction')}"
    present = [(kind, *_KINDS[kind]) for kind in _KINDS if counts[kind]]
    chips = (m.chip(f"{sign.strip()} {counts[kind]} {kind}", hue or m.GREY) for kind, sign, hue in present)
    shares = (
        m.div(style=f"flex:{counts[k]};background-color:{hue or m.tint(m.GREY, 0.4)}")
        for k, _, hue in present
    )
    start = _busiest(kinds)
    shown = slice(start, start + _SHOWN)
    rest = None
    if len(loop) > _SHOWN:
        more = "all" if len(loop) <= _MOST else f"the first {_MOST}"
        label = f"Those were instructions {start + 1} to {start + _SHOWN}. Show {more}"
        rest = m.folded(label, code.listing(*map(_line, loop[:_MOST])))
    tally = ", ".join(f"{counts[kind]} {kind}" for kind, _, _ in present)
    html = m.root(
        _style(),
        m.div(title, style=m.BOLD),
        m.div(*shares, style="display:flex;gap:2px;height:8px;margin:6px 0;max-width:620px", alt=tally),
        m.row(*chips, gap=6, style="margin-bottom:8px"),
        code.listing(*map(_line, loop[shown])),
        rest,
    )
    lines = (
        f"  {' '.join(text.split()):<56} {kind}" for text, kind in zip(loop[shown], kinds[shown], strict=True)
    )
    return View(html, "\n".join([f"{title} ({tally})", *lines]))
