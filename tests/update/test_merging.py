"""A corrected lesson, merged into a worked notebook."""

import copy
import json

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from course_utils.grading.cell_roles import lay_out
from course_utils.grading.find_notebook import closest
from course_utils.grading.statements import defines
from course_utils.updating.document import Document
from course_utils.updating.merging import OPENING, bring_back, merge
from course_utils.updating.pairing import made_from
from tests.update.student import (
    DOUBLE,
    GIVEN,
    NAME,
    NEW_CELL,
    PROSE,
    QUESTION,
    SETUP,
    SQUARES,
    STUB,
    SWAP,
    WRITTEN,
    Notebook,
    starter,
)


def document(notebook):
    return Document.read(notebook.dumped())


def release(notebook):
    return document(notebook).as_release(NAME)


def merged(notebook, new, old=None):
    done = merge(document(notebook), release(old or starter()), release(new))
    nbformat.validate(json.loads(done.notebook.dumped()))
    return Notebook(done.notebook.dumped()), " ".join(done.clashes)


def found(notebook, lesson):
    """The answers that grading would take."""
    layout = lay_out(document(notebook).cells, release(lesson))
    return {name: layout.cells[at].source for name, at in layout.places.items() if layout.is_answered(name)}


@pytest.fixture(params=["as saved", "without ids and metadata"])
def saved(request):
    return (lambda notebook: notebook) if request.param == "as saved" else Notebook.stripped


@pytest.mark.parametrize("corrections", [(GIVEN, SETUP, NEW_CELL), (SWAP,), (SWAP, GIVEN)])
def test_it_is_as_if_the_work_had_been_done_in_the_corrected_lesson(saved, corrections):
    notebook, clashes = merged(saved(starter().worked()), starter(*corrections))
    assert notebook.sources == starter(*corrections).worked().sources and not clashes
    assert notebook.cells[notebook.at("print('mine')")]["outputs"][0]["text"] == ["mine\n"]


def test_only_corrected_cells_lose_their_outputs():
    worked = starter().worked()
    for cell in worked.cells:
        cell |= {"execution_count": 1} if cell["cell_type"] == "code" else {}
    notebook, _ = merged(worked, starter(GIVEN))
    assert [at for at, c in enumerate(notebook.cells) if c.get("execution_count", 1) != 1] == [
        notebook.at("derived")
    ]


def test_a_changed_stub_arrives_unless_it_is_answered(saved):
    assert merged(saved(starter()), starter(STUB))[0].sources == starter(STUB).sources
    notebook, clashes = merged(saved(starter().worked()), starter(STUB))
    assert found(notebook, starter(STUB)) == {"squares": SQUARES, "order": WRITTEN}
    assert "The starter of `squares` has changed" in clashes
    assert "Of any length." in notebook.sources[notebook.at(SQUARES) - 1]


def test_new_words_for_what_is_answered_are_told():
    _, clashes = merged(starter().worked(), starter(PROSE, QUESTION))
    assert "The text of `squares`, `order` has changed" in clashes


def test_a_given_cell_that_both_changed_is_there_twice_and_the_correction_runs_last(saved):
    mine = starter().sources[1] + "\nimport itertools"
    notebook, clashes = merged(saved(starter().set("start(", mine)), starter(SETUP))
    assert notebook.sources[1].startswith(OPENING)
    assert notebook.sources[2:] == [mine, *starter(SETUP).sources[1:]]
    assert 'You had changed the cell that begins "import math"' in clashes


def test_an_answer_written_into_a_question_that_is_reworded_is_still_the_answer(saved):
    mine = starter().sources[starter().at("Why does")] + f"\n\n{WRITTEN}"
    notebook, _ = merged(saved(starter().set("Why does", mine)), starter(QUESTION))
    assert found(notebook, starter(QUESTION)) == {"order": mine}


def test_a_dropped_exercise_keeps_its_answer_and_has_it_again_when_it_is_back(saved):
    short = starter(settings='omit = ["squares", "order"]')
    notebook, clashes = merged(saved(starter().worked()), short)
    assert {SQUARES, WRITTEN} < set(notebook.sources) and 'check("squares"' not in "".join(notebook.sources)
    assert "`squares` is no longer in the lesson" in clashes and "`order` is no longer" in clashes
    assert "nbgrader" not in notebook.cells[notebook.at(SQUARES)]["metadata"]
    again, _ = merged(notebook, starter(), short)
    assert found(again, starter()) == {"squares": SQUARES, "order": WRITTEN}
    assert sum(source.startswith("def squares") for source in again.sources) == 1
    assert OPENING not in "".join(again.sources)


