"""`fast_cnn`: different good networks earn the marks on any grader, and the reference suits every CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import tvm
from tvm import relax, s_tir
from tvm.script import tirx as T

from course_utils.authoring.stock_cases import cnn_case
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.lessons.fast_model.helpers.kernels import assemble, dense_kernel, features_kernel, plain_cnn
from course_utils.model import random_weights, torch_cnn
from course_utils.speed.cpu import vector_unit
from course_utils.timing import run
from tests.solutions import solution

CPUS = {
    "haswell": ("x86_64-linux-gnu", (8, 16)),
    "skylake-avx512": ("x86_64-linux-gnu", (16, 32)),
    "apple-m1": ("arm64-apple-macos", (4, 32)),
}


def target_of(cpu):
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu, "mtriple": CPUS[cpu][0]})


def judged(answer, *batches):
    """On these batch sizes only, to save time."""
    exercise = replace(find("fast_cnn"), cases=lambda rng: (cnn_case(rng, batch) for batch in batches or [4]))
    return judge(exercise, LocalAnswer(answer, exercise))


def missed(report):
    assert report.status == "partial", str(report)
    return {entry.name: entry.found for entry in report.properties if not entry.ok}


def from_the_steps(lanes=16, width=112, rows=4, fuse="fuse_features", packing=()):
    schedule, pack = solution(fuse), solution("pack_weights", *packing)

    def build(weights, batch):
        features, dense = s_tir.Schedule(features_kernel(batch)), s_tir.Schedule(dense_kernel(batch, width))
        schedule(features, min(lanes, 16))
        image, panel, column, term = dense.get_loops("dense")
        tile, row = dense.split(image, [None, min(rows, batch)])
        vector, lane = dense.split(column, [None, lanes])
        dense.reorder(tile, panel, term, row, vector, lane)
        dense.unroll(row)
        dense.unroll(vector)
        dense.vectorize(lane)
        return assemble(weights, batch, features, pack(weights["fc1_weight"], width), dense)

    return build


@pytest.mark.parametrize(("cpu", "batch"), [("haswell", 2), ("skylake-avx512", 5), ("apple-m1", 7)])
def test_the_reference_takes_its_tile_from_the_target_and_gets_the_same_marks_here(cpu, batch):
    reference = solution("fast_cnn")

    def build(weights, batch_size):
        with target_of(cpu):
            return reference(weights, batch_size)

    assert vector_unit(target_of(cpu)) == CPUS[cpu][1]
    report = judged(build, 4, batch)
    assert report.passed, str(report)
    lanes, registers = CPUS[cpu][1]
    assert f"{registers * 3 // 4} accumulators of {lanes} lanes" in str(report)


def test_the_reference_compiles_to_neon_for_an_apple_cpu():
    with target_of("apple-m1") as target:
        kernel = solution("fast_cnn")(random_weights(np.random.default_rng(0)), 4)["cnn"]
    assembly = tvm.tirx.build(kernel.with_attr("global_symbol", "cnn"), target).inspect_source("asm")
    assert assembly.count("fmla.4s") >= 4 * 24


def test_the_optimised_reference_is_right_at_an_odd_batch():
    rng = np.random.default_rng(0)
    weights, images = random_weights(rng), rng.standard_normal((19, 1, 28, 28), "float32")
    found = run(solution("fast_cnn")(weights, 19), images)
    np.testing.assert_allclose(found, torch_cnn(weights)(torch.tensor(images)), atol=1e-5)


def test_the_steps_put_together_for_avx512_pass_with_a_note_where_they_would_spill():
    report = judged(from_the_steps())
    assert report.passed and "28 accumulators of 16 lanes" in str(report), str(report)
    assert ("On this machine your accumulators need" in str(report)) == (vector_unit().lanes < 16)


@T.prim_func(s_tir=True, private=True)
def written_out(
    x: T.Buffer((4, 5408), "float32"),
    w: T.Buffer((7, 5408, 16), "float32"),
    y: T.Buffer((4, 7, 16), "float32"),
):
    for p in range(7):
        for n in T.unroll(4):
            y[n, p, T.Ramp(0, 1, 16)] = T.Broadcast(T.float32(0), 16)
        for k in range(5408):
            y[0, p, T.Ramp(0, 1, 16)] = (
                y[0, p, T.Ramp(0, 1, 16)] + T.Broadcast(x[0, k], 16) * w[p, k, T.Ramp(0, 1, 16)]
            )
            y[1, p, T.Ramp(0, 1, 16)] = (
                y[1, p, T.Ramp(0, 1, 16)] + T.Broadcast(x[1, k], 16) * w[p, k, T.Ramp(0, 1, 16)]
            )
            y[2, p, T.Ramp(0, 1, 16)] = (
                y[2, p, T.Ramp(0, 1, 16)] + T.Broadcast(x[2, k], 16) * w[p, k, T.Ramp(0, 1, 16)]
            )
            y[3, p, T.Ramp(0, 1, 16)] = (
                y[3, p, T.Ramp(0, 1, 16)] + T.Broadcast(x[3, k], 16) * w[p, k, T.Ramp(0, 1, 16)]
            )


def test_a_tile_written_out_in_tvmscript_passes():
    def build(weights, batch):
        module = from_the_steps(width=16)(weights, batch)
        module["dense"] = written_out
        return module

    report = judged(build)
    assert report.passed and "4 accumulators of 16 lanes" in str(report), str(report)


def fused_by_passes(weights, batch):
    passes = [relax.transform.AnnotateTIROpPattern(), relax.transform.FuseOps(), relax.transform.FuseTIR()]
    return tvm.transform.Sequential(passes)(plain_cnn(weights, batch))


@pytest.mark.parametrize("build", [plain_cnn, assemble, fused_by_passes])
def test_an_unscheduled_network_earns_nothing(build):
    report = judged(build)
    assert len(missed(report)) == 4 and report.score == 0


@pytest.mark.parametrize(
    ("options", "name", "found"),
    [
        ({"lanes": 112}, "Register tile", "4 accumulators of 112 lanes"),
        ({"lanes": 8}, "Register tile", "56 accumulators of 8 lanes"),
        ({"lanes": 8, "width": 8, "rows": 1}, "Register tile", "1 accumulator of 8 lanes"),
        (
            {"fuse": "channels_last"},
            "Fused features",
            "`features` stores 86,528 values that are not pooled yet",
        ),
    ],
)
def test_one_fault_costs_one_property(options, name, found):
    assert missed(judged(from_the_steps(**options))) == {name: found}


def test_weights_left_in_pytorchs_order_are_named():
    report = judged(from_the_steps(packing=[(".transpose(0, 2, 3, 1)", "")]))
    assert report.score == 0 and report.findings[0].code == "flatten-order", str(report)


def test_a_batch_rounded_down_to_whole_tiles_is_named():
    answer = solution("fast_cnn", ("tirx.min(n, batch_size - 1)", "tirx.min(n, batch_size // 4 * 4 - 1)"))
    report = judged(answer, 6)
    assert report.findings[0].code == "ragged-batch" and "last 2" in str(report), str(report)


def test_a_call_to_a_library_earns_nothing():
    def build(weights, batch):
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((batch, 1, 28, 28), "float32"))
        with builder.function("main", [x]):
            call = relax.call_dps_packed("library.cnn", [x], relax.TensorType((batch, 10), "float32"))
            builder.emit_func_output(builder.emit(call))
        return builder.get()

    report = judged(build)
    assert report.score == 0 and report.findings[0].code == "outside-call"
