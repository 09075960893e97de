import html
import subprocess
import sys
import zipfile

import nbformat
import pytest
from nbgrader.api import Gradebook
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from traitlets.config import Config

from autograder import kit
from autograder.build import release
from autograder.build.leaks import Secrets
from tests.build.sample import GIVEN, LESSON, MODEL_ANSWER, NAME, SOLUTION_LINE, edit, loopcraft


@pytest.fixture
def built(course):
    assert loopcraft("build").exit_code == 0
    return course


def text_of(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


def run(*arguments):
    result = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_starter_has_stubs_checks_and_progress(built):
    cells = nbformat.read(built.starter(NAME), 4).cells
    graded = {cell.metadata.nbgrader.grade_id: cell for cell in cells if "nbgrader" in cell.metadata}
    assert list(graded) == ["squares", "squares_check", "double", "double_check", "order"]
    assert graded["squares"].source == "def squares(numbers):\n    # your code: about 4 lines\n    ..."
    assert 'hint("squares")' in graded["squares_check"].source
    assert graded["order"].source == "YOUR ANSWER HERE"
    assert cells[1].metadata.tags == ["setup"]
    assert cells[-1].source == "progress()"
    assert {path.name for path in built.starter(NAME).parent.iterdir()} == GIVEN


def test_the_same_lesson_gives_the_same_bytes_however_it_was_saved(built):
    before = built.starter(NAME).read_bytes()
    built.starter(NAME).unlink()
    built.lesson(NAME).write_bytes(LESSON.replace("\n", "\r\n").encode("utf-8-sig"))
    loopcraft("build", f"solutions/{NAME}/")
    assert built.starter(NAME).read_bytes() == before
    built.starter(NAME).write_bytes(before.replace(b"\n", b"\r\n"))
    assert loopcraft("build", "--check").exit_code == 0


def test_settings_reach_prose_cells_and_start(built):
    settings = 'omit = ["squares", "order"]\ntile = [1, 2, 2, 2]\n[points]\ndouble = 7.5'
    (built.root / "loopcraft.toml").write_text(settings)
    assert "is stale" in loopcraft("build", "--check").output
    loopcraft("build")
    cells = nbformat.read(built.starter(NAME), 4).cells
    calls = []
    exec(cells[1].source.partition("\n")[2], {"start": lambda *arguments: calls.append(arguments)})
    assert calls == [(NAME, {"points": {"double": 7.5}, "omit": ["squares"], "tile": [1, 2, 2, 2]})]
    assert [cell.metadata.nbgrader.get("points") for cell in cells if "nbgrader" in cell.metadata] == [
        None,
        7.5,
    ]
    text = text_of(built.starter(NAME))
    assert "2 planes" in text and "Double (7.5 points)" in text
    assert not any(gone in text for gone in ("Squares", "derived", "order matter"))
    run("ruff", "format", "--check", "--isolated", "--no-cache", "--line-length=110", "assignments")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (":answer: double", ":answer: doubel", "'doubel' has no statement above it"),
        (":answer: double", ":answer: squares", "used twice"),
        (":answer: double", ":anwser: double", "Did you mean 'answer'"),
        (":answer: double\n:points: 2\n", "", "neither `answer` nor `question`"),
        (LESSON[LESSON.index('+++ {"needs": "double"}') :], "", "no cell with `:answer: double`"),
        ('"needs": "double"', '"needs": ["double", "triple"]', "`needs` names 'triple'"),
        ('+++ {"needs": "double"}', "", "a cell of its own"),
        ('"needs": "double"}', '"needs": double}', "could not be read"),
        ("    ### END SOLUTION\n", "", "line 21: `### BEGIN SOLUTION` has no `### END SOLUTION`"),
        ("    ### BEGIN SOLUTION\n", "", "has no `### BEGIN SOLUTION`"),
        ("### BEGIN SOLUTION", "# begin solution", "a line of exactly"),
        (":answer: double", ":answer: double\n:function: twice", "must define `twice`"),
        ("def double(numbers):", "def double(numbers)", "not Python"),
        ('start("01-sums")\n```', 'start("01-sums")', "no closing"),
        ('start("01-sums")', "", 'a line `start("01-sums")`'),
        ("check, hint,", "check,", "import hint"),
        ("[setup]", "[set-up]", "Did you mean 'setup'"),
        ("tile[1] =}", "tiles =}", "line 3: cannot fill in"),
        (', "points": 3', "", "go together"),
        ("Add up the squares.", MODEL_ANSWER, "holds the answer to 'order'"),
    ],
    ids=lambda value: value[:24],
)
def test_an_authors_mistake_is_named_and_nothing_is_written(course, old, new, message):
    edit(course.lesson(NAME), old, new)
    result = loopcraft("build")
    assert result.exit_code == 1 and message in result.output
    assert not course.assignments.exists() and not course.solution(NAME).exists()


@pytest.mark.parametrize("which", ["starter", "solution"])
@pytest.mark.parametrize("old", ["Add up the squares.", '"cells"', '"metadata": {}'])
def test_an_edited_or_damaged_notebook_is_kept(built, which, old):
    path = getattr(built, which)(NAME)
    edit(path, old, "My notes.")
    edited = path.read_bytes()
    result = loopcraft("build")
    assert result.exit_code == 1 and path.name in result.output and path.read_bytes() == edited
    assert "kept as" in loopcraft("build", "--force").output
    assert [copy.read_bytes() for copy in built.state.rglob("*.ipynb")] == [edited]
    assert loopcraft("build", "--check").exit_code == 0


