import glob
import os
import random
import shutil
import time
import zipfile

import pytest

from autograder.course import CourseError
from autograder.intake import collecting, unpack
from course_utils import archives
from tests.lms.downloads import LAB, as_folder, as_zip, collect, collected, tree, zipped

RECEIPT = "Name: Student One (s_one)\nAssignment: Lab_1 (spring)\n"
NOON = "2026-03-02 12:00:00.000000 UTC"
METADATA = """\
---
submission_91:
  :submitters:
  - {":name": S One, ":sid": "001", ":email": s1@example.edu}
  - :name: S Two
    :sid: 007
    :email:
  :created_at: 2026-03-02 04:00:00.000000000 -08:00
  :history: !ruby/array:List []
submission_92:
  :submitters:
  - {":name": S Three, ":email": s3@example.edu}
  :created_at: 2026-03-02 12:00:00.000000000 Z
"""
LAYOUTS = {
    "folder": (
        {
            "s1/a.ipynb": "1",
            "s1/data/x.txt": "x",
            f"s2/{LAB}/a.ipynb": "2",
            "s2/02-next/b.ipynb": "no",
            "s3/02-next/b.ipynb": "no",
            "s1/timestamp.txt": "2026-03-02T13:00:00+01:00",
        },
        {"s1": {"a.ipynb": "1", "data/x.txt": "x", "timestamp.txt": NOON}, "s2": {"a.ipynb": "2"}},
    ),
    "canvas": (
        {
            "one_1234_98765_lab (1).ipynb": "1",
            "one_1234_98766_timestamp.txt": "2001-01-01",
            "two_LATE_1235_98770_01_2026_lab-1.ipynb": "2",
            "two_1235_98700_lab.ipynb": "old",
            "team_1_1236_98771_lab.ipynb": "3",
            "team_2026_1237_98772_lab.ipynb": "4",
            "five_1238_98773_20260302_lab.ipynb": "5",
            "ünï_late_1239_98774_lab.ipynb": "6",
            "seven_1240_text.html": "7",
            "anon_aB3xZ_98775_lab.ipynb": "8",
            "LATE_anon_ab3xz_98776_lab.ipynb": "9",
        },
        {
            "one_1234": {"lab (1).ipynb": "1", "timestamp (2).txt": "2001-01-01"},
            "two_1235": {"01_2026_lab-1.ipynb": "2"},
            "team_1_1236": {"lab.ipynb": "3"},
            "team_2026_1237": {"lab.ipynb": "4"},
            "five_1238": {"20260302_lab.ipynb": "5"},
            "ünï_1239": {"lab.ipynb": "6"},
            "seven_1240": {"text.html": "7"},
            "anon_aB3xZ": {"lab.ipynb": "8"},
            "anon_ab3xz-MARK": {"lab.ipynb": "9"},
        },
    ),
    "moodle": (
        {
            "S One_11_assignsubmission_file/a.ipynb": "1",
            "S One_11_assignsubmission_onlinetext/text.html": "t",
            "S One_12_assignsubmission_file_/sub/a.ipynb": "2",
            "S Three_13_assignsubmission_file_a_b.ipynb": "3",
            "Participant_14_assignsubmission_file/a.ipynb": "4",
            "Team A_12_assignsubmission_file/a.ipynb": "5",
            "Default group_assignsubmission_file/a.ipynb": "6",
            "s7_S Seven_17_assignsubmission_file/a.ipynb": "7",
        },
        {
            "S-One_11": {"a.ipynb": "1", "text.html": "t"},
            "S-One_12": {"sub/a.ipynb": "2"},
            "S-Three_13": {"a_b.ipynb": "3"},
            "Participant_14": {"a.ipynb": "4"},
            "Team-A_12": {"a.ipynb": "5"},
            "Default-group": {"a.ipynb": "6"},
            "s7_S-Seven_17": {"a.ipynb": "7"},
        },
    ),
    "blackboard": (
        {
            "Lab_1_s_one_attempt_2026-03-02-07-00-00_a.ipynb": "1",
            "Lab_1_s_one_attempt_2026-03-02-07-00-00.txt": RECEIPT,
            "Lab_1_s_one_attempt_2026-03-01-07-00-00_old.ipynb": "old",
            "Lab_1_t_one_attempt_2026-03-02-07-00-00_a.ipynb": "2",
        },
        {
            "s_one": {"a.ipynb": "1", "receipt.txt": RECEIPT, "timestamp.txt": NOON},
            "t_one": {"a.ipynb": "2", "timestamp.txt": NOON},
        },
    ),
    "brightspace": (
        {
            "31001-77 - S One - Mar 2, 2026 700 AM - a - b.ipynb": "1",
            "31001-77 - S One - Mar 1, 2026 1115 PM - a.ipynb": "old",
            "31002-77 - S  Two-Barrel  - Mar 2, 2026 7:00 AM/a.ipynb": "2",
            "31002-77 - S Two-Barrel - Feb 28, 2026 1200 PM/a.ipynb": "older",
            "31003-77 - S One - Mar 2, 2026 700 AM/a.ipynb": "3",
            "index.html": "comments",
        },
        {
            "S-One_31001": {"a - b.ipynb": "1", "timestamp.txt": NOON},
            "S-Two-Barrel_31002": {"a.ipynb": "2", "timestamp.txt": NOON},
            "S-One_31003": {"a.ipynb": "3", "timestamp.txt": NOON},
        },
    ),
    "gradescope": (
        {
            "assignment_5_export/submission_91/a.ipynb": "1",
            "assignment_5_export/submission_92/a.ipynb": "2",
            "assignment_5_export/submission_metadata.yml": METADATA,
        },
        {
            "s1": {"a.ipynb": "1", "timestamp.txt": NOON},
            "007": {"a.ipynb": "1", "timestamp.txt": NOON},
            "s3": {"a.ipynb": "2", "timestamp.txt": NOON},
        },
    ),
    "exchange": (
        {
            f"c/inbound/s1+{LAB}+{NOON}+x-Y_/a.ipynb": "1",
            f"c/inbound/s1+{LAB}+{NOON}+x-Y_/timestamp.txt": "2001-01-01",
            f"c/inbound/s1+{LAB}+2026-03-02 12:30:00.0 +0100+z/a.ipynb": "old",
            f"c/inbound/s2+{LAB}+{NOON}/a.ipynb": "2",
            f"c/inbound/s3+02-next+{NOON}/a.ipynb": "no",
            f"c/outbound/{LAB}/a.ipynb": "no",
        },
        {"s1": {"a.ipynb": "1", "timestamp.txt": NOON}, "s2": {"a.ipynb": "2", "timestamp.txt": NOON}},
    ),
}


