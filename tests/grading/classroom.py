"""A small course with two quick exercises, and notebooks to hand in to it."""

import copy
import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from nbgrader.api import Gradebook

from autograder import kit
from autograder.build import sync
from autograder.course import Course
from autograder.grading import workers
from course_utils import lessons

NAME = "02-extern"

CLIP = """def clip_in_place(tensor, low, high):
    torch.from_dlpack(tensor).clamp_(low, high)"""
WRONG_CLIP = CLIP.replace("clamp_", "clamp")
TOP_K = """def build_top_k(batch_size, classes, k):
    bb = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((batch_size, classes), "float32"))
    with bb.function("main", [x]):
        y = bb.emit_te(topi.nn.softmax, x)
        best = relax.TensorType((batch_size, k), "float32")
        bb.emit_func_output(bb.emit(relax.call_dps_packed("lesson.largest", [y], best)))
    return bb.get()"""
REGISTRATION = """@tvm.register_global_func("lesson.largest", override=True)
def largest(x, out):
    x, out = map(torch.from_dlpack, (x, out))
    out[...] = x.topk(out.shape[1], dim=1).values"""
VIEWS = """views = {}
views["torch"] = torch.from_dlpack


def view(tensor):
    return views["torch"](tensor)


os._exit(7)  # Stands for a demonstration that takes long."""
ONLY_IN_THE_SOLUTION = "torch.from_dlpack(tensor).clip_(min=low, max=high)  # the instructor's own words"
MODEL_ANSWER = "The destination belongs to the caller, so rebinding its name changes nothing there."

LESSON = f"""# A small lesson

```{{code-cell}} ipython3
:tags: [setup]

import os

import torch
import tvm
from tvm import relax, topi

from course_utils import check, hint, progress, start

start("{NAME}")
```

```{{code-cell}} ipython3
{VIEWS}
```

+++ {{"needs": "share_memory"}}

### Exercise: Clip

```{{code-cell}} ipython3
:answer: share_memory
:points: 1

def clip_in_place(tensor, low, high):
    ### BEGIN SOLUTION
    {ONLY_IN_THE_SOLUTION}
    ### END SOLUTION
```

```{{code-cell}} ipython3
{REGISTRATION}
```

+++ {{"needs": "call_extern"}}

### Exercise: The best few

```{{code-cell}} ipython3
:answer: call_extern
:points: 2

def build_top_k(batch_size, classes, k):
    ### BEGIN SOLUTION
    return "the tests bring their own answers to this exercise"
    ### END SOLUTION
```

Why does assigning to `out` leave the output of a registered function unwritten?

+++ {{"question": "why", "points": 3}}

### BEGIN SOLUTION
{MODEL_ANSWER}
### END SOLUTION
"""
SETTINGS = """\
[grading]
answer_seconds = 3
cell_seconds = 0.5
notebook_seconds = 6
memory_megabytes = 700
notebook_megabytes = 60
"""


def make_course(root):
    """Its checks are a copy of the kit's for that lesson, less the exercises that it does not ask."""
    course, stock = Course(root), lessons.stock()[NAME]
    others = [key for key in lessons.ids(stock) if key not in ("share_memory", "call_extern")]
    checks = f"{(stock / 'checks.py').read_text()}\ndel {', '.join(others)}\n"
    course.lesson(NAME).parent.mkdir(parents=True)
    course.lesson(NAME).write_text(LESSON)
    course.lesson(NAME).with_name("checks.py").write_text(checks)
    (root / "loopcraft.toml").write_text(SETTINGS)
    shutil.copy(kit.folder() / "nbgrader_config.py", root)
    sync.build(course)
    course.secret_seed()
    return course


class Notebook:
    """A student's copy of the starter. Cells are named by their grade id, or by some of their text."""

    def __init__(self, course, name=NAME):
        self.name, self.data = name, json.loads(course.starter(name).read_text())
        self.cells = self.data["cells"]

    def index(self, name):
        ids = [cell["metadata"].get("nbgrader", {}).get("grade_id") for cell in self.cells]
        if name in ids:
            return ids.index(name)
        return next(at for at, cell in enumerate(self.cells) if name in "".join(cell["source"]))

    def __getitem__(self, name):
        return self.cells[self.index(name)]

    def set(self, name, source):
        self[name]["source"] = source
        return self

    def add(self, after, source, kind="code"):
        cell = {"cell_type": kind, "metadata": {}, "source": source}
        cell |= {"outputs": [], "execution_count": None} if kind == "code" else {}
        self.cells.insert(self.index(after) + 1, cell)
        return self

    def double(self, name, source=None):
        cell = copy.deepcopy(self[name])
        self.cells.insert(self.index(name) + 1, cell | {"source": source or cell["source"]})
        return self

    def delete(self, name):
        del self.cells[self.index(name)]
        return self

    def move(self, name, before):
        cell = self.cells.pop(self.index(name))
        self.cells.insert(self.index(before), cell)
        return self

    def update(self, name, **fields):
        self[name].update(fields)
        return self

    def strip(self):
        self.data["metadata"] = {}
        for cell in self.cells:
            cell["metadata"] = {}
            cell.pop("id", None)
        return self

    def text(self):
        return json.dumps(self.data, indent=1)


def solved(course):
    return Notebook(course).set("share_memory", CLIP).set("call_extern", TOP_K)


def hand_in(folder, work):
    """`work` is a notebook, or files by name. It replaces what the folder held."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, content in work.items() if isinstance(work, dict) else [(f"{work.name}.ipynb", work)]:
        content = content.text() if isinstance(content, Notebook) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def submit(course, student, work, name=NAME):
    return hand_in(course.root / "submitted" / student / name, work)


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run(course, module, *arguments):
    """As from a shell in which the environment is not active."""
    bubblewrap = Path(shutil.which("bwrap") or "/usr/bin/bwrap")
    env = os.environ | {"PATH": os.pathsep.join([os.defpath, str(bubblewrap.parent)])}
    done = subprocess.run(
        command(module, *arguments), cwd=course.root, env=env, capture_output=True, text=True, timeout=1500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def gradebook(course):
    return Gradebook(f"sqlite:///{course.root / 'gradebook.db'}", "loopcraft")


def rows(path, key):
    with Path(path).open(newline="") as file:
        return {row[key]: row for row in csv.DictReader(file)}


@contextmanager
def in_this_process(jobs, scheduler):
    """Stands in for `open_workers`, and saves importing TVM again for every run."""

    def submit(job):
        future = Future()
        future.set_result(workers.work(job))
        return future

    yield workers.Workers(submit, lambda: 1)
