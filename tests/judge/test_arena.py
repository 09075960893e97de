import numpy as np
import pytest
from tvm import relax, te, tirx

from course_utils import arena, device
from course_utils.device import QUICK_TARGET

X = np.linspace(-1, 1, 20, dtype="float32").reshape(4, 5)


def module(body):
    x, bb = relax.Var("x", relax.TensorType(X.shape, "float32")), relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(body(bb, x))
        bb.emit_func_output(result)
    return bb.get()


def plus_one(x):
    return te.compute(x.shape, lambda *i: x[i] + 1)


def reversed_sum(a, b):
    return te.compute(a.shape, lambda i: a[i] + b[19 - i])


def through_views(bb, x):
    a = bb.emit_te(plus_one, x)
    flat = bb.emit(relax.op.reshape(a, [20]))
    c = bb.emit_te(plus_one, bb.emit_te(plus_one, flat))
    return relax.op.reshape(bb.emit_te(reversed_sum, flat, bb.emit_te(plus_one, c)), [5, 4])


def with_two_results(bb, x):
    pair = bb.emit_te(lambda x: [plus_one(x), te.compute(x.shape, lambda *i: x[i] * 2)], x)
    return bb.emit_te(lambda a, b: a * b, bb.emit_te(plus_one, bb.emit(pair[0])), bb.emit(pair[1]))


def test_a_view_keeps_its_operand_alive_and_what_is_returned_is_left_out():
    assert arena.lifetimes(module(through_views)) == [(80, 0, 4), (80, 1, 2), (80, 2, 3), (80, 3, 4)]


def test_a_plan_that_reuses_memory_runs():
    main = arena.load(module(through_views), [0, 128, 256, 128], QUICK_TARGET)
    wanted = (X.ravel() + 1 + X.ravel()[::-1] + 4).reshape(5, 4)
    first = main(device.tensor(X))
    main(device.tensor(X * 0))
    np.testing.assert_allclose(first.numpy(), wanted, rtol=1e-6)


def test_each_tensor_lies_at_its_offset():
    machine, addresses = arena.machine(module(through_views), [256, 0, 128, 0], QUICK_TARGET), []

    def watch(_function, name, before, _result, *arguments):
        if before and name.startswith("plus_one"):
            addresses.append(np.from_dlpack(arguments[-1]).ctypes.data)
        return 0

    machine.set_instrument(watch)
    machine["main"](device.tensor(X))
    assert [address - min(addresses) for address in addresses] == [256, 0, 128, 0]


@pytest.mark.parametrize("offsets", [None, [0, 128, 256]])
def test_each_result_of_one_kernel_has_a_place(offsets):
    made = module(with_two_results)
    assert arena.lifetimes(made) == [(80, 0, 2), (80, 0, 2), (80, 1, 2)]
    found = arena.load(made, offsets, QUICK_TARGET)(device.tensor(X)).numpy()
    np.testing.assert_allclose(found, (X + 2) * X * 2, rtol=1e-6)


def test_tvms_own_plan_is_measured():
    assert arena.planned_by_tvm(module(through_views)) == 3 * 80


@pytest.mark.parametrize(
    ("offsets", "words"),
    [
        ([0, 128, 0], ""),
        ([0, 64, 256], "Tensors 0 and 1 are both alive at step 1, and both hold byte 64."),
        ([0, 128, 128], "Tensors 1 and 2 are both alive at step 2"),
        ([0, 65, 0], "Tensor 1 is at 65"),
        ([-64, 128, 0], "Tensor 0 is at -64"),
        ([0, 128], "2 offsets for 3 tensors"),
    ],
)
def test_an_unsafe_plan_is_explained(offsets, words):
    cause = arena.why_unsafe([(65, 0, 1), (64, 1, 2), (128, 2, 3)], offsets)
    assert words in cause and bool(cause) == bool(words)


def test_the_arena_ends_with_its_highest_tensor():
    assert arena.arena_bytes([(65, 0, 1), (10, 1, 2)], [0, 128]) == 138
    assert arena.arena_bytes([], []) == 0


def test_an_unsafe_plan_or_a_module_that_is_not_lowered_is_refused():
    with pytest.raises(ValueError, match="both alive"):
        arena.load(module(through_views), [0, 128, 256, 0])
    with pytest.raises(ValueError, match="Lower the module first"):
        arena.load(module(lambda bb, x: relax.op.nn.relu(x)), [])


def test_a_tile_of_sums_is_not_taken_from_the_heap():
    x = te.placeholder((1024,))
    doubled = te.compute(x.shape, lambda i: x[i] * 2)
    kernel = te.create_prim_func([x, te.compute(x.shape, lambda i: doubled[1023 - i])])
    arena.load(
        module(lambda bb, x: bb.emit_te(plus_one, x)), None, QUICK_TARGET
    )  # It registers the pipeline.
    for pipeline, uses_heap in ("default", True), ("tiles_on_stack", False):
        assert (
            "AllocWorkspace," in tirx.build(kernel, QUICK_TARGET, pipeline).inspect_source("ll")
        ) == uses_heap
