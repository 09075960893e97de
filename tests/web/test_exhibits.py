import re
import subprocess

import numpy as np
import pytest
from markupsafe import Markup
from tvm import s_tir, te

from autograder.build import needed
from course_utils import web
from course_utils.render.view import View
from course_utils.web import drawing, link

STROKES = {
    7: [[(0.2, 0.2), (0.8, 0.2), (0.45, 0.9)]],
    1: [[(0.12, 0.1), (0.1, 0.45)]],  # Small, and in a corner.
    4: [[(0.35, 0.15), (0.25, 0.55), (0.8, 0.55)], [(0.65, 0.15), (0.62, 0.9)]],
}
X = np.arange(64, dtype="float32")


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Calls an exhibit in an empty folder. Gives its view, and a page that has it far down."""
    monkeypatch.chdir(tmp_path)

    def call(exhibit, *arguments, **options):
        views = []
        monkeypatch.setattr(View, "draw", lambda view: views.append(view))
        exhibit(*arguments, **options)
        (view,) = views
        body = Markup('<div style="height:3000px"></div>') + view.html
        (tmp_path / "page.html").write_text(web.page("A lesson", body, runtime=False), encoding="utf-8")
        return view, tmp_path / "page.html"

    return call


def scaled(factor):
    x = te.placeholder(X.shape, name="x")
    return te.create_prim_func([x, te.compute(x.shape, lambda i: x[i] * factor, "y")])


def wait_for(page, state):
    page.locator(f"[data-state={state}]").wait_for()


def draw(page, strokes):
    box = page.locator(".lc-slate").bounding_box()
    for stroke in strokes:
        for n, (x, y) in enumerate(stroke):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3 if n else 1)
            if not n:
                page.mouse.down()
        page.mouse.up()
    page.evaluate("new Promise(requestAnimationFrame)")


@pytest.mark.whole_lessons
def test_the_pad_loads_when_it_is_reached_and_reads_mouse_finger_and_keys(drawn, visit):
    view, path = drawn(web.pad)
    assert len(view.html) < 40_000
    page = visit(path, has_touch=True)
    page.evaluate("new Promise(done => setTimeout(done, 100))")
    assert page.locator("script[src]").count() == 0 and page.locator(".lc-instead").is_visible()
    page.locator(".lc-pad").scroll_into_view_if_needed()
    wait_for(page, "ready")
    status = page.get_by_role("status")
    for digit, strokes in STROKES.items():
        page.get_by_role("button", name="Clear").click()
        assert status.inner_text() == "Draw a digit."
        page.locator(".lc-slate").scroll_into_view_if_needed()
        draw(page, strokes)
        assert status.inner_text().startswith(f"It reads {digit},")
    page.get_by_role("button", name="Clear").click()
    page.locator(".lc-slate").tap()
    status.filter(has_text="It reads").wait_for()
    page.get_by_role("button", name="Clear").focus()
    for key, digit in (("Tab", None), ("Enter", 0), ("6", 6)):
        page.keyboard.press(key)
        assert digit is None or status.inner_text().startswith(f"It reads {digit},")
    labels = page.locator(".lc-layers canvas").evaluate_all("all => all.map(one => one.ariaLabel)")
    assert len(labels) == 11 and re.fullmatch(r"relu: 32 by 26 by 26 values, from 0 to [\d.]+", labels[3])
    assert labels[1].startswith("conv2d: 32 by 26 by 26 values, from -")  # No later layer took its place.
    assert page.evaluate(
        "[...document.querySelectorAll('html, .loopcraft')].every(e => e.scrollWidth <= 390)"
    )


@pytest.mark.whole_lessons
def test_a_shipped_page_needs_no_other_file(drawn, visit, tmp_path):
    view, _ = drawn(web.ship, drawing._stock_network(), title="Ada's </script> reader")
    sent = (tmp_path / re.search(r'href="(.*?)"', view.html)[1]).rename(tmp_path / "sent.html")
    page = visit(sent)
    wait_for(page, "ready")
    draw(page, STROKES[7])
    assert page.get_by_role("status").inner_text().startswith("It reads 7,")
    assert page.inner_text("h1") == "Ada's </script> reader"


@pytest.mark.whole_lessons
def test_a_race_times_only_what_gives_the_right_numbers(drawn, visit, tmp_path):
    vectorized = s_tir.Schedule(scaled(2))
    vectorized.vectorize(*vectorized.get_loops("y"))
    programs = {"<i>plain</i>": scaled(2), "wrong": scaled(2.01), "16": vectorized}
    page = visit(drawn(web.race, programs, X, wanted=2 * X)[1])
    loaded = []
    page.on("request", lambda request: loaded.append(request.url))
    page.locator(".lc-race").scroll_into_view_if_needed()
    wait_for(page, "ready")
    assert not any("model.js" in address for address in loaded)
    page.get_by_role("button").press("Enter")
    wait_for(page, "done")
    assert any("model.js" in address for address in loaded)
    plain, wrong, last = page.locator(".lc-rungs > div").all_inner_texts()
    assert re.fullmatch(r"<i>plain</i>\s+[\d.]+ [µm]s baseline\s*", plain) and last.startswith("16")
    assert wrong == "✗ wrong was not timed: element 2 is 4.02, and should be 4."
    assert "2 of 3 give the right numbers" in page.inner_text("main")
    assert "WebAssembly on one thread, with four lanes" in page.inner_text("main")

    (tmp_path / "in-browser/race/model.js").unlink()
    page = visit(tmp_path / "in-browser/race/index.html")
    page.get_by_role("button").click()
    wait_for(page, "failed")
    assert page.get_by_role("status").inner_text() == "The file model.js is missing or damaged."


def test_without_the_linker_each_says_what_is_missing(drawn, monkeypatch, tmp_path):
    monkeypatch.setattr(link, "find_spec", lambda name: None)
    views = [drawn(web.pad)[0], drawn(web.race, {"one": scaled(2)}, X, wanted=X)[0], drawn(web.ship, None)[0]]
    for html in [*(view.html for view in views), web.front_pad(tmp_path / "front", "front")]:
        assert "needs a linker" in html and "<script" not in html and "<button" not in html
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]


def test_what_a_solution_compiled_is_kept_from_git_and_from_students(drawn, tmp_path, need):
    pytest.importorskip("ziglang")
    drawn(web.race, {"one": scaled(2)}, X, wanted=2 * X)
    assert (tmp_path / "in-browser/race/model.js").is_file()
    subprocess.run([need("git"), "init", "-q"], check=True)
    assert (
        subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True) == "page.html\n"
    )
    assert [file.name for file in needed._files(tmp_path)] == ["page.html"]


def test_a_program_that_does_not_fit_is_named(drawn):
    pytest.importorskip("ziglang")
    assert "from float32 (batch, 1, 28, 28) to (batch, 10)" in drawn(web.pad, scaled(2))[0].text
    with pytest.raises(
        ValueError, match=r"`one` takes arrays of the shapes \[\(64,\)\], and gets \[\(8,\)\]"
    ):
        web.race({"one": scaled(2)}, X[:8], wanted=X)
