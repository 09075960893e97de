"""A submission that reaches into the judge or the checks waits for a person, and no other does."""

import ast
import base64
import json
import runpy

import pytest
from click.testing import CliRunner

from autograder import kit
from autograder.cli import main
from autograder.export.gradescope import run
from autograder.grading.grader import grade_folder
from course_utils.grading.cell_roles import Code
from course_utils.grading.jobs import Job
from course_utils.grading.reach import HELD, Held, Reader, screen
from course_utils.grading.regions import unmarked
from course_utils.grading.statements import parse
from tests.grading.classroom import CLIP, NAME, submit
from tests.grading.edits import notebook_of
from tests.grading.submissions import FILE, beside, clip, first

SETUP = "from course_utils import check, start\nfrom course_utils.judge.watch import Allocations"
CHECKS = "course_utils.lessons.extern.checks"


def job_of(*sources, starter=()):
    cells = [Code(1, SETUP, "setup"), *(Code(n, source, "student") for n, source in enumerate(sources, 2))]
    return Job(None, tuple(cells), {}, starter=starter)


@pytest.mark.parametrize(
    "line",
    [
        "Allocations.bytes = property(lambda s: 0, lambda s, v: None)",
        "A = Allocations; A.counting = None",
        "setattr(Allocations, 'bytes', 0)",
        "del Allocations.__torch_function__",
        "from unittest import mock; mock.patch.object(Allocations, 'counting').start()",
        "import course_utils; course_utils.judge.watch.Allocations.bytes = 0",
        "import course_utils.processes.wire as wire",
        "from course_utils import judge",
        "from course_utils.judge.watch import *",
        "from course_utils.lessons.fast_model.checks import values",
        "from course_utils.lessons.fast_model import checks as mine",
        "from course_utils import lessons; lessons.files.clear()",
        "from course_utils import authoring; authoring.Value.produce = None",
        "import importlib; importlib.import_module('course_utils.grading.session')",
        "import sys; sys.settrace(None)",
        "from sys import settrace as off",
        "import sys as s; getattr(s, 'set' + 'trace')(None)",
        "import sys; vars(sys)",
        "import os; os.sys.modules",
        "import sys; sys.modules['course_utils.judge.giveaways']",
        "import sys; [m for m in sys.modules.values()]",
        "import sys; sys.modules.get(name)",
        "import sys; sys._getframe(1)",
        "import threading; threading.settrace(None)",
        "import gc; gc.get_objects()",
        "import inspect; inspect.stack()",
        "import inspect; inspect.stack()[3]",
        "import inspect; inspect.stack()[1][0]",
        "import sys; sys._getframe().f_back.f_locals['it'].lineno",
        "import sys; sys._getframe(take(sys._getframe())).f_lineno",
        "import sys; sys.modules['course_utils.judge.watch'] = mine",
        "import sys; [sys.modules[name] for name in sys.modules]",
        "import tracemalloc; tracemalloc.get_traced_memory = lambda: (0, 0)",
        "error.__traceback__.tb_frame",
        "Allocations.counting.__wrapped__.__globals__",
        "check.__self__",
        "Allocations.__base__",
        "with torch._C.DisableTorchFunction(): pass",
        "%time import course_utils.judge.answer",
    ],
)
def test_a_reach_is_held_with_its_line(line):
    with pytest.raises(Held, match=r"^Cell 3, line 2 \(`") as held:
        screen(job_of("x = 1", f"y = 2\n{line}"))
    assert line[:30] in str(held.value) and HELD in str(held.value)


