"""What reaches students by each route, and what is refused."""

import os
import shutil
import sys
import zipfile

import nbformat
import pytest
from nbgrader.apps import NbGraderAPI
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange import abc

from autograder.build import handouts, needed, release
from tests.build.sample import GIVEN, LESSON, MODEL_ANSWER, NAME, edit, loopcraft

OWN_CODE = ("checks.py", "settings.py", "sample_data.py")
PRIVATE = ("rubric.md", "marks.csv", "answers_old.py", "drafts/notes.txt")
OTHER_ANSWERS = "ANSWERS = [right('squares', 'def squares(n): return sum(x**2 for x in n)')]\n"


@pytest.fixture
def built(course, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setattr("nbgrader.api.get_alembic_version", lambda: "head")  # It starts a program.
    assert loopcraft("build").exit_code == 0
    return course


def put(folder, *names, text="Not for students."):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def formgrader(course, exchange=None):
    config = release.configuration_of(course)
    if exchange:
        config.ExchangeFactory.release_assignment = exchange
    return NbGraderAPI(CourseDirectory(config=config), config=config)


def in_exchange(course):
    return files_in(course.root / "exchange/loopcraft/outbound" / NAME)


def solve(path):
    """Not as the solution does, so that no search for its text would find it."""
    edit(path, "# your code: about 4 lines", "return sum(n**2 for n in numbers)")


class OwnExchange(abc.ExchangeReleaseAssignment):
    """Like one that uploads the whole folder, and never calls nbgrader's `start`."""

    def start(self):
        folders = self.coursedir
        source = folders.format_path(folders.release_directory, ".", folders.assignment_id)
        shutil.copytree(source, f"{folders.root}/exchange/loopcraft/outbound/{NAME}")


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_a_solved_starter_is_not_released_by_any_exchange(built, monkeypatch, platform):
    solve(built.starter(NAME))
    buttons = [formgrader(built), formgrader(built, OwnExchange)]
    for api in buttons:
        api.coursedir.assignment_id = NAME
    exchanges = [api.exchange.ReleaseAssignment(coursedir=api.coursedir, parent=api) for api in buttons]
    monkeypatch.setattr(sys, "platform", platform)
    for exchange in exchanges:
        with pytest.raises(abc.ExchangeError, match=f"not released.*{NAME}.ipynb has been edited"):
            exchange.start()
    assert not in_exchange(built) and not handouts.kept(built, NAME)


@pytest.mark.parametrize("spelling", [f"{NAME}/", f"./{NAME}", NAME.upper(), f"../solutions/{NAME}"])
def test_nor_under_another_spelling_of_its_name(built, spelling):
    solve(built.starter(NAME))
    if not (built.assignments / NAME.upper()).exists():
        (built.assignments / NAME.upper()).symlink_to(NAME)  # As a disk that ignores case has it.
    outcome = formgrader(built).release_assignment(spelling)
    assert "has been edited" in outcome["error"] and not files_in(built.root / "exchange")


def test_a_lesson_that_has_changed_since_the_build_is_not_released(built):
    edit(built.lesson(NAME), "Add up", "Sum up")
    assert "is stale" in formgrader(built).release_assignment(NAME)["error"] and not in_exchange(built)


@pytest.mark.parametrize("exchange", [None, OwnExchange])
def test_stray_files_beside_the_starter_are_named_and_stay_out_of_the_exchange(built, exchange):
    folder = built.starter(NAME).parent
    put(folder, "rubric.md", ".ipynb_checkpoints/mine.ipynb")
    solve(shutil.copy(built.starter(NAME), folder / "Copy1.ipynb"))
    (folder / "link").symlink_to(built.root / "docs", target_is_directory=True)
    outcome = formgrader(built, exchange).release_assignment(NAME)
    assert outcome["success"] and "Copy1.ipynb, link/course/glossary.md, rubric.md" in outcome["log"]
    assert in_exchange(built) == GIVEN and [kept.released for kept in handouts.kept(built, NAME)] == [True]


def test_a_starter_that_was_only_run_goes_out_as_it_was_built(built):
    before, notebook = built.starter(NAME).read_bytes(), nbformat.read(built.starter(NAME), 4)
    notebook.cells[1].outputs = [nbformat.v4.new_output("stream", text="my own result")]
    nbformat.write(notebook, built.starter(NAME))
    outcome = formgrader(built).release_assignment(NAME)
    assert outcome["success"] and "Checksum" not in outcome["log"]
    assert (built.root / f"exchange/loopcraft/outbound/{NAME}/{NAME}.ipynb").read_bytes() == before


def test_a_failed_release_leaves_the_formgrader_as_it_was(built):
    api = formgrader(built)
    assert api.release_assignment(NAME)["success"]
    assert "already exists" in api.release_assignment(NAME)["error"]
    assert api.coursedir.release_directory == "assignments"


def test_an_ordinary_assignment_is_released_unless_it_holds_a_lessons_solution(built):
    put(built.assignments / "essay", "task.md")
    shutil.copytree(built.assignments / "essay", built.assignments / "copy")
    shutil.copy(built.solution(NAME), built.assignments / "copy")
    api = formgrader(built)
    assert api.release_assignment("essay")["success"]
    assert "holds the answer to 'squares'" in api.release_assignment("copy")["error"]
    assert files_in(built.root / "exchange") == {"loopcraft/outbound/essay/task.md"}


def test_a_forced_build_also_takes_the_solved_checkpoint_away(built):
    (folder := built.starter(NAME).parent / ".ipynb_checkpoints").mkdir()
    for path in (built.starter(NAME), folder / f"{NAME}-checkpoint.ipynb"):
        shutil.copy(built.solution(NAME), path)
    edit(built.starter(NAME), "Add up", "Sum up")
    assert loopcraft("build", "--force").exit_code == 0 and len(files_in(built.state / "replaced")) == 2
    assert formgrader(built, OwnExchange).release_assignment(NAME)["success"] and in_exchange(built) == GIVEN


def test_files_that_the_lesson_does_not_name_are_named_and_left_out_everywhere(built):
    put(built.solutions / NAME, *PRIVATE)
    put(built.root / "docs/course", "class.csv", "plan.pdf")
    edit(built.root / "docs/course/glossary.md", "A zebrawood", "A [zebrawood](plan.pdf)")
    solve(shutil.copy(built.starter(NAME), built.solutions / NAME / "scratch.ipynb"))
    put(built.assignments / NAME, "rubric.md")  # As an earlier kit's build left it.
    said = [loopcraft("build").output, loopcraft("bundle").output]
    assert files_in(built.assignments / NAME) == GIVEN and all("class.csv" in text for text in said)
    with zipfile.ZipFile(built.root / "loopcraft-course.zip") as archive:
        names = {name.removeprefix("loopcraft-course/") for name in archive.namelist()}
    assert {name.split("/", 2)[2] for name in names if name.startswith("assignments/")} == GIVEN
    assert "docs/course/plan.pdf" in names and "docs/course/class.csv" not in names
    api = formgrader(built)
    said += [api.generate_assignment(NAME)["log"], api.release_assignment(NAME)["log"]]
    assert files_in(built.assignments / NAME) == in_exchange(built) == GIVEN
    assert all(name in text for text in said for name in (*PRIVATE, "scratch.ipynb"))


def cell(code):
    return f"```{{code-cell}} ipython3\n:tags: [setup]\n\n{code}\n```"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("![A tile](pictures/a%20tile.png)", ["pictures/a tile.png"]),
        ('<img src="./Plot.SVG">', ["plot.svg"]),
        ("Load cafe\u0301.csv.", ["café.csv"]),
        (f"[A table](../../assignments/{NAME}/table.csv)", ["table.csv"]),
        ("The lesson comes with `data/`.", ["data/a.npy", "data/deep/b.npy"]),
        ("Run `Makefile`.", ["Makefile"]),
        (cell("import tools.fast"), ["tools/__init__.py", "tools/fast.py"]),
        (cell("from util import f"), ["util.py"]),
        (cell("%run util.py"), ["util.py"]),
        (cell("!cat table.csv"), ["table.csv"]),
        (cell("importlib.import_module('util')"), ["util.py"]),
        (cell("open('data\\\\a.npy')"), ["data/a.npy"]),
        (cell("Path('data') / name"), ["data/a.npy", "data/deep/b.npy"]),
        (cell("np.load(f'{here}/case{i:02}.npy')"), ["case01.npy", "case02.npy"]),
        (cell("np.load('case%d.npy' % i)"), ["case1.npy"]),
        (cell("np.load('case' + str(i) + '.npy')"), ["case1.npy"]),
        (cell("glob('*.npy')"), ["a.npy", "b.npy"]),
        (cell("[f'{part}.csv' for part in ('train', 'test')]"), ["train.csv", "test.csv"]),
        ("<!-- Mark by rubric.md. -->\nThere are marks for notes and drafts, not for old/marks.csv.", []),
        (cell("print(f'{a}: {b}', '*', 'marks', f'{a}.{b}', 'answers_old')"), []),
        ("See [the source](lesson.md), and `answers.py`.", []),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_file_goes_to_students_however_the_lesson_names_it(course, text, wanted):
    put(course.solutions / NAME, *wanted, *PRIVATE, "answers.py", "LESSON.MD.orig", "notes")
    course.lesson(NAME).write_text(f"{LESSON}\n+++\n\n{text}\n")
    assert {file.as_posix() for file in needed.side_files(course, NAME)} == {*OWN_CODE, *wanted}


def test_what_the_lessons_own_files_need_comes_too(course):
    folder = course.solutions / NAME
    put(folder, *PRIVATE, "checks/rubric.md", "checks/golden.npy", "images/1.png", "images/2.png", "inner.py")
    checks = '"""See rubric.md."""\nimport inner  # Not marks.csv.\nopen("labels.txt")\nhere / "golden.npy"\n'
    (folder / "checks.py").unlink()
    put(folder, "checks/__init__.py", text=checks)
    put(folder, "labels.txt", text="images/1.png,7\n")
    left = {file.as_posix() for file in needed.left_out(course, NAME)}
    assert left == {*PRIVATE, "checks/rubric.md", "images/2.png"}


def test_a_module_that_nothing_uses_does_not_go_out_with_its_package(built):
    put(built.solutions / NAME, "helpers/__init__.py", "helpers/used.py", text="from . import used")
    put(built.solutions / NAME, "helpers/answers_old.py", text="squares = sum")
    loopcraft("build")
    result = loopcraft("bundle")
    assert result.exit_code == 1 and f"names solutions/{NAME}/helpers/answers_old.py." in result.output
    (built.solutions / NAME / "helpers/answers_old.py").unlink()
    assert loopcraft("build").exit_code == loopcraft("bundle").exit_code == 0


def test_a_model_answers_picture_is_part_of_the_answer(course):
    put(course.solutions / NAME, "worked.png")
    edit(course.lesson(NAME), MODEL_ANSWER, f"{MODEL_ANSWER} ![](worked.png)")
    assert [file.name for file in needed.left_out(course, NAME)] == ["worked.png"]
    assert "worked.png" in {file.name for file in needed.side_files(course, NAME, solved=True)}


def test_a_link_brings_shared_data_but_nothing_private(built):
    folder = built.solutions / NAME
    put(built.root, "shared/digits.csv", "submitted/s01/work.txt", f"solutions/{NAME}/answers.py")
    (folder / "answers.py").write_text(OTHER_ANSWERS)
    targets = {
        "a.csv": "../../shared/digits.csv",
        "b.txt": "../../submitted/s01/work.txt",
        "c.py": "answers.py",
    }
    for name, target in (targets | {"d.txt": "nowhere"}).items():
        os.symlink(target, folder / name)
    edit(built.lesson(NAME), "Add up the squares.", "Add up a.csv, b.txt, c.py and d.txt.")
    assert "b.txt, c.py" in loopcraft("build").output
    assert files_in(built.assignments / NAME) == GIVEN | {"a.csv"}


@pytest.mark.parametrize("route", [["bundle"], ["bundle", "--wheel"], ["bundle", "--git", "../students"]])
def test_a_copy_of_the_other_answers_is_refused_under_any_name(built, route):
    put(built.solutions / NAME, "answers.py", "util.py", text=OTHER_ANSWERS)
    edit(built.lesson(NAME), "Add up the squares.", "Add up with util.py.")
    loopcraft("build")
    refusal = f"util.py is a copy of solutions/{NAME}/answers.py"
    result, api = loopcraft(*route), formgrader(built)
    assert result.exit_code == 1 and refusal in result.output
    assert (
        refusal in api.release_assignment(NAME)["error"] and refusal in api.generate_assignment(NAME)["error"]
    )
    assert not handouts.kept(built, NAME)[0].released


def test_generating_keeps_a_copy_of_all_that_it_replaces(built):
    before = built.starter(NAME).read_bytes()
    solve(built.starter(NAME))
    put(built.assignments / NAME, "mine/notes.txt", "sample_data.py")
    changed = (f"{NAME}.ipynb", "mine/notes.txt", "sample_data.py")
    mine = {path.name: path.read_bytes() for path in (built.assignments / NAME / name for name in changed)}
    outcome = formgrader(built).generate_assignment(NAME)
    assert outcome["log"].count("is kept as") == 3 and built.starter(NAME).read_bytes() == before
    assert {path.name: path.read_bytes() for path in built.state.glob("replaced/*/*")} == mine


def test_no_starter_is_generated_from_an_edited_solution(built):
    before, notebook = built.starter(NAME).read_bytes(), nbformat.read(built.solution(NAME), 4)
    notebook.cells.append(nbformat.v4.new_code_cell("squares = lambda n: sum(x**2 for x in n)"))
    nbformat.write(notebook, built.solution(NAME))
    assert "has been edited" in formgrader(built).generate_assignment(NAME)["error"]
    assert built.starter(NAME).read_bytes() == before


def test_colabs_notebooks_are_made_anew_beside_the_wheel(built):
    (built.root / "loopcraft.toml").write_text('[colab]\nurl = "https://example.edu/a.whl"')
    loopcraft("build")
    assert "colab" in loopcraft("bundle", "--wheel").output
    assert nbformat.read(built.root / "colab" / f"{NAME}.ipynb", 4) == nbformat.read(built.starter(NAME), 4)
