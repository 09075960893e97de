"""The TVMScript that a program was written in, by line, so that a finding can quote it."""

import linecache
from collections.abc import Mapping
from textwrap import dedent

import tvm
from tvm import tirx

from course_utils.ir.walk import find_all

_KEY = "script line "


def script_lines(module: tvm.IRModule) -> dict[str, str]:
    """Entries for `Artefact.lines`. This reads source, so it belongs in the process that made the module."""
    found: dict[int, set[str]] = {}
    funcs = [func for func in module.functions.values() if isinstance(func, tirx.PrimFunc)]
    spans = [stmt.span for func in funcs for stmt in find_all(func.body, tirx.Stmt) if stmt.span]
    for file, first, last in {(str(span.source_name.name), span.line, span.end_line) for span in spans}:
        for number in range(first, last + 1):
            found.setdefault(number, set()).add(linecache.getline(file, number).rstrip())
    # A kernel that was put together from two cells may have two lines of one number.
    texts = {number: text for number, (text, *others) in sorted(found.items()) if text and not others}
    return dict(
        zip((f"{_KEY}{n}" for n in texts), dedent("\n".join(texts.values())).split("\n"), strict=False)
    )


def script_of(lines: Mapping[str, str]) -> dict[int, str]:
    """Those entries, by their numbers."""
    numbers = {key.removeprefix(_KEY): text for key, text in lines.items() if key.startswith(_KEY)}
    return {int(number): text for number, text in numbers.items() if number.isdecimal()}


def quoted_line(number: int, lines: Mapping[str, str]) -> str:
    """As in "line 12: `y[t] = x[t]`"."""
    text = lines.get(f"{_KEY}{number}", "").strip()
    return f"line {number}" + f": `{text}`" * bool(text)
