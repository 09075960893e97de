import csv
import json
import random
import shutil

import pytest
from click.testing import CliRunner
from nbgrader.api import Base
from sqlalchemy import create_engine

from autograder.cli import main
from autograder.course import Course
from autograder.gradebook.book import Book
from tests.similar import disguise
from tests.similar.samples import NAME, PATCHES, PROSE, USES_PATCHES, WITH_PATCHES, WITH_RULES
from tests.similar.test_pairing import graded

HOSTILE = "=1+1<img src=x>"


@pytest.fixture(scope="module")
def course(built, published, tmp_path_factory):
    course, rng = (
        Course(shutil.copytree(built.root, tmp_path_factory.mktemp("class") / "c")),
        random.Random(0),
    )
    trap = f"open({str(course.root / 'ran')!r}, 'w')  # </div><script>alert(1)</script>"

    # With its tables already there, nbgrader does not spend seconds on setting the gradebook up.
    Base.metadata.create_all(create_engine(f"sqlite:///{course.root / 'gradebook.db'}"))

    def notebook(*added, note="", metadata=True, **answers):
        cells = []
        for cell in json.loads(course.starter(NAME).read_text())["cells"]:
            name = cell["metadata"].get("nbgrader", {}).get("grade_id")
            cell["source"] = answers.get(name, "".join(cell["source"]) + note)
            cells.append(cell if metadata else {key: cell[key] for key in ("cell_type", "source")})
        return json.dumps({"cells": cells + [{"cell_type": "code", "source": text} for text in added]})

    work = {
        HOSTILE: notebook(conv2d=f"%%time\n{WITH_RULES}\n{trap}", two_levels=PROSE),
        "published": notebook(conv2d=WITH_RULES.replace("y, z):", "y, z)"), two_levels=PROSE),
        "spread": notebook(
            PATCHES,
            USES_PATCHES.replace("def conv2d", "def mine"),
            conv2d="def conv2d(x, w, b):\n    return mine(x, w, b)",
        ),
        "stripped": notebook(conv2d=disguise.renamed(WITH_PATCHES, rng, "conv2d"), metadata=False),
        "solution": notebook(softmax=disguise.renamed(published["softmax"], rng, "softmax")),
        "filed": notebook(conv2d="import mine\n\nconv2d = mine.conv2d"),
        "blank-1": notebook(note="\n# read"),
        "blank-2": notebook(note="\n# read"),
        "flagged": "%PDF-1.7",
    }
    for student, text in work.items():
        folder = course.root / "submitted" / student / NAME
        folder.mkdir(parents=True)
        (folder / f"{NAME}.ipynb").write_text(text)
    (course.root / "submitted/filed" / NAME / "mine.py").write_text(f"import math\n{published['conv2d']}")
    return course


def similar(course, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(course.root)
        return CliRunner().invoke(main, ["similar", *map(str, arguments)])


def table(folder):
    with (folder / f"{NAME}-similar.csv").open(newline="") as file:
        return {(row["student"], row["other"], row["exercise"]): row for row in csv.DictReader(file)}


def test_an_ungraded_class(course):
    done = similar(course, NAME)
    assert done.exit_code == 0, done.output
    assert "Compared 8 submissions: 2 pairs of students to look at, and 2 like the published" in done.output
    assert "flagged was not compared" in done.output
    assert set(table(course.root)) == {
        ("published", f"'{HOSTILE}", "conv2d"),
        ("published", f"'{HOSTILE}", "two_levels"),
        ("spread", "stripped", "conv2d"),
        ("solution", "published", "softmax"),
        ("filed", "published", "conv2d"),
    }
    page = (course.root / f"{NAME}-similar.html").read_text()
    assert "<script" not in page and "<img" not in page and "&lt;script&gt;" in page
    assert '<div class="same" style="--hang:8ch">    rows = 1 + height - kernel_height</div>' in page
    assert '<div style="--hang:8ch">    batch, channels, height, width = x.shape</div>' in page
    assert "is a PDF" in page and "has not been graded" in page and "BEGIN SOLUTION" not in page
    assert not (course.root / "ran").exists()


def test_the_judges_findings_are_used_once_there_are_any(course, tmp_path, monkeypatch):
    results = [graded(name, "wrong-values", "=2+2 <b>") for name in ("blank-1", "solution")]
    monkeypatch.setattr(Book, "results", lambda *_: [*results, *map(graded, "wxyz")])
    assert similar(course, f"solutions/{NAME}/", "--out", tmp_path / "new").exit_code == 0
    row = table(tmp_path / "new")["blank-1", "solution", "relu"]
    assert (row["reason"], row["mistake"]) == ("same rare mistake", "'=2+2 <b>")
    assert "=2+2 &lt;b&gt;" in (tmp_path / "new" / f"{NAME}-similar.html").read_text()


def test_bad_input_is_named(course, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert "Did you mean '01-emit-te'?" in similar(course, "01-emit").output
    assert "Can't write to" in similar(course, NAME, "--out", tmp_path / "file" / "below").output
    monkeypatch.setattr("autograder.similar.answers.admitted", lambda *_: ([], {}))
    done = similar(course, NAME)
    assert done.exit_code == 1 and "Nobody has handed in" in done.output
