import re

import pytest
from tvm import relax, s_tir, te, tirx

from course_utils import pictures
from course_utils.ir.loops import Block, Kernel, Loop
from course_utils.ir.outline import Graph, Node
from course_utils.ir.read_module import outline
from course_utils.render import dataflow, nest
from course_utils.render.machine_code import classify, inner_loop
from course_utils.render.touched_elements import Walk, tiled_conv


def differences(view):
    return [line[1:].split(":")[0].strip() for line in view.text.splitlines()[:-1] if line.startswith("!")]


def doubled(name, size=8):
    x = te.placeholder((size, size), name=name)
    return te.create_prim_func(
        [x, te.compute(x.shape, lambda *at: x[at] * 2, name="y", varargs_names=[name, "j"])]
    )


def test_only_the_loops_that_differ_are_marked(drawn, tiled):
    assert differences(drawn(pictures.loops, tiled(lanes="unroll"), tiled())) == [
        *["unrolled 4"] * 2,
        *["vectorized 4"] * 2,
    ]
    assert differences(drawn(pictures.loops, tiled(), tiled())) == []


def test_names_make_no_difference_but_order_does(drawn):
    assert differences(drawn(pictures.loops, doubled("a"), doubled("b"))) == []
    sch = s_tir.Schedule(doubled("a"))
    sch.reorder(*reversed(sch.get_loops(sch.get_sblock("y"))))
    assert differences(drawn(pictures.loops, sch, doubled("a"))) == ["for 8", "for 8"]


def test_a_bound_loop_shows_its_thread_and_differs_by_it(drawn):
    def bound(*tags):
        sch = s_tir.Schedule(doubled("a"))
        for loop, tag in zip(sch.get_loops("y"), tags, strict=True):
            sch.bind(loop, tag)
        return sch

    ours = bound("blockIdx.x", "threadIdx.x")
    view = drawn(pictures.loops, ours, bound("blockIdx.x", "threadIdx.y"))
    assert differences(view) == ["threadIdx.x 8", "threadIdx.y 8"] and "blockIdx.x" in view.html
    assert drawn(pictures.tiles, ours).text == drawn(pictures.tiles, doubled("a")).text


def test_the_same_rows_nested_differently_are_marked():
    inside = Kernel("f", (), (Loop("i", 4, "serial", (Block("a"), Block("b"))),))
    after = Kernel("f", (), (Loop("i", 4, "serial", (Block("a"),)), Block("b")))
    assert differences(nest.loops_view(inside, after)) == ["block b", "block b"]


def test_the_graph_flags_externs_dead_results_and_the_wrong_layer(drawn, residual):
    text = drawn(pictures.graph, residual, wrong="lv3").text
    assert "my.conv(x, const): 1×2×8×8  [extern]" in text
    assert re.findall(r"(\w+)\(.*\[unused", text) == ["sigmoid"]
    assert re.findall(r"(\w+) =.*first wrong", text) == ["lv3"]


def test_no_track_runs_through_another_node(residual):
    line = dataflow.stops(outline(residual).graph)
    track, row = dataflow.tracks(line), {stop.node.name: n for n, stop in enumerate(line)}
    assert max(track.values()) == 1
    for stop in line:
        for source in stop.inputs:
            passed = line[row[source] + 1 : row[stop.node.name]]
            assert track[source] not in {track[other.node.name] for other in passed}


def test_fused_groups_list_their_members(drawn, residual):
    fused = relax.transform.FuseOps()(relax.transform.AnnotateTIROpPattern()(residual))
    assert drawn(pictures.graph, fused).text.count("fuses conv2d → relu → add") == 3
    assert "fuses pad_temp → conv2d_nchw" in drawn(pictures.graph, relax.transform.FuseTIR()(fused)).text


def test_each_backend_has_its_own_colour_and_name():
    calls = [Node(name, "function", name, ("x",), backend=name) for name in ("one", "two")]
    graph = Graph("main", (Node("x", "input"), *calls), ("one", "two"))
    assert len({stop.hue for stop in dataflow.stops(graph)}) == 3
    assert "backend: two" in dataflow.graph_view(graph).html


def test_the_classic_tile_is_scattered_and_a_row_is_not(drawn, tiled):
    classic = drawn(pictures.tiles, tiled(), "conv2d_nchw").text
    assert "x (read): 4 lanes in 2 separate pieces, at offsets 0, 1, 28, 29" in classic
    assert "w (read): one element for all lanes" in classic
    assert drawn(pictures.tiles, tiled((1, 4, 1, 26))).text.count("26 lanes, contiguous") == 2


