"""Which solutions the site of a course with a class shows."""

import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from nbgrader.api import Gradebook

from autograder import configuration, kit
from autograder.build import handouts, release, sync
from autograder.build.leaks import Secrets
from autograder.course import Course, CourseError
from autograder.gradebook import receiving
from autograder.gradebook.book import Book
from autograder.sheets.grade_sheet import read_sheet
from autograder.site import project
from autograder.site.publish import MANIFEST, publish
from autograder.site.withheld import withheld
from course_utils.grading import regions
from tests.build import sample
from tests.build.sample import MODEL_ANSWER, NAME, edit, loopcraft, make_course
from tests.build.test_guard import put
from tests.build.test_ignoring import git

LATER = "02-more"
LATER_ANSWER = "A tree of additions is shallow, so fewer roundings pile up on the way to its root."
#: What makes a second lesson of the sample, with ids and solutions of its own.
IN_THE_LATER = {
    NAME: LATER,
    MODEL_ANSWER: LATER_ANSWER,
    "running_total": "so_far",
    "number": "term",
    "squares": "powers",
    "double": "twice",
    '"order"': '"depth"',
}


@pytest.fixture
def course(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setattr("nbgrader.api.get_alembic_version", lambda: "head")  # It starts a program.
    course = make_course(tmp_path, monkeypatch)
    course.lesson(LATER).parent.mkdir()
    for file, text in sample.FILES.items():
        for old, new in IN_THE_LATER.items():
            text = text.replace(old, new)
        course.lesson(LATER).with_name(file).write_text(text)
    return course


def enrol(course, days_ago, extension=None):
    """A class of one, with deadlines so many days ago."""
    now = datetime.now(UTC).replace(tzinfo=None)
    with Gradebook(configuration.gradebook_url(course.root), release.COURSE_ID) as book:
        book.update_or_create_student("s01")
        for name, days in days_ago.items():
            book.update_or_create_assignment(name).duedate = now - timedelta(days=days)
        if extension:
            with book.db.no_autoflush:
                book.add_submission(NAME, "s01").extension = timedelta(days=extension)
        book.db.commit()


def kept_back(course, *named):
    return withheld(Course(course.root), sync.solution_notebooks(course), named)


def test_with_no_class_nothing_is_kept_back_and_no_gradebook_is_made(course):
    assert kept_back(course) == {} and not (course.root / "gradebook.db").exists()


@pytest.mark.parametrize("trace", ["submitted/s01", f"exchange/loopcraft/outbound/{NAME}"])
def test_a_class_shows_before_there_is_a_gradebook(course, trace):
    (course.root / trace).mkdir(parents=True)
    assert kept_back(course).keys() == {NAME, LATER} and not (course.root / "gradebook.db").exists()


@pytest.mark.parametrize(
    ("days_ago", "extension", "late", "reason"),
    [
        (-1, None, "", "it is due at"),
        (1, None, "", None),
        (1, 2, "", "an extension runs until"),
        (3, 2, "", None),
        (8.9, None, "percent_per_day = 10", "late work earns marks for 9 days"),
        (2.9, None, "zero_after_days = 0\nslip_days = 3", "late work earns marks for 3 days"),
        (9.1, None, "percent_per_day = 10", None),
        (10, 2, "percent_per_day = 10", "late work"),
        (2.9, None, "percent_per_day = 30", "late work"),
        (1.9, None, "zero_after_days = 2", "late work"),
        (2.1, None, "percent_per_day = 10\nzero_after_days = 2", None),
        (0.01, None, "percent_per_day = 100\ngrace_minutes = 30", "late work"),
        (0.03, None, "percent_per_day = 100\ngrace_minutes = 30", None),
    ],
)
def test_a_lesson_is_over_once_nobody_can_earn_marks(course, days_ago, extension, late, reason):
    (course.root / "loopcraft.toml").write_text(late and f"[late]\n{late}")
    enrol(course, {NAME: days_ago}, extension)
    kept = kept_back(course)
    assert kept.pop(LATER) == "no deadline is set"
    assert kept[NAME].startswith(reason) if reason else not kept
    assert kept_back(course, NAME, LATER) == {}


def test_a_bundle_is_a_sign_of_a_class(course):
    sync.build(course)
    assert kept_back(course) == {}
    assert loopcraft("bundle", NAME, "--out", course.root.parent).exit_code == 0
    assert kept_back(course).keys() == {NAME, LATER} and "handed out" in kept_back(course)[NAME]
    enrol(course, {NAME: 1})
    assert kept_back(course).keys() == {LATER}


@pytest.mark.parametrize(
    ("is_kit", "settings", "is_shown"),
    [(False, "", False), (True, "", True), (True, "[late]\npercent_per_day = 10", False)],
)
def test_a_clone_shows_solutions_only_if_it_is_the_plain_kit(course, is_kit, settings, is_shown):
    (course.root / "loopcraft.toml").write_text(settings)
    put(course.root, *["autograder/cli.py"] * is_kit)
    git(course.root, "init")
    git(course.root, "add", "loopcraft.toml")
    assert kept_back(course) == {}
    git(course.root, "remote", "add", "origin", "../course.git")
    assert kept_back(course).keys() == (set() if is_shown else {NAME, LATER})
    enrol(course, {NAME: 20, LATER: 20})
    assert kept_back(course) == {}


@pytest.mark.parametrize(
    ("until", "reason"),
    [
        ("Monday, 6 March 2090, 12:00 PM", "an extension runs until 2090-03-0"),
        ("Friday", "Moodle's worksheet shows an extension"),
        ("Friday, 6 March 2020, 12:00 PM", ""),
    ],
)
def test_an_extension_in_moodles_worksheet_holds_before_anything_is_handed_in(course, until, reason):
    enrol(course, {NAME: 1, LATER: 1})
    (sheet := course.root / "sheet.csv").write_text(
        "Identifier,Full name,Status,Grade,Maximum Grade,Last modified (submission),Last modified (grade)\n"
        f'Participant 31,Sample One,"No submission - Extension granted until: {until}",,7.00,-,-\n'
    )
    with Book.of(course) as book, book.changing("export"), book.learning() as facts:
        receiving.take_in_sheet(facts, course, NAME, read_sheet(course, NAME, sheet, ""))
    kept = kept_back(course)
    assert kept[NAME].startswith(reason) if reason else not kept


def test_a_lesson_that_repeats_an_open_ones_answer_is_kept_back_too(course):
    enrol(course, {NAME: -1, LATER: 1})
    assert kept_back(course).keys() == {NAME}
    edit(course.lesson(LATER), LATER_ANSWER, MODEL_ANSWER)
    assert kept_back(course)[LATER] == f"it holds the answer to 'order' of {NAME}"


def test_a_page_with_solutions_that_was_copied_within_the_site_stops_it(course, monkeypatch):
    monkeypatch.setattr(project, "build", lambda _, built: built.mkdir() or [])
    enrol(course, {LATER: 1})
    (site := course.root / "site").mkdir()
    (site / MANIFEST).touch()
    (site / "last year.html").write_text(f"<p>{LATER_ANSWER}</p><p>{MODEL_ANSWER}</p>")
    with pytest.raises(CourseError) as refusal:
        publish(course, site, run=[])
    assert refusal.value.message.splitlines()[1:] == [
        f"  {site / 'last year.html'} holds the answer to 'order' of {NAME}"
    ]


def everything(site):
    with zipfile.ZipFile(site / "loopcraft-course.zip") as archive:
        packed = [archive.read(name) for name in archive.namelist() if "/assignments/" in name]
    return b"".join([*packed, *(path.read_bytes() for path in site.rglob("*") if path.is_file())])


@pytest.mark.whole_lessons
def test_the_site_shows_only_what_is_over_or_named_and_says_which(course):
    edit(course.lesson(NAME), MODEL_ANSWER, f"{MODEL_ANSWER} ![](worked.svg)")
    course.lesson(NAME).with_name("worked.svg").write_text("<svg>the worked sum</svg>")
    course.lesson(NAME).with_name("rubric.md").write_text("# Rubric\n\nBe lenient.")
    edit(course.lesson(NAME), "Add up the squares.", "Add up [the squares](../nowhere.md).")
    enrol(course, {NAME: -1, LATER: 1})
    secrets, site = (b"running_total", b"Rounding", b"the worked sum"), course.root / "site"
    assert f"With solutions: {NAME}, {LATER}." in loopcraft("site", "--solutions", NAME).output
    assert all(secret in everything(site) for secret in secrets) and b"lenient" not in everything(site)
    said = loopcraft("site").output
    assert f"With solutions: {LATER}.\nWithout, as it is due at" in said and "rubric.md" in said
    assert not any(secret in everything(site) for secret in secrets) and b"so_far" in everything(site)
    page = (site / f"assignments/{NAME}/{NAME}.html").read_text()
    assert "10121" not in page and "nowhere" not in page and "nowhere" in said
    assert [len(handouts.kept(course, name)) for name in (NAME, LATER)] == [1, 0]


@pytest.mark.whole_lessons
def test_each_of_the_kits_lessons_can_show_its_solutions_while_the_later_ones_are_open():
    course = Course(kit.folder())
    secrets = Secrets.of(course)
    for name in course.lessons():
        secrets = secrets.without([name])
        assert secrets.in_files([course.solution(name)], own=regions.BEGIN) == []
