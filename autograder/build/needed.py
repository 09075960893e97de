"""Which of the files beside a lesson students get: those that it imports, shows or names, and no others."""

import ast
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from IPython.core.inputtransformer2 import TransformerManager

from autograder.course import LESSON_FILE, PRIVATE_FILES, Course, read_text
from course_utils import lessons
from course_utils.grading import regions
from course_utils.grading.release import STARTER
from course_utils.settings import BROWSER_FOLDER

PAGES = Path("docs", "course")

#: The private files, and what editors, merges and Python leave. Students never get these, and nobody is told.
NEVER = (
    *(pattern for name in (LESSON_FILE, *PRIVATE_FILES) for pattern in (name, f"{name}?*", f".{name}.*")),
    *(".ipynb_checkpoints", "__pycache__", "*.pyc", "*~"),
    BROWSER_FOLDER,  # It may hold a solution, compiled.
)

_STUDENTS_DATA = (".loopcraft", "gradebook.db", "submitted", "autograded", "feedback", "exchange")
_CODE_CELL = re.compile(r"^(`{3,})\{code-cell\}.*?\n(?::.*?\n)*(.*?)^\1[ \t]*$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
#: Where a string is filled in, as by `format` or `%`.
_BLANK = re.compile(r"\{[^{}]*\}|%\d*[sdi]")
_PATH = re.compile(r"[\w./*-]+")
#: A larger file is data, and is not read for the names of others.
_MOST_BYTES = 1_000_000


def side_files(course: Course, name: str, *, solved: bool = False) -> list[Path]:
    """Lists what students get from the lesson's folder. `solved` adds what only a model answer shows."""
    folder = course.solutions / name
    files = [file for file in _files(folder) if file.suffix != ".ipynb"]
    # An ordinary assignment has no lesson.md, and neither has a copy that was packed for grading.
    if not course.lesson(name).is_file():
        return files
    code = [path.relative_to(folder) for path in lessons.sources(folder)]
    if others := set(files) - {*code, Path(lessons.MANIFEST)}:
        search, text = _NameSearch(course, folder, others), read_text(course.lesson(name))
        shown = regions.unmarked(text) if solved else regions.replace(text, lambda _: "")
        search.prose(shown)
        for cell in _CODE_CELL.finditer(text):  # Solutions too, as a right answer needs the same files.
            search.code(cell[2])
        for file in code:
            search.file(file)
        others = search.unnamed
    return [file for file in files if file not in others]


def side_contents(course: Course, name: str) -> dict[str, bytes]:
    """Reads the `side_files`, by their path in the lesson's folder."""
    folder = course.solutions / name
    return {file.as_posix(): (folder / file).read_bytes() for file in side_files(course, name)}


def pages(course: Course) -> list[Path]:
    """Lists the course's own pages and what they show or name, relative to their folder."""
    files = _files(course.root / PAGES)
    search = _NameSearch(course, course.root / PAGES, files)
    search.take(file for file in files if file.suffix == ".md")
    return [file for file in files if file not in search.unnamed]


def left_out(course: Course, name: str) -> list[Path]:
    given = {*side_files(course, name), Path(course.solution(name).name)}
    return [file for file in _files(course.solutions / name) if file not in given]


def unused_modules(course: Course, name: str) -> list[Path]:
    """Lists the modules in `checks/` and `helpers/` that the lesson never mentions, even as a word."""
    code = lessons.sources(course.solutions / name)
    words = {path: set(re.findall(rb"\w+", path.read_bytes())) for path in code}
    words[course.lesson(name)] = set(re.findall(rb"\w+", read_text(course.lesson(name)).encode()))
    return [
        path
        for path in code
        if path.parent.name != name
        and path.stem != "__init__"
        and not any(os.fsencode(path.stem) in found for other, found in words.items() if other != path)
    ]


def news(course: Course, names: Iterable[str], *, with_pages: bool = True) -> Iterator[str]:
    """Gives a line for each folder that holds files which students do not get."""
    left = {(course.solutions / name).relative_to(course.root): left_out(course, name) for name in names}
    if with_pages:
        left[PAGES] = sorted(set(_files(course.root / PAGES)) - set(pages(course)))
    for folder, files in left.items():
        if files:
            yield (
                f"Left out of what students get from {folder.as_posix()}/: "
                f"{', '.join(file.as_posix() for file in files)}. They get a file only if the text or code "
                "there imports, shows or names it."
            )


def _files(folder: Path) -> list[Path]:
    found = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    files = (path.relative_to(folder) for path in found if path.is_file() and path != folder / STARTER)
    return sorted(file for file in files if not any(map(_is_never_given, file.parts)))


def _is_never_given(name: str) -> bool:
    return name.startswith(".") or any(fnmatchcase(name.casefold(), pattern) for pattern in NEVER)


def _plain(text: str) -> str:
    """Spells a name so that it matches as it does on macOS and Windows."""
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/")


class _NameSearch:
    """Follows names from one file to the next. It runs nothing."""

    def __init__(self, course: Course, folder: Path, files: Iterable[Path]) -> None:
        self.folder, self.unnamed = folder, set(files)
        self._private = [course.root / name for name in _STUDENTS_DATA]

    def take(self, files: Iterable[Path]) -> None:
        new = [file for file in files if file in self.unnamed and not self._leads_to_private(file)]
        self.unnamed -= set(new)
        for file in new:
            self.file(file)

    def _leads_to_private(self, file: Path) -> bool:
        target = (self.folder / file).resolve()
        return _is_never_given(target.name) or any(map(target.is_relative_to, self._private))

    def file(self, file: Path) -> None:
        if self.unnamed and (self.folder / file).stat().st_size <= _MOST_BYTES:
            text = (self.folder / file).read_text(encoding="utf-8-sig", errors="replace")
            if "\0" not in text:
                (self.code if file.suffix == ".py" else self.prose)(text, file.parent)

    def _spellings(self, here: Path) -> list[tuple[Path, str]]:
        """Gives each file's path from the lesson's folder, and from that of the file being read."""
        return [
            (file, _plain(file.relative_to(start).as_posix()))
            for file in self.unnamed
            for start in {Path(), here}
            if file.is_relative_to(start)
        ]

    def prose(self, text: str, here: Path = Path()) -> None:
        """Takes the files that prose names by path or by `folder/`. A bare word counts only in quotes."""
        text = _plain(unquote(_COMMENT.sub("", text)))
        text = re.sub(rf"(?<![\w.-])\./|\S*/{re.escape(_plain(self.folder.name))}/", "", text)
        folders = tuple(word for word in {w.rstrip(".") for w in _PATH.findall(text)} if word.endswith("/"))

        def is_named(path: str) -> bool:
            form = r"(?<![\w./-]){}(?![\w/-]|\.\w)" if {".", "/"} & set(path) else r"""[`"'(]{}[`"')]"""
            return path in text and bool(re.search(form.format(re.escape(path)), text))

        self.take(file for file, path in self._spellings(here) if is_named(path) or path.startswith(folders))

    def code(self, source: str, here: Path = Path()) -> None:
        """Takes the files that code imports or names in a string. Comments and docstrings name nothing."""
        try:
            nodes = list(ast.walk(ast.parse(TransformerManager().transform_cell(source))))
        except (SyntaxError, ValueError):
            return self.prose(source, here)
        strings = {_plain(text).removeprefix("./") for text in _strings(nodes)}
        # A package comes with all of its code, which may import itself in ways that can't be seen.
        modules = {module.casefold().partition(".")[0] for module in _imports(nodes)}
        patterns = [_BLANK.sub("*", text) for text in strings if _is_pattern(text)]

        def is_named(path: str) -> bool:
            top, stem, suffix = path.partition("/")[0], *os.path.splitext(path)
            folders = [folder.as_posix() for folder in Path(path).parents[:-1] if top not in lessons.PARTS]
            return (
                (suffix == ".py" and stem.partition("/")[0] in modules)
                or any(name in strings for name in (path, *folders, *(f"{folder}/" for folder in folders)))
                or any(fnmatchcase(path, p) and p.count("/") == path.count("/") for p in patterns)
                or (stem in strings and bool({suffix, f"{{}}{suffix}", f"%s{suffix}"} & strings))
            )

        self.take(file for file, path in self._spellings(here) if is_named(path))
        self.prose("\n".join(text for text in strings if not text.endswith("/")), here)  # As in `%run a.py`.


def _is_pattern(text: str) -> bool:
    """`case{}.npy` and `*.csv` stand for files. `{}.csv` and `{}: {}` could be anything."""
    if _BLANK.search(text):
        return bool(re.search(r"\w.*\.\w+$|^\w[^/]*/", _BLANK.sub("", text)))
    return "*" in text and bool(re.search(r"\.\w+$|\w/", text))


def _strings(nodes: list[ast.AST]) -> Iterator[str]:
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)):
            yield _template(node).removeprefix("{}/")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


def _template(node: ast.AST) -> str:
    """Spells a string that the code puts together, with `{}` for each part that is not a constant."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_template, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _template(node.left) + _template(node.right)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "{}"


def _imports(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from map(_template, node.args[:1])
