"""Highlighted code: TVMScript, with the lines that a finding names marked, and a GPU kernel's source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup
from pygments.lexer import inherit
from pygments.lexers import get_lexer_by_name
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Token, _TokenType

from course_utils.render import markup as m
from course_utils.render.view import View
from course_utils.report import ScriptPicture

Block = Token.Name.Builtin.Block
Axis = Token.Name.Builtin.Axis
Parallel = Token.Name.Builtin.Loop.Parallel
Vectorized = Token.Name.Builtin.Loop.Vectorized
Unrolled = Token.Name.Builtin.Loop.Unrolled
Call = Token.Name.Builtin.Call
Type = Token.Keyword.Type

#: These words carry a program's structure, so the lexer sets them apart from the rest of the Python.
_RULES = {
    r"T\.(?:sblock|init)|R\.(?:dataflow|output)": Block,
    r"T\.axis\.\w+|T\.(?:reads|writes|where)": Axis,
    r"T\.(?:parallel|thread_binding)": Parallel,
    r"T\.vectorized": Vectorized,
    r"T\.unroll": Unrolled,
    r"[RT]\.call_\w+": Call,
    r"T\.(?:Buffer|handle|bool|(?:u?int|b?float)\d+\w*)|R\.(?:Tensor|Tuple|Shape|Object|Prim)": Type,
    r"R(?:\.\w+)+|sch\.\w+": Call,
    r"[TI](?:\.\w+)+": Name.Builtin,
}


class TVMScriptLexer(PythonLexer):
    name = "TVMScript"
    aliases = ["tvmscript"]
    filenames = []
    mimetypes = []

    tokens = {
        "root": [
            (r"@[\w.]+", Name.Decorator),
            (r"<lambda>\w*", Name.Function),
            *((rf"(?<![\w.])(?:{pattern})\b", token) for pattern, token in _RULES.items()),
            inherit,
        ]
    }


def tokens(line: str) -> Iterator[tuple[_TokenType, str]]:
    for _, token, text in _LEXER.get_tokens_unprocessed(line):
        yield token, text


_LEXER = TVMScriptLexer()


#: The first entry that holds a token wins.
_LOOKS = {
    Block: ("b", m.ink(m.BLUE) + m.BOLD),
    Axis: ("a", m.ink(m.TEAL)),
    Parallel: ("p", f"{m.ink(m.GREEN)}{m.BOLD}background:{m.tint(m.GREEN)}"),
    Vectorized: ("v", f"{m.ink(m.PINK)}{m.BOLD}background:{m.tint(m.PINK)}"),
    Unrolled: ("u", f"{m.ink(m.AMBER)}{m.BOLD}background:{m.tint(m.AMBER)}"),
    Call: ("r", m.ink(m.BLUE) + m.BOLD),
    Type: ("t", m.ink(m.TEAL)),
    Keyword: ("k", m.ink(m.VIOLET) + m.BOLD),
    Operator.Word: ("k", m.ink(m.VIOLET) + m.BOLD),
    Name.Function: ("f", m.BOLD),
    Name.Class: ("f", m.BOLD),
    Name.Decorator: ("d", m.ink(m.VIOLET)),
    Name.Builtin: ("i", m.ink(m.BLUE)),
    String: ("s", m.ink(m.GREEN)),
    Number: ("n", m.ink(m.AMBER)),
    Comment: ("c", "opacity:.7;font-style:italic"),
}

#: Classes keep long listings small. Where the tag is stripped, the code stays, without its colours.
STYLE = Markup(
    "<style>"
    + "".join(f".lc-{name}{{{look}}}" for name, look in dict(_LOOKS.values()).items())
    + ".lc-l{padding:0 8px 0 calc(8px + 6ch);text-indent:-6ch;min-height:1.55em}"
    + "".join(
        f".lc-l{n}{{padding-left:calc(8px + {n + 6}ch);text-indent:-{n + 6}ch}}" for n in range(8, 41, 8)
    )
    + "</style>"
)

_NOISE = re.compile(r'\s*(# from tvm|# Metadata omitted|# with T\.sblock\("root"\)|T\.func_attr\(\{\}\))')
_LONG = 70  #: A module of more lines than this has its PrimFuncs folded.


def readable(script: str) -> str:
    """`script` without what the printer adds to every program."""
    script = re.sub(r"\bT\.int64\((-?\d+)\)", r"\1", script)
    script = re.sub(r"(?<![\w.])\d{17,}\.0\b", lambda number: f"{float(number[0]):.8g}", script)
    script = re.sub(r'metadata\["[\w.]*Const\w*"\]\[(\d+)\]', r"constants[\1]", script)
    script = re.sub(r', "tirx\.noalias": True|"tirx\.noalias": True(, )?', "", script)
    script = re.sub(r", (preserve_unit_iters=True|disable_predication=False)", "", script)
    return "\n".join(line for line in script.splitlines() if not _NOISE.match(line)).strip("\n")


def _class(token: _TokenType) -> str:
    return next((name for kind, (name, _) in _LOOKS.items() if token in kind), "")


def highlight(text: str, changed: Sequence[range] = (), hue: str = m.AMBER) -> Markup:
    """One line of code. Tokens that begin in a range of `changed` are underlined and tinted."""
    pieces, start = [], 0
    for token, word in tokens(text):
        pieces.append((any(start in part for part in changed), _class(token), word))
        start += len(word)
    runs = []
    for marked, run in groupby(pieces, key=lambda piece: piece[0]):
        words = []
        for name, same in groupby(run, key=lambda piece: piece[1]):
            word = "".join(piece[2] for piece in same)
            words.append(m.tag("span", word, class_=f"lc-{name}") if name else word)
        look = f"background-color:{m.tint(hue, 0.22)};border-bottom:2px solid {hue}"
        runs.append(m.span(*words, style=look) if marked else m.join(words))
    return m.join(runs)


def line(text: str, sign: str = "", hue: str = "", changed: Sequence[range] = ()) -> Markup:
    """A line of a listing. When it wraps, the rest hangs to the right of its indentation."""
    hang = min((len(text) - len(text.lstrip()) + 4) // 8 * 8, 40)
    gutter = m.span(sign, style=m.BOLD + m.ink(hue)) if hue else sign
    look = f"background-color:{m.tint(hue, 0.11)}" if hue else ""
    return m.tag(
        "div", gutter, highlight(text, changed, hue or m.AMBER), style=look, class_=f"lc-l lc-l{hang}"
    )


def listing(*lines: Markup) -> Markup:
    """The box around lines. On a phone it scrolls sideways, since narrower code is unreadable."""
    inner = m.div(*lines, style="white-space:pre-wrap;min-width:600px")
    look = f"{m.MONO}font-size:12.5px;line-height:1.55;padding:8px 0;border-radius:6px;{m.border()}"
    return m.div(inner, style=f"{look}{m.SCROLL}background-color:{m.tint(m.GREY, 0.05)}")


def code_view(script: str, mark: Sequence[str] = (), fold: bool = True) -> View:
    texts = script.splitlines()
    marked = [any(word in text for word in mark) for text in texts]
    signs = [("▸ " if hit else "  ") if mark else "" for hit in marked]
    lines = [line(text, sign, m.AMBER * ("▸" in sign)) for text, sign in zip(texts, signs, strict=True)]
    if fold and len(texts) > _LONG and "@R.function" in script:
        lines = _fold_kernels(texts, lines, marked)
    text = "\n".join(sign + text for sign, text in zip(signs, texts, strict=True))
    return View(m.root(STYLE, listing(*lines)), text)


def _fold_kernels(texts: list[str], lines: list[Markup], marked: list[bool]) -> list[Markup]:
    starts = [n for n, text in enumerate(texts) if text.startswith("    @")]
    result = lines[: starts[0]] if starts else lines
    for start, end in zip(starts, [*starts[1:], len(texts)], strict=False):
        name = re.search(r"def ([^(]+)", "\n".join(texts[start:end]))
        if "prim_func" not in texts[start] or not name:
            result += lines[start:end]
            continue
        label = m.join([highlight(f"def {name[1]}(...)"), m.quiet(f"  PrimFunc, {end - start - 1} lines")])
        summary = m.tag("summary", label, style="cursor:pointer;display:list-item;padding-left:22px")
        opened = "" if any(marked[start:end]) else None
        result.append(m.tag("details", summary, *lines[start:end], style="margin:0", open=opened))
    return result


def script_view(picture: ScriptPicture) -> View:
    width = len(str(max(picture.lines, default=0)))
    html, texts = [], []
    for number, text in picture.lines.items():
        is_marked = number in picture.marked
        sign = f"{'▸' if is_marked else ' '} {number:>{width}}  "
        html.append(line(text, sign, m.RED * is_marked))
        texts.append(sign + text)
    return View(m.root(STYLE, listing(*html)), "\n".join(texts))


#: Each language's title and Pygments lexer. Metal is a dialect of C++.
_LANGUAGES = {"wgsl": ("WGSL", "wgsl"), "cuda": ("CUDA", "cuda"), "metal": ("Metal", "cpp")}
#: What the lesson is about is marked alike in all three: a thread's number, shared memory and barriers.
_MARKED = {
    **dict.fromkeys(("blockIdx", "threadIdx"), Parallel),
    **dict.fromkeys(("workgroup", "__shared__", "threadgroup"), Vectorized),
    **dict.fromkeys(("workgroupBarrier", "__syncthreads", "threadgroup_barrier"), Unrolled),
}
_BANNER = re.compile(r"//\s*(Function:|-{5})")


@dataclass(frozen=True, repr=False)
class Sources:
    wgsl: str
    cuda: str
    metal: str

    def __repr__(self) -> str:
        return "\n\n".join(
            f"// {title}\n{_trimmed(getattr(self, key))}" for key, (title, _) in _LANGUAGES.items()
        )

    def _repr_html_(self) -> str:
        columns = (
            m.div(
                m.div(title, style=m.BOLD),
                _listing(getattr(self, key), name),
                style="flex:1 1 600px;min-width:0",
            )
            for key, (title, name) in _LANGUAGES.items()
        )
        return str(m.root(STYLE, m.row(*columns, gap=10)))


def _trimmed(text: str) -> str:
    """Removes TVM's banners, blank lines, and the headers before CUDA's first kernel."""
    start = re.search(r'^extern "C" __global__[^;{]*\{', text, re.MULTILINE)
    lines = text[start.start() if start else 0 :].splitlines()
    return "\n".join(line for line in lines if line.strip() and not _BANNER.match(line))


def _listing(text: str, language: str) -> Markup:
    lines: list[list[object]] = [[]]
    for token, word in get_lexer_by_name(language).get_tokens(_trimmed(text)):
        for number, part in enumerate(word.split("\n")):
            lines += [[]] * (number > 0)
            lines[-1].append(_styled(_MARKED.get(part, token), part))
    return listing(*(m.tag("div", *parts, class_="lc-l") for parts in lines[:-1]))


def _styled(token: _TokenType, word: str) -> object:
    name = "" if token is Name or not word.strip() else _class(token)
    return m.tag("span", word, class_=f"lc-{name}") if name else word