@pytest.fixture(autouse=True)
def five_hours_behind(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("wrapper", ["", "Week 1/"])
@pytest.mark.parametrize("pack", [as_zip, as_folder])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_layouts(course, tmp_path, kind, pack, wrapper):
    files, wanted = LAYOUTS[kind]
    litter = {f"__MACOSX/{wrapper}._a.ipynb": "", f"{wrapper}.DS_Store": ""}
    source = pack(tmp_path, {wrapper + name: text for name, text in files.items()} | litter)
    intake = collect(source, course, LAB)
    found = collected(course)
    assert (intake.kinds, intake.problems, intake.students) == ({kind}, {}, sorted(found))
    assert {k[:11] + "MARK" if k.startswith("anon_ab3xz-") else k: v for k, v in found.items()} == wanted
    assert ("old" in files.values()) == ("old" in tree(course.root / "submitted").values())

    def state():
        return {
            p: p.stat().st_mtime_ns for p in course.root.rglob("*") if p.is_file() and p.suffix != ".lock"
        }

    before = state()
    assert collect(source, course, LAB) == intake
    assert collect(course.root / "submitted", course, LAB).identities == intake.identities
    assert state() == before


@pytest.mark.parametrize("inside", ["a.ipynb", f"{LAB}/a.ipynb", "work/a.ipynb"])
def test_a_class_of_one(course, tmp_path, inside):
    assert collect(as_folder(tmp_path, {f"s1/{inside}": "1"}), course, LAB).students == ["s1"]


def test_ids_are_safe_distinct_and_stable(course, tmp_path):
    names = [
        "=1+1",
        "=1*1",
        "a[1]",
        "a_1_",
        "s1",
        "S1",
        "CON",
        "é",
        "e\u0301",
        "-rf",
        "x" * 200,
        "a\nb",
        "b.",
    ]
    files = {f"{name}/a.ipynb": str(number) for number, name in enumerate(names)}
    source = as_folder(tmp_path, files | {os.fsdecode(b"caf\xe9/\xff.ipynb"): "bytes"})
    ids = collect(source, course, LAB).students
    assert len({student.casefold() for student in ids}) == len(names) + 1
    assert all(glob.escape(s) == s and s.isprintable() and "+" not in s and s[0] not in "=-." for s in ids)
    before = collected(course)
    shutil.rmtree(source / "S1")
    collect(source, course, LAB)
    assert collected(course) == before


def test_a_change_of_name_is_the_same_student_and_an_older_download_loses(course, tmp_path):
    for name, text in [
        ("one_1234_500_a.ipynb", "1"),
        ("uno_1234_600_b.ipynb", "2"),
        ("one_1234_500_a.ipynb", "1"),
    ]:
        intake = collect(as_zip(tmp_path, {name: text}), course, LAB)
    assert collected(course) == {"one_1234": {"b.ipynb": "2"}}
    assert list(tree(course.root / "submitted/one_1234/.earlier").values()) == ["1"]
    assert "later attempt" in intake.notes[0]


def test_the_instructors_mending_survives_the_same_download(course, tmp_path):
    source = as_zip(tmp_path, {"s1/a.ipynb": "1", "s1/b.ipynb": "2", "s2/": ""})
    assert collect(source, course, LAB).problems == {"s2": "No file was handed in."}
    (course.root / "submitted/s1" / LAB / "b.ipynb").unlink()
    (course.root / "submitted/s2" / LAB / "a.ipynb").write_text("mailed")
    assert collect(source, course, LAB).problems == {}
    assert collected(course) == {"s1": {"a.ipynb": "1"}, "s2": {"a.ipynb": "mailed"}}


def test_loose_files_in_submitted_itself(course):
    (course.root / "submitted/s1").mkdir(parents=True)
    (course.root / "submitted/s1/a.ipynb").write_text("1")
    assert collect(course.root / "submitted", course, LAB).students == ["s1"]
    assert collected(course) == {"s1": {"a.ipynb": "1"}}


def test_a_students_own_zip_and_unmarked_names(course, tmp_path):
    own = zipped({"work/a.ipynb": "1", "work/timestamp.txt": "2001-01-01", "__MACOSX/work/._a.ipynb": ""})
    data = zipped(
        {"jXX_1001_500_work.zip": own, "jY_1002_501_a.ipynb": "2", "jZ_1003_502_a.zip": "cut short"}
    )
    intake = collect(
        as_zip(tmp_path, data.replace(b"jXX", "jé".encode()).replace(b"jY_", b"j\x81_")), course, LAB
    )
    found = collected(course)
    assert sorted(found["jé_1001"]) == ["a.ipynb", "timestamp (2).txt", "work.zip"]
    assert found["jü_1002"] == {"a.ipynb": "2"}
    assert list(intake.problems) == ["jZ_1003"] and "damaged" in intake.problems["jZ_1003"]


def test_a_name_wrongly_marked_as_utf8_costs_nobody(course, tmp_path):
    data = zipped({"s1/é.ipynb": "1", "sü/a.ipynb": "2"}).replace("/é.".encode(), b"/\x82\x82.")
    collect(as_zip(tmp_path, data), course, LAB)
    assert collected(course) == {"s1": {"éé.ipynb": "1"}, "sü": {"a.ipynb": "2"}}


def test_one_students_many_attempts_do_not_fill_the_classs_room(course, tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "MAX_CLASS", 30)
    monkeypatch.setattr(unpack, "MAX_STUDENT", 15)
    files = {f"Lab_s1_attempt_2026-03-0{day}-07-00-00_a.ipynb": f"{day}" * 10 for day in range(1, 9)}
    intake = collect(
        as_zip(tmp_path, files | {"Lab_s2_attempt_2026-03-01-07-00-00_a.ipynb": "2"}), course, LAB
    )
    assert intake.students == ["s1", "s2"] and "oldest attempts" in intake.notes[0]
    assert collected(course)["s1"]["a.ipynb"] == "8" * 10


def test_bad_entries_stay_in_and_cost_only_their_owner(course, tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "RATIO_FROM", 10_000)
    monkeypatch.setattr(unpack, "MAX_FILE", 500_000)
    monkeypatch.setattr(unpack, "MAX_FILES", 5)
    link = zipfile.ZipInfo("link/a.ipynb")
    link.external_attr = 0o120777 << 16
    deep = zipped({"a.zip": zipped({"b.zip": zipped({"a.ipynb": "1"})})})
    files = {
        "good/a.ipynb": "1",
        "good/../../../../out.txt": "x",
        "good/A.ipynb/x": "x",
        "../out.ipynb": "x",
        f"{tmp_path}/out.ipynb": "x",
        "back\\..\\..\\out.ipynb": "x",
        link: str(course.root / "loopcraft.toml"),
        "ratio/a.ipynb": "0" * 400_000,
        "size/a.ipynb": "0" * 600_000,
        "deep/w.zip": deep,
        "loose.ipynb": "1",
        "inner/w.zip": zipped({"../../out.ipynb": "x", "b.txt": "x"}),
        "many/z.ipynb": "1",
        "method/w.zip": zipped({"a.ipynb": "1"}, zipfile.ZIP_BZIP2),
        **{f"many/{n}": "" for n in range(9)},
    }
    intake = collect(as_zip(tmp_path, files), course, LAB)
    causes = {
        "back": "outside",
        "link": "link",
        "ratio": "100 times",
        "size": "a file",
        "deep": "inside one another",
        "inner": "outside",
        "method": "unusual",
        "loose.ipynb": "no student",
        "../out.ipynb": "outside",
    }
    assert all(cause in intake.problems[name] for name, cause in causes.items()), intake.problems
    assert not {"good", "many"} & intake.problems.keys()
    assert collected(course)["good"]["a.ipynb"] == collected(course)["many"]["z.ipynb"] == "1"
    assert not list(tmp_path.rglob("out.*")) and not any(path.is_symlink() for path in tmp_path.rglob("*"))


def test_links_and_pipes_in_a_folder_are_not_read(course, tmp_path):
    source = as_folder(tmp_path, {"s1/a.ipynb": "1", "s2/notes.txt": "n"})
    (source / "s2/a.ipynb").symlink_to(course.lesson(LAB))
    (source / "s2/more").symlink_to(course.solutions)
    os.mkfifo(source / "s1/timestamp.txt")
    assert list(collect(source, course, LAB).problems) == ["s2"]
    assert collected(course) == {"s1": {"a.ipynb": "1"}, "s2": {"notes.txt": "n"}}


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (collecting, "MAX_CLASS", "unpacks to more"),
        (archives, "MAX_ENTRIES", "more than the limit"),
        (archives, "_MAX_INDEX", "too many files"),
    ],
)
def test_limits_on_the_whole_zip(course, tmp_path, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 50)
    with pytest.raises(CourseError, match=cause):
        collect(as_zip(tmp_path, {f"s{n}/a.ipynb": "1" for n in range(51)}), course, LAB)
    assert collected(course) == {}


