"""An answer that returns a result must leave its arguments as they were."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import fx, nn
from tvm import relax, te

from course_utils.authoring import Module, Value, case, exercise
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge


def verdict(form, one, answer, **options):
    made = replace(exercise(form, **options)(lambda draw: [one]), id="own", points=2)
    return judge(made, LocalAnswer(answer, made))


def module():
    x, bb = relax.Var("x", relax.TensorType((3,), "float32")), relax.BlockBuilder()
    with bb.function("main", [x]):
        bb.emit_func_output(bb.emit(relax.op.nn.relu(x)))
    return bb.get()


def marked(mod):
    mod["main"] = mod["main"].with_attr("seen", 1)
    return mod


def test_a_pass_must_work_on_a_copy():
    form, one = (
        Module(lambda answer, given: answer(module())),
        case(np.float32([-1, 0, 2]), expected=[0, 0, 2.0]),
    )
    assert verdict(form, one, lambda mod: marked(mod.clone()), reference=None).passed
    report = verdict(form, one, marked)
    assert report.score == 0 and report.findings[0].code == "input-changed"
    assert "`mod`" in report.findings[0].message and "mod.clone()" in report.findings[0].advice
    for exempt in (type(module()), object):
        assert verdict(form, one, marked, may_change=(exempt,)).passed


@pytest.mark.parametrize(
    ("make", "change", "part"),
    [
        (lambda: np.full(3, np.nan), lambda a: a.fill(0), "a"),
        (lambda: torch.ones(4)[::2], lambda a: a.mul_(2), "a"),
        (lambda: {"w": np.ones(2)}, lambda a: a["w"].fill(0), "a['w']"),
        (lambda: {"w": 1}, lambda a: a.pop("w"), "a['w']"),
        (lambda: [3, 1], lambda a: a.sort(), "a[0]"),
        (lambda: ([1], 2), lambda a: a[0].append(1), "a[0]"),
        (lambda: {1}, lambda a: a.add(2), "a"),
        (lambda: nn.BatchNorm1d(2), lambda a: a.running_var.add_(1), "a.running_var"),
        (lambda: nn.Conv2d(1, 1, 1), lambda a: setattr(a, "stride", (2, 2)), "a"),
    ],
)
def test_the_part_that_changed_is_named(make, change, part):
    form = Value(lambda answer, given: answer(make()))
    assert verdict(form, case(expected=7), lambda a: 7).passed
    report = verdict(form, case(expected=7), lambda a: (change(a), 7)[1])
    assert report.score == 0 and f"argument `{part}`," in report.findings[0].message


@pytest.mark.parametrize(("result", "otherwise"), [(8, "wrong-values"), (None, "wrong-result")])
def test_a_change_can_be_named_before_what_else_is_wrong(result, otherwise):
    def code(**options):
        report = verdict(Value(), case(values=[2, 1], expected=7), lambda a: a.sort() or result, **options)
        return report.findings[0].code

    assert code(changes_first=True) == "input-changed"
    assert code() == code(changes_first=True, may_change=(list,)) == otherwise


def test_work_in_place_is_no_fault():
    def afterwards(answer, given):
        answer(given["values"])
        return given["values"]

    assert verdict(Value(afterwards), case(values=[2, 1], expected=[1, 2]), lambda a: a.sort()).passed


def test_a_traced_network_may_be_edited_unless_the_exercise_says_otherwise():
    def edit(traced):
        next(iter(traced.graph.nodes)).name = "renamed"
        return 7

    form = Value(lambda answer, given: answer(fx.symbolic_trace(nn.Sequential(nn.ReLU()))))
    assert verdict(form, case(expected=7), edit).passed
    assert verdict(form, case(expected=7), edit, may_change=()).findings[0].code == "input-changed"


def test_a_form_still_sees_the_answers_parameters():
    def build(answer, given):
        return len(te.compute((2, 3), answer).op.axis), str(te.compute((2, 3), answer).op.axis[1].var.name)

    form = Value(lambda answer, given: int(build(answer, given) == (2, "column")))
    assert verdict(form, case(expected=1), lambda row, column: row + column).passed
