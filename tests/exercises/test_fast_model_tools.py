"""The lesson's workbench: peers, charts and the search."""

import sys

import numpy as np
import pytest
from tvm import s_tir

from course_utils.data import load_digits, load_weights
from course_utils.lessons.fast_model.helpers import tuning
from course_utils.lessons.fast_model.helpers.kernels import (
    dense_kernel,
    free_loops,
    hoist_init,
    plain_cnn,
    planned_dense,
    reopened,
)
from course_utils.render.rooflines import roofline_view
from course_utils.render.speed import ladder_view
from course_utils.speed import peers
from course_utils.speed.charts import Ladder
from course_utils.timing import run
from tests.solutions import solution


@pytest.fixture
def without_extras(monkeypatch):
    monkeypatch.setattr(peers, "find_spec", lambda name: None)


@pytest.fixture
def space(monkeypatch):
    monkeypatch.delenv(tuning.TRIALS_VARIABLE, raising=False)
    answer = solution("search_space")
    return lambda sch: answer(sch, 8)


def test_onnx_runtime_runs_the_same_network():
    weights, images = load_weights(), load_digits()[0][:3]
    np.testing.assert_allclose(
        peers.onnx_runtime(weights, images)(), peers.pytorch(weights, images)(), atol=1e-5
    )


def test_the_ladder_works_without_onnx_runtime_and_refuses_a_wrong_network(without_extras, capsys):
    weights = load_weights()
    ladder = Ladder(weights, load_digits()[0][:2])
    ladder.add("plain", plain_cnn(weights, 2))
    advice, _, step, peer = capsys.readouterr().out.splitlines()
    assert "onnxruntime" in advice and ".[peers]" in advice
    assert step.startswith("plain") and peer.startswith("PyTorch")
    with pytest.raises(ValueError, match="does not give PyTorch's"):
        ladder.add("wrong", plain_cnn({**weights, "fc2_weight": -weights["fc2_weight"]}, 2))


def test_the_ladder_compares_like_with_like():
    steps = {("a", 1): 8.0, ("<b>", 2): 2.0, ("c", 1): 4.0}
    view = ladder_view(steps, {("peer", 1): 12.0, ("peer", 2): 6.0}, 8, ("c", 1))
    lines = view.text.splitlines()
    assert "4.00× one thread" in lines[2] and "2.00× the step before" in lines[3]
    assert "yours is 3.00×" in lines[4] and "yours" not in lines[5]
    assert "<b>" not in view.html


def test_the_roofline_names_each_kernels_limit():
    _, _, slow, fast = roofline_view(100e9, 50e9, {"a": (0.5, 5e9), "b": (40, 80e9)}).text.splitlines()
    assert slow.split()[-2:] == ["memory", "20%"] and fast.split()[-2:] == ["arithmetic", "80%"]
    with pytest.raises(ValueError, match="positive"):
        roofline_view(100e9, 50e9, {"a": (0, 1)})


def test_threads_go_inside_a_blocked_sum_even_after_its_init_was_hoisted():
    func = dense_kernel(24, 16)
    sch = s_tir.Schedule(func)
    solution("cache_blocks")(sch, 8, 16, 256 * 1024)
    sch = reopened(func, hoist_init(sch))
    assert [int(sch.get(loop).extent) for loop in free_loops(sch, "dense")] == [4, 7]


def test_a_reopened_schedule_keeps_the_factors_that_it_drew(space):
    func = dense_kernel(24, 16)
    space(sch := s_tir.Schedule(func, seed=5))
    drawn = sch.mod.script()
    assert reopened(func, hoist_init(sch)).mod.script() == drawn != sch.mod.script()


def test_the_kernel_that_times_a_plan_rounds_up_to_whole_tiles():
    x, w = np.ones((3, 5408, 3), "float32"), np.ones((7, 5408, 2, 8), "float32")
    np.testing.assert_array_equal(run(planned_dense(7, 3, 2, 8), x, w), np.full((3, 7, 3, 2, 8), 5408))


def test_the_lessons_figure_for_the_best_tile_is_the_solutions():
    assert solution("plan_tile")(7, 100, 8, 16) == (7, 1)  # 13 panels of 4 cycles: the 52 of the text.


def test_a_real_search_finds_traces_that_replay(space):
    func, was_imported = dense_kernel(12, 16, 32), "tvm.s_tir.tensor_intrin" in sys.modules
    trials = tuning.search(func, space, trials=10)
    assert len({str(trial.trace) for trial in trials}) == len(trials) == 10
    assert [trial.seconds for trial in trials] == sorted(trial.seconds for trial in trials)
    assert ("tvm.s_tir.tensor_intrin" in sys.modules) == was_imported
    sch = s_tir.Schedule(func)
    trials[0].trace.apply_to_schedule(sch, remove_postproc=False)
    assert (run(sch, np.ones((12, 32), "float32"), np.ones((7, 32, 16), "float32")) == 32).all()


def test_the_search_needs_neither_its_extra_nor_a_c_compiler(space, without_extras, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert len(tuning.search(dense_kernel(12, 16, 32), space, trials=2)) == 2
    assert "Not installed: xgboost" in capsys.readouterr().out


def test_a_space_smaller_than_the_trials_ends_early(space):
    assert len(tuning.search(dense_kernel(2, 16, 2), space, trials=30)) <= 4


def test_the_search_can_be_switched_off(space, monkeypatch):
    monkeypatch.setenv(tuning.TRIALS_VARIABLE, "0")
    assert tuning.search(dense_kernel(12, 16), space) == []
    monkeypatch.setenv(tuning.TRIALS_VARIABLE, "many")
    with pytest.raises(ValueError, match="LOOPCRAFT_TRIALS"):
        tuning.search(dense_kernel(12, 16), space)
