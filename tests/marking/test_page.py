"""Marks answers in Chromium, from the keyboard, on pages that are opened from disk."""

import pytest

from autograder.sheets import marks
from tests.render.conftest import browser  # noqa: F401
from tests.term.office import A, B


@pytest.fixture
def visit(browser, desk):  # noqa: F811
    context, errors = browser.new_context(offline=True), []

    def open_page(marker, week=A):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((desk.root / f"marking/{week}-{marker}.html").as_uri())
        return page

    yield open_page
    context.close()
    assert not errors


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key) if key[0].isupper() else page.keyboard.type(key)


def saved(page):
    with page.expect_download() as download:
        press(page, "Control+s")
    return download.value.path()


def test_a_marker_ticks_comments_closes_the_tab_and_saves(desk, visit):
    nasty = '</script><script>document.title = "ran"</script> <img src=x onerror="document.title = 1">'
    desk.hand_in(s01="One.", s02=nasty, s03="# Three\n\n[a](x.html)", s04="Four.", s05="Five.", s06="Six.")
    desk.run("marking", A, "--markers", "m1")
    page = visit("m1")
    assert page.title() == f"{A}: marking by m1" and page.get_by_text(nasty).count() == 1
    assert not page.locator("article :is(a, img, h1)").count()
    press(page, "Enter", "13/", '- say "why", 2 times', "Enter", "Enter", "*a", "Enter", "0", "Enter", "2")
    page.close()
    page = visit("m1")
    press(page, "Enter", "2", "Enter", "=9", "Enter", "Control+s")
    assert "Nothing was saved" in page.get_by_role("status").text_content()
    press(page, "Backspace", "2,5", "Enter")
    assert page.locator("#progress").text_content() == "4 of 6 marked, not yet in a CSV"
    rows = marks.read(file := saved(page))
    assert [(row.mark, row.ticks) for row in rows] == [
        *(("1.5", (1, 3)), ("3", (1, 2, 3)), ("0", ())),
        *(("", None), ("2.5", None), ("", None)),
    ]
    assert [row.comment for row in rows[:3]] == ['- say "why", 2 times'] * 2 + [""]
    assert "'- say" in file.read_text()
    desk.run("enter", file)
    assert sorted(desk.scores().values()) == [6, 6, 6, 7.5, 8.5, 9]


def test_pages_keep_their_marks_apart_and_forget_a_changed_answers(desk, visit):
    desk.hand_in(s01="One.")
    desk.run("grade", B, desk.folders({"s01": desk.work(B).set("next02", "One.")}))
    for week in (A, B):
        desk.run("marking", week, "--markers", "m1")
    press(visit("m1"), "Enter", "1")
    other = visit("m1", B)
    assert other.locator(".mark").input_value() == ""
    press(other, "Enter", "1.5", "Enter")
    assert marks.read(saved(other))[0].mark == "1.5"
    desk.hand_in(s02="Late.")
    desk.run("marking", A)
    assert visit("m1").locator("#progress").text_content().startswith("1 of 2 marked")
    desk.hand_in(s01="Changed.")
    desk.run("marking", A)
    assert visit("m1").locator("#progress").text_content().startswith("0 of 2 marked")
