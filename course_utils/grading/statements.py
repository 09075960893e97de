"""Reads a code cell, without running it, into top-level statements and the names that each one needs."""

import ast
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)
#: Statements that hold others, and run each at most once.
BLOCKS = (ast.If, ast.Try, ast.TryStar, ast.With, ast.AsyncWith, ast.Match)
_CONDITIONAL = (ast.If, ast.Try, ast.TryStar, ast.Match, ast.While)
#: The calls that tell how a check went.
_ASKING = {"solved", "check", "assess"}
_RUNNING_FILES = {"exec", "run_path"}
#: Calls and attributes by which a statement changes what another finds, with no name to show it.
_OPAQUE = {*_RUNNING_FILES, "globals", "setattr", "reload", "chdir", "environ", "write_text", "write"}
#: The notebook's process does what these magics ask: see `shell.py`.
FOLLOWED = frozenset({"run", "writefile", "file", "cd", "env", "set_env"})
#: These only show something or set up the display, so nothing is lost without them.
_FOR_THE_EYE = frozenset(
    {
        *("matplotlib", "config", "load_ext", "reload_ext", "xmode", "precision", "pprint"),
        *("pinfo", "pinfo2", "psource", "pdoc", "who", "whos", "history", "pwd", "ls", "cat", "lsmagic"),
        *("html", "HTML", "markdown", "latex", "svg", "javascript", "js"),
    }
)
# These run their code in the notebook's namespace, so the code stays.
_TRANSPARENT = re.compile(
    r"\A(\s*)%%(?:time|capture|prun)\b.*|^([ \t]*(?:[\w, ]+= *)?)%(?:time|prun)[ \t]+(?!-)", re.MULTILINE
)


@dataclass(frozen=True)
class Effects:
    """What calling a statement's functions may do."""

    binds: frozenset[str] = frozenset()  #: By `global`.
    changes: frozenset[str] = frozenset()
    opaque: bool = False


@dataclass(frozen=True)
class Statement:
    index: int
    line: int
    binds: frozenset[str]
    uses: frozenset[str]  #: Names that it reads as it runs.
    uses_later: frozenset[str]  #: Global names that its functions read when they are called.
    stores: frozenset[str]  #: As in `name[key] = ...`.
    touches: frozenset[str]  #: Names whose values it may change: by a method, or as in `change(name)`.
    strings: frozenset[str]
    registers: bool
    defines: bool  #: A function, a class or an import.
    light: bool  #: It defines or registers, or assigns without calling anything.
    checks: str  #: The exercise, if this is a call of `check`.
    checked: str = ""  #: The name of the function that this call is given.
    asks: bool = False  #: It may depend on how a check went.
    conditional: bool = False  #: It may leave a name that it binds as it was.
    is_block: bool = False  #: One of `BLOCKS`.
    opaque: bool = False  #: It may change what any later code does: as `%run`, or `sys.path.append`.
    runs_file: bool = False
    passed_over: tuple[int, ...] = ()  #: The lines of the magics and shell commands that do nothing here.
    effects: Effects = Effects()


@dataclass(frozen=True)
class Parsed:
    python: str = ""
    statements: tuple[Statement, ...] = ()
    error: str = ""


def defines(source: str, name: str) -> bool:
    """Whether a cell defines this name. It goes by the text alone, so a syntax error does not matter."""
    return bool(re.search(rf"^(?:(?:def|class) +{name}\b|{name} *=)", source, re.MULTILINE))


@lru_cache(maxsize=512)
def parse(source: str) -> Parsed:
    with warnings.catch_warnings(action="ignore"):
        try:
            try:
                python, tree = source, ast.parse(source)
            except SyntaxError:
                python = _as_python(source)
                tree = ast.parse(python)
            return Parsed(python, tuple(read_statement(*entry) for entry in enumerate(tree.body)))
        except SyntaxError as error:
            return Parsed(error=f"a syntax error in its line {error.lineno or 1} ({error.msg})")
        except (ValueError, RecursionError, MemoryError):
            return Parsed(error="code that Python can't read, or that is nested too deeply")


