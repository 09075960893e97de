"""Other answers to 03-schedule, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

# These call `schedule_conv2d`, which is the answer to `conv_schedule`.
BIAS_APART = """
def schedule_conv2d_bias(sch):
    schedule_conv2d(sch)
"""
BIAS_UNDER_TILE = """
def schedule_conv2d_bias(sch):
    schedule_conv2d(sch)
    sch.reverse_compute_at("T_add", sch.get_loops("conv2d_nchw_update")[0])
"""

CACHED_TILE = """
def schedule_conv2d_bias(sch):
    sch.compute_inline("pad_temp")
    cache = sch.cache_write("conv2d_nchw", 0, "local")
    outer, inner = zip(*(sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops("conv2d_nchw"), TILE)))
    sch.reorder(*outer, *inner)
    tiles = sch.fuse(*outer)
    sch.reverse_compute_at(cache, tiles)
    sch.reverse_compute_at("T_add", tiles)
    sch.parallel(tiles)
"""
BIAS_IN_SUM = """
def schedule_conv2d_bias(sch):
    sch.compute_inline("pad_temp")
    *spatial, rc, ry, rx = sch.get_loops("conv2d_nchw")
    outer, inner = zip(*(sch.split(loop, [None, size]) for loop, size in zip(spatial, TILE)))
    sch.reorder(*outer, *inner, rc, ry, rx)
    sch.parallel(sch.fuse(*outer))
    sch.unroll(sch.fuse(*inner[:2]))
    sch.unroll(sch.fuse(*inner[2:]))
    sch.reverse_compute_at("T_add", rx)
"""
TILED = """
def schedule_contiguous(sch):
    sch.compute_inline("pad_temp")
    *spatial, rc, ry, rx = sch.get_loops("conv2d_nchw")
    outer, inner = zip(*(sch.split(loop, [None, size]) for loop, size in zip(spatial, (2, 4, 2, 2))))
    sch.reorder(*outer, rc, ry, rx, *inner)
    sch.parallel(sch.fuse(*outer))
    sch.unroll(sch.fuse(*inner[:2]))
    sch.vectorize(sch.fuse(*inner[2:]))
    sch.decompose_reduction("conv2d_nchw", rc)
"""
PARTITIONED = """
def schedule_contiguous(sch):
    most, _ = sch.loop_partition(sch.get_loops("conv2d_nchw")[3], [24, None])
    sch.vectorize(sch.split(most, [None, 8])[1])
"""
CHANNELS_LAST = """
def schedule_contiguous(sch):
    sch.cache_write("conv2d_nchw", 0, "global")
    sch.cache_read("conv2d_nchw", 1, "global")
    sch.transform_layout("conv2d_nchw", ("write", 0), lambda n, c, h, w: (n, h, w, c))
    sch.transform_layout("conv2d_nchw", ("read", 1), lambda o, i, h, w: (i, h, w, o))
    _, channels, *others = sch.get_loops("conv2d_nchw")
    sch.reorder(*others, channels)
    sch.vectorize(channels)
"""


def vectorizing(loop):
    return f"""
    def schedule_contiguous(sch):
        n, c, h, w, *_ = sch.get_loops("conv2d_nchw")
        sch.vectorize({loop})
    """


NO_LANES = "structure: Contiguous lanes"

ANSWERS = [
    wrong(
        "inline_padding",
        ('sch.compute_inline(sch.get_sblock("pad_temp"))', 'sch.get_sblock("pad_temp")'),
        code="schedule-unchanged",
    ),
    wrong(
        "tile_matmul",
        ("[None, 8]", "[8, None]"),
        code="structure: Split factors",
        says="found columns 8 × 4; wanted columns 4 × 8",
    ),
    wrong(
        "tile_matmul",
        ("terms, row, column)", "row, column, terms)"),
        code="structure: Loop order",
        says="innermost",
    ),
    wrong(
        "mark_relu",
        ("sch.vectorize", "sch.unroll"),
        code="structure: Unrolled loop",
        says="is unrolled; wanted it vectorized",
    ),
    wrong(
        "mark_relu",
        ("sch.fuse(images, channels)", "images"),
        code="structure: Fused loops",
        says="4 images × 32 channels",
    ),
    wrong(
        "split_init",
        ("(product, terms)", "(product, rows)"),
        code="structure: Init block",
        says="a loop nest of its own",
    ),
    wrong("conv_schedule", ("sch.decompose_reduction(conv, rc)", "pass"), code="structure: Init block"),
    # The loops inside a tile are free.
    right("bias_under_tile", BIAS_UNDER_TILE),
    wrong(
        "bias_under_tile",
        BIAS_APART,
        code="structure: Block `T_add`",
        says=("a loop nest of its own", "reverse_compute_at(block, loop)"),
        score=2,
    ),
    wrong("bias_under_tile", BIAS_IN_SUM, code="structure: Block `T_add`", says="reduction loop"),
    wrong(
        "bias_under_tile", ("TILE", "(1, 4, 2, 2)"), code="structure: Tile loop", says=("5408 tiles", "2704")
    ),
    right("contiguous_conv", TILED, ("(2, 4, 2, 2)", "(1, 2, 1, 13)")),
    right("contiguous_conv", PARTITIONED),
    right("contiguous_conv", CHANNELS_LAST),
    wrong("contiguous_conv", TILED, code=NO_LANES, says="unevenly spaced", score=0),
    wrong(
        "contiguous_conv",
        vectorizing("sch.split(h, [None, 2])[1]"),
        code=NO_LANES,
        says="28 elements apart",
        score=0,
    ),
    wrong("contiguous_conv", vectorizing("sch.split(w, [None, 8])[1]"), code=NO_LANES, says="guard", score=0),
    # Its first vector is contiguous. The seventh runs over the end of a row.
    wrong(
        "contiguous_conv",
        vectorizing("sch.split(sch.fuse(h, w), [None, 4])[1]"),
        code=NO_LANES,
        says="unevenly spaced",
        score=0,
    ),
    wrong(
        "contiguous_conv",
        vectorizing('sch.get_loops("pad_temp")[3]'),
        code=NO_LANES,
        says="no vectorized loop around `conv2d_nchw`",
        score=0,
    ),
    wrong(
        "mark_relu",
        ("sch.parallel(sch.fuse(images, channels))", "sch.parallel(images); sch.parallel(channels)"),
        code="nested-parallel",
    ),
    right("bias_under_tile", CACHED_TILE),
    wrong(
        "conv_schedule",
        ("c1, h1, w1)", "c1, w1, h1)"),
        ("fuse(h1, w1)", "fuse(w1, h1)"),
        code="structure: Fused loops",
        says="found 2 columns × 2 rows",
    ),
]