@pytest.mark.parametrize("tile", [(2, 4, 2, 2), (1, 8, 13, 2), (4, 2, 1, 13)])
def test_the_factor_sliders_agree_with_tvm(tiled, tile):
    real, made = Walk(outline(tiled(tile)).kernel), Walk(tiled_conv((4, 32, 26, 26), tile))
    for moment in [(0, 0), (57, 13), (200, 71)]:
        for ours, theirs in zip(made.touches(*moment), real.touches(*moment), strict=True):
            assert ours.lanes.tolist() == theirs.lanes.tolist()
            assert ours.tile.tolist() == theirs.tile.tolist()


def test_lanes_cut_off_by_an_uneven_split_touch_nothing():
    sch = s_tir.Schedule(doubled("a", 6))
    sch.vectorize(sch.split(sch.get_loops(sch.get_sblock("y"))[1], [None, 4])[1])
    assert Walk(outline(sch).kernel).touches(1, 0)[0].offsets.tolist() == [4, 5]


def test_every_block_of_a_module_can_be_explored(drawn, residual):
    for name, kernel in outline(residual).kernels.items():
        for placed in kernel.blocks():
            assert placed.block.name in drawn(pictures.tiles, residual, placed.block.name, function=name).text


def test_the_explorer_names_what_it_cannot_draw(conv):
    with pytest.raises(ValueError, match="pad_temp, conv2d_nchw"):
        pictures.tiles(conv, "conv")
    with pytest.raises(ValueError, match="symbolic"):
        pictures.tiles(doubled("a", tirx.Var("n", "int32")))
    with pytest.raises(ValueError, match="does not divide the 26 rows"):
        pictures.tile_factors((2, 4, 4, 2))


@pytest.mark.parametrize(
    "kind, instructions",
    {
        "vector arithmetic": ["vfmadd231ps %ymm1, %ymm2, %ymm3", "vpdpbusd %zmm1, %zmm2, %zmm0"]
        + ["vpmaxsd %ymm0, %ymm1, %ymm1", "fmla.4s v1, v2, v0[0]", "sdot v0.4s, v1.16b, v2.16b"],
        "scalar arithmetic": [
            "mulss %xmm0, %xmm1",
            "vfmadd231ss %xmm1, %xmm2, %xmm3",
            "fmadd s0, s1, s2, s0",
        ],
        "vector load or store": ["vmovups (%rax), %ymm0", "vbroadcastss (%rax), %ymm0", "ldr q0, [x1]"],
        "scalar load or store": ["vmovss (%rax), %xmm0", "ldr s0, [x1, #4]"],
        "lane shuffling": ["vinsertps $16, (%rax), %xmm0, %xmm0", "ld1 { v6.s }[2], [x15]"],
        "other": ["addq $4, %rax", "vxorps %xmm0, %xmm0, %xmm0", "b.ne .LBB0_1", "movi v0.2d, #0"],
    }.items(),
)
def test_instructions_are_classified(kind, instructions):
    assert [classify(instruction) for instruction in instructions] == [kind] * len(instructions)


def test_the_innermost_loop_is_found():
    text = "f:\n.L1:\n addss %xmm0, %xmm1\n.L2:\n mulps %xmm0, %xmm1 # x\n jne .L2\n jne .L1\n retq\n jmp .L2"
    assert inner_loop(text) == (["mulps %xmm0, %xmm1", "jne .L2"], True)


@pytest.mark.parametrize("triple, cpu", [("x86_64-linux-gnu", "haswell"), ("arm64-apple-darwin", "apple-m1")])
def test_the_classic_tile_shuffles_more_than_it_computes(drawn, tiled, triple, cpu):
    title = drawn(pictures.assembly, tiled(), {"kind": "llvm", "mtriple": triple, "mcpu": cpu}).text.split(
        "\n"
    )[0]
    counts = {
        kind: int(count) for count, kind in re.findall(r"(\d+) (vector arithmetic|lane shuffling)", title)
    }
    assert cpu in title and counts["lane shuffling"] > counts["vector arithmetic"] >= 8


def test_a_tile_as_large_as_the_output_is_one_tile(drawn):
    assert "1 tile of 1,152 steps; each" in drawn(pictures.tile_factors, (4, 32, 26, 26)).text
