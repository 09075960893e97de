import re
import shutil
import subprocess
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from autograder.marking.split import Split
from tests.term.office import A, B, text_of

_TEAMS = st.lists(st.sampled_from(["m1", "m2", "m3", "m4"]), min_size=1, unique=True)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 130), st.integers(0, 20), _TEAMS, _TEAMS)
def test_the_split_is_even_and_moves_nothing_unless_the_markers_change(early, late, markers, others):
    def spread(split, team):
        loads = [Counter(split.given.values())[marker] for marker in team]
        return max(loads) - min(loads)

    keys = [str(number) for number in range(early + late)]
    first = Split().with_answers(keys[:early], markers)
    second = first.with_answers(keys[early // 2 :], markers[::-1])
    assert first.given.items() <= second.given.items() and len(second.given) == len(keys)
    third = second.with_answers(keys, others)
    assert {*third.given.values()} <= {*others} and len(third.given) == len(keys)
    assert max(spread(first, markers), spread(second, markers), spread(third, others)) <= 1


def test_markers_get_each_waiting_answer_once_and_no_name(desk):
    desk.run("roster", desk.file("id,name,group\ns01,Sample One,\ns02,,T\ns03,,T\ns04,,\ns05,,\ns06,,\n"))
    desk.hand_in(s01="By sample one (s01).", T="Ours.", s04=None, s05="Marked.", s06="Excused.")
    desk.mark(A, "s05", "why", 1)
    desk.run("excuse", A, "--student", "s06")
    assert "m3 has 0 answers" in desk.run("marking", A, "--markers", "m1, m2,m3")
    assert {row["answer"] for name in ("m1", "m2") for row in desk.rows(name)} == {
        "By [name] ([name]).",
        "Ours.",
    }
    files = [*(desk.root / "marking").iterdir()]
    assert len(files) == 4 and not any(re.search(r"s0\d|(?i:sample)", path.read_text()) for path in files)
    for name in ("m1", "m2"):
        desk.run("enter", desk.filled({"Ours.": {"mark": "2"}, "By [name] ([name]).": {"mark": "3"}}, name))
    assert desk.scores() == {"s01": 9, "s02": 8, "s03": 8, "s04": 6, "s05": 7, "s06": None}
    assert "s03, why01: 2 of 3, from m" in desk.run("marking", A, "--who")
    assert "No written answer" in desk.run("marking", A)


def test_a_second_run_adds_late_work_and_leaves_a_file_with_marks_alone(three):
    three.run("marking", A, "--markers", "m1,m2")
    before = {name: [row["answer"] for row in three.rows(name)] for name in ("m1", "m2")}
    used = shutil.copy(three.filled({before["m1"][0]: {"mark": "1"}}), three.root / f"marking/{A}-m1.csv")
    data = used.read_bytes()
    three.hand_in(s04="Late.")
    assert "has 1 mark that you have not entered" in three.run("marking", A)
    assert used.read_bytes() == data
    assert [row["answer"] for row in three.rows("m1.2")] == before["m1"][1:]
    assert {row["answer"] for row in three.rows("m2")} == {*before["m2"], "Late."}


def test_with_two_questions_each_marker_gets_one(desk):
    works = {s: desk.work(B, why=f"Why {s[-1]}.").set("next02", f"Next {s[-1]}.") for s in ("s01", "s02")}
    desk.run("grade", B, desk.folders(works))
    desk.run("marking", B, "--markers", "m1,m2")
    assert [[row["question"] for row in desk.rows(name, B)] for name in ("m1", "m2")] == [
        ["why02"] * 2,
        ["next02"] * 2,
    ]
    page = text_of((desk.root / f"marking/{B}-m2.html").read_text())
    assert all(words in page for words in ("What comes next?", "Another week.", "has no rubric"))
    desk.run("enter", desk.filled({"Next 1.": {"mark": "2"}}, "m2", B))
    assert desk.scores(B) == {"s01": 8, "s02": 6}


def test_text_stays_text_and_an_added_cell_is_part_of_the_answer(desk):
    works = {"s01": desk.work(A, why="=1+2 <b>x</b>\n\n@a; -b"), "s02": desk.work(A, why="First.")}
    cells = works["s02"].cells
    at = next(at for at, cell in enumerate(cells) if cell["source"] == "First.")
    cells.insert(at + 1, {"cell_type": "markdown", "id": "own", "metadata": {}, "source": "Second."})
    desk.run("grade", A, desk.folders(works))
    desk.run("marking", A, "--markers", "m1")
    assert {row["answer"] for row in desk.rows()} == {"'=1+2 <b>x</b>\n'@a;' -b", "First.\nSecond."}
    assert "<b>x" not in (desk.root / f"marking/{A}-m1.html").read_text()


def test_the_files_stay_out_of_git(three):
    subprocess.run(["git", "init", "-q"], check=True)
    three.run("marking", A, "--markers", "m1")
    three.run("marking", A, "--out", "docs/here")
    listed = subprocess.run(["git", "status", "-s", "-uall"], capture_output=True, text=True).stdout
    assert (
        "loopcraft.toml" in listed and "m1" not in listed and (three.root / f"docs/here/{A}-m1.csv").exists()
    )


def test_names_that_make_no_files_are_refused(desk):
    for markers in ("../m1", "m1,M1", "m1,,m2"):
        assert "--markers" in desk.run("marking", A, "--markers", markers, code=2)
    assert "Nothing of week-01 is graded" in desk.run("marking", A, code=1)