def test_an_answer_does_not_move_to_another_question():
    other = starter(
        ('"question": "order"', '"question": "speed"'), ("Why does the order matter?", "Is it quick?")
    )
    notebook, _ = merged(starter().worked(), other)
    assert WRITTEN in notebook.sources
    assert found(notebook.set("YOUR ANSWER", "Yes.").stripped(), other)["speed"] == "Yes."


def test_a_stub_never_takes_the_place_of_an_answer_in_another_cell():
    worked = starter(SWAP).set("def double", f"{DOUBLE}\n{SQUARES}")
    del worked.cells[worked.at("# your code")]
    notebook, clashes = merged(worked, starter(SWAP, STUB), starter(SWAP))
    assert notebook.sources[notebook.at("Of any length")].startswith(OPENING) and "starter of" in clashes


def test_a_new_exercise_with_a_name_that_the_student_uses_is_told():
    short = starter(settings='omit = ["double"]')
    notebook, clashes = merged(starter(settings='omit = ["double"]').add("start(", DOUBLE), starter(), short)
    assert (
        notebook.sources == starter().add("start(", DOUBLE).sources and "so does a cell of yours" in clashes
    )


def test_a_function_with_a_new_name_gets_its_stub():
    renamed = starter()
    for cell in renamed.cells:
        cell["source"] = cell["source"].replace("def squares", "def sums").replace(", squares)", ", sums)")
    notebook, clashes = merged(starter().worked(), renamed)
    assert notebook.at(SQUARES) + 1 == notebook.at("def sums") and "Both versions" in clashes


def test_a_deleted_cell_comes_back_only_if_it_was_corrected_and_a_doubled_one_is_corrected_twice(saved):
    worked = starter()
    worked.cells.insert(worked.at("derived"), copy.deepcopy(worked.cells[worked.at("derived")]))
    del worked.cells[worked.at("Add up")], worked.cells[worked.at("widget =")]
    notebook, _ = merged(saved(worked), starter(PROSE, GIVEN))
    wanted = [source for source in starter(PROSE, GIVEN).sources if "widget =" not in source]
    wanted.insert(at := starter().at("derived"), wanted[at])
    assert notebook.sources == wanted


def test_new_points_reach_an_answered_cell():
    notebook, _ = merged(starter().worked(), starter(settings="points = {order = 5}"))
    assert notebook.cells[notebook.at(WRITTEN)]["metadata"]["nbgrader"]["points"] == 5


@pytest.mark.parametrize("known", [[], [(PROSE, GIVEN, STUB, SETUP)]])
def test_a_notebook_whose_starter_is_gone_tells_which_cells_are_the_lessons(known):
    new, worked = release(starter(PROSE, GIVEN, STUB, SETUP)), starter().worked()
    worked.set("widget =", "widget = 'mine'").set("start(", worked.sources[1] + "  # Mine.")
    base = made_from(document(worked), [release(starter(*fixes)) for fixes in known], new)
    wanted, _ = merged(worked, starter(PROSE, GIVEN, STUB, SETUP))
    got = Notebook(merge(document(worked), base, new).notebook.dumped())
    assert sorted(got.sources) == sorted(wanted.sources)


@pytest.mark.parametrize("gone", ["ids", "metadata", "both"])
def test_answers_stand_where_neither_a_starter_nor_the_notebook_says_what_was_built(gone):
    worked, new = starter().worked(), starter(PROSE, GIVEN, STUB)
    for cell in worked.cells:
        cell |= {"ids": {"id": ""}, "metadata": {"metadata": {}}, "both": {"id": "", "metadata": {}}}[gone]
    done = merge(document(worked), made_from(document(worked), [], release(new)), release(new))
    notebook = Notebook(done.notebook.dumped())
    assert found(notebook, new) == {"squares": SQUARES, "order": WRITTEN}
    assert set(new.worked().sources) <= set(notebook.sources)


def test_work_from_before_and_after_an_overwriting_is_joined():
    later = starter().set("def double", DOUBLE).set("def squares", "def squares(numbers):\n    return 0")
    both = bring_back(document(starter().worked()), document(later), release(starter()))
    notebook = Notebook(both.notebook.dumped())
    answers = found(notebook, starter())
    assert answers == {"squares": "def squares(numbers):\n    return 0", "double": DOUBLE, "order": WRITTEN}
    assert notebook.at("print('mine')") == notebook.at('check("squares"') + 1
    assert notebook.sources[notebook.at(SQUARES)].startswith(OPENING) and "twice" in both.clashes[0]


