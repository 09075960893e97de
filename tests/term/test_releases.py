"""Work is judged against the release that it was made from."""

import json

import pytest

from autograder.grading.grader import grade_folder
from tests.grading.classroom import hand_in
from tests.term.office import A

LESSON = f"solutions/{A}/lesson.md"
TILE = "tile = [2, 8, 2, 2]"
HANDING_OUT = {
    "bundle": lambda office: office.run("bundle", A),
    "exchange": lambda office: office.nbgrader("release_assignment", A),
    "grading": lambda office: office.run("grade", A, office.folders({"s00": office.work(A)})),
}


@pytest.mark.parametrize("is_kept", [True, False])
def test_rewording_loses_no_written_answer(office, is_kept):
    between = office.work(A).add("Why did", "Mine.", "markdown")
    inside = office.work(A).set("Why did", "".join(office.work(A)["Why did"]["source"]) + " Mine.")
    files = {"s01/a.ipynb": between, "s02/a.ipynb": inside, "s03/a.ipynb": office.work(A)}
    if is_kept:
        files["s03/starter.ipynb"] = office.course.starter(A).read_text()
    office.run("grade", A, office.zip(files))
    office.edit(LESSON, "## Looking back", "## In review")
    office.edit(LESSON, "Gives one.", "Gives the number one.")
    assert f"Students already have {A}, and this build changes 2 of its cells." in office.run("build")
    for path in () if is_kept else office.root.glob(".loopcraft/releases/*/*"):
        path.unlink()
    office.run("grade", A)
    written = {student: row[2] for student, row in office.report_rows(A).items()}
    # Without the release, nobody can be sure that an answer is blank.
    assert written == {"s01": "waiting", "s02": "waiting", "s03": "0" if is_kept else "waiting"}


@pytest.mark.parametrize("route", HANDING_OUT)
def test_each_release_keeps_its_own_tile(office, route, tmp_path):
    HANDING_OUT[route](office)
    early = office.work(A, tiled=4)
    office.append("loopcraft.toml", TILE)
    assert "and `tile` from [2, 4, 2, 2] to [2, 8, 2, 2]" in office.run("build")
    later, wrong, updated = (office.work(A, tiled=channels) for channels in (8, 4, 4))
    wrong.set("start(", early["start("]["source"])
    updated.data["metadata"] = early.data["metadata"]
    works = {"s01": early.strip(), "s02": later, "s03": wrong, "s04": updated}
    office.run("grade", A, office.folders(works))
    assert [office.grades()[student] for student in works] == [6, 6, 2, 6]
    assert grade_folder(office.course, A, hand_in(tmp_path / "alone", early)).score == 6


def test_a_setting_that_is_not_built_changes_no_mark(graded):
    graded.append("loopcraft.toml", TILE)
    graded.run("grade", A)
    assert graded.grades() == {"s01": 6, "s02": 6}


def test_a_build_that_nobody_got_earns_nothing(office):
    published = office.work(A, tiled=4)
    office.append("loopcraft.toml", TILE)
    assert "already have" not in office.run("build")
    said = office.run("grade", A, office.folders({"s01": published}))
    assert office.grades() == {"s01": 2} and "s01: It was made for tile = [2, 4, 2, 2], which" in said
    # The remedy that it gives.
    for settings in ("", TILE):
        (office.root / "loopcraft.toml").write_text(settings)
        office.run("build")
        office.run("bundle", A)
    office.run("grade", A)
    assert office.grades() == {"s01": 6}


def test_an_exercise_that_a_release_lacked_is_named(office):
    office.append("loopcraft.toml", 'omit = ["tiled01"]')
    office.run("build")
    download = office.folders({"s01": office.work(A, tiled=None)})
    (office.root / "loopcraft.toml").write_text("")
    office.run("build")
    assert "s01: It was made from a release without tiled01" in office.run("grade", A, download)


@pytest.mark.parametrize(
    "code, score",
    [
        (["def easy01(): return 1"], None),
        (["def easy01(x): return x", "def tiled01(x): return x"], None),
        (["def easy01(): return 1", "def tiled01(): return 0"], 2),
    ],
)
def test_a_notebook_not_made_from_the_starter(office, code, score):
    cells = [{"cell_type": "markdown", "source": "YOUR ANSWER HERE"}]
    cells += [
        {"cell_type": "code", "source": s, "metadata": {"nbgrader": {"grade_id": "easy01"}}} for s in code
    ]
    office.run("grade", A, office.folders({"s01": json.dumps({"cells": cells})}))
    assert office.grades() == {"s01": score}
