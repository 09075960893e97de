import numpy as np
import pytest
import tvm
from tvm import relax, te

from course_utils import timing

X = np.arange(12, dtype="float32").reshape(4, 3)


def add_one(x):
    return te.compute(x.shape, lambda i, j: x[i, j] + 1)


def prim_func(rows=4):
    x = te.placeholder((rows, 3))
    return te.create_prim_func([x, add_one(x)])


def relax_module():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 3), "float32"))
    with builder.function("forward", [x]):
        builder.emit_func_output(builder.emit_te(add_one, x))
    return builder.get()


@pytest.mark.parametrize(
    "make",
    [
        prim_func,
        relax_module,
        lambda: relax_module()["add_one"],
        lambda: tvm.s_tir.Schedule(prim_func()),
        lambda: tvm.IRModule({"kernel": prim_func()}),
    ],
    ids=["function", "graph", "private function", "schedule", "module"],
)
def test_every_kind_of_program_runs(make):
    np.testing.assert_array_equal(timing.run(make(), np.asfortranarray(X)), X + 1)


def test_several_outputs_come_back_as_a_tuple():
    x = te.placeholder((4, 3))
    once = add_one(x)
    outputs = timing.run(te.create_prim_func([x, once, add_one(once)]), X, target="llvm")
    np.testing.assert_array_equal(outputs, (X + 1, X + 2))


def test_a_symbolic_output_must_be_passed():
    function = prim_func(te.var("n"))
    with pytest.raises(ValueError, match="symbolic"):
        timing.run(function, X)
    np.testing.assert_array_equal(timing.run(function, X, np.empty_like(X)), X + 1)


def test_what_cannot_run_is_named():
    with pytest.raises(TypeError, match="not NoneType"):
        timing.run(None)
    with pytest.raises(ValueError, match="called main"):
        timing.run(tvm.IRModule({"a": prim_func(), "b": prim_func()}), X)


def test_compare_takes_turns_and_keeps_the_best(monkeypatch):
    clock, order = [0], []
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def contender(name, costs):
        def call():
            order.append(name)
            clock[0] += costs.pop(0)

        return call

    times = timing.compare({"a": contender("a", [1, 5, 2, 4]), "b": contender("b", [9, 7, 8, 3])})
    assert times == {"a": 2, "b": 3}
    assert order == ["a", "b"] * 4
