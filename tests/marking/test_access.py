import pytest

from tests.marking.test_page import browser, press, visit  # noqa: F401
from tests.site import axe, phone
from tests.term.office import A


@pytest.mark.whole_lessons
def test_axe_finds_nothing_serious_in_a_page_that_is_being_marked(desk, visit):  # noqa: F811
    desk.hand_in(s01=f"One.\n\n```\n{'long ' * 40}\n```\n\na | b\n-|-\n1 | 2", s02="Two.", s03="Three.")
    desk.run("marking", A, "--markers", "m1")
    page = visit("m1")
    page.set_viewport_size({"width": phone.WIDTH, "height": 800})
    press(page, "Enter", "13/", "say why", "Enter", "Enter", "=9")
    assert page.locator(".reuse:visible").count() and page.locator(".fault:visible").count()
    assert axe.violations(page) == []
