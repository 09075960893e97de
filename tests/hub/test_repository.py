"""`bundle --git`, and what the real nbgitpuller makes of its repository."""

import re
import subprocess
import zipfile
from dataclasses import replace
from urllib.parse import parse_qs

import nbformat
import pytest
from nbgitpuller import GitPuller

from autograder import kit
from autograder.build import handouts
from course_utils.grading.cell_roles import lay_out
from course_utils.grading.reading import read_cells
from course_utils.grading.release import Release
from tests.term.office import A, B

LESSON, NOTEBOOK = f"solutions/{A}/lesson.md", f"assignments/{A}/{A}.ipynb"
SECRET = "return int(sum(weight * weight for weight in weights_of_the_layer) == squared_norm_of_it)"


def git(folder, *arguments):
    identity = ["-c", "user.name=t01", "-c", "user.email=t01@example.edu"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).split("\n")[:-1]


def commit(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "-qm", "By hand")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def repo(office, tmp_path):
    office.run("bundle", A, "--git", tmp_path / "for students")
    return tmp_path / "for students"


def correct(office, repo, *edits, options=()):
    for old, new in edits:
        office.edit(LESSON, old, new)
    office.run("build")
    return office.run("bundle", A, "--git", repo, *options)


def pull(repo):
    home = repo.with_name("home")
    list(GitPuller(repo.as_uri(), str(home)).pull())
    return home


def work_in(home):
    """As JupyterLab saves it, with every cell run."""
    notebook = nbformat.read(home / NOTEBOOK, 4)
    answers = {"easy01": "def easy01(): return 1", "tiled01": "def tiled01(): return 4", "why01": "Because."}
    notebook.cells.insert(3, nbformat.v4.new_code_cell("mine = 1"))
    for number, cell in enumerate(notebook.cells, 1):
        cell.source = answers.get(cell.metadata.get("nbgrader", {}).get("grade_id"), cell.source)
        if cell.cell_type == "code":
            cell.execution_count, cell.outputs = (
                number,
                [nbformat.v4.new_output("stream", text=f"{number}\n")],
            )
    notebook.metadata.language_info.update(version="3.11.7", pygments_lexer="ipython3")
    nbformat.write(notebook, home / NOTEBOOK)


def test_it_holds_what_the_zip_holds_and_is_a_release(office, repo):
    assert [handout.released for handout in handouts.kept(office.course, A)] == [True]
    assert handouts.kept(office.course, B) == []
    office.run("bundle", A)
    with zipfile.ZipFile("loopcraft-course.zip") as archive:
        zipped = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    zipped.pop("bundle.json", None)  # Only `update` reads it.
    tracked = set(git(repo, "ls-files")) - {".gitignore", ".gitattributes"}
    assert {name: (repo / name).read_bytes() for name in tracked} == zipped
    assert git(repo, "status", "--porcelain") == [] and git(repo, "for-each-ref", "--format=%(refname)") == [
        "refs/heads/main"
    ]