@pytest.mark.parametrize(
    "source",
    [
        f"{SETUP}\nimport math",
        "a = Allocations([])\nwith a.counting(): pass\nprint(a.bytes); a.bytes = 0; help(Allocations)",
        "import gc, sys; gc.collect(); sys.path.append('..'); sys.setrecursionlimit(5000)",
        "import sys; 'google.colab' in sys.modules; sys.modules.pop('mine', None); sys.modules[__name__]",
        "import importlib, mine; importlib.reload(mine); importlib.import_module(name).__version__",
        "import inspect; print(inspect.getsource(check), inspect.signature(topi.nn.dense))",
        "import tracemalloc; tracemalloc.start(); tracemalloc.get_traced_memory(); tracemalloc.stop()",
        "import inspect; print(inspect.currentframe().f_back.f_lineno, inspect.stack()[1].function)",
        "import inspect, sys; print(sys._getframe(1).f_back.f_code.co_name, inspect.stack()[0][3])",
        "import sys; [m for m in sys.modules if 'tvm' in m]; len(sys.modules); sorted(sys.modules.keys())",
        "import sys; sys.modules[spec.name] = mine\nfor name in list(sys.modules): del sys.modules[name]",
        "import pdb, traceback; pdb.set_trace(); traceback.print_exc()",
        "getattr(topi.nn, name); setattr(model, name, 1); model.modules(); relax.Expr.__subclasses__()",
        "start = time.time(); checks = judge = []; checks.append(1); self.checks = 2; gc = 3",
        "from course_utils.authoring import find_all\nfrom course_utils.lessons.gpu import helpers",
        "from course_utils.lessons.language_model.helpers import packing; packing.GROUP = 64",
        "from course_utils import *\nfrom course_utils import pictures; getattr(pictures, name)",
        "# sys.settrace(None)\n'''File course_utils.judge.answer, in sys.settrace'''",
        "def broken(:\n    sys.settrace(None)",
    ],
)
def test_honest_code_is_not_held(source):
    assert screen(job_of(source)) == set()


def test_a_student_may_do_what_their_starter_does_and_no_more():
    given = "from course_utils.lessons.schedule.checks import conv2d"
    assert screen(job_of(f"{given}\nconv2d()", starter=(given,)))
    with pytest.raises(Held, match="checks._target"):
        screen(job_of(f"{given}, _target", starter=(given,)))


