"""What an update must keep working, or else say."""

import nbformat
import pytest
from nbformat.sign import NotebookNotary

from course_utils.updating import manifest, watching
from tests.update.student import GIVEN, NAME, NOTEBOOK, bundled, starter, unpack

FOLDER = f"assignments/{NAME}"
PICTURE = {"output_type": "display_data", "metadata": {}, "data": {"text/html": '<div class="lc-controls">'}}


@pytest.fixture
def notary(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    with NotebookNotary() as notary:
        yield notary


def draw(student):
    notebook = student.notebook
    notebook.cells[notebook.at("print('mine')")]["outputs"] = [PICTURE]
    student.save(notebook)
    return nbformat.read(student.path, 4)


@pytest.mark.parametrize("is_trusted", [True, False])
@pytest.mark.parametrize("is_unpacked", [True, False])
def test_a_notebook_is_as_trusted_as_it_was(student, notary, is_trusted, is_unpacked):
    drawn = draw(student)
    if is_trusted:
        notary.sign(drawn)
    if is_unpacked:
        student.run("update")
        unpack(bundled(GIVEN), student.root)
    said = student.run("update") if is_unpacked else student.update(bundled(GIVEN))
    assert student.notebook.sources == starter(GIVEN).worked().sources
    assert notary.check_signature(nbformat.read(student.path, 4)) == is_trusted
    assert ("no sliders" in said) != is_trusted


def test_an_output_that_comes_in_a_zip_is_not_signed(student, notary):
    notary.sign(draw(student))
    later = starter(GIVEN)
    later.cells[later.at(GIVEN[1])]["outputs"] = [PICTURE | {"data": {"text/html": "<script></script>"}}]
    student.update(bundled(GIVEN, more={NOTEBOOK: later.dumped()}))
    assert b"<script>" in student.path.read_bytes()
    assert not notary.check_signature(nbformat.read(student.path, 4))


@pytest.mark.parametrize("arriving", ["helpers.py", "helpers/__init__.py"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_students_own_file_that_makes_way_is_named(student, arriving, has_manifest):
    if not has_manifest:
        (student.root / manifest.FILE).unlink()
    unpack({f"{FOLDER}/helpers.py": b"# Mine."}, student.root)
    said = student.update(bundled(more={f"{FOLDER}/{arriving}": b"# The course's."}))
    (line,) = (line for line in said.splitlines() if line.startswith(f"Your {FOLDER}/helpers.py had to"))
    assert (student.root / line.split("It is now ")[1].split(". ")[0]).read_bytes() == b"# Mine."
    assert "helpers.py" not in student.run("update")


def test_a_file_that_makes_way_during_a_save_is_named_afterwards(student):
    unpack({f"{FOLDER}/helpers.py": b"# Mine."}, student.root)
    student.run("update")
    unpack(bundled(more={f"{FOLDER}/helpers/__init__.py": b""}), student.root)
    watching.look(student.root)
    assert student.backups("helpers.py") == [b"# Mine."]
    assert any(line.startswith(f"Your {FOLDER}/helpers.py") for line in watching.news(student.root))
