"""A Pygments lexer for TVMScript: Python, with the words that carry a program's structure set apart."""

from collections.abc import Iterator

from pygments.lexer import inherit
from pygments.lexers.python import PythonLexer
from pygments.token import Name, Token, _TokenType

Block = Token.Name.Builtin.Block
Axis = Token.Name.Builtin.Axis
Parallel = Token.Name.Builtin.Loop.Parallel
Vectorized = Token.Name.Builtin.Loop.Vectorized
Unrolled = Token.Name.Builtin.Loop.Unrolled
Call = Token.Name.Builtin.Call
Type = Token.Keyword.Type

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
