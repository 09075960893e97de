import csv
import os
import random
import zipfile

import nbformat
import pytest

from autograder.course import CourseError
from autograder.export import filling, writing
from autograder.gradebook.book import Book
from autograder.gradebook.results import ExerciseResult, Result
from autograder.intake.identity import Identity
from autograder.sheets import grade_sheet
from course_utils.report import Finding
from tests.lms.downloads import LAB, as_zip, collect, zipped

# `~` stands for the separator, `^` for the decimal mark, and <a|b> for text before and after.
# `¦‹›` stand for `|<>`.
CANVAS = """\
Student~ID~SIS User ID~SIS Login ID~Section<~Quiz (5)|>~01-lab (5678)<~Current Score|>
~~~~<~|>~Manual Posting<~|>
    Points Possible~~~~<~10^00|>~100^00<~(read only)|>
"Öne, S"~1001~007~s1~"A ""x""
B"<~9^50|>~<|87^5><~1|>
"Two, S"~1002~~s2~A<~|>~<55|0><~=1+1|>
"Three, S"~1003~~s3~A<~|>~<~|>
"Four, S"~1004~~s4~A<~|>~EX<~|>
"Five, S"~1005~~s5~A<~|>~12<~|>"""
MOODLE = """\
Identifier~Full name~Email address~Status~Grade~Maximum Grade~Grade can be changed~Last modified (grade)
Participant 1001~S Öne~s1@example.edu~Submitted~<|87^5>~100^00~Yes~"Monday, 2 March 2026, 1:15 PM"
Participant 1002~S Two~s2@example.edu~Submitted~"<55^00|0>"~100^00~Yes~-
Participant 1003~S Three~s3@example.edu~Submitted~~100^00~Yes~-
Participant 1004~S Four~s4@example.edu~Submitted~~100^00~No~-
"""
BLACKBOARD = """\
"Last Name"~"First Name"~"Username"<~"Quiz [Total Pts: 5 Score] ¦7"|>\
~"01-lab [Total Pts: 100 Score] |664617"~"Share"
"Öne"~"S"~"s1"<~"4"|>~"<|87^5>"~"0^5"
"Two"~"S"~"s2"<~""|>~"<Needs Grading|0>"~""
"""
BRIGHTSPACE = """\
OrgDefinedId~Username~Last Name~First Name~01-lab Points Grade ‹Numeric MaxPoints:100›\
<~Quiz Points Grade~Calculated Final Grade Numerator|>~End-of-Line Indicator
#901~#s1~One~S~<|87^5><~4^5~9|>~#
#902~#s2~Two~S~<55|0><~~1|>~#
"""
NAMES = ["One", "Two", "Three", "Four", "Six"]
NUMBERS = [1, 2, 3, 4, 6]
FILES = {
    "canvas": "s{0}_100{1}_50{1}_a.ipynb",
    "moodle": "S {0}_100{1}_assignsubmission_file/a.ipynb",
    "blackboard": "Lab_s{1}_attempt_2026-03-02-07-00-00_a.ipynb",
    "brightspace": "3100{1}-77 - S {0} - Mar 2, 2026 115 PM - a.ipynb",
    "folder": "s{1}/a.ipynb",
}
SHEETS = {"canvas": CANVAS, "moodle": MOODLE, "blackboard": BLACKBOARD, "brightspace": BRIGHTSPACE}


def saved(template, side, separator=",", mark=".", newline="\n", encoding="utf-8", title=""):
    head, *rest = (title + template).split("<")
    text = head + "".join(part.split(">")[0].split("|")[side] + part.split(">")[1] for part in rest)
    text = text.translate(str.maketrans("¦‹›", "|<>"))
    return text.replace("~", separator).replace("^", mark).replace("\n", newline).encode(encoding)


def result(student, score, **more):
    return Result(student, LAB, "flagged" if score is None else "graded", score, 8, **more)


def write_all(course, results, out, *sheet):
    with Book.of(course) as book:
        return writing.write_all(book, LAB, results, out, *sheet)


