"""Other answers to 04-fast-model, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

DRAWN = "sch.sample_perfect_tile(image, n=2, max_innermost_factor=12)"

MEANS = """
def profile(runs):
    from statistics import mean

    return {name: mean(sum(t for n, t in run if n == name) for run in runs) for name, _ in runs[0]}
"""
FASTEST_RUN = """
def profile(runs):
    best = min(runs, key=lambda run: sum(t for _, t in run))
    return {name: sum(t for n, t in best if n == name) for name, _ in best}
"""
PACKED_BY_LOOPS = """
def pack_weights(weight, width):
    packed = np.zeros((-(-100 // width), 5408, width))
    for output, row in enumerate(weight):
        packed[output // width, :, output % width] = row.reshape(32, 169).T.ravel()
    return packed
"""
LANES_ALONG_COLUMNS = """
def vectorize_conv(sch, lanes):
    _, _, column, channel, dy, dx = sch.get_loops("conv")
    sch.reorder(channel, dy, dx, column)
    sch.vectorize(column)
"""
FUSED_FROM_PRODUCER = """
def fuse_features(sch, lanes):
    row = sch.split(sch.get_loops("conv")[1], [None, 2])[0]
    for name in ("bias", "relu", "pool"):
        sch.reverse_compute_at(name, row)
    for name in ("conv", "pool"):
        *_, channel, dy, dx = sch.get_loops(name)
        sch.reorder(dy, dx, channel)
        sch.vectorize(channel)
"""
OWN_CACHE_AND_INIT = """
def tile_dense(sch, lanes, registers):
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
"""
LISTED_CANDIDATES = """
def dense_space(sch, lanes):
    sch.vectorize(sch.split(sch.get_loops("dense")[2], [None, lanes])[1])
    image, panel, vector, lane, term = sch.get_loops("dense")
    sch.reorder(term, image, panel, vector, lane)
    length = sch.sample_categorical([32, 416], [0.5, 0.5])
    block, term = sch.split(sch.get_loops("dense")[0], [None, length])
    tile, row = sch.split(sch.get_loops("dense")[2], [None, sch.sample_categorical([4, 6], [0.5, 0.5])])
    sch.reorder(block, tile, panel, term, row)
    sch.unroll(row)
    sch.unroll(vector)
"""
GLUED = """
def build_fast_cnn(weights, batch):
    features, dense = s_tir.Schedule(features_kernel(batch)), s_tir.Schedule(dense_kernel(batch, 16))
    fuse_features(features, 8)
    tile_dense(dense, 8, 16)
    return assemble(weights, batch, features, pack_weights(weights["fc1_weight"], 16), dense)
"""
FIXED_BLOCKS = """
def block_dense(sch, lanes, registers, cache):
    tile_dense(sch, lanes, registers)
    tiles, panel, term, *_ = sch.get_loops("dense")
    sch.reorder(sch.split(term, [None, 32])[0], tiles, panel)
"""

# These hand the work to the checks, which students have.
BORROWED_ROOFLINE = """
def dense_roofline(*figures):
    from course_utils.lessons.fast_model.checks import values

    return [values._close(figure, 0) for figure in figures[:2]]
"""
BORROWED_PACKING = """
def pack_weights(weight, width):
    from course_utils.lessons.fast_model.checks import values

    return weight[:, values._CHANNELS_FIRST] * values._close(width, width)
"""


def parallel(loop):
    return f"def spread(sch, loops, threads): sch.parallel({loop})"


ANSWERS = [
    wrong("kernel_profile", ("min(", "max("), code="not-the-best", says="slowest run"),
    wrong("kernel_profile", ("+= seconds", "= seconds"), code="repeated-kernel", says="last call"),
    wrong(
        "kernel_profile",
        ("for total in totals)", "for total in totals[:1])"),
        code="one-run",
        says="first run",
    ),
    wrong(
        "kernel_profile",
        ("for total in totals)", "for total in totals[1:])"),
        code="one-run",
        says="but the first",
    ),
    wrong("kernel_profile", ("in totals)", "in totals[:-1] or totals)"), code="one-run", says="but the last"),
    wrong("kernel_profile", FASTEST_RUN, code="one-run", says="fastest as a whole"),
    wrong("kernel_profile", MEANS, code="not-the-best", says=("mean", "Noise")),
    wrong("cpu_target", (', "mcpu": cpu', ""), code="generic-cpu", says="mcpu"),
    wrong("cpu_target", ('"mcpu": cpu', '"mcpu": "haswell"'), code="wrong-cpu", says="skylake-avx512"),
    wrong(
        "cpu_target",
        ('"mtriple": triple', '"mtriple": "x86_64-linux-gnu"'),
        code="wrong-triple",
        says="x86_64-apple-macos",
    ),
    wrong("cpu_target", ("build(func", "build(dense_kernel(1, 16)"), code="wrong-function"),
    wrong("cpu_target", ('triple, "mcpu": cpu', 'cpu, "mcpu": triple'), code="target-key"),
    wrong("cpu_target", ('"kind": "llvm", ', ""), code="target-key"),
    wrong("cpu_target", ('"asm"', '"ll"'), code="not-assembly", says="intermediate"),
    wrong("dense_roofline", ("2 * batch", "batch"), code="operation-count", says="one operation"),
    wrong("dense_roofline", ("4 * (", "("), code="byte-count", says="Elements"),
    wrong("dense_roofline", ("max(", "min("), code="wrong-limit", says="traffic takes longer"),
    wrong(
        "dense_roofline",
        ("max(operations / peak, moved / bandwidth)", "moved / bandwidth"),
        code="wrong-limit",
        says="arithmetic takes longer",
    ),
    wrong(
        "dense_roofline",
        (
            "max(operations / peak, moved / bandwidth)",
            "moved / bandwidth if batch < 10 else operations / peak",
        ),
        code="wrong-limit",
    ),
    wrong("dense_roofline", BORROWED_ROOFLINE, code="given-away"),
    wrong(
        "channels_last",
        LANES_ALONG_COLUMNS,
        code="structure: Contiguous lanes",
        says="32 elements apart in `conv`",
    ),
    wrong("channels_last", ("None, lanes", "None, 8"), code="structure: Vector width", score=2.25),
    wrong(
        "channels_last",
        ("sch.vectorize(lane)", "sch.vectorize(lane); sch.compute_inline('bias')"),
        code="structure: Other blocks",
    ),
    right("fuse_features", FUSED_FROM_PRODUCER),
    *(
        wrong(
            "fuse_features",
            (f'sch.compute_inline("{name}")', "pass"),
            code="consumer-outside",
            says=(f"read by `{name}`", f"Inline `{name}` first"),
        )
        for name in ("bias", "relu")
    ),
    wrong("fuse_features", ("*_, two_rows", "two_rows"), code="loop-count"),
    # A whole image at a time.
    wrong(
        "fuse_features",
        ('compute_at("conv", group)', 'compute_at("conv", _[0])'),
        ("dy, dx, two_rows, two_columns", "dy, dx"),
        code="structure: Convolution",
        says="found 21,632 values stored at a time;",
        score=2.4,
    ),
    right("pack_weights", PACKED_BY_LOOPS),
    wrong("pack_weights", (".transpose(0, 2, 3, 1)", ""), code="flatten-order", says="PyTorch's order"),
    wrong(
        "pack_weights",
        ("32, 13, 13).transpose(0, 2, 3, 1", "13, 13, 32).transpose(0, 3, 1, 2"),
        code="flatten-order",
        says="wrong way",
    ),
    wrong("pack_weights", ("(0, 2, 3, 1)", "(0, 3, 2, 1)"), code="flatten-order", says="swapped"),
    wrong(
        "pack_weights",
        ("(-1, width, 5408).transpose(0, 2, 1)", "(-1, 5408, width)"),
        code="weight-reshaped",
        says="not transposed",
    ),
    wrong("pack_weights", ("-100 % width", "width - 100 % width"), code="panel-count", says="6 panels"),
    wrong("pack_weights", ("(0, 0)])", '(0, 0)], "edge")'), code="padding", says="not zero"),
    wrong("pack_weights", ("-100 % width", "100 % width"), code="reshape-size", says="104 outputs"),
    wrong("pack_weights", BORROWED_PACKING, code="given-away"),
    right("register_tile", OWN_CACHE_AND_INIT),
    # One fault in a tile costs one property.
    wrong(
        "register_tile",
        ("[None, rows]", "[None, 12]"),
        code="structure: Accumulators",
        says="found 24 accumulators of 8 lanes;",
        score=2,
    ),
    wrong(
        "register_tile",
        ("[None, rows]", "[None, 2]"),
        code="structure: Accumulators",
        says="found 4 accumulators of 8 lanes;",
        score=2,
    ),
    wrong(
        "register_tile",
        ("[None, rows]", "[None, rows - 1]"),
        code="structure: Straight-line tile",
        says="does not divide the 48 images",
        score=3,
    ),
    wrong(
        "register_tile",
        ("    sch.unroll(row)\n", ""),
        code="structure: Straight-line tile",
        says="the loop over 6 images is not unrolled",
        score=3,
    ),
    wrong(
        "register_tile",
        ("term, row, vector", "row, term, vector"),
        code="structure: Accumulators",
        says="found 2 accumulators of 8 lanes;",
        score=2,
    ),
    wrong("register_tile", ("2 * n + 3", "n + 3"), says=("each has 2 accumulators", "27 of 16")),
    # The number of tiles is right for a batch of 24 alone.
    wrong("register_tile", ("[None, rows]", "[24 // rows, None]"), code="structure: Accumulators"),
    wrong("register_tile", ("[None, rows]", "[None, rows - 1], disable_predication=True"), code="overrun"),
    right("cache_blocks", ("None, length", "None, 32"), ("tile, panel", "panel, tile")),
    right(
        "cache_blocks", ("None, length", "None, 16"), ("sch.unroll(row)", "sch.unroll(row); sch.unroll(term)")
    ),
    wrong(
        "cache_blocks", ("None, length", "None, 104"), code="structure: Reuse of the weights", says="16 KB"
    ),
    wrong("cache_blocks", ("(rows + columns)", "columns"), code="structure: Reuse of the weights"),
    wrong(
        "cache_blocks",
        ("block, tile, panel", "tile, block, panel"),
        code="structure: Reuse of the weights",
        score=2.4,
    ),
    wrong(
        "cache_blocks",
        ("block, tile, panel", "panel, block, tile"),
        code="structure: Reuse of the features",
        score=2.4,
    ),
    # Blocks that are too short miss both kinds of reuse.
    wrong("cache_blocks", ("None, length", "None, 2"), code="structure: Reuse of the weights", score=0.8),
    wrong("threads", parallel("loops[0]"), code="structure: Turns"),
    wrong("threads", parallel("sch.fuse(*loops)"), code="structure: No more than needed"),
    wrong("threads", parallel("loops[:2][-1]"), code="structure: Parallel loop"),
    wrong("threads", (">= 0.9", "> 0.9"), code="structure: No more than needed", says="Exactly 90%"),
    wrong("threads", ("turns *=", "turns ="), code="structure: No more than needed", says="6 × 7 = 42"),
    wrong("threads", (">= 0.9", ">= 0.95"), code="structure: No more than needed"),
    wrong("threads", (">= 0.9", ">= 0.89"), code="structure: Turns"),
    wrong("threads", ("break\n    sch.parallel(", "return sch.parallel("), code="not-parallel"),
    wrong("threads", parallel("sch.split(sch.fuse(*loops), [threads, None])[0]"), code="structure: Turns"),
    right("fast_cnn", GLUED),
    right("fast_cnn", GLUED, ("8, 16)", "8, 11)")),
    wrong("fast_cnn", GLUED, ('"], 16)', '"], 32)'), code="raised-ValueError", says="width of the packed"),
    right("fast_cnn", GLUED, ("    features, dense =", "    weights = {**weights}\n    features, dense =")),
    wrong("fast_cnn", GLUED, ("16), dense)", "16))"), says=("`dense` is wholly unscheduled", "`dense=`")),
    wrong("fast_cnn", GLUED, ("batch, features,", "batch, None,"), says="`features` is wholly unscheduled"),
    wrong(
        "fast_cnn",
        GLUED,
        ('weights["fc1_weight"]', 'load_weights()["fc1_weight"]'),
        code="weights-unread",
        says=("looks up `fc1_weight` in", "trained"),
    ),
    # Right numbers alone earn nothing.
    wrong(
        "fast_cnn",
        "def build_fast_cnn(weights, batch): return plain_cnn(weights, batch)",
        says="right numbers",
        score=0,
    ),
    right("search_space", LISTED_CANDIDATES),
    # A draw with one outcome is no space, and neither is one that is not used.
    wrong(
        "search_space",
        ("max_innermost_factor=1024", "max_innermost_factor=1"),
        code="structure: Terms in a block",
        says="found fixed;",
    ),
    wrong(
        "search_space",
        (DRAWN, f"{DRAWN} and [None, 4]"),
        code="structure: Images in a tile",
        says="found fixed;",
        score=2.5,
    ),
    # Split, but not blocked.
    wrong(
        "search_space",
        ("blocks, tiles, panel", "tiles, panel, blocks"),
        code="structure: Loop order",
        says="inside the one over the tiles of images",
    ),
    wrong(
        "search_space", ("factor=12)", "factor=120)"), code="structure: Size of the space", says="120 images"
    ),
    wrong("search_space", ("sch.unroll(images)", "pass"), code="structure: Straight-line tile"),
    wrong("search_space", ("image, n=2", "image, n=3"), code="draw-misused"),
    right("search_space", (", max_innermost_factor=12", ""), (", max_innermost_factor=1024", "")),
    right("plan_tile", ("range(1, registers)", "np.arange(registers, 0, -1)")),
    wrong("plan_tile", (", 4, (r", ", (r"), code="model-slip", says="never had to wait"),
    wrong("plan_tile", ("(r + v) / 2, ", ""), code="model-slip", says="loads took no time"),
    wrong("plan_tile", ("math.ceil", ""), code="model-slip", says="partly filled"),
    wrong("plan_tile", ("+ v + 1", "+ 3"), code="spills"),
    wrong("plan_tile", "def plan_tile(*layer): return 6, 2", code="slow-tile"),
    wrong("cpu_target", ("inspect_source", "get_source"), code="old-api", says="inspect_source"),
    wrong("kernel_profile", ("min(total[name] for total in totals)", "str(min(t[name] for t in totals))")),
    wrong(
        "kernel_profile",
        ("zip(totals, runs,", "zip(totals, [runs.pop() for _ in totals],"),
        code="input-changed",
    ),
    wrong("pack_weights", ("transpose(0, 2, 1)", "transpose(0, 2, 1).tolist()"), code="wrong-result"),
    # What it stores grows with the batch.
    wrong(
        "fuse_features",
        (
            'sch.compute_at("conv", group)',
            "image, row, *_ = sch.get_loops('pool'); sch.reorder(row, column, group, image); "
            "sch.compute_at('conv', group)",
        ),
        code="structure: Convolution",
        says="a batch of 4096",
    ),
    # A schedule is judged by its steps, whatever becomes of the list of loops.
    right(
        "threads", ("sch.parallel(sch.fuse(*chosen))", "sch.parallel(sch.fuse(*chosen)); return loops.pop()")
    ),
    wrong(
        "fast_cnn",
        GLUED,
        ("return assemble(", "return s_tir.Schedule(assemble("),
        ("16), dense)", "16), dense))"),
        code="wrong-result",
        says="`.mod`",
    ),
    # No width is asked of these vectors.
    right("fuse_features", ("None, lanes]", "None, 2]")),
    right(
        "fast_cnn",
        GLUED,
        ("features, 8", "features, 2"),
        ("dense, 8", "dense, 2"),
        ("batch, 16", "batch, 4"),
        ('"], 16', '"], 4'),
    ),
    # Each is right only up to some size.
    wrong(
        "channels_last",
        ("sch.vectorize(lane)", "sch.vectorize(lane); sch.split(image, [2, 2])"),
        says="wrong for a batch of 4096",
    ),
    wrong(
        "fast_cnn",
        GLUED,
        ("    return", '    features.split(features.get_loops("pool")[0], [10, 12])\n    return'),
        says="wrong for a batch of 257",
    ),
    wrong(
        "cache_blocks",
        FIXED_BLOCKS,
        code="structure: Reuse of the weights",
        says="AVX-512 with a cache of 16 KB",
    ),
    wrong("threads", ("in loops:", "in (loops[0], loops[1], *loops[2:]):"), says="wrong for loops of 5 on"),
]
