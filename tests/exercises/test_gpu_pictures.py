from dataclasses import replace

import pytest
from tvm import s_tir

from course_utils import gpu, gpu_pictures
from course_utils.lessons.gpu.helpers import bias_relu, blur, matmul, transpose
from course_utils.render.gpu_accesses import race_view, threads_view, warp_view
from course_utils.render.rooflines import traffic_view
from tests.solutions import solution


def recorded(exercise, program, *edits):
    sch = s_tir.Schedule(program)
    solution(exercise, *edits)(sch)
    return gpu.simulate(sch, record=True)


@pytest.fixture(scope="module")
def ragged():
    return recorded("gpu_bind", bias_relu(4, 25))


def test_each_element_shows_its_block_and_thread(ragged):
    _, summary, *rows = threads_view(ragged, "y").text.splitlines()
    assert summary == "2 thread blocks of 64: 128 threads, with 28 idle."
    assert " ".join(rows).split() == [f"{n // 64}:{n % 64}" for n in range(100)]


def test_a_border_is_what_several_blocks_fetch():
    # Two rows and two columns of 34, which cross in four elements.
    assert "touch 132 elements" in threads_view(recorded("gpu_blur", blur(32, 32)), "x").text


def test_a_warp_is_drawn_with_the_sectors_that_the_simulator_counts():
    run = recorded("gpu_transpose", transpose(32, 32))
    assert run.kernels[0].buffer("x").sectors_per_request == 8
    assert (
        warp_view(run, "x").text == "One warp reads `x` in global memory: 8 sectors, 50% of the bytes used."
    )
    assert "writes `y` in global memory: 4 sectors, 100%" in warp_view(run, "y").text


@pytest.mark.parametrize(("offset", "words"), [(0, "32 passes, a bank"), (2, "2 passes"), (1, "1 pass, no")])
def test_a_column_of_a_tile_queues_at_the_banks(offset, words):
    run = recorded("gpu_banks", transpose(32, 32), ("offset=1", f"offset={offset}"))
    assert words in warp_view(run, "x_shared").text
    assert "1 pass, no" in warp_view(run, "x_shared", writes=True).text


def test_a_race_is_drawn_in_both_orders():
    racy = solution("gpu_race", ("sums[t] + earlier[0]", "sums[t] + sums[t - (1 << step)]"))(1, 32)
    for record in (True, False):
        title, _, first, second = race_view(gpu.simulate(racy, record=record)).text.splitlines()
        assert title == "A race on `sums[1]`, in shared memory"
        assert "thread 2 reads `sums[1]` after thread 1" in first
        assert "thread 2 reads `sums[1]` before thread 1" in second


def test_with_no_race_the_picture_says_so(ragged):
    assert race_view(ragged).text == "The simulator found no race."


def test_the_roof_follows_the_sectors():
    sch = s_tir.Schedule(matmul(64, 64, 64))
    solution("gpu_matmul")(sch)
    run = gpu.simulate(sch)
    # 2 × 64³ operations, for 1,024 sectors read and 2,048 written: 5.33 a byte.
    view = traffic_view({"<b>": run}, peak=1e12, bandwidth=3e9)
    assert view.text.split()[-3:] == ["8,192", "3,072", "16"]
    assert "<b>" not in view.html
    assert traffic_view({"a": run}, peak=5e9, bandwidth=3e9).text.split()[-1] == "5"


def test_bad_input_is_named(ragged):
    unrecorded = replace(ragged, kernels=(replace(ragged.kernels[0], touches=()),))
    unbound = gpu.simulate(bias_relu(2, 2), record=True)
    for draw, words in [
        (lambda: gpu_pictures.threads(ragged, "z"), "No thread touches `z`. The buffers are: .*bias"),
        (lambda: gpu_pictures.warp(ragged, "x", writes=True), "No thread writes `x`"),
        (lambda: gpu_pictures.warp(unrecorded, "x"), "record=True"),
        (lambda: gpu_pictures.threads(unbound, "y"), "did not run"),
        (lambda: gpu_pictures.threads(recorded("gpu_bind", bias_relu(64, 64)), "y"), "room for 2,048"),
        (lambda: gpu_pictures.race(s_tir.Schedule(bias_relu(2, 2))), "not a Schedule"),
        (lambda: gpu_pictures.traffic({}, peak=1, bandwidth=1), "at least one run"),
        (lambda: gpu_pictures.traffic({"mine": unbound}, peak=1, bandwidth=1), "`mine` is not right"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            draw()
