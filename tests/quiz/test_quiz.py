"""The command `quiz`, and what `verify` demands of a kind of question."""

import json
import re
import shutil
import subprocess
import tomllib
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from autograder import kit
from autograder.course import Course
from autograder.quiz import pages
from autograder.quiz.forms import draw_forms, objections
from course_utils.authoring import Draw, ask, crossed, printed, which
from tests.term.office import Office

NAME = "20-bounds"
QUESTIONS = f"solutions/{NAME}/questions.py"
KIT = Course(kit.folder())
HEAD = "import random\nfrom course_utils.authoring import *\nfrom .checks import bounds_cap\n"
SUM = """
@question
def total(draw):
    a, b = map(int, draw.small(2, low=2, high=9))
    wrong = {"Less.": a - b, "Times.": a * b, "A.": a, "Carry.": a + b + 10}
    return ask(f"What is {a} + {b}? <b>", a + b, wrong)
"""


@pytest.fixture
def office(tmp_path, monkeypatch):
    for name in ("loopcraft.toml", "nbgrader_config.py"):
        shutil.copy(kit.folder() / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    Office(tmp_path).run("new", NAME)
    (tmp_path / QUESTIONS).write_text(HEAD + SUM)
    return Office(tmp_path)


def quiz(office, *arguments):
    office.run("quiz", NAME, "--out", "out", *arguments)
    return json.loads((office.root / "out/quiz.json").read_text())


def test_forms_differ_and_each_has_one_right_choice_which_the_key_names(office):
    rows = quiz(office, "--forms", "40")
    assert [row["form"] for row in rows] == [str(n) for n in range(1, 41)]
    assert len({row["question"].partition("?")[0] for row in rows}) == 40
    for row in rows:
        a, b = map(int, re.match(r"What is (\d) \+ (\d)", row["question"]).groups())
        choices = re.findall(r"\((\w)\) `(-?\d+)`", row["question"])
        assert len({value for _, value in choices}) == 4
        assert [f"({letter}) `{value}`" for letter, value in choices if int(value) == a + b] == [
            row["answer"]
        ]
    assert len(Counter(row["answer"][1] for row in rows)) == 4
    page, key = ((office.root / "out" / name).read_text() for name in ("quiz.html", "key.html"))
    assert "Carry." in key and "Carry." not in page and "Right." not in page
    assert "&lt;b&gt;" in page


def test_the_forms_follow_from_the_secret_seed_and_a_replaced_key_is_kept(office):
    first = quiz(office, "--forms", "6")
    assert quiz(office, "--forms", "6") == first
    assert not (office.root / ".loopcraft/replaced").exists()
    old = (office.root / "out/key.html").read_bytes()
    assert quiz(office, "--forms", "9")[:6] == first
    assert [path.read_bytes() for path in office.root.glob(".loopcraft/replaced/*/key.html")] == [old]
    (office.root / ".loopcraft/seed").write_text("5")
    assert quiz(office, "--forms", "6") != first


def test_git_leaves_out_the_key_wherever_it_is_written(office):
    subprocess.run(["git", "init", "-q"], check=True)
    office.run("quiz", NAME)
    office.run("quiz", NAME, "--out", "docs/exam")
    listed = subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)
    assert (office.root / "quizzes" / NAME / "key.html").is_file()
    assert "questions.py" in listed and "key.html" not in listed and "quiz." not in listed


def test_a_kind_that_has_run_out_repeats_while_the_forms_still_differ(office):
    coin = SUM.replace("total", "few").replace("low=2, high=9", "low=4, high=5")
    (office.root / QUESTIONS).write_text(HEAD + coin)
    assert "only about 4 different forms" in office.run("quiz", NAME, "--forms", "5", code=1)
    (office.root / QUESTIONS).write_text(HEAD + coin + SUM)
    forms = draw_forms(Course(office.root), [NAME], 150, 1)
    assert len({tuple(item.text for item in form.items) for form in forms}) == 150