@pytest.fixture
def export(course, tmp_path):
    def run(kind, sheet, column="", files=None, scores=(7, 0, None, 8, 8)):
        files = files or [FILES[kind].format(*pair) for pair in zip(NAMES, NUMBERS, strict=True)]
        files = files if isinstance(files, dict) else {name: str(n) for n, name in enumerate(files)}
        intake = collect(as_zip(tmp_path, files), course, LAB)
        homes = course.root / "submitted"
        results = [result(s, scores[int((homes / s / LAB / "a.ipynb").read_text())]) for s in intake.students]
        for student in intake.students:
            (course.root / "feedback" / student / LAB).mkdir(parents=True, exist_ok=True)
            (course.root / "feedback" / student / LAB / f"{LAB}.html").write_text(student)
        (tmp_path / "sheet.csv").write_bytes(sheet := sheet.encode() if isinstance(sheet, str) else sheet)
        write_all(course, results, tmp_path / "out", tmp_path / "sheet.csv", column)
        assert (tmp_path / "sheet.csv").read_bytes() == sheet
        return (tmp_path / "out/sheet-filled.csv").read_bytes()

    return run


@pytest.mark.parametrize("kind", SHEETS)
@pytest.mark.parametrize(
    "style",
    [
        {},
        {"separator": ";", "mark": ",", "encoding": "cp1252", "newline": "\r\n", "title": "sep=;\n"},
        {"separator": ";", "encoding": "utf-8-sig", "title": "Grades, term 1~~\n\n"},
        {"separator": "\t", "mark": ",", "encoding": "utf-16", "newline": "\r\n"},
        {"encoding": "utf-16-be"},
        {"encoding": "mac-roman", "newline": "\r"},
    ],
)
def test_only_the_grades_change(export, kind, style):
    assert export(kind, saved(SHEETS[kind], 0, **style)) == saved(SHEETS[kind], 1, **style)


@pytest.mark.parametrize("kind", SHEETS)
def test_folders_are_matched_by_login(export, kind):
    assert export("folder", saved(SHEETS[kind], 0)) == saved(SHEETS[kind], 1)


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("ID~Name~E-Mail~Status~Bewertung~Bestwertung~Änderbar~Zuletzt|Teilnehmer/in|Nein", "cp1252"),
        ("Идентификатор~Имя~Адрес~Статус~Оценка~Максимальная оценка~Можно~Когда|Участник |Нет", "cp1251"),
        ("ID~氏名~メール~状態~評点~最大評点~変更可能~更新|参加者 |いいえ", "cp932"),
        ("Tanımlayıcı~Ad~E-posta~Durum~Not~En yüksek not~Değişir~Son|Katılımcı |No", "utf-8"),
    ],
)
def test_translated_worksheets(export, words, encoding):
    header, participant, no = words.split("|")
    body = MOODLE.split("\n", 1)[1].replace("Participant ", participant).replace("~No~", f"~{no}~")
    sheet = f"{header}\n{body}".replace("Ö", "O")
    assert export("moodle", saved(sheet, 0)) == saved(sheet, 1)
    if encoding != "utf-8":
        with pytest.raises(CourseError, match="CSV UTF-8"):
            export("moodle", saved(sheet, 0, encoding=encoding))


@pytest.mark.parametrize("label", ["Mögliche Punkte", ""])
def test_the_maximum_is_found_without_its_label(export, label):
    sheet = CANVAS.replace("Points Possible", label)
    assert export("canvas", saved(sheet, 0)) == saved(sheet, 1)


def test_a_worksheet_needs_no_names(export):
    sheet = "Identifier,Grade,Maximum Grade\nParticipant 1001,<|7>,8"
    assert export("moodle", saved(sheet, 0)) == saved(sheet, 1)


def test_what_was_not_entered_is_reported(export, tmp_path, capsys):
    export("canvas", saved(CANVAS, 0))
    said, page = capsys.readouterr().err, (tmp_path / f"out/{LAB}-report.html").read_text()
    for note in [
        "sSix_1006 is not in",
        "(row 6) has no score",
        "(row 7) is excused",
        "had 55",
        "Five, S",
        "scaled",
    ]:
        assert note in said and note in page


def test_a_group_fills_its_members_and_never_the_participant_with_its_number(export):
    files = ["Team A_12_assignsubmission_file/a.ipynb", "S Two_13_assignsubmission_file/a.ipynb"]
    sheet = "Identifier,Full name,{},Grade,Maximum grade\nParticipant 11,S One,Team A,{},8\n"
    sheet += "Participant 12,A Six,,,8\nParticipant 13,S Two,,{},8\nParticipant 14,S Four,Team A,{},8\n"
    for group, score in [("Group", 7), ("Other", "")]:
        filled = export("moodle", sheet.format(group, "", "", ""), files=files, scores=(7, 9))
        assert filled.decode() == sheet.format(group, score, 8, score)


