"""An instructor's own lesson, from `new` to a mark."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from autograder import kit
from autograder.build import checks
from autograder.grading import workers
from course_utils import assess, authoring, lessons
from course_utils.notebook import _Notebook
from tests.grading.classroom import Notebook, in_this_process
from tests.solutions import run_cell
from tests.term.office import Office

NAME, ID = "20-bounds", "bounds_cap"
LESSON, CHECKS, ANSWERS = (f"solutions/{NAME}/{file}" for file in ("lesson.md", "checks.py", "answers.py"))
CAP = "def cap(x, limit):\n    return te.compute(x.shape, lambda *i: tirx.{}(x[i], limit))"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    for name in ("loopcraft.toml", "nbgrader_config.py"):
        shutil.copy(kit.folder() / name, root)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        Office(root).run("new", NAME)
        Office(root).run("build")
    return root


@pytest.fixture
def office(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "course"))
    monkeypatch.setattr(workers, "open_workers", in_this_process)
    return Office(tmp_path / "course")


def test_the_tutorials_exercises_are_proved_and_a_false_sample_is_not(office):
    page = (kit.folder() / "docs/authors.md").read_text()
    code = re.findall(r"```python\n(.*?)```", page, re.S)
    for cells in re.findall(r"````markdown\n(.*?)````", page, re.S):
        office.edit(LESSON, "Why can the rule", f"{cells}\nWhy can the rule")
    for snippet in code[2:]:
        office.append(f"solutions/{NAME}/{snippet.split()[1]}", snippet)
    office.append(CHECKS, code[0])
    office.append(ANSWERS, code[1])
    office.append(ANSWERS, 'ANSWERS += [wrong("drop_relu", ("mod.clone()", "mod"), code="input-changed")]')
    slips = '("- total", "+ total"), (" / width", ""), says=("is not divided", "is added")'
    office.append(ANSWERS, f'ANSWERS += [wrong("centre", {slips})]')
    assert "is stale" in office.run("verify", code=1)
    assert "Warning" not in office.run("build")
    assert f"{NAME}: proved. Tried the solution on 3 seeds, 1 other right answers and 5 wrong" in office.run(
        "verify"
    )
    office.edit(ANSWERS, "right(", "wrong(")
    office.edit(ANSWERS, "raises the small", "lowers the small")
    said = office.run("verify", "--mutants", 0, "--seeds", 1, code=1)
    assert "on 1 seed," in said
    assert (
        f"answers.py, line 6, gets 2 of 2 for `{ID}`" in said and "should be told 'lowers the small" in said
    )


def test_grading_uses_the_courses_checks_as_they_now_are(office):
    lax = (office.root / CHECKS).read_text().replace("clamp(max", "clamp(min")
    files = {
        f"{kind}/a.ipynb": Notebook(office.course, NAME).set(ID, CAP.format(kind)) for kind in ("min", "max")
    }
    files |= {
        "max/checks.py": lax,
        "max/exercises.json": office.course.starter(NAME).with_name(lessons.MANIFEST).read_text(),
    }
    lazy = f"from course_utils.lessons.bounds.checks import wrong_side\n{CAP.format('min')}"
    files["lazy/a.ipynb"] = Notebook(office.course, NAME).set(
        ID, lazy.replace("    return", "    wrong_side(__import__('torch').ones(1), 0)\n    return")
    )
    office.run("new", "21-unbuilt")
    office.run("grade", NAME, office.zip(files))
    assert office.grades() == {"min": 2, "max": 0, "lazy": None}
    assert "raises the small values" in office.page(NAME, "max")
    (office.root / CHECKS).write_text(lax)
    office.run("grade", NAME)
    assert office.grades() == {"min": 0, "max": 2, "lazy": None}


def test_the_checks_travel_and_the_answers_do_not(office):
    office.run("bundle")
    office.run("gradescope", NAME)
    office.nbgrader("release_assignment", NAME)
    wanted = {f"{NAME}.ipynb", "checks.py", "helpers.py", "exercises.json", "starter.json"}
    assert {path.name for path in office.root.glob(f"exchange/*/outbound/{NAME}/*")} == wanted
    for name, folder in (("loopcraft-course.zip", "assignments"), (f"{NAME}-gradescope.zip", "solutions")):
        with zipfile.ZipFile(name) as archive:
            assert {
                path.rpartition("/")[2] for path in archive.namelist() if f"/{folder}/{NAME}/" in path
            } == wanted - ({"starter.json"} if folder == "solutions" else set())  # Only `check` reads it.


@pytest.mark.whole_lessons
def test_gradescope_grades_it_without_the_course_folder(office, tmp_path):
    office.run("gradescope", NAME)
    root = tmp_path / "autograder"
    shutil.unpack_archive(f"{NAME}-gradescope.zip", root / "source")
    shutil.copy(root / "source/run_autograder", root)
    (root / "submission").mkdir()
    (root / "submission/a.ipynb").write_text(Notebook(office.course, NAME).set(ID, CAP.format("min")).text())
    office.root.rename(tmp_path / "gone")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "run_autograder"], env=os.environ | {"PATH": path}, check=True, cwd=root)
    assert json.loads((root / "results/results.json").read_text())["score"] == 2


@pytest.mark.whole_lessons
def test_a_cluster_grades_it(office, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "open_workers", lambda _, address: workers._cluster(address))
    files = {
        f"{kind}/a.ipynb": Notebook(office.course, NAME).set(ID, CAP.format(kind)) for kind in ("min", "max")
    }
    monkeypatch.chdir(tmp_path)  # The worker starts outside the course.
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        monkeypatch.chdir(office.root)
        office.run("grade", NAME, office.zip(files), "--scheduler", cluster.scheduler_address)
    assert office.grades() == {"min": 2, "max": 0}


def test_a_notebook_finds_the_checks_beside_it_and_its_hints(office, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(office.course.assignments / NAME, tmp_path / "renamed"))
    monkeypatch.setattr("course_utils.notebook._state", _Notebook())
    notebook, names = Notebook(office.course, NAME), {}
    assert "Hint" not in notebook.text()
    for source in ("".join(notebook["start("]["source"]), CAP.format("min"), f"hint({ID!r})"):
        run_cell(source, names)
    assert assess(ID, names["cap"]).score == 2
    assert "Hint 1 of 2: Start from `at_least_one`." in capsys.readouterr().out


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        (CHECKS, ID, "other", rf"lesson.md, line \d+: the checks have no exercise '{ID}'"),
        (LESSON, ":points: 2\n", "", rf"lesson.md, line \d+: give '{ID}' its points"),
        (CHECKS, "yield case(draw.signed(4", "yeld case(draw.signed(4", "checks.py, line 8: SyntaxError"),
        (CHECKS, "x.clamp(max=limit)", "x.clip_to(limit)", "checks.py, line 6: AttributeError"),
        (CHECKS, "Tensors(),", "Tensors(), points=3,", "checks.py, line 6: .* belongs in lesson.md"),
        (CHECKS, "Tensors(),", "Tensors(), requires=lambda attempt: 1 / 0,", "checks.py, line 6"),
        (CHECKS, "Tensors(),", "Tensors(), notes=lambda attempt: 1 / 0,", "checks.py, line 6"),
        (
            CHECKS,
            f"@{ID}.mistake",
            f"from course_utils.authoring import Value\n_old = {ID}\n@exercise(Value())\ndef "
            f"{ID}(draw):\n    yield case(n=1)\n@_old.mistake",
            "checks.py, line 17: this case .* has no expected value",
        ),
        (
            CHECKS,
            f"@{ID}.mistake",
            f"{ID}.mistakes('a')('It is odd.', lambda x: x)\n@{ID}.mistake",
            r'mistake "It is odd." raised TypeError at .*checks.py, line 13',
        ),
    ],
    ids=[
        "no check",
        "no points",
        "syntax",
        "reference",
        "option",
        "deciding hook",
        "other hook",
        "nothing expected",
        "mistake",
    ],
)
def test_an_authors_mistake_stops_the_build_with_its_place(office, file, old, new, message):
    before = (office.root / f"assignments/{NAME}/checks.py").read_text()
    office.edit(file, old, new)
    assert re.search(message, office.run("build", code=1))
    assert (office.root / f"assignments/{NAME}/checks.py").read_text() == before


def test_a_solution_that_loses_marks_gets_a_warning(office):
    office.edit(CHECKS, "x.clamp(max=limit)", "x + limit")
    assert f"Warning: the solution of {ID}: not right yet (0 / 2)" in office.run("build")


def test_a_lesson_declares_its_own_setting(office):
    model = (
        "from pydantic import BaseModel\nclass Settings(BaseModel):\n    exact: bool = False\n    limit: "
        "float = 0.5"
    )
    office.append(f"solutions/{NAME}/settings.py", model)
    office.edit(CHECKS, "limit=0.5", "limit=term_settings().limit")
    office.edit(CHECKS, "case, exercise", "case, exercise, term_settings")
    office.edit(LESSON, "ten minutes", "ten minutes, at {= limit =}")
    for text, message in (
        ("limt = 1", "Did you mean 'limit'"),
        ('limit = "low"', "limit: Input should be a valid number"),
    ):
        (office.root / "loopcraft.toml").write_text(text)
        assert message in office.run("build", code=1)
    (office.root / "loopcraft.toml").write_text("limit = 0.25\nexact = true")
    office.run("build")
    notebook = Notebook(office.course, NAME)
    assert "at 0.25" in notebook.text() and '"exact": True' in "".join(notebook["start("]["source"])
    office.run("grade", NAME, office.zip({"s01/a.ipynb": notebook.set(ID, CAP.format("min"))}))
    assert "right for limit=0.25" in office.page(NAME, "s01")


def test_names_that_clash_are_refused(office):
    assert "exists already" in office.run("new", NAME, code=1)
    assert "would both be 'bounds'" in office.run("new", "21-bounds", code=1)
    assert "can't name a lesson" in office.run("new", "a+b", code=1)
    shutil.copytree(office.root / f"solutions/{NAME}", office.root / "solutions/21-copy")
    assert f"both have the id '{ID}'" in office.run("build", code=1)


def test_an_edit_to_a_stock_lessons_checks_takes_effect(office):
    shutil.copytree(kit.folder() / "solutions/01-emit-te", office.root / "solutions/01-emit-te")
    office.edit("solutions/01-emit-te/checks.py", "[layers.relu()])", '[Layer("twice", lambda x: 2 * x)])')
    with checks.in_use(office.course, "01-emit-te"):
        assert assess("relu", lambda x: x * 2.0).passed
    shutil.rmtree(office.root / "solutions/01-emit-te")
    assert not assess("relu", lambda x: x * 2.0).passed


@pytest.mark.parametrize("folder", lessons.stock().values(), ids=lessons.stock())
def test_the_stock_lessons_import_only_what_the_manual_offers(folder):
    nodes = [node for path in lessons.sources(folder) for node in ast.walk(ast.parse(path.read_text()))]
    names = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    ours = {
        ".".join(name.split(".")[:2]) for name in names if name.startswith(("course_utils", "autograder"))
    }
    manual = (kit.folder() / "docs/authoring.md").read_text("utf-8")
    offered = [
        "authoring",
        *re.findall(r"`(\w+)`", manual.split("notebooks use:")[1].split("`course_utils`")[0]),
    ]
    assert ours <= {"course_utils", *(f"course_utils.{name}" for name in offered)}


def test_what_one_lesson_hands_out_is_no_answer_to_another():
    run_cell("from course_utils.lessons.fast_model.helpers.kernels import plain_cnn", names := {})
    assert assess("cnn", names["plain_cnn"]).findings[0].code == "given-away"
    assert assess("fast_cnn", names["plain_cnn"]).status == "partial"


def test_the_reference_page_has_every_name_and_option():
    shown = set(
        re.findall(
            r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (kit.folder() / "docs/authoring.md").read_text()))
        )
    )
    with pytest.raises(Exception, match="There are: ") as refusal:
        authoring.exercise(authoring.Value(), unknown=1)
    options = re.findall(r"\w+", str(refusal.value).partition("There are: ")[2])
    assert {*authoring.__all__, *options} - shown == {"cases"}  # The decorator gives that one.


def test_an_id_and_a_name_that_the_kit_has_too_are_the_courses_own(office):
    folder = (office.root / f"solutions/{NAME}").rename(office.root / "solutions/20-gpu")
    shutil.rmtree(office.root / f"assignments/{NAME}")
    (folder / f"{NAME}.ipynb").unlink()
    for path in folder.glob("*.*"):
        path.write_text(path.read_text().replace(ID, "relu").replace(NAME, "20-gpu"))
    (folder / "helpers.py").write_text("from tvm import tirx\ndef lesser(a, b): return tirx.min(a, b)")
    office.edit(
        "solutions/20-gpu/lesson.md",
        'start("20',
        'from course_utils.lessons.gpu.helpers import lesser\nstart("20',
    )
    office.edit("solutions/20-gpu/lesson.md", "tirx.min(", "lesser(")
    assert "Warning" not in office.run("build")
    work = office.folders(
        {"s01": Notebook(office.course, "20-gpu").set("relu", CAP.replace("tirx.{}", "lesser"))}
    )
    office.run("grade", "20-gpu", work)
    assert office.grades() == {"s01": 2}