def test_a_kind_goes_with_an_omitted_exercise(office):
    needy = SUM.replace("total", "needy").replace("@question", "@question(needs='bounds_cap')")
    (office.root / QUESTIONS).write_text(HEAD + SUM + needy)
    assert len(quiz(office, "--forms", "1")) == 2
    (office.root / "loopcraft.toml").write_text('omit = ["bounds_cap"]')
    assert [row["kind"] for row in quiz(office, "--forms", "1")] == [f"{NAME}/total"]


def test_a_lesson_with_no_kinds_gets_a_message_unless_the_kit_has_some_for_it(office):
    (office.root / QUESTIONS).unlink()
    assert "has no kinds of question" in office.run("quiz", NAME, code=1)
    assert "Did you mean" in office.run("quiz", "20-bound", code=1)
    stock = "00-tensor-programs"
    shutil.copytree(KIT.solutions / stock, office.root / "solutions" / stock)
    (office.root / "solutions" / stock / "questions.py").unlink()
    assert "the kit's is used" in office.run("quiz", stock, "--forms", "1")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("map(int, draw.small(2, low=2, high=9))", "random.sample(range(2, 99), 2)", "from the same seed"),
        ("low=2, high=9", "low=4, high=5", "needs 6 different questions, and has 4"),
        ("a + b, wrong", "100, wrong", "always has the same answer"),
        ('"Times.": a * b, "A.": a', '"Equal.": b + a', "3 that are wrong and differ"),
        ('"Less."', '" "', "no cause"),
        ("<b>", "\\n```\\n{'x' * 97}\\n```", "can't be printed"),
        ("a - b", "a / 0", "questions.py, line 8: ZeroDivisionError"),
        ("return ask", "return 3, ask", "gives a tuple"),
    ],
)
def test_an_unfit_kind_is_named(office, old, new, words):
    assert not list(objections(Course(office.root), NAME))
    (office.root / QUESTIONS).write_text(HEAD + SUM.replace(old, new))
    assert words in "\n".join(objections(Course(office.root), NAME))


def test_a_choice_that_rounding_could_confuse_with_the_key_is_not_offered():
    wrong = {"noise": 0.12449, "near": 0.126, "far": 0.25, "twice": 0.2501, "shape": np.array([[0.1245]])}
    assert ask("?", 0.1245, wrong).wrong == {"`0.25`": "far"}
    assert ask("?", 128, {"one more": 129, "float": 128.0}).wrong == {"`129`": "one more"}
    assert which("?", 1.5, {"a": 1.5, "b": 1.51, "c": 3}) is None
    assert which("?", 1.5, {"b": 1.51, "c": 3}) is None
    assert which("?", 1.5, {"a": 1.5, "c": 3}).wrong == {"c": "That gives `3`."}


def test_each_wrong_choice_can_have_its_own_cause():
    causes = {"b": "Two.", "c": "It is {}."}
    assert which("?", 1, {"a": 1, "b": 2, "c": 3}, causes).wrong == {"b": "Two.", "c": "It is `3`."}
    assert ask("?", 1, {"It adds.": 2}, "A slip. {}").wrong == {"`2`": "A slip. It adds."}


def test_two_mistakes_come_alone_and_together_and_never_in_one_argument():
    def digits(tens=1, ones=1):
        return 10 * tens + ones

    draw, tens, ones = Draw(np.random.PCG64(0)), {"A.": {"tens": 2}, "B.": {"tens": 3}}, {"C.": {"ones": 2}}
    for tables in ([tens, ones], [tens | ones]):
        drawn = [crossed(draw, digits, *tables) for _ in range(20)]
        assert {(right, *sorted(wrong.values())) for right, wrong in drawn} == {
            (11, 12, 21, 22),
            (11, 12, 31, 32),
        }
    assert crossed(draw, digits, {"A.": {"tens": 2}}, ones) == (11, {"A.": 21, "C.": 12, "A. C.": 22})
    with pytest.raises(ValueError, match="different arguments"):
        crossed(draw, digits, tens)


