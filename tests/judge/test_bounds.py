"""Reads outside a buffer, where the same statement has a condition."""

import pytest
import tvm
from tvm import te, tirx

from course_utils.diagnose.blocks import out_of_bounds
from course_utils.ir.read_module import outline

x, chosen = te.placeholder((5,), name="x"), te.placeholder((8,), "int32")
choose = te.if_then_else


def stray(rule):
    located = out_of_bounds(outline(te.create_prim_func([x, chosen, te.compute((8,), rule)])), {})
    return located.finding.message if located else ""


@pytest.mark.parametrize(
    ("rule", "reaches"),
    [
        (lambda i: choose(i < 5, 1.0, 0.0) * x[i], 7),
        (lambda i: choose(i <= 5, x[i], 0.0), 5),
        (lambda i: tirx.Select(i < 5, 0.0, x[i]), 7),
        (lambda i: choose(i < 6, choose(i % 2 == 0, x[i - 1], 0.0), 0.0), -1),
    ],
)
def test_a_read_that_no_condition_prevents_is_found(rule, reaches):
    assert f"reaches {reaches}." in stray(rule)


@pytest.mark.parametrize(
    "rule",
    [
        lambda i: choose(i < 5, x[i], x[i - 5]),
        lambda i: tirx.Select(i < 5, x[i], 0.0),
        lambda i: choose(i > 1, choose(i < 7, x[i - 2], 0.0), 0.0),
        lambda i: choose(chosen[i] > 0, 0.0, x[i]),
    ],
)
def test_a_read_that_its_condition_may_prevent_is_no_fault(rule):
    assert stray(rule) == ""


def test_tvm_compiles_a_select_of_a_load_as_a_branch():
    kernel = te.create_prim_func([x, te.compute((64,), lambda i: tirx.Select(i < 5, x[i], 0.0))])
    scripts = []

    @tvm.instrument.pass_instrument
    class Scripts:
        def run_after_pass(self, module, info):
            if info.name == "tirx.MakePackedAPI":
                scripts.append(module.script())

    with tvm.transform.PassContext(instruments=[Scripts()]):
        tvm.compile(kernel, "llvm")
    assert "T.if_then_else(i < 5, x" in scripts[0]
