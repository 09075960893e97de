"""A target is compared in full, however many blocks it has."""

import pytest
from tvm import s_tir, te

from course_utils.authoring import block, compare, compare_tiling, loop, nest, outline, target

TOTAL = block("total", "rows columns", "terms", has_init=True)
Y, Z = block("y", "rows columns"), block("z", "rows columns")


def program(chained=True):
    """`y` reads the sums. `z` reads `y` if `chained`, and else the sums too."""
    x, k = te.placeholder((16, 5, 32), name="x"), te.reduce_axis((0, 5), "k")
    total = te.compute((16, 32), lambda i, j: te.sum(x[i, k, j], k), "total")
    y = te.compute(total.shape, lambda i, j: total[i, j] * 2, "y")
    z = te.compute(total.shape, lambda i, j: (y if chained else total)[i, j] + 1, "z")
    return s_tir.Schedule(te.create_prim_func([x, y, z]))


def missed(sch, *body, comparison=compare):
    properties = comparison(outline(sch).kernel, target(*body), outline(program()).kernel)
    return [entry.name for entry in properties if not entry.ok]


def plain(one):
    return nest({"rows": 16, "columns": 32}, one)


SUMS = nest({"rows": 16, "columns": 32, "terms": 5}, TOTAL)


@pytest.mark.parametrize(("lanes", "failing"), [(8, []), (2, ["Block `y`"]), (16, ["Block `y`"])])
def test_a_second_blocks_extents_count(lanes, failing):
    sch = program()
    rows = sch.get_loops("total")[0]
    sch.reverse_compute_at("y", rows)
    sch.vectorize(sch.split(sch.get_loops("y")[-1], [None, lanes])[1])
    sch.parallel(rows)
    strips = loop({"columns": 4}, loop({"columns": 8}, Y, kind="vectorized"))
    both = loop({"rows": 16}, nest({"columns": 32, "terms": 5}, TOTAL), strips, kind="parallel")
    assert missed(sch, both, plain(Z)) == failing


def test_a_third_blocks_kinds_and_loop_order_count():
    sch = program()
    assert missed(sch, SUMS, plain(Y), nest({"columns": 32, "rows": 16}, Z)) == ["Block `z`"]
    unrolled = loop({"rows": 16}, loop({"columns": 32}, Z, kind="unrolled"))
    assert missed(sch, SUMS, plain(Y), unrolled) == ["Block `z`"]
    sch.unroll(sch.get_loops("z")[1])
    assert missed(sch, SUMS, plain(Y), unrolled) == []


def test_loops_that_two_later_blocks_share_count():
    sch, together = program(), loop({"rows": 16}, loop({"columns": 32}, Y), loop({"columns": 32}, Z))
    assert missed(sch, SUMS, together) == ["Shared loops"]
    sch.reverse_compute_at("z", sch.get_loops("y")[0])
    assert missed(sch, SUMS, together) == []
    assert missed(sch, SUMS, plain(Y), plain(Z)) == ["Shared loops"]


def test_the_order_of_the_blocks_counts():
    assert missed(program(chained=False), SUMS, plain(Y), plain(Z)) == []
    assert missed(program(chained=False), SUMS, plain(Z), plain(Y)) == ["Block order"]


def test_the_order_within_a_fused_loop_counts():
    sch = program()
    rows, columns, _ = sch.get_loops("total")
    sch.reorder(columns, rows)
    sch.fuse(columns, rows)
    rest = loop({"terms": 5}, TOTAL)
    assert missed(sch, loop({"columns": 32, "rows": 16}, rest), plain(Y), plain(Z)) == []
    assert missed(sch, loop({"rows": 16, "columns": 32}, rest), plain(Y), plain(Z)) == ["Fused loops"]


def test_an_init_block_with_loops_of_its_own_counts():
    sch = program()
    rows, columns, terms = sch.get_loops("total")
    sch.reorder(terms, columns)
    init = sch.decompose_reduction("total", terms)
    zero = loop({"columns": 32}, block("total_init", "rows columns"), kind="vectorized")
    update = nest({"terms": 5, "columns": 32}, block("total_update", "rows columns", "terms"))
    wanted = loop({"rows": 16}, zero, update), plain(Y), plain(Z)
    assert missed(sch, *wanted) == ["Init block"]
    sch.vectorize(sch.get_loops(init)[-1])
    assert missed(sch, *wanted) == []


def test_a_second_reduction_must_keep_its_init_as_the_target_does():
    x, k, j = te.placeholder((4, 5, 6)), te.reduce_axis((0, 6)), te.reduce_axis((0, 5))
    inner = te.compute((4, 5), lambda a, b: te.sum(x[a, b, k], k), "inner")
    sch = s_tir.Schedule(
        te.create_prim_func([x, te.compute((4,), lambda a: te.sum(inner[a, j], j), "outer")])
    )
    wanted = target(
        nest({"a": 4, "b": 5, "c": 6}, block("inner", "a b", "c", True)),
        nest({"a": 4, "b": 5}, block("outer", "a", "b", True)),
    )
    sch.decompose_reduction("outer", sch.get_loops("outer")[1])
    assert [entry.name for entry in compare(outline(sch).kernel, wanted) if not entry.ok] == [
        "Block `outer_init`"
    ]


@pytest.mark.parametrize(("size", "failing"), [(4, []), (5, ["Tile loop"])])
def test_a_tile_has_its_size_as_well_as_its_count(size, failing):
    sch = program()
    tiles, _ = sch.split(sch.get_loops("total")[0], [4, size])
    sch.reverse_compute_at("y", tiles)
    sch.reverse_compute_at("z", tiles)
    tile = {"rows": 4, "columns": 32}
    wanted = loop({"rows": 4}, nest(tile | {"terms": 5}, TOTAL), nest(tile, Y), nest(tile, Z))
    assert missed(sch, wanted, comparison=compare_tiling) == failing