@pytest.mark.parametrize("shown", ["{}", "{} rows"])
@pytest.mark.parametrize(
    ("errors", "ranks"), [([-9, -2, -1, 1, 2, 90], [6, 6, 6, 6]), ([-1, 1, 2, 3, 4, 90], [12, 12, 0, 0])]
)
def test_the_key_takes_each_rank_that_its_mistakes_allow_equally_often(office, shown, errors, ranks):
    (office.root / QUESTIONS).write_text(f"""{HEAD}
@question
def number(draw):
    n, shown = draw.pick(range(-40, 40)), {shown!r}.format
    return ask("?", shown(n), {{f"By {{e}}.": shown(n + e) for e in {errors}}})
""")
    items = [form.items[0] for form in draw_forms(Course(office.root), [NAME], 24, 0)]
    found = Counter(sum(one.cause.startswith("By -") for one in item.choices) for item in items)
    assert [found[rank] for rank in range(4)] == ranks


def test_a_question_is_drawn_again_for_the_sake_of_a_rare_rank(office):
    (office.root / QUESTIONS).write_text(f"""{HEAD}
@question(choices=2)
def number(draw):
    n = draw.pick(range(1000))
    return ask("?", n, {{"Less.": n - 1}} if n % 4 else {{"More.": n + 1}})
""")
    forms = draw_forms(Course(office.root), [NAME], 100, 0)
    # A quarter of the draws have the key as the lower choice.
    assert 40 <= sum(one.cause == "More." for form in forms for one in form.items[0].choices) <= 55


def test_arrays_are_printed_side_by_side():
    text = printed(A=np.float32([[1, -2], [0.5, -0.0]]), b=(3,))
    assert text.strip("`\n").splitlines() == ["A = [[  1,  -2],    b = (3,)", "     [0.5,   0]]"]


def test_the_manuals_kinds_are_fit(office):
    code = re.findall(r"```python\n(.*?)```", (kit.folder() / "docs/quizzes.md").read_text(), re.S)
    shutil.copytree(KIT.solutions / "10-attention", office.root / "solutions/10-attention")
    (office.root / "solutions/10-attention/questions.py").write_text("\n".join(code))
    course = Course(office.root)
    assert len(draw_forms(course, ["10-attention"], 1, 0)[0].items) == 3
    assert not list(objections(course, "10-attention"))


@pytest.mark.whole_lessons
@pytest.mark.parametrize("name", KIT.lessons())
def test_each_lesson_has_three_fit_kinds(name):
    assert not list(objections(KIT, name))
    assert len(draw_forms(KIT, [name], 1, 0)[0].items) >= 3


def test_the_planned_quizzes_are_out_of_their_numbers_of_questions():
    kinds = {
        name[:2]: (KIT.solutions / name / "questions.py").read_text().count("\n@question")
        for name in KIT.lessons()
    }
    plans = (kit.folder() / "docs/planning.md").read_text().split("\n## ")
    for plan in (one for one in plans if "[out_of]" in one):
        lessons = dict(
            re.findall(r"`(quiz-\d)`, on ([^|]+)", plan) + re.findall(r"(exam), draw ([^.]+)", plan)
        )
        points = tomllib.loads(plan.split("```toml")[1].split("```")[0])["out_of"]
        assert lessons.keys() == points.keys() - {"oral"}
        for name, words in lessons.items():
            named = re.findall(r"\d\d", words)
            covered = [n for n in kinds if named[0] <= n <= named[1]] if " to " in words else named
            assert points[name] == sum(kinds[n] for n in covered), name


@pytest.mark.whole_lessons
def test_nothing_runs_off_a_printed_page_or_is_wrapped_inside_code(need):
    files = pages.files("All", draw_forms(KIT, KIT.lessons(), 2, 0))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page()
        page.emulate_media(media="print")
        page.set_content(files["quiz.html"].decode())
        page.add_style_tag(content="pre { white-space: pre }")
        # Within its margins, Letter is the shorter paper, at 251 mm.
        faulty = page.evaluate("""() => [
            ...[...document.querySelectorAll('.item')].filter(e => e.offsetHeight > 251 / 25.4 * 96),
            ...[...document.querySelectorAll('pre, .choice')].filter(e => e.scrollWidth > e.clientWidth + 1),
        ].map(e => e.innerText)""")
    assert faulty == []
