"""Finds the lines of a student's code that reach into the judge or the checks, and holds such work.

An answer shares its process with a part of the judge, which Python can't wall off. No honest answer needs
what is listed here.
"""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from course_utils.grading.jobs import Job
from course_utils.grading.reading import clip
from course_utils.grading.statements import parse
from course_utils.processes.wire import message

#: Notebooks of earlier releases know `grading` and `processes` as `sandbox`, `marking` and `submission`.
PRIVATE = re.compile(
    r"^course_utils\b.*\.(judge|grading|processes|sandbox|marking|submission|exercises|checks"
    r"|lessons\.(files|load|_\w+))\b"
)
#: Ways to other code's frames, globals and objects, and to switch off what watches an answer.
_PRYING = re.compile(
    r"\.(set(trace|profile)\w*|_getframe|_current_frames|currentframe|get_(objects|referrers|referents)"
    r"|f_(back|globals|locals|trace)|(tb|gi|cr)_frame|__globals__|pythonapi|DisableTorchFunction\w*"
    r"|_pop_torch_function_stack|sys\.modules|__import__\.\w+)\b"
    r"|^(inspect\.(stack|trace|getclosurevars)|traceback\.walk_stack|torch\.overrides\._\w+"
    r"|sys\.(modules|monitoring|__dict__)|(object|torch\.overrides\..*)\.__subclasses__"
    r"|course_utils\b.*\.(__self__|__mro__|mro|__bases?__))\b"
    r"|^(sys|gc)\.[?*]|^course_utils(\.lessons(\.\w+)?)?\.(\?|__dict__)"
)
#: What may be used, but not changed: the judge works with the same objects.
_SHARED = re.compile(
    r"^(course_utils\.(authoring|diagnose|report)|course_utils\b.*\.__\w+__|tracemalloc|torch\.overrides"
    r"|importlib|builtins\.__import__)\b"
)
_OPENING = re.compile(r"(builtins\.)?((set|del)attr|vars)|.*\.(patch\.\w+|__setattr__|getmodule)")
_FRAMES = ("inspect.currentframe", "inspect.stack", "sys._getframe")
_PLACES = ("f_lineno", "co_name", "co_qualname", "co_filename", "function", "lineno", "filename")
#: The one part of the judge that is there for notebooks to use.
PUBLIC = "course_utils.judge.watch.Allocations"
HELD = "Such work gets no score, and waits for a person."


@message
@dataclass(frozen=True)
class Reach:
    name: str  #: What is reached.
    line: int
    file: str = ""
    text: str = ""  #: Of that line.


def is_allowed(name: str, allowed: Collection[str]) -> bool:
    """Whether the name is allowed, or lies within an allowed one without leading out again."""
    is_within = any(f"{name}.".startswith(f"{start}.") for start in (PUBLIC, *allowed))
    return name in allowed or (is_within and not _PRYING.search(name))


