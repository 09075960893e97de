"""Runs code as IPython would: with `await` at the top level, and with the magics that an answer may need."""

import __future__

import ast
import asyncio
import copy
import glob
import importlib
import inspect
import io
import linecache
import os
import runpy
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from course_utils.grading.helper_files import scripts
from course_utils.grading.statements import BLOCKS, Statement, parse, read_statement

_CONSTANT = (ModuleType, FunctionType, type, int, float, str, tuple)
_PARTS = ("body", "handlers", "orelse", "finalbody", "cases")
_HOLDERS = (*BLOCKS, ast.ExceptHandler, ast.match_case)


def nothing(*_arguments: Any, **_options: Any) -> None:
    return None


class Shell:
    """What `get_ipython()` gives. Only the magics in `statements.FOLLOWED` act, and no `!command` does."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.user_ns = namespace
        self.wanted: list[str] | None = None  #: If set, only what makes these names is run.
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._loop: asyncio.AbstractEventLoop | None = None

    def __getattr__(self, name: str) -> Any:
        return nothing

    def read(self, file: str, source: str) -> list[ast.stmt]:
        # TVMScript and the judge's messages both look a function's source up here.
        linecache.cache[file] = (len(source), None, io.StringIO(f"{source}\n").readlines(), file)
        return ast.parse(source, file).body

    def execute(self, file: str, body: list[ast.stmt], namespace: dict[str, Any]) -> None:
        if self.wanted is not None:
            constants = [name for name, value in namespace.items() if isinstance(value, _CONSTANT)]
            body = salvaged(body, self.wanted, constants)
        code = compile(ast.Module(body, []), file, "exec", self._flags, True)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        # A kernel's loop is always running, which `create_task` and `gather` rely on.
        needs_loop = {"create_task", "ensure_future", "gather", "get_running_loop", "get_event_loop"}
        if code.co_flags & inspect.CO_COROUTINE:
            self._await(eval(code, namespace))
        elif needs_loop & {*code.co_names} and "run_until_complete" not in code.co_names:

            async def within_loop() -> None:
                exec(code, namespace)

            self._await(within_loop())
        else:
            exec(code, namespace)

    def _await(self, coroutine: Any) -> None:
        self._loop = self._loop or asyncio.new_event_loop()
        self._loop.run_until_complete(coroutine)

    def run_cell_magic(self, name: str, line: str, body: str) -> None:
        if name in ("writefile", "file"):
            *options, file = _words(line)
            Path(file).parent.mkdir(parents=True, exist_ok=True)  # A `!mkdir` above did nothing.
            with open(file, "a" if {"-a", "--append"} & {*options} else "w") as stream:
                stream.write(body)
            importlib.invalidate_caches()

    def run_line_magic(self, name: str, line: str) -> None:
        if name == "run":
            self._run(_words(line))
        elif name == "cd":
            # A folder of the student's own machine stands for the one that their files are in.
            with suppress(OSError, IndexError):
                os.chdir(_words(line)[-1])
        elif name in ("env", "set_env"):
            key, _, value = line.partition("=" if "=" in line else " ")
            if value:
                os.environ[key.strip()] = value.strip()

    def _run(self, words: list[str]) -> None:
        at = next((at for at, word in enumerate(words) if not word.startswith("-")), len(words))
        options, (file, *arguments) = "".join(words[:at]), words[at:]
        if "m" in options:
            return self.user_ns.update(_public(runpy.run_module(file, run_name="__main__")))
        path = Path(file if Path(file).is_file() or Path(file).suffix else f"{file}.py")
        if not path.is_file():  # It may be a path of the student's own machine.
            path = next(Path().rglob(glob.escape(path.name)), path)
        sources, is_python = scripts(path.name, path.read_text()), path.suffix not in (".ipynb", ".ipy")
        namespace = self.user_ns
        if is_python and "i" not in options:
            namespace = {"__name__": path.stem if "n" in options else "__main__"}
        namespace["__file__"] = str(path := path.resolve())
        before, sys.argv = sys.argv, [file, *arguments]
        sys.path.insert(0, str(path.parent))
        try:
            for number, source in enumerate(sources):
                label = str(path) if is_python else f"<{path.name} {number}>"
                python = source if is_python else parse(source).python or source
                with suppress(SystemExit):
                    self.execute(label, self.read(label, python), namespace)
        finally:
            sys.argv = before
            sys.path.remove(str(path.parent))
            self.user_ns.update(_public(namespace))


def _words(line: str) -> list[str]:
    """Splits a magic's line into words. A path from Windows has backslashes, which become slashes."""
    return shlex.split(line.replace("\\", "/"), comments=True)


def _public(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def salvaged(body: list[ast.stmt], names: Collection[str], constants: Collection[str]) -> list[ast.stmt]:
    """Saves what the answers need from a block that was cut off, such as a name set beside a timing loop.

    It keeps only the definitions and what makes `names`. No call is taken to change `constants`.
    """
    nodes = list(_nodes(body))
    leaves = {node: read_statement(0, node) for node in nodes if not isinstance(node, _HOLDERS)}
    plain = (node for node, leaf in leaves.items() if leaf.defines or _assigns_constant(node))
    fixed = set(constants).union(*(leaves[node].binds for node in plain))
    wanted = {*names, *(name for node in nodes if node not in leaves for name in _in_heading(node))}

    def is_wanted(node: ast.stmt, leaf: Statement) -> bool:
        touches = leaf.touches - fixed if isinstance(node, ast.Expr) else frozenset()
        return leaf.registers or leaf.opaque or bool(wanted & (leaf.binds | leaf.stores | touches))

    kept: set[ast.stmt] = set()
    while more := {node for node, leaf in leaves.items() if node not in kept and is_wanted(node, leaf)}:
        kept |= more
        wanted.update(*(leaves[node].uses | leaves[node].uses_later for node in more))
    # An assignment that is not wanted may need one that is dropped.
    kept |= {node for node, leaf in leaves.items() if leaf.defines}
    return [_keeping(node, kept) for node in body]


def _assigns_constant(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant | ast.Tuple)


def _nodes(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for part in _PARTS if isinstance(node, _HOLDERS) else ():
            yield from _nodes(getattr(node, part, []))


def _in_heading(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.withitem):
            yield from (part.id for part in ast.walk(child) if isinstance(part, ast.Name))


def _keeping(node: ast.stmt, kept: set[ast.stmt]) -> ast.stmt:
    if not isinstance(node, _HOLDERS):
        return node if node in kept else ast.copy_location(ast.Pass(), node)
    node = copy.copy(node)
    for part in _PARTS:
        if hasattr(node, part):
            setattr(node, part, [_keeping(child, kept) for child in getattr(node, part)])
    return node
