"""The front page: its pad and its tracks."""

import pytest

from autograder import kit
from autograder.site import front
from autograder.site.publish import publish
from course_utils.web import link
from tests.build.sample import make_course
from tests.site import axe, phone
from tests.site.real import CHECKOUT, LESSONS

SYLLABUS = (kit.folder() / "docs/course/syllabus.md").read_text(encoding="utf-8")


def tracks(names, syllabus=SYLLABUS):
    lessons = [front.Lesson(name, name, f"{name}.ipynb", [], ran=True, solved=True) for name in names]
    return {aim: [lesson.name for lesson in taken] for aim, taken in front.tracks(syllabus, lessons)}


def test_the_kits_tracks_are_all_those_of_its_syllabus():
    found = tracks(LESSONS)
    assert len(found) == len(SYLLABUS.partition("| For | Take |\n")[2].partition("\n\n")[0].splitlines()) - 1
    assert found["A short unit"] == LESSONS[:4]


def test_a_track_needs_all_of_the_lessons_that_the_syllabus_means():
    assert tracks([*LESSONS[:4], "02-mine", "extra"]) == {"A short unit": LESSONS[:4]}
    assert tracks([*LESSONS[:3], "03-mine"]) == tracks(LESSONS[:1]) == tracks(LESSONS, "# Syllabus") == {}


def test_an_instructors_own_tracks_need_no_links():
    table = (
        "| For | Take |\n|-|-|\n| a week | 2, 1 |\n| all | any |\n| back | 2 to 1 |\n| far | 1–99999999999 |"
    )
    assert tracks(["01-a", "02-b"], table) == {"A week": ["02-b", "01-a"]}


def test_without_the_linker_the_page_and_the_command_say_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "find_spec", lambda name: None)
    html, [warning] = front.pad(CHECKOUT, tmp_path)
    assert "needs a linker" in html and "needs a linker" in warning and not any(tmp_path.iterdir())


def test_a_course_of_other_lessons_has_no_pad(tmp_path, monkeypatch):
    assert front.pad(make_course(tmp_path, monkeypatch), tmp_path) == ("", [])


@pytest.mark.whole_lessons
def test_the_pad_reads_a_digit_on_the_front_of_a_site_that_withholds_its_solutions(
    need, real_course, tmp_path
):
    from playwright.sync_api import expect

    assert publish(real_course, tmp_path, LESSONS[:4], solutions=False, run=[]) == []
    with phone.browser_of(need) as browser:
        tab = browser.new_page(viewport={"width": phone.WIDTH, "height": 800}, offline=True)
        tab.goto((tmp_path / "index.html").as_uri())
        tab.wait_for_selector(".lc-pad[data-state=ready]")
        tab.get_by_role("button", name="Show a handwritten 7").press("Enter")
        expect(tab.locator(".lc-pad").get_by_role("status")).to_contain_text("7")
        assert axe.violations(tab) == []
        assert tab.locator(".tracks > li > b").all_inner_texts() == ["A short unit"]
        tab.locator(".tracks a").last.click()
        expect(tab.locator(".practice form").first).to_be_visible(timeout=30_000)
        assert tab.url.endswith(f"{LESSONS[3]}.html")
