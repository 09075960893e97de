import base64
import getpass
import re
import socket
import zipfile

import nbformat
import pytest

from autograder.build import handouts, sync
from autograder.site import publish
from tests.build.sample import MODEL_ANSWER, NAME, edit, loopcraft, make_course
from tests.site import phone

PAGE = f"assignments/{NAME}/{NAME}.html"


@pytest.fixture
def course(tmp_path, monkeypatch):
    return make_course(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        course = make_course(tmp_path_factory.mktemp("site"), monkeypatch)
        result = loopcraft("site")
    # Other tests may keep the machine busy.
    assert result.exit_code == 0 and not re.search("Warning(?!.*other programs)", result.output), (
        result.output
    )
    return course


def test_a_page_has_outputs_folds_and_static_widgets(published):
    html = (published.root / "site" / PAGE).read_text()
    assert re.findall("<summary>(.*?)</summary>", html) == ["Hint 1 of 1", "Solution"] * 2 + ["Model answer"]
    assert "derived 10121" in html and "BEGIN SOLUTION" not in html
    assert "<code>a &lt; b</code>? Try a &lt;b&gt;loop" in html
    assert "<style>.own{color:red}</style><input class='own' oninput='this.title=1'>" in html
    assert 'widget-view+json">' not in html and 'href="../../docs/course/glossary.html"' in html


def test_the_site_works_from_disk_with_no_network(published, need):
    from playwright.sync_api import expect

    site, trouble = (published.root / "site").as_uri(), []
    with phone.browser_of(need) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        page.on("requestfailed", lambda request: trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(f"{site}/index.html")
        page.locator("article").get_by_role("link", name="Sums").click()
        expect(page.get_by_text(MODEL_ANSWER)).to_be_hidden()
        page.get_by_text("Model answer").click()
        expect(page.get_by_text(MODEL_ANSWER)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        assert f"python run.py lab {NAME}" in page.inner_text(".starter pre")
        for link, name in (("as a zip", "loopcraft-course.zip"), ("starter notebook", f"{NAME}.ipynb")):
            with page.expect_download() as download:
                page.get_by_role("link", name=link).click()
            assert download.value.suggested_filename == name and download.value.path().stat().st_size
        page.goto(f"{site}/search.html?q=zebrawood")
        expect(page.locator("#search-results a")).to_have_text(["Glossary"])
    assert trouble in ([], [f"{site}/loopcraft-course.zip"])  # A download counts as a page that did not open.


def test_a_page_says_what_it_ran_on_and_names_nobody(published):
    html = (published.root / "site" / PAGE).read_text()
    facts = re.search(r"It ran on \d{4}-\d\d-\d\d on .+ \(\d+ cores?, \d+ threads?, .*TVM 0\.27.*", html)[0]
    assert not {socket.gethostname(), getpass.getuser()} & set(re.findall(r"[\w-]+", facts))
    assert "without their outputs" not in html


def test_the_starters_are_those_that_a_build_gives_and_are_no_release(published):
    assert not published.assignments.exists() and not handouts.kept(published, NAME)
    sync.build(published)
    site, starter = published.root / "site", nbformat.read(published.starter(NAME), 4)
    [offered] = re.findall(r'ipynb\+json;base64,([^"]*)', (site / PAGE).read_text())
    assert nbformat.reads(base64.b64decode(offered), 4) == starter
    with zipfile.ZipFile(site / "loopcraft-course.zip") as archive:
        assert nbformat.reads(archive.read(f"loopcraft-course/assignments/{NAME}/{NAME}.ipynb"), 4) == starter
        assert {"loopcraft-course/run.py", f"loopcraft-course/assignments/{NAME}/sample_data.py"} < {
            *archive.namelist()
        }


def test_without_solutions_nothing_of_an_answer_remains(course):
    site = course.root / "site"
    compiled = (
        "import os; os.mkdir('in-browser'); open('in-browser/a.js', 'w').write(str(squares([100, 11])))"
    )
    edit(course.lesson(NAME), '    print("derived"', f'    {compiled}\n    print("derived"')
    loopcraft("site")
    assert (site / PAGE).with_name("in-browser").joinpath("a.js").read_text() == "10121"
    (site / "CNAME").write_text("mine")
    assert loopcraft("site", "--no-solutions").exit_code == 0
    everything = b"".join(path.read_bytes() for path in site.rglob("*") if path.is_file())
    for secret in (b"running_total", b"10121", b"Rounding", b"Model answer", b'"addit"'):
        assert secret not in everything
    with zipfile.ZipFile(site / "loopcraft-course.zip") as archive:
        assert not any(b"running_total" in archive.read(name) for name in archive.namelist())
    assert [handout.released for handout in handouts.kept(course, NAME)] == [True]
    assert b"Hint 1 of 1" in everything and (site / "CNAME").read_text() == "mine"


def test_a_lesson_runs_again_only_when_it_has_changed(course):
    from autograder.site.execute import execute

    edit(course.lesson(NAME), "widget = ", "print(__import__('uuid').uuid4())\nwidget = ")
    first = execute(course, NAME)
    assert execute(course, NAME).cells == first.cells
    edit(course.lesson(NAME), "uuid4()", "uuid5()")
    result = loopcraft("site")
    assert result.exit_code == 1 and "uuid5()" in result.output and "TypeError" in result.output
    assert not (course.root / "site").exists()


@pytest.mark.parametrize("command", ["site", "demo"])
@pytest.mark.parametrize("out", [".", "solutions", "loopcraft.toml"])
def test_out_never_replaces_what_is_not_ours(course, command, out):
    before = sorted(course.root.rglob("*"))
    result = loopcraft(command, "--out", out)
    assert result.exit_code == 1 and "Give --out" in result.output
    assert sorted(course.root.rglob("*")) == before


def test_only_an_earlier_sites_own_files_are_removed(tmp_path):
    for name in ("old/gone/page.html", "new/index.html", "outside.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    publish.install(tmp_path / "old", out := tmp_path / "out")
    edit(out / publish.MANIFEST, "gone", "../outside.txt\ngone")
    publish.install(tmp_path / "new", out)
    assert sorted(path.name for path in out.iterdir()) == [publish.MANIFEST, "index.html"]
    assert (tmp_path / "outside.txt").exists()
