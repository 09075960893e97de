"""A cache that is written in place is judged over a prompt, single steps and a reset."""

from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import tirx as T

from course_utils.judge.answer import LocalAnswer
from course_utils.judge.cases import Case, Draw, Invocation
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import Module
from course_utils.judge.verdict import judge
from course_utils.report import Finding

ROWS = Draw(np.random.PCG64(0)).signed(6, 4)
STATE = (np.zeros((8, 4), "float32"), np.zeros(1, "int32"))
#: Each call appends its rows to the cache, and gives the largest value so far in each column.
CALLS = [
    Invocation("a prompt of 3", (ROWS[:3],), (ROWS[:3].max(0),), "prefill"),
    Invocation("token 4", (ROWS[3:4] + 3,), (ROWS[3] + 3,), "step"),
    Invocation("token 5", (ROWS[4:5] - 9,), (ROWS[3] + 3,), "step"),
    Invocation("a new start", function="reset"),
    Invocation("the first token after it", (ROWS[5:] - 9,), (ROWS[5] - 9,), "step"),
]


def append(rows, advance=None, start=True):
    advance = rows if advance is None else advance

    @T.prim_func(s_tir=True)
    def kernel(
        x: T.Buffer((rows, 4), "float32"),
        cache: T.Buffer((8, 4), "float32"),
        length: T.Buffer((1,), "int32"),
        y: T.Buffer((4,), "float32"),
    ):
        for j in range(4):
            for i in range(rows):
                cache[length[0] + i, j] = x[i, j]
            if start:
                y[j] = cache[0, j]
            for i in range(length[0] + rows):
                y[j] = T.max(y[j], cache[i, j])
        length[0] = length[0] + advance

    return kernel


def reset(to=0):
    @T.prim_func(s_tir=True)
    def kernel(cache: T.Buffer((8, 4), "float32"), length: T.Buffer((1,), "int32")):
        length[0] = to

    return kernel


def kernels(**changed):
    functions = {"prefill": append(3), "step": append(1), "reset": reset()} | changed
    return tvm.IRModule({name: f.with_attr("global_symbol", name) for name, f in functions.items() if f})


def graphs(own_state=False, **changed):
    """A Relax function around each kernel, which writes into the function's last two arguments."""
    builder, held = relax.BlockBuilder(), list(map(relax.const, STATE))
    for name, kernel in kernels(**changed).functions_items():
        types = [relax.TensorType([int(n) for n in p.ty.shape], str(p.ty.dtype)) for p in kernel.params]
        has_output = len(types) == 4
        params = [relax.Var(f"x{n}", ty) for n, ty in enumerate(types[:3])]
        callee = builder.add_func(kernel.without_attr("global_symbol"), f"{name.name_hint}_kernel")
        with builder.function(name.name_hint, params[:-2] if own_state else params):
            params = [*params[:-2], *map(builder.emit, held)] if own_state else params
            places = [1, 2, -1] if has_output else [0, 1]
            results = builder.emit(relax.call_tir_inplace(callee, params, places, types[-len(places) :]))
            builder.emit_func_output(results[len(places) - 1])
    return builder.get()


def verdict(module, calls=CALLS, state=STATE, **hooks):
    cases = [Case.sequence("a conversation", calls, state)]
    exercise = Exercise(
        id="c", title="", points=2, answer="f", form=Module(), cases=lambda _: cases, hints=()
    )
    return judge(replace(exercise, **hooks), LocalAnswer(lambda: module, exercise))


@pytest.mark.parametrize("make", [kernels, graphs])
def test_state_passes_from_call_to_call(make):
    report = verdict(make())
    assert report.passed, str(report)
    assert not any(array.any() for array in STATE)


@pytest.mark.parametrize(
    ("make", "changed", "words"),
    [
        (kernels, {"step": append(1, advance=0)}, "call 3 of 5, `step` for token 5"),
        (graphs, {"step": append(1, advance=0)}, "call 3 of 5, `step` for token 5"),
        (graphs, {"reset": reset(to=1)}, "call 5 of 5, `step` for the first token after it"),
        # Only the second filling shows a maximum with no start.
        (kernels, {"prefill": append(3, start=False), "reset": reset(to=1)}, "call 1 of 5, `prefill`"),
    ],
    ids=["stuck kernel", "stuck graph", "reset", "two faults"],
)
def test_the_first_wrong_call_is_named(make, changed, words):
    report = verdict(make(**changed))
    assert [finding.code for finding in report.findings] == ["fails-one-call", "wrong-values"], str(report)
    assert report.score == 0 and words in report.findings[0].message


def test_state_that_the_module_holds_itself_starts_anew_for_the_second_run():
    first = replace(CALLS[2], expected=(CALLS[2].inputs[0][0],))
    report = verdict(graphs(own_state=True), [first, CALLS[1], CALLS[2]], state=())
    assert report.passed, str(report)


def test_a_crash_is_placed_at_its_call():
    report = verdict(kernels(reset=reset(to=-(1 << 28))))
    assert "call 5 of 5" in report.findings[0].message and report.findings[1].code == "crash"


def test_a_prescribed_state_shows_the_fault_where_it_is_made():
    def explain(attempt):
        yield Finding("own", f"`{attempt.invocation.function}` left a length of {attempt.state[1][0]}.")

    cache = np.concatenate([ROWS[:3], np.zeros((5, 4), "float32")])
    calls = [replace(CALLS[0], state=(cache, np.array([3], "int32"))), *CALLS[1:]]
    assert verdict(kernels(), calls).passed
    text = str(verdict(kernels(prefill=append(3, advance=2)), calls, explain=explain))
    assert "call 1 of 5" in text and "`prefill` left a length of 2" in text and "State tensor 1 is" in text


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"reset": None}, "no function named `reset`"),
        ({"step": reset()}, "`step` takes 2 tensors. It should take 4: its inputs, then the state, then its"),
        ({"step": append(2)}, "but for token 4 it is given float32 of shape (1, 4)"),
    ],
    ids=["missing", "count", "shape"],
)
def test_every_function_is_checked_before_any_runs(changed, words):
    assert words in verdict(kernels(**changed)).findings[0].message