def test_sources_that_are_no_class(course, tmp_path):
    for source, cause in [
        (tmp_path / "gone", "no file"),
        (course.root, "course itself"),
        (course.lesson(LAB), "not a zip"),
        (as_zip(tmp_path, {"a.ipynb": ""}), "only a.ipynb"),
        (as_folder(tmp_path, {"submission_91/a.ipynb": ""}), "without its submission_metadata.yml"),
    ]:
        with pytest.raises(CourseError, match=cause):
            collect(source, course, LAB)


def test_fuzzed_zips_are_collected_or_refused(course, tmp_path, empty_gradebook):
    rng = random.Random(0)
    pieces = [
        "/",
        "..",
        "\\",
        "_",
        "_12_",
        "+",
        "\n",
        "é",
        ".zip",
        "_LATE",
        "_attempt_9999-99-99-99-99-99",
        "*",
        LAB,
    ]
    for _ in range(int(os.environ.get("LOOPCRAFT_FUZZ", 40))):
        files = {}
        for name, text in list(LAYOUTS[rng.choice(list(LAYOUTS))][0].items())[:4]:
            at = rng.randrange(len(name))
            files[name[:at] + rng.choice(pieces) + name[at + rng.randrange(3) :]] = text
        data = bytearray(zipped(files | {"s9/own.zip": zipped(files)}, zipfile.ZIP_STORED))
        for _ in range(rng.randrange(6)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            intake = collect(as_zip(tmp_path, bytes(data)), course, LAB)
        except CourseError:
            continue
        assert intake.students == sorted(collected(course))
        assert {path.name for path in tmp_path.iterdir()} == {"course", "download.zip"}
        assert {path.name for path in course.root.glob("submitted/*/*")} <= {LAB, ".earlier"}
        shutil.rmtree(course.root / "submitted")
        shutil.rmtree(course.state)
        shutil.copy(empty_gradebook, course.root)
