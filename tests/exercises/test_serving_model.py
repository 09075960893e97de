"""The compiled model of 14-serving, built from the lesson's solutions."""

import platform
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from tvm.target.codegen import target_has_features

from course_utils.device import host_target
from course_utils.intrinsics import APPLE_M1, CASCADE_LAKE, HASWELL
from course_utils.lessons.serving.helpers.layers import Kernels
from course_utils.lessons.serving.helpers.model import PagedModel
from course_utils.lessons.serving.helpers.pieces import Piece
from course_utils.lessons.serving.helpers.product import scheduled_product
from course_utils.lessons.serving.helpers.program import compile_kernels
from course_utils.lessons.serving.helpers.quality import OneUser, RoundedInputs
from course_utils.lessons.serving.helpers.weights import form_for, pack
from course_utils.llm.checkpoint import TINY, Config, tiny
from course_utils.llm.reference import TorchModel
from course_utils.timing import run
from tests.solutions import solution

TOKENS = np.random.default_rng(0).integers(0, 96, 45).tolist()


@cache
def kernels():
    return Kernels(*map(solution, ("round_rows", "integer_schedule", "paged_attention")))


@cache
def model():
    return PagedModel(tiny(), kernels(), pages=9, max_rows=30)


def error(found, checkpoint):
    wanted = TorchModel(checkpoint).feed(TOKENS, every=True)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_the_logits_are_near_those_of_float32():
    assert error(OneUser(model()).feed(TOKENS, every=True), tiny()) < 0.05


def test_a_row_gets_the_same_bits_whatever_its_pages_and_its_neighbours():
    alone = [model().step([Piece([token], n, [0, 1, 2], 1)])[0][0] for n, token in enumerate(TOKENS)]
    table, other = [7, 0, 4], Piece([5] * 3, 0, [1], 1)
    (none,) = model().step([Piece(TOKENS[:19] + [3] * 9, 0, table, 0)])  # The 3s are a rejected guess.
    _, found = model().step([other, Piece(TOKENS[19:], 19, table, 5)])
    assert none.shape == (0, 128)
    np.testing.assert_array_equal(found, alone[-5:])


@pytest.mark.parametrize(
    ("piece", "words"),
    [
        (Piece([1] * 31, 0, [0, 1], 1), "31 rows"),
        (Piece([], 0, [0], 0), "0 rows"),
        (Piece([128], 0, [0], 1), "128 is no token"),
        (Piece([1], -1, [0], 1), "can't start at -1"),
        (Piece([1], 0, [0], 2), "want 2"),
        (Piece([1], 16, [0], 1), "need 2 different pages"),
        (Piece([1], 16, [3, 3], 1), "need 2 different pages"),
        (Piece([1], 0, [9], 1), "from 0 to 8"),
    ],
)
def test_a_piece_that_would_stray_gets_a_sentence(piece, words):
    with pytest.raises(ValueError, match=words):
        model().step([piece])


def test_a_size_that_cannot_work_gets_a_sentence():
    with pytest.raises(ValueError, match="is 100 by 192"):
        PagedModel(tiny(config=replace(TINY, vocabulary=100)), kernels())
    with pytest.raises(ValueError, match="4 or 8"):
        PagedModel(tiny(), kernels(), bits=5)


def test_rounding_the_rows_in_groups_loses_less_than_rounding_them_whole():
    whole, grouped = (error(RoundedInputs(tiny(), n).feed(TOKENS, every=True), tiny()) for n in (None, 32))
    assert 0 < grouped < whole < 0.05


def in_four_bits(checkpoint):
    """Gives weights that 4 bits hold exactly, so that all the error is the kernels'."""
    for matrix in checkpoint.weights.values():
        if matrix.ndim == 2:
            groups = matrix.reshape(len(matrix), -1, 32)
            scale = 2 ** np.round(np.log2(matrix.std() / 3))
            groups[...] = np.rint(groups / scale).clip(-7, 7) * scale
            groups[..., 0] = -8 * scale
    return checkpoint


HAS_AVX2 = platform.machine() == "x86_64" and target_has_features("avx2", host_target())
ODD = Config(layers=1, width=160, hidden=96, heads=16, kv_heads=16, vocabulary=96, is_tied=False)


@pytest.mark.whole_lessons
@pytest.mark.parametrize(
    ("config", "bits", "target"),
    [
        (ODD, 4, None),
        (ODD, 8, "llvm"),
        pytest.param(TINY, 8, HASWELL, marks=pytest.mark.skipif(not HAS_AVX2, reason="needs AVX2")),
        pytest.param(TINY, 4, HASWELL, marks=pytest.mark.skipif(not HAS_AVX2, reason="needs AVX2")),
    ],
)
def test_other_sizes_bits_and_targets(config, bits, target):
    checkpoint = in_four_bits(tiny(config=config))
    user = OneUser(PagedModel(checkpoint, kernels(), 3, 44, bits=bits, target=target))
    assert error(user.feed(TOKENS, every=True), checkpoint) < 0.05


@pytest.mark.skipif(not HAS_AVX2, reason="needs AVX2")
def test_avx2_does_not_saturate_on_the_largest_rows_and_weights():
    form, x = form_for(16, 64, 8, HASWELL), np.ones((4, 1, 64), "float32")
    x[1], x[2, 0, ::2], x[3, 0, ::2] = -1, -1, 0.004
    codes, units, excess = run(kernels().make_round(4, 1, 64, form.offset), x)
    weights, scales = np.full((1, 1, 16, 16, 4), 255, "uint8"), np.ones((1, 1, 16), "float16")
    kernel = scheduled_product(form, 1, 4, kernels().schedule_product, HASWELL)
    found = run(kernel, codes.reshape(1, 4, 1, 16, 4), units[None], excess[None], weights, scales)
    np.testing.assert_allclose(found[0, :, 0, 0], (127.0 * codes.sum(2) * units)[:, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "instruction"), [(CASCADE_LAKE, "vpdpbusd"), (HASWELL, "vpmaddubsw"), (APPLE_M1, "sdot")]
)
def test_one_schedule_uses_each_cpus_instruction_and_prefetches(target, instruction):
    kernel = scheduled_product(form_for(64, 128, 8, target), 1, 1, kernels().schedule_product, target)
    assembly = compile_kernels(kernel, target).mod.inspect_source("asm")
    assert instruction in assembly and ("prefetch" in assembly or "prfm" in assembly)


def test_a_group_of_zeros_gets_the_offset_and_no_nan():
    weights, scales = pack(np.zeros((32, 64), "float32"), form_for(32, 64, 8, CASCADE_LAKE))
    assert (weights == 128).all() and not scales.any()
