import numpy as np
import pytest
import tvm_ffi
from tvm import relax, topi

from course_utils import arena, device
from course_utils.authoring import Draw
from course_utils.device import QUICK_TARGET
from course_utils.lessons.compiler.checks import graphs, memory
from course_utils.lessons.compiler.helpers import figures
from course_utils.lessons.compiler.helpers.dag import (
    RULES,
    Dag,
    Operation,
    evaluate,
    example,
    keep_only,
    random_dag,
    sample_inputs,
)
from course_utils.lessons.compiler.helpers.loops import Use
from course_utils.lessons.compiler.helpers.relax_bridge import from_relax, fuse, lower, to_relax
from course_utils.lessons.compiler.helpers.suspects import Suspect
from course_utils.timing import run
from tests.solutions import solution

LAYOUT_KINDS = ("reshape", "permute_dims", "add", "relu")
RESIDUAL = example(("a", "relu", "x"), ("b", "matmul", "a", "w"), ("c", "add", "a", "b"), outputs=["c"])


def module(body, shape=(4, 6)):
    x, bb = relax.Var("x", relax.TensorType(shape, "float32")), relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(body(bb, x))
        bb.emit_func_output(result)
    return bb.get()


def foreign(bb, x):
    """Has what the lesson's graphs lack: attributes, constants, tuples, another dtype and a kernel."""
    op = relax.op
    halves = bb.emit(op.split(x, 2, axis=1))
    joined = op.concat(bb.emit(relax.Tuple([halves[1], halves[0]])), axis=1)
    sums = [op.sum(x, axis, keepdims=True) for axis in (0, 1, 0)]
    clipped = op.clip(joined, -0.5, 0.5) * relax.const(2.0) + op.clip(joined, -0.5, 0.1) * relax.const(3.0)
    total = clipped + sums[0] + sums[1] + sums[2] + bb.emit_te(topi.sin, x)
    return op.astype(total, "float64"), op.permute_dims(op.nn.softmax(total))


@pytest.mark.parametrize("seed", range(5))
def test_a_graph_comes_back_from_relax_as_it_was(seed):
    rng = np.random.default_rng(seed)
    for dag in (random_dag(rng, 15, list(RULES)[:8]), random_dag(rng, 15, LAYOUT_KINDS, (2, 3, 4))):
        assert from_relax(to_relax(dag)) == dag == Dag.from_data(dag.as_data())


def test_the_solutions_compile_a_module_with_operators_that_the_lesson_never_shows():
    original = module(foreign)
    dag = from_relax(original)
    for name in ("merge_repeats", "shorten_chains", "drop_dead_code"):
        dag = solution(name)(dag)
    kinds = [op.kind for op in dag.calls]
    assert (kinds.count("sum"), kinds.count("clip")) == (2, 2)
    groups = solution("fusion_groups")(dag)
    fused = fuse(dag, groups, original)
    assert sum(op.kind == "call_tir" for op in from_relax(fused).calls) <= len(groups) < len(dag.calls)

    main = arena.load(fused, solution("plan_arena")(arena.lifetimes(fused)), QUICK_TARGET)
    (x,) = sample_inputs(dag)
    for found, wanted in zip(main(device.tensor(x)), run(original, x, target=QUICK_TARGET), strict=True):
        assert found.numpy().dtype == wanted.dtype
        np.testing.assert_allclose(found.numpy(), wanted, atol=1e-5)
    assert tvm_ffi.structural_equal(original, module(foreign))


@pytest.mark.parametrize("seed", range(3))
def test_fused_random_graphs_run_in_an_arena_as_numpy_says(seed):
    rng = np.random.default_rng(seed)
    dag = graphs.with_constants(rng, random_dag(rng, 12, graphs.SQUARE_KINDS))
    groups = solution("fusion_groups")(dag)
    fused = fuse(dag, groups)
    assert sum(op.kind == "call_tir" for op in from_relax(fused).calls) == len(groups)
    main = arena.load(fused, solution("plan_arena")(arena.lifetimes(fused)), QUICK_TARGET)
    results = main(*map(device.tensor, sample_inputs(dag)))
    for found, wanted in zip(results if len(dag.outputs) > 1 else [results], evaluate(dag), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted, atol=1e-5)


def test_the_exercises_live_ranges_are_those_of_the_lowered_module():
    dag = random_dag(np.random.default_rng(1), 20, LAYOUT_KINDS, (2, 3, 4))
    assert list(solution("live_ranges")(dag).values()) == arena.lifetimes(lower(dag)) != []


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"waits for the one before it: \[.*\] → \[.*\]"):
        fuse(RESIDUAL, [["a", "c"], ["b"]])
    with pytest.raises(ValueError, match="exactly one group"):
        fuse(RESIDUAL, [["a", "b"], ["b", "c"]])
    with pytest.raises(ValueError, match="`x` is not a tensor with a static shape"):
        from_relax(module(lambda bb, x: x + x, None))
    with pytest.raises(ValueError, match="no rule for `split`"):
        evaluate(from_relax(module(lambda bb, x: relax.op.split(x, 2)[0])))
    with pytest.raises(ValueError, match="'z' is none"):
        keep_only(RESIDUAL, ["z"])
    with pytest.raises(TypeError, match="a list of names"):
        Operation("b", "relu", "v1", (4,))


