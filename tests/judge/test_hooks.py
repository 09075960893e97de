"""A hook that raises never costs marks, and never goes unnoticed."""

from dataclasses import replace

import numpy as np
import pytest
from tvm import te, tirx

from course_utils.diagnose import layers
from course_utils.diagnose.mistakes import Mistake, MistakeTable
from course_utils.diagnose.reference import as_torch
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.attempt import Wrong
from course_utils.judge.cases import Draw, case
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import Tensors, Value
from course_utils.judge.verdict import judge
from course_utils.report import Finding

X = Draw(np.random.PCG64(0)).signed(8)


def right(x):
    return te.compute(x.shape, lambda i: tirx.max(x[i], 0.0))


def wrong(x):
    return te.compute(x.shape, lambda i: tirx.min(x[i], 0.0))


WRONG_ANSWERS = pytest.mark.parametrize(
    ("form", "answer"), [(Tensors(), wrong), (Value(), lambda: X.clip(max=0))], ids=["module", "value"]
)


def verdict(answer, form=None, mistake=None, **hooks):
    form, relu = form or Tensors(), layers.relu()
    if mistake:
        relu = replace(relu, mistakes=(Mistake("own", "is odd", mistake), *relu.mistakes))
    cases = [case(X, label="8 numbers", expected=[relu])]
    exercise = Exercise(id="r", title="", points=2, answer="f", form=form, cases=lambda _: cases, hints=())
    return judge(replace(exercise, **hooks), LocalAnswer(answer, exercise))


def broken(_):
    raise RuntimeError("a slip")


def misspelt(x):
    return x.no_such_thing


def place(hook, below=1):
    return f"{__file__}, line {hook.__code__.co_firstlineno + below}"


@pytest.mark.parametrize("name", ["before_run", "requires", "structure"])
def test_a_hook_that_decides_gives_no_mark(name):
    report = verdict(right, **{name: broken})
    assert report.status == "error" and place(broken) in report.findings[0].message
    assert report.faults == (f"The hook `{name}` raised RuntimeError at {place(broken)}: a slip.",)


def test_notes_keep_the_mark_and_what_they_had_said():
    def notes(attempt):
        yield "So far so good."
        misspelt(attempt)

    report = verdict(right, notes=notes)
    (fault,) = report.faults
    assert report.score == 2 and "So far so good." in report.notes and place(misspelt) in fault
    assert verdict(right).faults == ()


@WRONG_ANSWERS
@pytest.mark.parametrize(("name", "hook"), [("explain", broken), ("mistake", broken), ("mistake", misspelt)])
def test_a_broken_explanation_leaves_the_others(form, answer, name, hook):
    report = verdict(answer, form, **{name: hook})
    (fault,) = report.faults
    assert (report.status, report.findings[0].code) == ("failed", "min-for-max") and place(hook) in fault


@pytest.mark.parametrize("hook", [lambda attempt: ["words"], lambda attempt: None, lambda: []])
def test_a_hook_of_the_wrong_shape_is_named(hook):
    report = verdict(wrong, explain=hook)
    assert report.status == "failed" and place(hook, below=0) in report.faults[0]


def test_a_mistake_that_does_not_fit_the_shapes_is_no_fault():
    report = verdict(wrong, mistake=lambda x: x.reshape(3, 3))
    assert (report.findings[0].code, report.faults) == ("min-for-max", ())


@pytest.mark.parametrize(("name", "status"), [("structure", "failed"), ("notes", "passed")])
def test_the_answers_failure_in_a_hook_is_no_fault(name, status):
    def hook(attempt):
        raise Wrong(Finding("crash", "It crashed."))

    report = verdict(right, **{name: hook})
    assert (report.status, report.faults) == (status, ())


def test_a_hook_matches_its_own_mistakes_under_the_same_policy():
    computes = {
        "broken": broken,
        "other": abs,
        "made": lambda x: x.clamp(max=0),
        "alike": lambda x: x * (x < 0),
    }
    table = MistakeTable()
    for code, compute in computes.items():
        table.add(code, "It is this one.", "", compute)

    def explain(attempt):
        return table.matching(attempt.outputs[0], as_torch(*attempt.case.inputs))

    report = verdict(wrong, explain=explain)
    (fault,) = report.faults
    assert report.findings[0].code == "made" and place(broken) in fault