def read_statement(index: int, node: ast.stmt) -> Statement:
    # Python's table refuses these outside a function, and IPython does not. They change no name.
    table = symtable.symtable(re.sub(r"\b(?:await|async) ", "", ast.unparse(node)), "<cell>", "exec")
    symbols, running = table.get_symbols(), list(_running(node))
    calls = [part for part in running if isinstance(part, ast.Call)]
    registers = any("register" in _last_name(function) for function in _called(running))
    own_call = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    parts = list(ast.walk(node))
    used_magics = [(call.lineno, _magic_of(call)) for call in calls]
    later = frozenset(symbol.get_name() for symbol in _inner_globals(table))
    assigned_later = frozenset(symbol.get_name() for symbol in _inner_globals(table) if symbol.is_assigned())
    every_call = {_last_name(part.func) for part in parts if isinstance(part, ast.Call)}
    checks = _checked(own_call) if own_call else ""
    updated = [part.target for part in running if isinstance(part, ast.AugAssign)]
    defines = isinstance(node, _DEFINITIONS)
    return Statement(
        index,
        node.lineno,
        binds=frozenset(s.get_name() for s in symbols if s.is_assigned() or s.is_imported()),
        uses=frozenset(s.get_name() for s in symbols if s.is_referenced()) | _roots(updated),
        uses_later=later,
        stores=_stored(running),
        touches=_touched(running) | _roots(own_call.args if own_call else ()),
        strings=frozenset(
            part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)
        ),
        registers=registers,
        defines=defines,
        light=defines or registers or (isinstance(node, ast.Assign | ast.AnnAssign) and not calls),
        checks=checks,
        checked="".join(getattr(given, "id", "") for given in own_call.args[1:2])
        if own_call and checks
        else "",
        asks=bool(every_call & _ASKING),
        conditional=isinstance(node, _CONDITIONAL),
        is_block=isinstance(node, BLOCKS),
        opaque=_is_opaque(running),
        runs_file=any(magic == "run" for _, magic in used_magics) or bool(every_call & _RUNNING_FILES),
        passed_over=tuple(line for line, magic in used_magics if _is_passed_over(magic)),
        effects=Effects(
            assigned_later,
            (_stored(parts) | _touched(parts)) & later,
            _is_opaque(parts) or any("register" in _last_name(function) for function in _called(parts)),
        ),
    )


def _called(parts: list[ast.AST]) -> Iterator[ast.expr]:
    for part in parts:
        yield from [part.func] if isinstance(part, ast.Call) else getattr(part, "decorator_list", ())


def _stored(parts: list[ast.AST]) -> frozenset[str]:
    places = (part for part in parts if isinstance(part, ast.Subscript | ast.Attribute))
    return _roots(place for place in places if not isinstance(place.ctx, ast.Load))


def _touched(parts: list[ast.AST]) -> frozenset[str]:
    functions = (part.func for part in parts if isinstance(part, ast.Call))
    return _roots(function for function in functions if isinstance(function, ast.Attribute))


def _is_opaque(parts: list[ast.AST]) -> bool:
    for part in parts:
        match part:
            case ast.alias("*") | ast.Attribute(ast.Name("sys"), "path" | "modules"):
                return True
            case ast.Attribute(attr=name) | ast.Call(ast.Name(name)) if name in _OPAQUE:
                return True
            case ast.Call() if _magic_of(part) in FOLLOWED:
                return True
    return False


def _running(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that are not in the body of a function."""
    yield node
    for child in node.decorator_list if isinstance(node, _FUNCTIONS) else ast.iter_child_nodes(node):
        yield from _running(child)


def _inner_globals(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for child in table.get_children():
        yield from (symbol for symbol in child.get_symbols() if symbol.is_global())
        yield from _inner_globals(child)


def _roots(nodes: Iterable[ast.AST]) -> frozenset[str]:
    names = set()
    for node in nodes:
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        if isinstance(node, ast.Name):
            names.add(node.id)
    return frozenset(names)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", None) or ""


def _checked(call: ast.Call) -> str:
    first = call.args[0] if call.args else None
    return str(first.value) if _last_name(call.func) == "check" and isinstance(first, ast.Constant) else ""


def _as_python(source: str) -> str:
    """Turns IPython's own syntax into Python, with each line where it was."""
    from IPython.core.inputtransformer2 import TransformerManager

    plain, count = source, 1
    while count:  # One may stand under another.
        plain, count = _TRANSPARENT.subn(lambda match: match[1] or match[2] or "", plain)
    # IPython drops leading blank lines, and the messages' line numbers would be off.
    blank = "\n" * plain[: len(plain) - len(plain.lstrip())].count("\n")
    try:
        return blank + TransformerManager().transform_cell(textwrap.dedent(plain))
    except Exception:  # Its tokenizer fails in many ways on broken code; Python's own message is better.
        return plain


def _magic_of(call: ast.Call) -> str:
    """The name of the magic that this call stands for, "!" for a shell command, or ""."""
    match call:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), [first, *_]):
            if method in ("system", "getoutput"):
                return "!"
            if method.endswith("_magic") and isinstance(first, ast.Constant):
                return str(first.value)
    return ""


def _is_passed_over(magic: str) -> bool:
    """Whether it does something in a notebook, and nothing in grading."""
    return bool(magic) and magic not in FOLLOWED | _FOR_THE_EYE
