"""Says which line of the learner's code a block or a buffer comes from, so that a finding can quote it."""

import linecache
from collections.abc import Mapping
from textwrap import dedent

import tvm
from tvm import tirx

from course_utils.ir.loops import Block, Kernel
from course_utils.ir.read_kernel import find_all, span_of

_KEY = "script line "


def script_lines(module: tvm.IRModule) -> dict[str, str]:
    """Entries for `Artefact.lines`. This reads source, so it belongs in the process that made the module."""
    found: dict[int, set[str]] = {}
    funcs = [func for func in module.functions.values() if isinstance(func, tirx.PrimFunc)]
    spans = [span_of(stmt) for func in funcs for stmt in find_all(func.body, tirx.Stmt) if stmt.span]
    for file, first, last in {(str(span.source_name.name), span.line, span.end_line) for span in spans}:
        for number in range(first, last + 1):
            found.setdefault(number, set()).add(linecache.getline(file, number).rstrip())
    # A kernel that was put together from two cells may have two lines of one number.
    texts = {number: text for number, (text, *others) in sorted(found.items()) if text and not others}
    return dict(
        zip((f"{_KEY}{n}" for n in texts), dedent("\n".join(texts.values())).split("\n"), strict=False)
    )


def script_of(lines: Mapping[str, str]) -> dict[int, str]:
    """Picks the lines of TVMScript out of an artefact's `lines`, by their numbers."""
    numbers = {key.removeprefix(_KEY): text for key, text in lines.items() if key.startswith(_KEY)}
    return {int(number): text for number, text in numbers.items() if number.isdecimal()}


def quoted_line(number: int, lines: Mapping[str, str]) -> str:
    """Quotes a line of TVMScript, as in "line 12: `y[t] = x[t]`"."""
    text = lines.get(f"{_KEY}{number}", "").strip()
    return f"line {number}" + f": `{text}`" * bool(text)


def stage_key(node: str, number: int) -> str:
    """The key in `Artefact.lines` of a kernel's `te.compute`, counted in the order of its blocks."""
    return f"{node}/{number}"


def block_place(kernel: Kernel, block: Block, node: str, lines: Mapping[str, str]) -> str:
    """`node` is the graph node that calls the kernel, if there is one."""
    number = next(i for i, placed in enumerate(kernel.blocks()) if placed.block is block)
    call = lines.get(node, "")
    if own := lines.get(stage_key(node, number)):
        caller = call.partition(":")[0]
        return own + (f" (called from {caller})" if caller and call != own else "")
    if block.line and not call:
        line, colon, text = quoted_line(block.line, lines).partition(":")
        return line + f", in block `{block.name}`" * bool(block.name) + colon + text
    is_one_of_many = block.name and (len(kernel.blocks()) > 1 or not call)
    return ", ".join(filter(None, [call, f"block `{block.name}`" if is_one_of_many else ""]))


def buffer_place(kernel: Kernel, buffer: str, node: str, lines: Mapping[str, str]) -> str:
    writers = [p.block for p in kernel.blocks() if p.block.stores(buffer)]
    return block_place(kernel, writers[-1], node, lines) if writers else lines.get(node, "")
