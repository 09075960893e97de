"""The parsers: damaged notebooks, cells' names, and which statements run."""

import copy
import json
import random

import nbformat
import pytest

from autograder.build.assignment import Lesson
from autograder.grading.marked import inert, marked_notebook
from course_utils.grading.cell_roles import Code, lay_out
from course_utils.grading.find_notebook import choose
from course_utils.grading.jobs import JobOutcome
from course_utils.grading.plan import Plan
from course_utils.grading.reading import Cell, Refused, read_cells
from course_utils.grading.statements import parse
from tests.grading.classroom import CLIP, NAME, Notebook, hand_in, solved
from tests.grading.submissions import ADDED, FILE


@pytest.fixture(scope="module")
def lesson(built):
    return Lesson.of(built, NAME)


def through_every_parser(data, lesson):
    try:
        layout = lay_out(read_cells(data)[0], lesson)
        Plan(layout.code, lesson.answers)
    except Refused:
        return False
    notebook = marked_notebook(lesson, layout, JobOutcome(), layout.repairs)
    json.dumps(notebook, ensure_ascii=False).encode()
    names = [cell["metadata"]["nbgrader"]["grade_id"] for cell in notebook["cells"] if cell["metadata"]]
    assert all(names.count(name) == 1 for name in (*lesson.answers, *lesson.questions))
    nbformat.validate(notebook)
    return True


def test_fuzzed_bytes_are_read_or_refused(built, lesson):
    rng, original, read = random.Random(1), solved(built).add("start(", ADDED).text().encode(), 0
    for _ in range(300):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 40])] = rng.randbytes(rng.randint(0, 2))
        read += through_every_parser(bytes(data), lesson)
    assert 30 < read < 300


def test_fuzzed_structure_is_read(built, lesson):
    rng, original = random.Random(2), solved(built).data
    odd = [None, 1, "", "\ud800\0", [], [1, "x"], {}, {"nbgrader": []}, "code", "markdown", "(" * 500]
    odd += [{"nbgrader": {"grade_id": name}} for name in lesson.graded] + ["1" + "+1" * 3000, "return", CLIP]
    for _ in range(200):
        notebook = copy.deepcopy(original)
        cells = notebook["cells"]
        for _ in range(rng.randint(1, 8)):
            key = rng.choice(["source", "metadata", "cell_type", "id", "attachments"])
            rng.choice(cells)[key] = rng.choice(odd)
            cells.insert(rng.randrange(len(cells)), copy.copy(rng.choice(cells)))
            del cells[rng.randrange(len(cells))]
        assert through_every_parser(json.dumps(notebook).encode(), lesson)


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"import tvm", "not a notebook"),
        (b'{"a": 1}', "no cells"),
        (b'{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        (b'{"cells": [{"source": "abc', "truncated"),
        (b'{"cells": [,], "metadata": {}}', "invalid at line 1"),
        (b'{"cells": ' + b"[" * 100_000, "damaged"),
        (json.dumps({"cells": [{"source": "x" * 500_001}]}).encode(), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(data, cause):
    with pytest.raises(Refused, match=cause):
        read_cells(data)


def test_choosing_among_files(built, lesson, tmp_path):
    def chosen(files, megabytes=1):
        return choose(hand_in(tmp_path / "a", files), lesson, lambda: [other], megabytes).file

    cells = [nbformat.v4.new_code_cell(source) for source in (CLIP, "a = 1", "b = 2")]
    other = Lesson("05-other", nbformat.v4.new_notebook(cells=cells))
    work = solved(built)
    assert chosen({f"{FILE}.txt": work, "notes.txt": "Sorry!"}) == f"{FILE}.txt"
    assert (
        chosen({"a.ipynb": work, ".ipynb_checkpoints/a.ipynb": Notebook(built).set("why", "x")}) == "a.ipynb"
    )
    assert chosen({"a.ipynb": work, FILE: json.dumps(other.starter)}) == "a.ipynb"
    with pytest.raises(Refused, match="another assignment, 05-other"):
        chosen({FILE: json.dumps(other.starter)})
    with pytest.raises(Refused, match="mine.ipynb is truncated"):
        chosen({FILE: Notebook(built), "mine.ipynb": work.text()[:-50]})
    with pytest.raises(Refused, match="the limit is 0.001 MB"):
        chosen({FILE: work}, 0.001)


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda notebook: notebook.set("why", "Mine."),
        lambda notebook: notebook.add("why", "Mine.", "markdown"),
        lambda notebook: notebook.add("Why does", "Mine.", "raw").delete("why"),
        lambda notebook: notebook.set("Why does", "".join(notebook["Why does"]["source"]) + " Mine."),
    ],
)
def test_a_written_answer_is_found(built, lesson, write, stripped):
    notebook = write(Notebook(built))
    layout = lay_out(read_cells((notebook.strip() if stripped else notebook).text().encode())[0], lesson)
    assert layout.is_answered("why") and layout.cells[layout.places["why"]].source.endswith("Mine.")


def test_only_pasted_pictures_are_shown():
    source = "![](attachment:a.png) ![far](https://example.org/b.png)"
    shown = inert(Cell("markdown", source, pictures={"a.png": "data:image/png;base64,AAAA"}))
    assert shown.count("<img") == 1 and "AAAA" in shown and "example.org" not in shown


@pytest.mark.parametrize(
    "source",
    ["%%time\nx = 1", "%time x = 1", "!ls\nx = 1", "%%capture out\n%time x = 1", "  x = 1", "np?\nx = 1"],
)
def test_code_among_magics_is_kept(source):
    assert any("x" in statement.binds for statement in parse(source).statements)


@pytest.mark.parametrize(
    "demonstrations, answer, run",
    [
        (["a = 1", "b = slow()"], "return a", ["a = 1"]),
        (["a = 1", "a = 2"], "return a", ["a = 2"]),
        (["a = 1"], "a = 2; return a", []),
        (["def f(): return b", "b = 1", "f()"], "return f()", ["def f(): return b", "b = 1"]),
        (["a = []", "a.append(1)", "b = len(a)"], "return a", ["a = []", "a.append(1)"]),
        (["a = 1", "a += 1"], "return a", ["a = 1", "a += 1"]),
        (["def f(): pass", "register_global_func('f', f)", "f()"], "pass", ["def f", "register_"]),
    ],
)
def test_only_the_demonstrations_that_are_needed_run(demonstrations, answer, run):
    cells = [Code(1, source, "demonstration") for source in demonstrations]
    plan = Plan([*cells, Code(2, f"def answer(): {answer}", "student")], {"exercise": "answer"})
    needed = [plan.steps[at].code.source for at in sorted(plan.needed)][:-1]
    assert len(needed) == len(run) and all(map(str.startswith, needed, run))