def test_namesakes_and_rivals_get_no_grade(export, capsys):
    sheet = 'Student,ID,SIS Login ID,Section,Lab (1)\n"One, S",1,a,A,\n"One, S",2,b,A,\n'
    sheet += '"Two, S",3,c,A,\n"Six, S",4,d,A'
    files = [f"{name}/a.ipynb" for name in ("S One", "S Two", "c", "s-six")]
    assert export("folder", sheet, files=files, scores=(1, 2, 3, 4)).decode() == f"{sheet},4"
    said = capsys.readouterr().err
    assert "rows 2 and 3 fit alike" in said and "row 4 fits S Two and c" in said


def test_a_decimal_comma_between_commas_is_quoted(export):
    sheet = 'Student,ID,Section,Lab (1)\nPoints Possible,,,"1.000,00"\nS,"1,001",A,'
    assert export("canvas", sheet, scores=[1 / 3] * 5).decode() == f'{sheet}"41,67"'


@pytest.mark.parametrize(
    ("sheet", "fix"),
    [
        ("Student,ID,Section,A (1),B (2)\nS,1001,A,,\n", "--column.*'A .1.', 'B .2.'"),
        ("Student,ID,Section,02-next (1)\nS,1001,A,\n", "--column"),
        ("Student,ID,Section,Midterm (777)\nS,1001,A,88\n", "--column.*Midterm"),
        ("Username,Lab [Total Pts: 20 Percentage] |1\ns1,\n", "shown as Percentage.*display to Score"),
        ("Username,Lab Points Grade\n#s1,\n", "End-of-Line Indicator"),
        ("Student;ID;Section;A (1)\nPoints Possible;;;1,000\nS;1001;A;\n", "'1,000'.*two decimals"),
        ("Student,ID,Section,A (1)\nS,77,A,\n", "None of the students"),
        ("Identifier,Full name,Grade,Scale\nParticipant 1001,S One,,Pass\n", "grade type"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        ("", "not a grade sheet"),
        ("student,assignment,score,max_score,status\ns1,01-lab,7,8,graded\n", "not a grade sheet"),
    ],
)
def test_doubt_stops_with_the_fix_and_costs_no_other_file(export, tmp_path, sheet, fix):
    with pytest.raises(CourseError, match=fix):
        export("canvas", sheet)
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".csv", ".zip", ".html"}
    assert not (tmp_path / "out/sheet-filled.csv").exists()


@pytest.mark.parametrize(
    ("column", "title"),
    [("", "Lab: Tensors by Hand (1)"), ("b", "B (2)"), ("2", "B (2)"), ("B (2)", "B (2)")],
)
def test_the_column_is_found_by_title_or_chosen_and_is_named(export, capsys, column, title):
    sheet = "Student,ID,Section,Lab: Tensors by Hand (1),B (2)\nS,1001,A,88,88"
    assert export("canvas", sheet, column).decode() == f"Student,ID,Section,{title}\nS,1001,A,7"
    assert f"Filled in the column {title!r}" in capsys.readouterr().err


@pytest.mark.parametrize("word", ["Teilnehmer/in", "Participante ", "Katılımcı "])
def test_blind_marking_in_any_language(export, word):
    sheet = f"ID,Status,Bewertung,Bestwertung\n{word}1001,Zur Bewertung abgegeben,<|7>,8"
    files = [f"{word.replace('/', '').strip()}_1001_assignsubmission_file/a.ipynb"]
    assert export("moodle", saved(sheet, 0), files=files) == saved(sheet, 1)


@pytest.mark.parametrize("title", ["Gebruikersnaam", "Käyttäjätunnus"])
def test_blackboard_in_another_language(export, title):
    sheet = BLACKBOARD.replace("Username", title)
    files = [f"Lab_s{number}_poging_2026-03-02-07-00-00_a.ipynb" for number in (1, 2)]
    assert export("blackboard", saved(sheet, 0), files=files) == saved(sheet, 1)


def test_canvas_feedback_is_the_kind_of_file_that_was_handed_in(export, tmp_path):
    files = {"s_LATE_1001_501_a.ipynb": "0", "s_LATE_1001_502_helper.py": ""}
    export("canvas", saved(CANVAS, 0), files=files | {"t_1002_503_work.zip": zipped({"a.ipynb": "1"})})
    with zipfile.ZipFile(tmp_path / f"out/{LAB}-feedback-canvas.zip") as archive:
        assert archive.namelist() == ["s_LATE_1001_501_a.ipynb", "t_1002_503_work.zip"]
        assert "Score: 7.0 / 8.0" in nbformat.reads(archive.read(archive.namelist()[0]), 4).cells[0].source
        with zipfile.ZipFile(archive.open(archive.namelist()[1])) as inner:
            assert inner.read(f"{LAB}-feedback.html") == b"t_1002"


