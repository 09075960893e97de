"""The practice questions at the end of a lesson's page."""

import re

import pytest

from autograder.course import Course, CourseError
from autograder.quiz import forms
from autograder.site import practice
from autograder.site.publish import publish
from tests.build.sample import MODEL_ANSWER, NAME, edit, make_course
from tests.site import axe, phone

PAGE = f"assignments/{NAME}/{NAME}.html"
QUESTIONS = """
from course_utils.authoring import ask, question


@question
def total(draw):
    a, b = map(int, draw.small(2, low=3, high=900))
    wrong = {"That <i>subtracts</i>.": a - b, "That multiplies.": a * b, "That leaves `b` out.": a}
    return ask(f"What is {a} + {b}? <img src=x>\\n\\n```\\n{'wide ' * 18}\\n\\nend\\n```", a + b, wrong)


@question(needs="double")
def written(draw):
    return ask(f"Double {(n := draw.pick([11, 12]))}.", 2 * n)
"""


def with_questions(root, monkeypatch):
    course = make_course(root, monkeypatch)
    course.lesson(NAME).with_name("questions.py").write_text(QUESTIONS)
    return course


@pytest.fixture
def course(tmp_path, monkeypatch):
    return with_questions(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        course = with_questions(tmp_path_factory.mktemp("practice"), monkeypatch)
        assert publish(course, course.root / "site", run=[]) == []
    return course.root / "site" / PAGE


@pytest.fixture(scope="module")
def browser(need):
    with phone.browser_of(need) as browser:
        yield browser


@pytest.fixture
def tab(browser):
    errors = []
    with browser.new_page(viewport={"width": phone.WIDTH, "height": 800}, offline=True) as tab:
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    # Where the storage is refused, Furo's own script can't read the reader's theme.
    assert not [error for error in errors if error.message != "refused" or "practice.js" in error.stack]


def asked(tab):
    return tuple(map(int, re.search(r"What is (\d+) \+ (\d+)", tab.inner_text(".practice")).groups()))


def answer(tab, value):
    """Answers the first kind from the keyboard, and gives what the page says."""
    tab.get_by_role("radio", name=re.compile(rf"^{value}\b")).focus()
    for key in ("Space", "Enter"):
        tab.keyboard.press(key)
    return " ".join(tab.locator("form:visible .verdict").first.inner_text().split())


def test_a_reader_is_told_the_cause_draws_another_and_finds_their_progress_again(page, tab):
    tab.goto(page.as_uri())
    assert tab.locator("article h2").last.inner_text().startswith("Practice questions")
    tab.get_by_role("button", name="Check").click()
    assert "Choose an answer first." in tab.inner_text(".practice")
    a, b = first = asked(tab)
    assert answer(tab, a - b) == "✗ Not this one. That <i>subtracts</i>."
    assert answer(tab, a + b) == "✓ Right." and not tab.locator(".practice img").count()
    for key in ("Tab", "Tab", "Enter"):
        tab.keyboard.press(key)
    assert (second := asked(tab)) != first and tab.locator("form:focus").is_visible()
    assert answer(tab, sum(second)) == "✓ Right."
    tab.reload()
    assert asked(tab) == second and tab.inner_text(".tally") == "Right at the first try: 1 of 2."
    tab.get_by_role("button", name="Forget my answers").click()
    tab.reload()
    assert asked(tab) == first and not re.search("✓|✗|first try", tab.inner_text(".practice"))


@pytest.mark.whole_lessons
@pytest.mark.parametrize(
    ("script", "is_kept"),
    [
        ("Object.defineProperty(window, 'localStorage', {get() { throw Error('refused') }})", False),
        ("Storage.prototype.setItem = () => { throw Error('full') }", False),
        (f"localStorage.setItem('loopcraft practice {NAME}', '{{damaged')", True),
    ],
)
def test_it_works_where_the_storage_is_refused_full_or_damaged(page, tab, script, is_kept):
    tab.add_init_script(script)
    tab.goto(page.as_uri())
    for _ in range(2):
        assert answer(tab, sum(asked(tab))) == "✓ Right."
        tab.get_by_role("button", name="Draw another").first.click()
    assert "2 of 2" in (tally := tab.inner_text(".tally")) and ("does not let" not in tally) == is_kept


@pytest.mark.whole_lessons
def test_it_fits_a_phone_and_axe_finds_nothing_serious(page, browser, tab):
    tab.goto(page.as_uri())
    a, b = asked(tab)
    answer(tab, a + b), answer(tab, a)
    assert axe.violations(tab) + phone.faults(browser, [page]) == []


def test_the_search_does_not_hold_the_answers(page):
    assert "multipl" in page.read_text() and "multipl" not in (page.parents[2] / "searchindex.js").read_text()


def test_the_seed_is_public(course, tmp_path, monkeypatch):
    other = with_questions(tmp_path / "other", monkeypatch)
    assert course.secret_seed() != other.secret_seed()
    totals, written = practice.drawn(course, NAME)
    assert [totals, written] == practice.drawn(other, NAME)
    assert len(totals) == practice.DRAWS and sorted(item.answer for item in written) == ["`22`", "`24`"]
    quiz = forms.draw_forms(course, [NAME], 8, course.secret_seed())
    assert not {form.items[0].text for form in quiz} & {item.text for item in totals}


def test_questions_are_drawn_again_only_when_their_source_or_the_settings_change(course, monkeypatch):
    first = practice.drawn(course, NAME)
    with monkeypatch.context() as patch:
        patch.setattr(forms.runpy, "run_path", None)
        assert practice.drawn(course, NAME) == first
    edit(course.lesson(NAME).with_name("questions.py"), "Double", "Twice")
    assert "Twice" in practice.section(course, NAME)
    (course.root / "loopcraft.toml").write_text('omit = ["double"]\n')
    assert practice.drawn(Course(course.root), NAME) == first[:1]


def test_a_lesson_with_no_questions_has_no_section(tmp_path, monkeypatch):
    assert practice.section(make_course(tmp_path, monkeypatch), NAME) == ""


@pytest.mark.whole_lessons
def test_a_withheld_answer_in_a_later_draw_or_in_a_file_for_the_browser_stops_the_site(course):
    edit(course.lesson(NAME).with_name("questions.py"), "That multiplies.", MODEL_ANSWER)
    written = "import pathlib\npathlib.Path('in-browser').mkdir()\n"
    written += f"pathlib.Path('in-browser/a.js').write_text({MODEL_ANSWER[::-1]!r}[::-1])\n"
    edit(course.lesson(NAME), "widget = ", f"{written}widget = ")
    with pytest.raises(CourseError) as refusal:
        publish(course, site := course.root / "site", solutions=False)
    assert refusal.value.message.splitlines()[1:] == [
        f"  {site / file} holds the answer to 'order' of {NAME}"
        for file in (PAGE, f"assignments/{NAME}/in-browser/a.js")
    ]
    assert not site.exists()