LESSONS = st.sampled_from(
    [
        *(((fix,), "") for fix in (PROSE, STUB, SETUP, QUESTION, SWAP)),
        ((), ""),
        ((), 'omit = ["squares"]'),
        ((SETUP, NEW_CELL), 'omit = ["order"]'),
        ((PROSE, GIVEN, STUB, SETUP, QUESTION, NEW_CELL), "points = {double = 3}"),
    ]
).map(lambda chosen: starter(*chosen[0], settings=chosen[1]))
ACTS = ["append", "overwrite", "add", "note", "delete", "double", "move", "retype", "empty", "answer"]
EDITS = st.lists(st.tuples(st.sampled_from(ACTS), st.integers(0, 30), st.integers(0, 30)), max_size=8)


def edited(lesson, edits, is_stripped, mark="mine"):
    notebook = Notebook(lesson.dumped())
    cells = notebook.cells
    for number, (act, at, to) in enumerate(edits):
        cell, words = cells[at % len(cells)], f"{mark}_{number} = {number}"
        match act:
            case "append" | "overwrite" | "empty":
                cell["source"] = {"append": f"{cell['source']}\n{words}", "overwrite": words, "empty": ""}[
                    act
                ]
            case "add" | "note":
                notebook.add(cell["source"], words, "code" if act == "add" else "markdown")
            case "delete" if len(cells) > 1:
                cells.remove(cell)
            case "double" | "move":
                cells.insert(to, copy.deepcopy(cell) if act == "double" else cells.pop(at % len(cells)))
            case "retype":
                cell["cell_type"] = "markdown" if cell["cell_type"] == "code" else "code"
            case "answer":
                for cell in cells:
                    cell["source"] = cell["source"].replace("# your code", f"# {words}")
    return document(notebook.stripped() if is_stripped else notebook)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(LESSONS, LESSONS, EDITS, st.booleans())
def test_no_work_is_lost_every_correction_arrives_and_a_second_merge_changes_nothing(
    old, new, edits, stripped
):
    notebook, old, new = edited(old, edits, stripped), release(old), release(new)
    once = Document.read(merge(notebook, old, new).notebook.dumped())
    texts = {cell.text for cell in once.cells}
    assert notebook.work(old) <= texts
    stubs = {c.text for c in Document.of(new).cells if c.grade_id in (*new.answers, *new.questions)}
    assert new.by_text.keys() - old.by_text.keys() - stubs <= texts
    assert not texts & (old.by_text.keys() - new.by_text.keys())
    before, after = (lay_out(n.cells, r) for n, r in ((notebook, old), (once, new)))
    for name in filter(before.is_answered, old.answers.keys() & new.answers.keys()):
        if defines(answer := before.cells[before.places[name]].source, name):
            assert after.cells[after.places[name]].source == answer
    assert closest(once.cells, [new, old]) is new
    assert merge(once, made_from(once, [new, old], new), new).notebook == once
    # As when the first was interrupted before starter.json was replaced.
    again = merge(once, made_from(once, [old], new), new).notebook
    assert sorted(cell.text for cell in again.cells) == sorted(cell.text for cell in once.cells)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(LESSONS, EDITS, EDITS, st.booleans())
def test_bringing_work_back_loses_none_from_either_side(lesson, before, after, stripped):
    earlier, later = edited(lesson, before, stripped), edited(lesson, after, stripped, "later")
    both = bring_back(earlier, later, lesson := release(lesson)).notebook
    whole = "\n".join(cell.text[1] for cell in both.cells)
    assert all(source in whole for _, source in earlier.work(lesson) | later.work(lesson))
    assert bring_back(earlier, both, lesson).notebook.cells == both.cells


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(LESSONS, LESSONS, EDITS, st.booleans())
def test_no_work_is_lost_where_the_starter_is_gone(old, new, edits, stripped):
    notebook, new = edited(old, edits, stripped), release(new)
    once = merge(notebook, made_from(notebook, [], new), new).notebook
    assert {(kind, words) for kind, words in notebook.work(release(old)) if "mine" in words} <= set(
        cell.text for cell in once.cells
    )