@pytest.mark.parametrize(
    ("kind", "file", "prefix"),
    [
        ("moodle", "S One_1001_assignsubmission_file_/a.ipynb", "S One_1001_assignsubmission_file_/"),
        ("moodle", "S One_1001_assignsubmission_file_a.ipynb", "S One_1001_assignsubmission_file_"),
    ],
)
def test_feedback_keeps_the_platforms_names(export, tmp_path, kind, file, prefix):
    export(kind, saved(SHEETS[kind], 0), files=[file, FILES[kind].format("Two", 2)], scores=(7, None))
    with zipfile.ZipFile(tmp_path / f"out/{LAB}-feedback-{kind}.zip") as archive:
        assert archive.namelist() == [f"{prefix}{LAB}-feedback.html"]
        assert archive.read(archive.namelist()[0]).endswith(b"_1001")


def test_grades_have_no_false_zero_and_no_formula(course, tmp_path):
    intake = collect(as_zip(tmp_path, {"=1+1/a.ipynb": "", "s2/a.ipynb": "", "s3/": ""}), course, LAB)
    results = [result(intake.students[0], 0.1 + 0.2), result("s2", 0), Result("@x;=1", LAB, "error", 0, 8)]
    with write_all(course, results, tmp_path)[0].open() as file:
        assert list(csv.reader(file)) == [
            ["student", "assignment", "score", "max_score", "status"],
            ["'=1+1", LAB, "0.3", "8", "graded"],
            ["'@x;'=1", LAB, "", "8", "error"],
            ["s2", LAB, "0", "8", "graded"],
            ["s3", LAB, "", "8", "flagged"],
        ]
    with pytest.raises(CourseError, match="written over"):
        write_all(course, results, tmp_path, tmp_path / "grades.csv")


def test_the_report_counts_causes_and_keeps_text_as_text(course, tmp_path):
    def wrong(student, code, score=0, **more):
        findings = (Finding(code, f"`<script>{code}</script>`"), Finding("follows", "second"))
        return result(
            student, score, exercises=(ExerciseResult("cnn", "CNN", "failed", score, 8, findings),), **more
        )

    results = [
        wrong("s1", "rare", 6),
        wrong("s2", "usual"),
        wrong("s3", "usual"),
        result("<b>", None, cause="<img>"),
    ]
    page = write_all(course, results, tmp_path)[-1].read_text()
    assert "<script" not in page and "<img" not in page and "&lt;b&gt;" in page and "second" not in page
    assert page.index("<b>2</b><small>of 3") < page.index("usual") < page.index("<b>1</b><small>of 3")
    assert ">&lt;script&gt;usual&lt;/script&gt;</" in page
    assert "Mean<b>2 <small>of 8" in page and "sandbox was on" in page
    page = write_all(course, [wrong("s1", "x", sandboxed=False)], tmp_path)[-1].read_text()
    assert "sandbox was off" in page and "sandbox was on" not in page


def test_fuzzed_sheets_are_filled_or_refused(tmp_path):
    rng = random.Random(0)
    filled = 0
    for _ in range(int(os.environ.get("LOOPCRAFT_FUZZ", 300))):
        kind = rng.choice(list(SHEETS))
        data = bytearray(saved(SHEETS[kind], 0, encoding=rng.choice(["utf-8", "utf-8", "utf-16"])))
        for _ in range(rng.randrange(1, 5)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(4)] = rng.choice(
                [b'"', b",", b";", b"\n", b"\0", b"\xff", b"", b"9"]
            )
        (tmp_path / "sheet.csv").write_bytes(data := bytes(data))
        try:
            sheet = grade_sheet.read(tmp_path / "sheet.csv", grade_sheet.Wanted(LAB))
            after, _ = filling.fill(sheet, [result("s1", 7)], {"s1": Identity("folder", "s1")}, {})
        except CourseError:
            continue
        filled += 1
        data = sheet.table.without(sheet.others, sheet.header.number).as_bytes()
        start = len(os.path.commonprefix([data, after]))
        end = len(os.path.commonprefix([data[start:][::-1], after[start:][::-1]]))
        assert set(after[start : len(after) - end]) <= set(b'0123456789.,"\0')
    assert filled > 10
