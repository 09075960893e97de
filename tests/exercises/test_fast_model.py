"""The steps of 04-fast-model: other right answers pass, and the usual wrong ones are told their cause."""

from statistics import mean

import numpy as np
import pytest

from course_utils import assess
from course_utils.judge.attempt import Attempt
from tests.solutions import solution
from tests.verdicts import assert_right, assert_wrong


@pytest.fixture(autouse=True)
def no_timing(monkeypatch):
    """It only feeds a note, and its optimised build is most of a check's cost."""
    monkeypatch.setattr(Attempt, "time", lambda self, budget=0: 1.0)


def missed(exercise, answer):
    report = assess(exercise, answer)
    assert report.status == "partial", str(report)
    return {entry.name: entry.found for entry in report.properties if not entry.ok}


@pytest.mark.parametrize(
    ("exercise", "edit", "code", "words"),
    [
        ("kernel_profile", ("min(", "max("), "not-the-best", "slowest run"),
        ("kernel_profile", ("+= seconds", "= seconds"), "repeated-kernel", "last call"),
        ("kernel_profile", ("for total in totals)", "for total in totals[:1])"), "one-run", "first run"),
        ("cpu_target", (', "mcpu": cpu', ""), "generic-cpu", "mcpu"),
        ("cpu_target", ('"mcpu": cpu', '"mcpu": "haswell"'), "wrong-cpu", "skylake-avx512"),
        ("cpu_target", ('"mtriple": triple', '"mtriple": "x86_64-linux-gnu"'), "wrong-triple", "arm64"),
        ("cpu_target", ('"asm"', '"ll"'), "not-assembly", "intermediate"),
        ("dense_roofline", ("2 * batch", "batch"), "operation-count", "one operation"),
        ("dense_roofline", ("4 * (", "("), "byte-count", "Elements"),
        ("dense_roofline", ("max(", "min("), "wrong-limit", "traffic takes longer"),
        (
            "dense_roofline",
            ("max(operations / peak, moved / bandwidth)", "moved / bandwidth"),
            "wrong-limit",
            "arithmetic takes longer",
        ),
        ("pack_weights", (".transpose(0, 2, 3, 1)", ""), "flatten-order", "PyTorch's order"),
        (
            "pack_weights",
            ("32, 13, 13).transpose(0, 2, 3, 1", "13, 13, 32).transpose(0, 3, 1, 2"),
            "flatten-order",
            "wrong way",
        ),
        ("pack_weights", ("(0, 2, 3, 1)", "(0, 3, 2, 1)"), "flatten-order", "swapped"),
        (
            "pack_weights",
            ("(-1, width, 5408).transpose(0, 2, 1)", "(-1, 5408, width)"),
            "weight-reshaped",
            "not transposed",
        ),
        ("pack_weights", ("-100 % width", "width - 100 % width"), "panel-count", "6 panels"),
        ("pack_weights", ("(0, 0)])", '(0, 0)], "edge")'), "padding", "not zero"),
    ],
)
def test_a_wrong_value_is_told_its_cause(exercise, edit, code, words):
    assert_wrong(exercise, solution(exercise, edit), code, words)


def test_a_profile_of_means_is_told_why_the_best_counts():
    def profile(runs):
        return {name: mean(sum(t for n, t in run if n == name) for run in runs) for name, _ in runs[0]}

    assert_wrong("kernel_profile", profile, "not-the-best", "mean", "Noise")


@pytest.mark.parametrize("exercise", ["kernel_profile", "cpu_target", "dense_roofline", "pack_weights"])
@pytest.mark.parametrize("junk", ["text", {"dense": "slow"}, [[1], [2, 3]]])
def test_a_value_of_the_wrong_kind_fails_and_does_not_break_the_checker(exercise, junk):
    assert assess(exercise, lambda *_: junk).status == "failed"