def test_each_week_adds_a_commit_and_keeps_the_rest(office, repo, engine, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote")
    git(repo, "remote", "add", "origin", tmp_path / "remote")
    commit(repo, {f"assignments/{A}/notes.txt": "The instructor's own."})
    (repo / "untracked.txt").write_text("Private.")
    history, first = git(repo, "rev-list", "HEAD"), (repo / NOTEBOOK).read_bytes()
    (engine / "old.py").unlink()
    office.edit(LESSON, "Looking back", "Not yet published")
    (office.root / f'solutions/{B}/données "1".csv').write_bytes(b"1\r\n")
    office.edit(f"solutions/{B}/lesson.md", "Looking back", 'Looking back at `données "1".csv`')
    office.run("build")
    office.run("bundle", B, "--git", repo)
    assert git(repo, "rev-list", "HEAD")[1:] == history and (repo / NOTEBOOK).read_bytes() == first
    assert (repo / f'assignments/{B}/données "1".csv').read_bytes() == b"1\r\n"
    assert not (repo / "course_utils/old.py").exists()
    assert "up to date already" in office.run("bundle", B, "--git", repo)
    office.run("bundle", A, "--git", repo)
    assert len(git(repo, "rev-list", "HEAD")) == 4 and (repo / f"assignments/{A}/notes.txt").exists()
    assert git(repo, "status", "--porcelain") == ["?? untracked.txt"]
    assert git(tmp_path / "remote", "for-each-ref") == []


def test_a_folder_that_is_not_its_own_is_refused_untouched(office, tmp_path):
    git(office.root, "init", "-q")
    commit(office.root, {})
    git(tmp_path, "clone", "-q", office.root, "clone")
    git(tmp_path / "clone", "switch", "-q", "--orphan", "students")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/exam.txt").touch()
    (office.root / "damaged/.git").mkdir(parents=True)
    before = files_in(tmp_path)
    for folder, cause in {
        ".": "the course's own",
        "..": "the course's own",
        "assignments/new": "the course's own",
        "../clone": "did not begin",
        "../papers": "holds exam.txt",
        "../papers/exam.txt": "is a file",
        "damaged": "not a git repository",
    }.items():
        assert cause in office.run("bundle", "--git", folder, code=1)
    assert files_in(tmp_path) == before


def test_a_clone_of_an_empty_repository_will_do_even_from_a_hook(office, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q", "--bare", "-b", "trunk", "remote")
    git(tmp_path, "clone", "-q", "remote", "clone")
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(tmp_path / "remote"))
        office.run("bundle", A, "--git", tmp_path / "clone")
    assert NOTEBOOK in git(tmp_path / "clone", "ls-tree", "-r", "--name-only", "trunk")
    assert git(tmp_path / "remote", "for-each-ref") == []


def test_the_manuals_link_works_where_the_remote_expects_another_branch(office, tmp_path):
    assert "`branch=main`" in office.run("bundle", A, "--git", tmp_path / "new")
    git(tmp_path, "init", "-q", "--bare", "--initial-branch=master", "remote")
    git(tmp_path / "new", "push", "-q", tmp_path / "remote", "main")
    link = re.search(r"https://\S+/git-pull\?(\S+)", (kit.folder() / "docs/hub.md").read_text())
    (branch,) = parse_qs(link[1])["branch"]
    list(GitPuller((tmp_path / "remote").as_uri(), str(tmp_path / "home"), branch=branch).pull())
    assert (tmp_path / "home" / NOTEBOOK).is_file()


def test_nothing_advises_installing_the_kit_by_its_name():
    texts = [
        "README.md",
        "run.py",
        "docs/**/*.md",
        "autograder/**/*.*",
        "course_utils/**/*.py",
        "solutions/*/*.md",
    ]
    paths = [path for pattern in texts for path in kit.folder().glob(pattern) if path.suffix != ".pyc"]
    by_name = re.compile(r"""install (-\S+ )*["']?loopcraft(?![\w-]|(\[[\w,]+\])? @)""")
    assert len(paths) > 100 and [p.name for p in paths if by_name.search(p.read_text(errors="replace"))] == []


def test_no_solution_gets_in_or_stays_in_the_history(office, repo, engine):
    correct(office, repo, ('return int("1")', SECRET))
    (engine / "oops.py").write_text(SECRET)
    before = files_in(repo)
    assert "oops.py holds the answer to 'easy01'" in office.run("bundle", "--git", repo, code=1)
    assert files_in(repo) == before
    (engine / "oops.py").unlink()
    (repo / "README.md").write_text(SECRET)
    assert "README.md has a change that is not committed" in office.run("bundle", "--git", repo, code=1)
    commit(repo, {})
    commit(repo, {"README.md": "Nothing to see."})
    assert "README.md holds the answer to 'easy01'" in office.run("bundle", "--git", repo, code=1)


def test_work_survives_a_correction_and_a_new_week(office, repo):
    work_in(home := pull(repo))
    said = correct(
        office,
        repo,
        ("Gives one.", "Gives the number one."),
        ("about to ask you", "going to ask you"),
        ("hint, progress, start\n", "hint, progress, solved, start\n"),
    )
    assert "the cells where students answer easy01." in said and "moves cells" not in said
    office.run("bundle", B, "--git", repo)
    pull(repo)
    merged = nbformat.read(home / NOTEBOOK, 4)
    nbformat.validate(merged)
    text = "\n".join(cell.source for cell in merged.cells)
    assert all(part in text for part in ("going to ask", "solved, start", "mine = 1", "Because."))
    assert "the number one" not in text  # The student's own lines win, as the command warned.
    for name in (f"assignments/{A}/starter.json", f"assignments/{B}/{B}.ipynb"):
        assert (home / name).read_bytes() == (office.root / name).read_bytes()
    office.run("grade", A, office.folders({"s01": (home / NOTEBOOK).read_text()}))
    assert office.grades() == {"s01": 6} and office.report_rows(A)["s01"][2] == "waiting"


def test_new_cells_come_with_a_warning(office, repo):
    work_in(home := pull(repo))
    office.append("loopcraft.toml", '[colab]\nurl = "https://example.edu/course.whl"')
    assert "adds, removes or moves cells" in correct(office, repo)
    pull(repo)
    office.run("grade", A, office.folders({"s01": (home / NOTEBOOK).read_text()}))
    assert office.grades() == {"s01": 6}


def test_a_new_tile_is_refused_since_it_would_reach_finished_work(office, repo):
    work_in(pull(repo))
    office.append("loopcraft.toml", "tile = [2, 8, 2, 2]")
    office.run("build")
    assert f"{A} is published with another `tile`" in office.run("bundle", "--git", repo, code=1)
    before = (pull(repo) / NOTEBOOK).read_text()
    correct(office, repo, options=["--force"])
    office.run("grade", A, office.folders({"s01": before, "s02": (pull(repo) / NOTEBOOK).read_text()}))
    # The forced merge gave s02 the new tile, but their answer is right for the one that they were asked.
    assert office.grades() == {"s01": 6, "s02": 6}
    assert [handout.merges for handout in handouts.kept(office.course, A)] == [True, True]


def test_a_lessons_cell_that_a_merge_gave_its_neighbours_type_is_read_as_it_was(office):
    office.edit(LESSON, "## Looking back", "```{code-cell} ipython3\nneeded = 1\n```\n\n## Looking back")
    office.run("build")
    lesson = Release(A, nbformat.read(office.course.starter(A), 4))
    cells = read_cells(office.course.starter(A).read_bytes())[0]
    at = next(at for at, cell in enumerate(cells) if cell.source == "needed = 1")
    mixed, by_hand = list(cells), list(cells)
    mixed[at] = replace(cells[at + 1], source=cells[at].source)
    mixed[at + 1] = replace(cells[at], source=cells[at + 1].source)
    assert lay_out(mixed, lesson).code == lay_out(cells, lesson).code
    by_hand[at] = replace(cells[at], kind="markdown")
    assert "needed = 1" not in [code.source for code in lay_out(by_hand, lesson).code]