def test_a_notebook_that_was_only_run_is_replaced_with_a_word_and_a_copy(built):
    notebook = nbformat.read(built.starter(NAME), 4)
    notebook.cells[1].outputs = [nbformat.v4.new_output("stream", text="an hour's result")]
    notebook.metadata.language_info.version = "3.11"
    nbformat.write(notebook, built.starter(NAME))
    assert "run or saved again" in loopcraft("build", "--check").output
    result = loopcraft("build")
    assert result.exit_code == 0 and "kept as" in result.output
    assert "an hour's result" in next(built.state.rglob("*.ipynb")).read_text()


def test_check_finds_a_solution_in_a_stray_file(built):
    (built.assignments / "notes.txt").write_text(LESSON.replace("###", ""))
    result = loopcraft("build", "--check")
    assert result.exit_code == 1 and "notes.txt holds the answer to 'squares'" in result.output


def test_leaks_show_through_highlighting_and_zips_but_own_work_is_none(built, tmp_path):
    code = f"for number in numbers:\n    {SOLUTION_LINE}\n"
    with zipfile.ZipFile(tmp_path / "out.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.html", highlight(code, PythonLexer(), HtmlFormatter()))
        archive.writestr("b.html", html.escape(MODEL_ANSWER.replace(" ", "\n")))
        archive.write(built.starter(NAME), "c.ipynb")
    secrets = Secrets.of(built)
    assert [leak.place[-6:] for leak in secrets.in_files([tmp_path / "out.zip"])] == ["a.html", "b.html"]
    assert [leak.place[-6:] for leak in secrets.in_files([tmp_path / "out.zip"], own=code)] == ["b.html"]


def test_nbgrader_makes_the_same_starter_and_spares_an_edited_one(built):
    before = built.starter(NAME).read_bytes()
    run("nbgrader", "generate_assignment", NAME)
    with Gradebook(f"sqlite:///{built.root / 'gradebook.db'}", release.COURSE_ID) as gradebook:
        assert gradebook.find_assignment(NAME).max_score == 7
    assert built.starter(NAME).read_bytes() == before
    assert not built.starter(NAME).with_name("lesson.md").exists()
    edit(built.starter(NAME), "Add up", "Sum up")
    run("nbgrader", "generate_assignment", NAME)
    assert "Sum up" in text_of(built.starter(NAME))


def test_what_a_run_compiled_for_the_browser_is_no_part_of_the_lesson(built):
    sources = kit.sources(built.solutions)
    for top in (built.solutions, built.assignments):
        (top / NAME / "in-browser/pad").mkdir(parents=True)
        (top / NAME / "in-browser/pad/model.js").write_text("A compiled answer.")
    assert kit.sources(built.solutions) == sources  # These are what `init` and `upgrade` copy.
    # Or `nbgrader generate_assignment` would skip every lesson.
    release.configure(config := Config(), built.root)
    assert config.GenerateAssignment.force


def test_an_ordinary_assignment_keeps_nbgraders_stub(built):
    notebook = nbformat.read(built.solution(NAME), 4)
    del notebook.metadata["loopcraft"]
    starter = release.starter_notebook(notebook)
    assert "NotImplementedError" in starter.cells[3].source and "loopcraft" not in starter.metadata


def test_the_copy_of_a_file_that_the_lesson_has_lost_goes_too(tmp_path, monkeypatch):
    (tmp_path / "loopcraft.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("autograder.build.checks.try_out", lambda *_: [])
    loopcraft("new", "20-bounds")
    source, built = tmp_path / "solutions/20-bounds", tmp_path / "assignments/20-bounds"
    (source / "old").mkdir()
    for name in ("data", "old/table.csv", "module.py"):
        (source / name).write_text(name)
    with (source / "lesson.md").open("a") as lesson:
        lesson.write("\nIt comes with `data`, `old/table.csv`, `module.py` and `data/helpers.txt`.\n")
    loopcraft("build")
    (built / "mine.py").write_text("Not the build's.")
    for name in ("data", "old/table.csv", "module.py"):
        (source / name).unlink()
    for old, new in (("checks.py", "checks/__init__.py"), ("helpers.py", "data/helpers.txt")):
        (source / new).parent.mkdir()
        (source / old).rename(source / new)
    assert "20-bounds/module.py is no longer in the lesson" in loopcraft("build", "--check").output
    said = loopcraft("build").output
    assert {path.relative_to(built).as_posix() for path in built.rglob("*")} == {
        *("20-bounds.ipynb", "exercises.json", "starter.json", "mine.py"),
        *("checks", "checks/__init__.py", "data", "data/helpers.txt"),
    }
    (copy,) = tmp_path.glob(".loopcraft/replaced/*/table.csv")
    assert copy.read_text() == "old/table.csv" and copy.relative_to(tmp_path).as_posix() in said
    assert loopcraft("build", "--check").exit_code == 0
