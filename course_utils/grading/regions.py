"""The parts of a cell between the solution markers."""

import re
from collections.abc import Callable

# Not spelled out, so that a search of what students get finds no marker.
BEGIN, END = (f"### {word} SOLUTION" for word in ("BEGIN", "END"))
#: The words that nbgrader acts on, wherever in a line they stand.
MARKER = re.compile(r"(BEGIN|END) SOLUTION")

_REGION = re.compile(rf"^([ \t]*){BEGIN}[ \t]*\n(.*?)^[ \t]*{END}[ \t]*$", re.MULTILINE | re.DOTALL)
# Formatters fold a function whose body is a lone `...` onto its first line, unless a comment stands between.
_WHOLE_BODY = re.compile(r"(^ *(?:def |\)).*:\n)( +)\.\.\.  (# your code.*)$(?!\n+\2\S)", re.MULTILINE)
_NEAR_MARKER = re.compile(r"^\s*#+\s*(begin|end)[\s_-]*solution", re.IGNORECASE)


def fault(source: str) -> str | None:
    """What is wrong with the cell's markers, if anything."""
    inside = False
    for line in source.splitlines():
        if not MARKER.search(line) and not _NEAR_MARKER.match(line):
            continue
        if line.strip() not in (BEGIN, END):
            return f"a marker is a line of exactly `{BEGIN}` or `{END}`, not `{line.strip()}`"
        if (line.strip() == BEGIN) == inside:
            return f"`{BEGIN}` comes twice with no `{END}`" if inside else f"`{END}` has no `{BEGIN}`"
        inside = not inside
    if inside:
        return f"`{BEGIN}` has no `{END}`"
    if not all(region.strip() for region in solutions(source)):
        return "there is nothing between the solution markers"
    return None


def solutions(source: str) -> list[str]:
    return [match[2] for match in _REGION.finditer(source)]


def replace(source: str, rewrite: Callable[[str], str]) -> str:
    """Put `rewrite(solution)` in place of each region, at the marker's indent."""
    return _REGION.sub(lambda match: match[1] + rewrite(match[2]), source)


def stubbed(source: str) -> str:
    """A code cell as the student gets it."""

    def stub(solution: str) -> str:
        count = sum(1 for line in solution.splitlines() if line.strip() and line.strip()[0] != "#")
        if stated := re.match(r"\s*# Full marks take about (\d+) line", solution):
            count = int(stated[1])
        return f"...  # your code: about {count} line{'' if count == 1 else 's'}"

    return _WHOLE_BODY.sub(r"\1\2\3\n\2...", replace(source, stub))


def unmarked(source: str) -> str:
    """A cell with its solution, as a person would have written it."""
    return _REGION.sub(lambda match: match[2].removesuffix("\n"), source)
