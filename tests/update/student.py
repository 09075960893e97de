"""An instructor who bundles the sample course as it changes, and a student who works in what they get."""

import json
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from click.testing import CliRunner

from autograder.build import sync
from autograder.build.release import starter_notebook
from course_utils.launcher.__main__ import main
from course_utils.updating import manifest
from tests.build import sample
from tests.build.sample import LESSON, NAME

NOTEBOOK = manifest.notebook_of(NAME)
SQUARES = "def squares(numbers):\n    return sum(n * n for n in numbers)"
DOUBLE = "def double(numbers):\n    return sum(numbers) + sum(numbers)"
WRITTEN = "Floats round, é, so the order shows."

#: Corrections, as an old text of the lesson and a new one.
PROSE = ("Add up the squares.", "Add up the squares of the numbers.")
GIVEN = ("[100, 11]", "[100, 12]")
SETUP = ("from course_utils", "import math\n\nfrom course_utils")
STUB = ("def squares(numbers):\n", 'def squares(numbers):\n    """Of any length."""\n')
QUESTION = ("Why does the order matter?", "Why does the order of the additions matter?")
NEW_CELL = ('+++ {"needs": "double"}', '+++\n\nA new remark.\n\n+++ {"needs": "double"}')
_SQUARES, _DOUBLE, _REST = map(
    LESSON.index, ('+++ {"needs": "sq', '+++ {"needs": "do', "```{code-cell} ipython3\nwidget")
)
SWAP = (LESSON[_SQUARES:_REST], LESSON[_DOUBLE:_REST] + LESSON[_SQUARES:_DOUBLE])


@cache
def lesson(*corrections, settings=""):
    """The lesson's files, as the build makes them."""
    with TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        course = sample.make_course(Path(scratch), patch)
        for old, new in corrections:
            sample.edit(course.lesson(NAME), old, new)
        (course.root / "loopcraft.toml").write_text(settings)
        starter = starter_notebook(sync.solution_notebooks(course)[NAME])
        return {
            NOTEBOOK: nbformat.writes(starter).encode(),
            f"assignments/{NAME}/starter.json": sync.kept_starter(course, NAME, starter),
            f"assignments/{NAME}/checks.py": b"# The checks.",
        }


ENGINE = {
    "run.py": b"# The first run.py.",
    "pyproject.toml": b"# The first pins.",
    "course_utils/__init__.py": b"",
    "course_utils/judge.py": b"# The first judge.",
}


def second_lesson():
    return {
        name.replace(NAME, "02-more"): data.replace(NAME.encode(), b"02-more")
        for name, data in lesson().items()
    }


def bundled(*corrections, settings="", more=(), without=()):
    """With a small engine. Each call is later than the last."""
    files = ENGINE | lesson(*corrections, settings=settings) | dict(more)
    return manifest.added_to(
        {name: data for name, data in files.items() if not name.startswith(tuple(without))}
    )


def zipped(path, files, top="loopcraft-course/", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(top + name, data)
    return path


def unpack(files, root):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


class Notebook:
    def __init__(self, data):
        self.data = json.loads(data)
        for cell in self.cells:
            cell["source"] = "".join(cell["source"])

    @property
    def cells(self):
        return self.data["cells"]

    @property
    def sources(self):
        return [cell["source"] for cell in self.cells]

    def at(self, text):
        return next(at for at, source in enumerate(self.sources) if text in source)

    def set(self, text, source):
        self.cells[self.at(text)]["source"] = source
        return self

    def add(self, text, source, kind="code"):
        """Below the first cell that holds `text`."""
        cell = {"cell_type": kind, "id": f"own-{len(self.cells)}", "metadata": {}, "source": source}
        if kind == "code":
            output = {"output_type": "stream", "name": "stdout", "text": ["mine\n"]}
            cell |= {"execution_count": 7, "outputs": [output]}
        self.cells.insert(self.at(text) + 1, cell)
        return self

    def worked(self):
        return (
            self.set("def squares", SQUARES)
            .set("YOUR ANSWER", WRITTEN)
            .add('check("squares"', "print('mine')")
        )

    def stripped(self):
        """As by an editor that keeps neither ids nor metadata."""
        self.data |= {"metadata": {"colab": {}}, "nbformat_minor": 0}
        for at, cell in enumerate(self.cells):
            cell.pop("id", None)
            cell["metadata"] = {"id": f"Xy{at}"}
        return self

    def dumped(self):
        return json.dumps(self.data, indent=1, ensure_ascii=False).encode()


def starter(*corrections, settings=""):
    return Notebook(lesson(*corrections, settings=settings)[NOTEBOOK])


class Student:
    def __init__(self, root):
        self.root, self.path = root, root / NOTEBOOK

    def run(self, *words, code=0):
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    def update(self, files, *options, code=0):
        return self.run("update", zipped(self.root.parent / "later.zip", files), *options, code=code)

    def save(self, notebook):
        self.path.write_bytes(notebook.dumped())

    @property
    def notebook(self):
        return Notebook(self.path.read_bytes())

    def files(self, *left_out):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        named = {path.relative_to(self.root).as_posix(): path for path in paths}
        return {
            n: path.read_bytes() for n, path in named.items() if not n.startswith((".loopcraft", *left_out))
        }

    def backups(self, pattern="*.ipynb"):
        return [path.read_bytes() for path in sorted((self.root / "backups").rglob(pattern))]