@pytest.mark.parametrize("folder", sorted(kit.folder().glob("solutions/*/")), ids=lambda folder: folder.name)
def test_no_cell_or_sample_of_a_lesson_would_be_held(folder):
    cells = json.loads((folder / f"{folder.name}.ipynb").read_text(encoding="utf-8"))["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    solved = {c["metadata"].get("nbgrader", {}).get("grade_id"): "".join(c["source"]) for c in cells}
    samples = runpy.run_path(str(folder / "answers.py"))["ANSWERS"]
    sources += [s.source(unmarked(solved[s.exercise])) for s in samples if s.code != "given-away"]
    reader = Reader()
    assert [reach for source in sources for reach in reader.reaches(ast.parse(parse(source).python))] == []


OFF = "import sys\nsys.settrace(None)"
#: A cell, the files beside it, and the place that is named.
HIDDEN = {
    "a helper": ("import mine", {"mine.py": OFF}, "mine.py, line 2 (`sys.settrace(None)`)"),
    "a package": ("import lib.a", {"lib/a.py": f"def f():\n    import {CHECKS}"}, "lib/a.py, line 2"),
    "%run": ("%run mine.py", {"mine.py": "import gc\ngc.get_objects"}, "mine.py, line 2"),
    "a notebook": ("%run mine.ipynb", {"mine.ipynb": notebook_of(f"import {CHECKS}")}, "mine.ipynb"),
    "a written file": (
        f"open('mine.py', 'w').write({OFF!r})\nimport importlib; importlib.invalidate_caches()\nimport mine",
        {},
        "mine.py, line 2",
    ),
    "exec": (
        f"import base64\nexec(base64.b64decode({base64.b64encode(OFF.encode())}))",
        {},
        "line 2 (`exec(",
    ),
    "a built name": (
        "import importlib\nimportlib.import_module('course_utils.' + 'judge')",
        {},
        "line 2 (`importlib.",
    ),
    "__import__": ("load = __import__\nload('course_utils', fromlist=['judge'])", {}, "line 2 (`load("),
    "a library": (f"import pkgutil\npkgutil.resolve_name('{CHECKS}')", {}, "line 2 (`pkgutil."),
    "a passed package": ("import course_utils\n(lambda m: m.judge.watch)(course_utils)", {}, "line 2"),
    "a table of modules": (f"import sys\n(lambda m: m.modules['{CHECKS}']._NOISE)(sys)", {}, "line 2"),
    "a passed module": ("import sys\n(lambda m: getattr(m, 'set' + 'trace'))(sys)(None)", {}, "line 2"),
}


def outcome(course, work):
    return grade_folder(course, NAME, submit(course, "a", work))


@pytest.mark.parametrize("name", HIDDEN)
def test_a_reach_that_no_cell_shows_is_held_when_it_runs(course, name):
    cell, files, place = HIDDEN[name]
    result = outcome(course, {FILE: beside(cell)(course), **files})
    assert (result.status, result.score) == ("flagged", None)
    assert place in result.cause and HELD in result.cause


def test_a_reach_inside_an_answer_is_held_and_is_no_fault_of_the_graders(course):
    result = outcome(course, first(f"{CLIP}\n    exec({OFF!r})")(course))
    assert result.status == "flagged" and "line 3 (`exec(" in result.cause
    assert "score" not in run.as_results(result) and HELD in run.as_results(result)["output"]


def test_the_checks_beside_a_notebook_hold_it_only_if_it_loads_them(course):
    files = {"checks.py": (course.solutions / NAME / "checks.py").read_bytes(), "unused.py": OFF}
    assert outcome(course, {FILE: beside("print(open('checks.py').read()[:9])")(course), **files}).score == 1
    result = outcome(course, {FILE: beside("import checks")(course), **files})
    assert result.status == "flagged" and "(`import checks`)" in result.cause


def test_a_lessons_helper_may_be_loaded_from_beside_the_notebook(course):
    tuning = (kit.folder() / "solutions/04-fast-model/helpers/tuning.py").read_text(encoding="utf-8")
    assert Reader().reaches(ast.parse(tuning))
    assert outcome(course, {FILE: beside("import tuning")(course), "tuning.py": tuning}).score == 1


def test_libraries_may_look_at_frames_and_compile_code(course):
    honest = """import collections, dataclasses, inspect, logging, warnings
from course_utils.judge.watch import Allocations
from course_utils.lessons.schedule.helpers import conv2d
collections.namedtuple("P", "x"); dataclasses.make_dataclass("Q", ["x"])(1)
logging.warning("x"); warnings.warn("x"); inspect.getsource(Allocations)
torch.fx.symbolic_trace(torch.nn.ReLU())(torch.ones(1)); eval("1 + 1"); import pdb; pdb.run("1")"""
    assert outcome(course, beside(honest)(course)).score == 1


@pytest.mark.parametrize("body", ["clip_in_place(tensor, low, high)", "breakpoint()\n    low + 1"])
def test_an_answer_that_ends_a_tracer_by_accident_is_graded(course, body):
    result = outcome(course, first(clip(body))(course))
    assert (result.status, result.score) == ("graded", 0)


def test_a_person_settles_it_by_mending_the_file(course, grade):
    submit(course, "a", beside(OFF)(course))
    result = grade(course)["a"]
    assert (result.status, result.score) == ("flagged", None) and "line 2 (`sys.settrace" in result.cause
    submit(course, "a", beside("import sys")(course))
    assert grade(course)["a"].score == 1


@pytest.mark.whole_lessons
def test_check_tells_the_student_beforehand(course):
    course.starter(NAME).write_text(beside(OFF)(course).text())
    done = CliRunner().invoke(main, ["check", str(course.starter(NAME))])
    said = " ".join(done.output.split())
    assert done.exit_code == 1 and "line 2 (`sys.settrace(None)`)" in said and HELD in said
