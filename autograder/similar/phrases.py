"""Cuts an answer into short overlapping phrases that survive renaming, comments and reformatting."""

import ast
import copy
import keyword
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from course_utils.grading.statements import parse

Phrase = int  #: The hash of a run of tokens or words. A class has a million of them.

_TOKENS_IN_A_PHRASE, _WORDS_IN_A_PHRASE = 6, 4
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
# Python's own tokenizer gives up on the broken code that this has to read too.
_TOKEN = re.compile(
    r"""(?P<comment>\#.*|^[ \t]*[%!].*|\\\n)
    |(?P<string>[rbfRBF]{0,2}
        (?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?))
    |(?P<name>[^\W\d]\w*)|\d[\w.]*|\.\.\.|[-+*/%<>=!]=|//|\*\*|\S|\n""",
    re.VERBOSE | re.MULTILINE,
)
_INDENT = re.compile(r"[ \t]*")
# Chinese and Japanese have no spaces, so each character stands for a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")


@dataclass(frozen=True)
class Passage:
    """A statement, or a line of prose."""

    lines: range  #: Counted from 0.
    phrases: tuple[Phrase, ...]


def count(passages: Iterable[Passage]) -> Counter[Phrase]:
    return Counter(phrase for passage in passages for phrase in passage.phrases)


def of_prose(text: str) -> list[Passage]:
    lines = unicodedata.normalize("NFKC", text).casefold().split("\n")
    words = [word for line in lines for word in _WORD.findall(line)]
    passages, start = [], 0
    for number, line in enumerate(lines):
        end = start + len(_WORD.findall(line))
        runs = (words[at : at + _WORDS_IN_A_PHRASE] for at in range(start, end))
        phrases = tuple(hash(tuple(run)) for run in runs if len(run) == _WORDS_IN_A_PHRASE)
        passages.append(Passage(range(number, number + 1), phrases))
        start = end
    return passages


def of_code(source: str) -> list[Passage]:
    """Cuts code into passages. No phrase spans two statements, so moving one changes nothing."""
    if (tree := _tree(source)) is not None:
        _make_plain(tree)
        try:
            return [
                Passage(lines, _phrases(tokens))
                for lines, text in _statements(tree.body)
                for _, tokens in _logical_lines(text)
            ]
        except RecursionError:
            pass
    return [Passage(lines, _phrases(tokens)) for lines, tokens in _logical_lines(source)]


def top_level(source: str) -> list[str]:
    """Gives the text of each top-level statement, in the order of `parse`."""
    python = parse(source).python
    tree, lines = _tree(python), python.split("\n")
    return [
        "\n".join(lines[[*getattr(node, "decorator_list", ()), node][0].lineno - 1 : node.end_lineno])
        for node in (tree.body if tree else ())
    ]


def _tree(source: str) -> ast.Module | None:
    """Parses the source, with magics read as the grader reads them. Gives None on a syntax error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)  # Several times as quick as `parse`.
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            parsed = parse(source)
            return None if parsed.error else ast.parse(parsed.python)


def _make_plain(tree: ast.Module) -> None:
    """Undoes what can be added or reordered without understanding the code."""
    calls, parameters = [], {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.keywords:
            calls.append(node)
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            parameters[node.name] = [given.arg for given in (*node.args.args, *node.args.kwonlyargs)]
    for call in calls:
        # A helper's keywords are renamed with its parameters, so they are read as positions.
        own = parameters.get(getattr(call.func, "id", ""), [])
        call.args += [given.value for name in own for given in call.keywords if given.arg == name]
        others = (given for given in call.keywords if given.arg not in own)
        call.keywords = sorted(others, key=lambda given: given.arg or "")


def _statements(block: Iterable[ast.AST]) -> Iterator[tuple[range, str]]:
    """Yields each statement in Python's own format. A compound one gives its heading, then its body."""
    for node in block:
        blocks = [name for name in _BLOCKS if hasattr(node, name)]
        if isinstance(node, ast.AnnAssign):
            if node.value:
                yield _lines([node]), f"{ast.unparse(node.target)} = {ast.unparse(node.value)}"
        elif not blocks:
            yield _lines([node]), ast.unparse(node)
        elif isinstance(node, ast.stmt):
            heading = copy.copy(node)
            vars(heading).update({name: [] for name in blocks}, end_lineno=node.lineno)
            yield _lines(ast.walk(heading)), ast.unparse(heading)
        yield from _statements(child for name in blocks for child in getattr(node, name))


def _lines(nodes: Iterable[ast.AST]) -> range:
    ends = [line for node in nodes for end in ("lineno", "end_lineno") if (line := getattr(node, end, 0))]
    return range(min(ends) - 1, max(ends))


def _logical_lines(source: str) -> Iterator[tuple[range, list[str]]]:
    """Yields each statement's tokens. A variable is `$name`, and every string is `"`, as labels are free."""
    tokens: list[str] = []
    depth = first = line = start = 0
    for match in _TOKEN.finditer(source + "\n"):
        word = match[0]
        line += word.count("\n")
        if word == "\n" and (depth <= 0 or not _continues(source, start, match.end())):
            if _does_work(tokens):
                yield range(first, line), tokens
            tokens, depth, first, start = [], 0, line, match.end()
        elif match["string"]:
            tokens.append('"')
        elif match["name"] and not keyword.iskeyword(word) and tokens[-1:] != ["."]:
            tokens.append(f"${word}")
        elif word != "\n" and not match["comment"]:
            depth += (word in "([{") - (word in ")]}")
            if word in ")]}" and tokens[-1:] == [","]:
                tokens.pop()
            if word == "=" and depth > 0 and tokens[0] != "def":
                tokens[-1] = tokens[-1].removeprefix("$")  # A keyword argument.
            tokens.append(word)


def _continues(source: str, start: int, at: int) -> bool:
    """Says whether the line at `at` belongs to the statement at `start`, whose bracket may never close."""
    opening, following = (_INDENT.match(source, place) for place in (start, at))
    if not opening or not following or at >= len(source):
        return False
    return len(following[0]) > len(opening[0]) or source.startswith(tuple(")]}\n"), following.end())


def _does_work(tokens: list[str]) -> bool:
    idle = ('"', "...", "pass", "assert", "import", "from", "$print", "$get_ipython")
    return bool(tokens) and tokens[0] not in idle


def _phrases(tokens: list[str]) -> tuple[Phrase, ...]:
    """Variables are numbered anew in each phrase, which keeps `a[i, i]` apart from `a[i, j]`."""
    padded, phrases = ["\n", *tokens, "\n"], []
    for start in range(max(1, len(padded) - _TOKENS_IN_A_PHRASE + 1)):
        numbers: dict[str, int] = {}
        run = padded[start : start + _TOKENS_IN_A_PHRASE]
        numbered = [numbers.setdefault(t, len(numbers)) if t[:1] == "$" else t for t in run]
        phrases.append(hash(tuple(numbered)))
    return tuple(phrases)