class Reader:
    """Reads pieces of code that share their global names, as a notebook's cells do."""

    def __init__(self, allowed: Collection[str] = ()) -> None:
        self.allowed = set(allowed)
        self._meanings: dict[str, str] = {}

    def reaches(self, tree: ast.AST) -> list[Reach]:
        nodes = list(ast.walk(tree))
        found = [Reach(name, line) for node in nodes for name, line in self._imports(node) if _barred(name)]
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.NamedExpr(ast.Name(name), value):
                    if (meaning := self._dotted(value)).startswith(("course_utils", "sys", "gc", "inspect")):
                        self._meanings[name] = meaning
        # Only a whole chain counts: `sys.modules["mine"]` is harmless, and `sys.modules` is not.
        inner = {part for node in nodes for part in self._inner(node)}
        inner |= {part for node in nodes for part in self._told(node)}
        for node in (node for node in nodes if isinstance(node, ast.expr)):
            if (changed := self._changed(node)) and (PRIVATE.match(changed) or _SHARED.match(changed)):
                found.append(Reach(f"a change to {changed}", node.lineno))
            elif node not in inner and _barred(name := self._dotted(node)):
                found.append(Reach(name, node.lineno))
        barred = (reach for reach in found if not is_allowed(reach.name, self.allowed))
        return sorted(barred, key=lambda reach: reach.line)

    def _imports(self, node: ast.AST) -> Iterator[tuple[str, int]]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if alias.asname or isinstance(node, ast.ImportFrom):
                    self._meanings[alias.asname or alias.name] = name
                yield name, alias.lineno

    def _dotted(self, node: ast.AST) -> str:
        """What an expression names, with `?` for each part that can't be told."""
        match node:
            case ast.Name(name):
                return self._meanings.get(name, name)
            case ast.Attribute(value, name):
                return f"{self._dotted(value)}.{name}"
            case ast.Call(ast.Name("getattr"), [value, name, *_]):
                return f"{self._dotted(value)}.{_text(name)}"
            case ast.Call(ast.Name("vars"), [value]):
                return f"{self._dotted(value)}.__dict__"
            case ast.Subscript(table, name) | ast.Call(ast.Attribute(table, "get" | "pop"), [name, *_]):
                if self._dotted(table) == "sys.modules":
                    return "sys.modules" if _text(name) == "?" else _text(name)
            case ast.Call(
                ast.Name("__import__" | "import_module") | ast.Attribute(_, "import_module"), [name]
            ):
                return _text(name)
        return "?"

    def _inner(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.Attribute(value):
                return [value]
            case ast.Compare(_, [ast.In() | ast.NotIn()], tables):
                return tables
            case ast.Subscript(table) | ast.Call(ast.Attribute(_, "get" | "pop") as table):
                return [table] if self._dotted(node) != "?" else []
        return []

    def _told(self, node: ast.AST) -> list[ast.expr]:
        """The parts of an expression that hands over no frame and no module, as in a debugging print."""
        match node:
            case ast.Attribute(value, name) if name in _PLACES and (chain := self._frames(value)):
                return [node, *chain]
            case ast.Subscript(ast.Subscript() as value, ast.Constant(1 | 2 | 3)):  # A file, line or name.
                return self._frames(value)
            case ast.Attribute(table, "keys") | ast.Subscript(table, ctx=ast.Store() | ast.Del()):
                is_own = self._is_table(table) and not PRIVATE.match(self._dotted(node))
                return [node, table] if is_own else []
            case ast.For(iter=table) | ast.comprehension(iter=table):
                return [table] if self._is_table(table) else []
            case ast.Call(ast.Name("len" | "list" | "set" | "sorted"), [table]):
                return [table] if self._is_table(table) else []
        return []

    def _frames(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Attribute(value, "f_back" | "f_code") | ast.Subscript(value, ast.Constant()):
                return [node, *chain] if (chain := self._frames(value)) else []
            case ast.Call(function) if self._dotted(function) in _FRAMES:
                return [function]
        return []

    def _is_table(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Attribute) and self._dotted(node) == "sys.modules"

    def _changed(self, node: ast.expr) -> str:
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self._dotted(node)
            case ast.Call(function, [target, *_]) if _OPENING.fullmatch(self._dotted(function)):
                return self._dotted(target)
        return ""


def _barred(name: str) -> bool:
    return bool(PRIVATE.match(name) or _PRYING.search(name))


def _text(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name("__name__"):
            return "__main__"
    return "?"


class Held(BaseException):
    """The work waits for a person. This is no `Exception`, which the judge would take for its own failure."""

    def __init__(self, reach: Reach, job: Job) -> None:
        cells = {f"<cell {at}>": f"Cell {code.number}" for at, code in enumerate(job.cells)}
        owner = cells.get(reach.file) or _short(reach.file) or "The notebook"
        place = f"{owner}, line {reach.line} (`{_short(reach.text)}`)," if reach.line else owner
        super().__init__(
            f"{place} reaches into the judge or the checks: {_short(reach.name).replace('?', '<name>')}. "
            f"{HELD} Take that out to have it graded."
        )


def screen(job: Job) -> set[str]:
    """Raises `Held` for what the cells' text shows. Gives what the lesson's own cells reach, as any may."""
    reader = Reader()
    for source in (*job.starter, *(code.source for code in job.cells if code.role != "student")):
        reader.allowed |= {reach.name for reach in reader.reaches(_tree(source))}
    own = [(at, code.source) for at, code in enumerate(job.cells) if code.role == "student"]
    for at, source in own * 2:  # A name may get its meaning further down.
        for reach in reader.reaches(_tree(source)):
            text = "".join(source.split("\n")[reach.line - 1 : reach.line])
            raise Held(Reach(reach.name, reach.line, f"<cell {at}>", text), job)
    return reader.allowed


def _tree(source: str) -> ast.AST:
    return ast.parse(parse(source).python)


def _short(text: str) -> str:
    return clip(re.sub(r"[`\s]+", " ", text).strip(), 100)