def test_packing_by_loops_passes():
    def pack(weight, width):
        packed = np.zeros((-(-100 // width), 5408, width))
        for output, row in enumerate(weight):
            packed[output // width, :, output % width] = row.reshape(32, 169).T.ravel()
        return packed

    assert_right("pack_weights", pack)


def test_lanes_along_the_columns_are_not_neighbours():
    def columns(sch, lanes):
        _, _, column, channel, dy, dx = sch.get_loops("conv")
        sch.reorder(channel, dy, dx, column)
        sch.vectorize(column)

    assert "32 elements apart in `conv`" in missed("channels_last", columns)["Contiguous lanes"]


def test_a_fixed_vector_width_loses_that_property_alone():
    assert set(missed("channels_last", solution("channels_last", ("None, lanes", "None, 8")))) == {
        "Vector width"
    }


def test_fusing_from_the_producers_side_passes():
    def fuse(sch, lanes):
        row = sch.split(sch.get_loops("conv")[1], [None, 2])[0]
        for name in ("bias", "relu", "pool"):
            sch.reverse_compute_at(name, row)
        for name in ("conv", "pool"):
            *_, channel, dy, dx = sch.get_loops(name)
            sch.reorder(dy, dx, channel)
            sch.vectorize(channel)

    assert_right("fuse_features", fuse)


def test_fusing_a_whole_image_at_a_time_stores_too_much():
    answer = solution(
        "fuse_features",
        ('compute_at("conv", group)', 'compute_at("conv", _[0])'),
        ("dy, dx, two_rows, two_columns", "dy, dx"),
    )
    assert missed("fuse_features", answer) == {"Convolution": "21,632 values stored at a time"}


def test_a_tile_with_its_own_cache_and_init_passes():
    def tile(sch, lanes, registers):
        cache = sch.cache_write("dense", 0, "local")
        image, panel, column, term = sch.get_loops("dense")
        outer, row = sch.split(image, [None, registers // 4])
        vector, lane = sch.split(column, [2, None])
        term, twice = sch.split(term, [None, 2])
        sch.reorder(panel, outer, term, twice, vector, row, lane)
        sch.reverse_compute_at(cache, outer)
        for loop in (twice, vector, row):
            sch.unroll(loop)
        sch.vectorize(lane)
        sch.decompose_reduction("dense", term)

    assert_right("register_tile", tile)


@pytest.mark.parametrize(
    ("edit", "name", "found"),
    [
        (("[None, rows]", "[None, 12]"), "Accumulators", "24 accumulators of 8 lanes"),
        (("[None, rows]", "[None, 2]"), "Accumulators", "4 accumulators of 8 lanes"),
        (("[None, rows]", "[None, rows - 1]"), "Straight-line tile", "a `T.where` guard in the tile"),
        (("    sch.unroll(row)\n", ""), "Straight-line tile", "the plain loop `n_1`"),
        (("term, row, vector", "row, term, vector"), "Accumulators", "2 accumulators of 8 lanes"),
    ],
)
def test_one_fault_in_a_tile_costs_one_property(edit, name, found):
    assert missed("register_tile", solution("register_tile", edit)) == {name: found}


def test_other_blocks_that_fit_pass():
    assert_right(
        "cache_blocks", solution("cache_blocks", ("None, length", "None, 32"), ("tile, panel", "panel, tile"))
    )


@pytest.mark.parametrize(
    ("edit", "names"),
    [
        (("block, tile, panel", "tile, block, panel"), {"Reuse of the weights"}),
        (("block, tile, panel", "panel, block, tile"), {"Reuse of the features"}),
        (("None, length", "None, 2"), {"Reuse of the weights", "Reuse of the features"}),
    ],
)
def test_blocks_in_the_wrong_place_or_too_short_miss_their_reuse(edit, names):
    assert set(missed("cache_blocks", solution("cache_blocks", edit))) == names


@pytest.mark.parametrize(
    ("spread", "name"),
    [
        (lambda sch, loops, threads: sch.parallel(loops[0]), "Turns"),
        (lambda sch, loops, threads: sch.parallel(sch.fuse(*loops)), "No more than needed"),
        (lambda sch, loops, threads: sch.parallel(loops[1]), "Parallel loop"),
    ],
)
def test_a_poor_parallel_loop_is_named(spread, name):
    assert name in missed("threads", spread)


def test_a_space_of_listed_candidates_with_loops_fetched_again_passes():
    def space(sch, lanes):
        sch.vectorize(sch.split(sch.get_loops("dense")[2], [None, lanes])[1])
        image, panel, vector, lane, term = sch.get_loops("dense")
        sch.reorder(term, image, panel, vector, lane)
        length = sch.sample_categorical([32, 416], [0.5, 0.5])
        block, term = sch.split(sch.get_loops("dense")[0], [None, length])
        tile, row = sch.split(sch.get_loops("dense")[2], [None, sch.sample_categorical([4, 6], [0.5, 0.5])])
        sch.reorder(block, tile, panel, term, row)
        sch.unroll(row)
        sch.unroll(vector)

    assert_right("search_space", space)


def test_a_draw_with_one_outcome_is_not_a_space():
    answer = solution("search_space", ("max_innermost_factor=1024", "max_innermost_factor=1"))
    assert missed("search_space", answer) == {"Terms in a block": "fixed"}


def test_a_draw_that_is_not_used_is_not_a_space():
    drawn = "sch.sample_perfect_tile(image, n=2, max_innermost_factor=12)"
    answer = solution("search_space", (drawn, f"{drawn} and [None, 4]"))
    assert missed("search_space", answer) == {"Images in a tile": "fixed"}
