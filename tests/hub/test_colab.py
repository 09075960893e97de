"""The `[colab]` setting and its cell. `.ci/colab` runs the cell in an environment with Colab's pins."""

import ast
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest

from autograder.build.source import install_cell
from autograder.grading.grader import Grader
from course_utils import lessons
from tests.term.office import A

URL = "https://example.edu/course.whl"


def switch_on(office, url=URL, code=0):
    office.append("loopcraft.toml", f"[colab]\nurl = {json.dumps(url)}")
    return office.run("build", code=code)


def test_the_cell_comes_first_and_changes_nothing_else(office):
    before = nbformat.read(office.course.starter(A), 4).cells
    switch_on(office)
    starter = nbformat.read(office.course.starter(A), 4)
    nbformat.validate(starter)
    assert starter.cells[1:] == before and URL in starter.cells[0].source
    assert f"upload it so that {URL} serves it" in office.run("bundle", "--wheel")


def test_work_from_before_and_after_the_setting_gets_the_same_mark(office):
    office.run("bundle", A)
    early = office.work(A)
    switch_on(office)
    office.run("bundle", A)
    later, without = office.work(A), office.work(A)
    del without.data["cells"][0]
    office.run("grade", A, office.folders({"s01": early, "s02": later, "s03": without}))
    assert office.grades() == dict.fromkeys(["s01", "s02", "s03"], 6)
    assert URL not in office.page(A, "s02")
    for student in office.grades():
        work = Grader(office.course, A).prepare(office.root / "submitted" / student / A)
        assert not work.notes and not work.layout.repairs
        assert [code.source[:8] for code in work.job.cells if code.role == "student"] == [
            "def easy",
            "def tile",
        ]


@pytest.mark.parametrize(
    "text, cause",
    [
        ('[colab]\nurl = "example.edu/a.whl"', "whole address"),
        ('[colab]\nurl = "--index-url=x"', "whole address"),
        ('[colab]\nurl = "file:///a.whl"', "whole address"),
        ('[colab]\nurl = "http://example.edu/a.whl"', "must begin with https://"),
        ('[colab]\nurl = "https://me:secret@example.edu/a.whl"', "no user name or password"),
        (f'[colab]\nuri = "{URL}"', "Did you mean 'url'?"),
        (f'colab = "{URL}"', "Write [colab] on one line"),
        ("[colab]", "Write [colab] on one line"),
    ],
)
def test_a_bad_address_is_refused(office, text, cause):
    office.append("loopcraft.toml", text)
    assert cause in office.run("build", code=1)


def test_any_address_stays_one_string(office):
    switch_on(office, "https://example.edu/é \"); x = ('$url`?a=\\&b={c}\n#")
    call = ast.parse(nbformat.read(office.course.starter(A), 4).cells[0].source).body[-1].value
    assert [argument.value for argument in call.args] == [office.course.settings.colab.url, A]
    assert office.course.settings.colab.url.startswith("https://example.edu/%C3%A9%20%22)")


@pytest.fixture
def served(tmp_path):
    (tmp_path / "login").write_text("<html>Please sign in.</html>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_cell_does_nothing_where_the_course_is_installed(served, capfd):
    names = {}
    exec(install_cell(f"{served}/missing", A).source, names)
    assert names.keys() == {"__builtins__", "_install_course"} and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("path, cause", [("missing", "404"), ("login", "not a zip file")])
def test_an_address_that_gives_no_wheel_is_named(served, path, cause):
    source = install_cell(f"{served}/{path}", A).source
    said = subprocess.run([sys.executable, "-IS", "-c", source], capture_output=True, text=True).stderr
    assert f"{served}/{path} did not give the course's package" in said and cause in said.splitlines()[-1]


def test_a_notebook_that_is_alone_gets_its_side_files(tmp_path, monkeypatch):
    for name in ("checks.py", "exercises.json", "starter.json", "data/a.csv", "own.py", "mine.txt"):
        (path := tmp_path / "packaged" / A / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("the course's")
    monkeypatch.setattr(lessons, "PACKAGED", tmp_path / "packaged")
    monkeypatch.setattr(lessons, "_KIT", [tmp_path / "packaged"])
    (here := tmp_path / "content").mkdir()
    (here / "mine.txt").write_text("mine")
    monkeypatch.chdir(here)
    lessons.unpack(A)
    found = {path.relative_to(here).as_posix(): path.read_text() for path in here.rglob("*.*")}
    assert found == {"data/a.csv": "the course's", "own.py": "the course's", "mine.txt": "mine"}
    with pytest.raises(LookupError, match="no lesson week-99.*Ask your instructor"):
        lessons.unpack("week-99")