def test_a_part_of_a_graph_has_inputs_and_outputs_where_it_was_cut():
    assert str(keep_only(RESIDUAL, ["a", "c"])).splitlines() == [
        "x = input([4, 4])",
        "b = input([4, 4])",
        "a = relu(x)",
        "c = add(a, b)",
        "return a, c",
    ]


def test_each_smaller_graph_is_well_formed_and_gains_no_dead_code():
    dag = random_dag(np.random.default_rng(0), 15, LAYOUT_KINDS, (2, 3, 4))
    smaller = [graphs.returned_graph(one.given) for one in graphs.smaller_graphs(graphs.graph_case(dag))]
    assert len(smaller) > 15
    assert all(graphs.live_calls(one) == one.calls and one != dag for one in smaller)


def greedy(tensors, key, best):
    at = {}
    for number in sorted(range(len(tensors)), key=lambda n: key(tensors[n])):
        size, first, last = tensors[number]
        top, gaps = 0, []
        for low, other in sorted((at[n], n) for n in at if tensors[n][1] <= last and first <= tensors[n][2]):
            gaps += [(low - top, top)] if low - top >= size else []
            top = max(top, low + -(-tensors[other][0] // 64) * 64)
        assert len({room for room, _ in gaps}) == len(gaps), "a tie would let planners of one kind differ"
        at[number] = (min(gaps) if best else gaps[0])[1] if gaps else top
    return [at[number] for number in range(len(tensors))]


@pytest.mark.parametrize("best", [False, True])
@pytest.mark.parametrize("key", [lambda tensor: -tensor[0], lambda tensor: tensor[1]], ids=["size", "time"])
def test_a_greedy_planner_meets_the_share_from_any_seed(key, best):
    for seed in memory.PATTERNS:
        pattern = memory._pattern(seed)
        # The worst that a seed can do: the smallest scale, and 63 bytes off every size.
        least = [(size * 64 - 63, first, last) for size, first, last in pattern]
        most = [(size * 64, first, last) for size, first, last in pattern]
        peak = max(sum(size for size, a, b in least if a <= step <= b) for step in range(len(least)))
        assert greedy(least, key, best) == greedy(most, key, best)
        assert arena.arena_bytes(most, greedy(most, key, best)) <= memory.SHARE * peak
        assert sum(size for size, _, _ in least) > 2 * peak
    for drawn in memory.plan_arena.cases(Draw(np.random.PCG64(0))):
        tensors = drawn.given["tensors"]
        assert memory._fault(tensors, greedy(tensors, key, best), is_whole=True) is None


def test_the_seed_moves_the_fault_and_results_stay_wrong_after_it():
    places = set()
    for seed in range(8):
        suspect = Suspect(seed, count=6, calls=20)
        verdicts = [suspect.works(passes) for passes in range(7)]
        assert verdicts[0] and not verdicts[-1] and verdicts == sorted(verdicts, reverse=True)
        places.add(sum(verdicts))
    assert len(places) > 3


def test_the_lessons_suspect_has_the_fault_of_the_model_answer():
    suspect = Suspect(seed=12)
    witness = solution("shrink_graph")(suspect.dag, suspect.fails)
    assert solution("first_bad_pass")(suspect.count, suspect.works) == 41
    assert [op.kind for op in witness.calls] == ["tanh", "subtract", "tanh"]


def test_the_pictures_say_what_they_show():
    fused = figures.dataflow(RESIDUAL, [["a"], ["b", "c"]], "<Mine>")
    assert "c = add(a, b)  [group 1]" in fused.text and "&lt;Mine&gt;: 3 calls in 2 groups" in fused.html
    assert "v99 = " in figures.dataflow(random_dag(np.random.default_rng(0), 100, ["relu"])).html

    tensors = [(100, 0, 1), (200, 1, 2)]
    assert "an arena of 328 bytes; at most 300" in figures.plan(tensors, [0, 128]).text
    assert ["✗" in figures.plan(tensors, [0, at]).text for at in (64, 128)] == [True, False]
    assert "an arena of 0 bytes" in figures.plan([], []).text

    uses = [Use("A", -1, 1, False), Use("A", 0, 0, True)]
    assert "every dependence kept" in figures.turns(uses).text
    assert "9 dependences broken" in figures.turns(uses, swapped=True).text

    curves = figures.error_curves(
        np.arange(3.0), {"mine": np.array([0, -0.5, 0.1]), "lost": np.full(3, np.nan)}
    )
    assert "mine: at most 5.0e-01, at x = 1" in curves.text
