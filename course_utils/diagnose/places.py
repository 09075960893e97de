"""Says where in the learner's code a block or a buffer comes from."""

from collections.abc import Mapping

from course_utils.ir.loops import Block, Kernel
from course_utils.ir.read_script import quoted_line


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
    writers = [p.block for p in kernel.blocks() if any(access.buffer == buffer for access in p.block.writes)]
    return block_place(kernel, writers[-1], node, lines) if writers else lines.get(node, "")
