"""Course folders of the earlier formats, with all of their lessons.

format-2.tar.xz holds the lessons of commit 1e4af8a, and format-3.tar.xz those of 92b3b53. Those of format 1
are the kit's first release.
"""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from autograder import kit
from autograder.build import checks
from autograder.build.assignment import Lesson
from autograder.build.stamp import read_notebook
from autograder.grading.grader import Grader
from course_utils import exercises, lessons
from course_utils.grading import regions
from course_utils.migration import migrated
from tests.grading.classroom import Notebook, hand_in
from tests.term.office import Office

#: In the lessons' order, as each format's own kit built them.
MAXIMA = {1: [23, 23, 19, 27, 44, 25, 25, 23, 28], 2: [23, 23, 19, 27, 49, 35, 25, 23, 28, 38, 27, 43]}
MAXIMA[3] = MAXIMA[2]
FAST = "04-fast-model"


def stored(version, root, monkeypatch, only=""):
    if version == 1:
        with zipfile.ZipFile(kit.folder() / kit.FIRST_BASE) as archive:
            archive.extractall(root)
    else:
        with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
            archive.extractall(root, filter="data")
        files = kit.sources(root / "solutions")
        kit.record_base(root, {path.relative_to(root).as_posix(): path.read_bytes() for path in files})
    for folder in root.glob("solutions/*-*/") if only else ():
        if folder.name != only:
            shutil.rmtree(folder)
    (root / "loopcraft.toml").write_text("")
    shutil.copy(kit.folder() / "nbgrader_config.py", root)
    monkeypatch.chdir(root)
    office = Office(root)
    office.run("build")
    return office


def lesson_files(office):
    return {path: path.read_bytes() for path in kit.sources(office.root / "solutions")}


@pytest.mark.whole_lessons
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("version", MAXIMA)
def test_every_lesson_keeps_its_checks_and_its_maximum(version, tmp_path, monkeypatch):
    office = stored(version, tmp_path / "course", monkeypatch)
    office.run("bundle")
    course, names, before = office.course, office.course.lessons(), lesson_files(office)
    work = {name: hand_in(tmp_path / name, Notebook(course, name)) for name in names}
    points = {name: Lesson.of(course, name).points for name in names}
    for name in names:
        with checks.in_use(course, name):
            assert {e.id: e.points for e in exercises.assignment(name).exercises} == points[name]
    office.run("upgrade")
    assert before.items() <= lesson_files(office).items()
    office.run("upgrade", "--all")
    office.run("build")
    assert kit.course_files()[f"solutions/{FAST}/lesson.md"] == course.lesson(FAST).read_bytes()
    for name, maximum in zip(names, MAXIMA[version], strict=True):
        grader = Grader(office.course, name)
        asked = grader.prepare(work[name]).lesson
        assert (grader.max_score, sum(asked.all_points.values())) == (maximum, maximum)
        assert asked.points == points[name]


@pytest.mark.whole_lessons
@pytest.mark.timeout(1800)
def test_a_lesson_of_format_1_keeps_its_totals_through_an_upgrade(tmp_path, monkeypatch):
    office = stored(1, tmp_path / "course", monkeypatch, only=FAST)
    solution = Lesson(FAST, read_notebook(office.course.solution(FAST)))
    solved = regions.unmarked(solution.graded["pack_weights"].source)
    # Only a later statement asks to leave the argument as it is.
    spoiling = solved.replace("    return padded", "    weight[...] = 0\n    return padded")
    works = {
        name: Notebook(office.course, FAST).set("pack_weights", source)
        for name, source in [("s01", solved), ("s02", spoiling)]
    }
    source, totals = office.folders(works), dict.fromkeys(works, solution.points["pack_weights"])
    for upgrade in (), ("upgrade",), ("upgrade", FAST):
        if upgrade:
            assert (FAST in office.run(*upgrade).partition("Left as students have")[2]) == (
                FAST not in upgrade
            )
            office.run("build", FAST)
        office.run("grade", FAST, source, "--jobs", 1)
        assert office.grades() == totals and office.grades(column="max_score") == {"s01": 44, "s02": 44}
    assert "plan_tile" in Lesson.of(office.course, FAST).answers


@pytest.mark.whole_lessons
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("version", [2, 3])
def test_stored_checks_give_their_own_solutions_full_marks(version, tmp_path, monkeypatch):
    course = stored(version, tmp_path / "course", monkeypatch).course
    assert [warning for name in course.lessons() for warning in checks.try_out(course, name)] == []


def test_the_kits_own_lessons_need_no_migration():
    sources = [path for folder in lessons.stock().values() for path in lessons.sources(folder)]
    assert [path for path in sources if migrated(text := path.read_text(encoding="utf-8")) != text] == []


def test_the_kits_own_lessons_are_of_todays_format():
    assert {lessons.manifest(folder).get("format") for folder in lessons.stock().values()} == {3}


@pytest.mark.whole_lessons
@pytest.mark.timeout(1800)
def test_old_imports_in_cells_and_helper_files_keep_their_marks(tmp_path, monkeypatch):
    name, key = "03-schedule", "conv_schedule"
    with monkeypatch.context() as as_then:
        as_then.setattr("autograder.build.lesson.migrated", str)
        office = stored(1, tmp_path / "course", monkeypatch, only=name)
    solution = Lesson(name, read_notebook(office.course.solution(name)))
    solved = regions.unmarked(solution.graded[key].source)
    old = "from course_utils.exercises.schedule import conv2d\nfrom course_utils.speed import kernels\n"

    def notebook(source):
        return Notebook(office.course, name).set(key, source)

    assert "course_utils.exercises.preview" in notebook(solved).text()
    helper = json.dumps({"cells": [{"cell_type": "code", "source": old + solved}]})
    works = {
        "s01": {"a.ipynb": notebook(old + solved)},
        "s02": {"a.ipynb": notebook(f"from mine import conv2d\n{solved}"), "mine.py": old},
        "s03": {"a.ipynb": notebook("%run mine.ipynb"), "mine.ipynb": helper},
        "s04": {"a.ipynb": notebook(f"from course_utils.exercises.fast_model import values\n{solved}")},
    }
    source = office.zip({f"{who}/{file}": data for who in works for file, data in works[who].items()})
    for commands in (), [("build",)], [("upgrade", name), ("build",)]:
        for command in commands:
            office.run(*command)
        office.run("grade", name, source, "--jobs", 1)
        assert office.grades() == dict.fromkeys(works, solution.points[key]) | {"s04": None}
        assert ("course_utils.exercises" in notebook(solved).text()) == (not commands)
