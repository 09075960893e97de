"""Other answers to 09-gpu, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

ROW_BY_ROW = """
def schedule_bias_relu(sch):
    rows, columns = sch.get_loops("y")
    part, element = sch.split(columns, [None, 32])
    sch.bind(rows, "blockIdx.y")
    sch.bind(part, "blockIdx.x")
    sch.bind(element, "threadIdx.x")
"""
ONE_KERNEL = """
def schedule_row_sums(sch):
    rows, terms = sch.get_loops("total")
    sch.bind(rows, "blockIdx.x")
    sch.bind(sch.split(terms, [None, 256])[1], "threadIdx.x")
"""
A_PARTIAL_SUM_A_THREAD = """
def schedule_row_sums(sch):
    _, inner = sch.split(sch.get_loops("total")[1], [None, 2048])
    rows, turns, sums = sch.get_loops(sch.rfactor(inner, 1))
    sch.reorder(sums, turns)
    group, thread = sch.split(sums, [None, 256])
    sch.bind(rows, "blockIdx.y")
    sch.bind(group, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    rows, terms = sch.get_loops("total")
    sch.bind(rows, "blockIdx.x")
    sch.bind(sch.split(terms, [None, 256])[1], "threadIdx.x")
"""
# No shared copy of `B`: a thread keeps 32 sums of one column, and so needs each element of `B` once.
STRIPS = """
def schedule_gpu_matmul(sch):
    i, j, k = sch.get_loops("matmul")
    width = 64
    strip, own = sch.split(i, [None, 32])
    group, thread = sch.split(j, [None, width])
    slab, term = sch.split(k, [None, 16])
    sch.reorder(strip, group, thread, slab, term, own)
    sch.bind(strip, "blockIdx.y")
    sch.bind(group, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.reverse_compute_at(sch.cache_write("matmul", 0, "local"), thread)
    sch.compute_at(sch.cache_read("matmul", 1, "local"), term)
    staged = sch.cache_read("matmul", 0, "shared")
    sch.compute_at(staged, slab)
    sch.bind(sch.split(sch.fuse(*sch.get_loops(staged)[-2:]), [None, width])[1], "threadIdx.x")
"""
# Few reads, but no kernel for a GPU: one thread has a whole tile's sums.
ONE_THREAD = """
def schedule_gpu_matmul(sch):
    i, j, k = sch.get_loops("matmul")
    tile_row, row = sch.split(i, [None, 64])
    tile_column, thread, column = sch.split(j, [None, 1, 64])
    sch.reorder(tile_row, tile_column, thread, k, row, column)
    sch.bind(tile_row, "blockIdx.y")
    sch.bind(tile_column, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.reverse_compute_at(sch.cache_write("matmul", 0, "local"), thread)
    for matrix in (0, 1):
        sch.compute_at(sch.cache_read("matmul", matrix, "local"), k)
"""
TWO_KERNELS = """
def schedule_bias_relu(sch):
    for block in (sch.cache_write("y", 0, "global"), "y"):
        part, element = sch.split(sch.fuse(*sch.get_loops(block)), [None, 64])
        sch.bind(part, "blockIdx.x")
        sch.bind(element, "threadIdx.x")
"""
# Each warp walks down a whole strip, so its threads' outputs grow with the rows.
WHOLE_STRIPS = """
def schedule_transpose(sch):
    rows, columns = sch.get_loops("y")
    turn, row = sch.split(rows, [None, 32])
    strip, column = sch.split(columns, [None, 8])
    sch.reorder(strip, row, column, turn)
    sch.bind(strip, "blockIdx.x")
    sch.bind(row, "threadIdx.y")
    sch.bind(column, "threadIdx.x")
"""
TILE_IN_REGISTERS = """
def schedule_blur(sch):
    rows, columns = sch.get_loops("y")
    tile_row, row = sch.split(rows, [None, 16])
    tile_column, column = sch.split(columns, [None, 16])
    sch.reorder(tile_row, tile_column, row, column)
    sch.bind(tile_row, "blockIdx.y")
    sch.bind(tile_column, "blockIdx.x")
    sch.compute_at(sch.cache_read("y", 0, "local"), tile_column)
"""


def with_rounds(*lines):
    """The frame of the running sums, around these lines."""
    body = "\n                ".join(lines)
    return f"""
def make_running_sums(rows, n):
    rounds = n.bit_length() - 1

    @T.prim_func(s_tir=True)
    def running_sums(x: T.Buffer((rows, n), "float32"), y: T.Buffer((rows, n), "float32")):
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for t in T.thread_binding(n, thread="threadIdx.x"):
                sums = T.alloc_shared((n,), "float32")
                sums[t] = x[row, t]
                {body}
                y[row, t] = sums[t]

    return running_sums
"""


ROUNDS, BARRIER = "for step in range(rounds):", 'T.tvm_storage_sync("shared")'
NOT_STAGED = ("    tile = sch.cache_read", "    return\n    tile = sch.cache_read")
ONE_AXIS = ('sch.bind(down, "threadIdx.y")', "pass")
PADDING = "sch.storage_align(tile, 0, axis=0, factor=32, offset=1)"
NOTHING_BOUND = ("    sch.bind(part", "    return\n    sch.bind(part")
IN_REGISTERS = 'sch.reverse_compute_at(sch.cache_write("matmul", 0, "local"), thread_column)'
ONE_OUTPUT = ("[None, 16, 4]", "[None, 16, 1]")
SHORT_SLABS = ("[None, 16])", "[None, 8])")
SHARED, KERNELS = "too-much-shared-memory", "structure: Kernels"
SECTORS, BANKS = "structure: Sectors for 32 elements", "structure: Bank conflicts"
READS, BUSIEST = "structure: Global reads", "structure: Global reads by the busiest threads"
TILES = '    sch.bind(tile_row, "blockIdx.y")\n    sch.bind(tile_column, "blockIdx.x")'
FC1 = 'sch.reorder(neurons, images); sch.bind(neurons, "blockIdx.x"); '

ANSWERS = [
    right("gpu_bind", ("64", "256")),
    wrong("gpu_bind", ("[None, 64]", "[None, 50]"), code="structure: Whole warps"),
    wrong("gpu_bind", ("[None, 64]", "[64, None]"), code="too-many-threads", says="grows"),
    wrong("gpu_bind", TWO_KERNELS, code="several-kernels"),
    wrong("gpu_bind", ROW_BY_ROW, code="structure: Idle threads", says="518 of 2,368"),
    wrong("gpu_bind", ('sch.bind(part, "blockIdx.x")', "pass"), code="launched-in-a-loop", says="29 times"),
    wrong("gpu_bind", ('sch.bind(part, "blockIdx.x")', "sch.parallel(part)"), code="parallel-on-gpu"),
    wrong("gpu_bind", NOTHING_BOUND, code="nothing-bound"),
    right("gpu_transpose", ("[None, 8]", "[None, 4]")),
    wrong("gpu_transpose", ("[None, 8]", "[None, 16]"), code=SECTORS, says=("found 20", "2 × 16")),
    wrong("gpu_transpose", ('sch.bind(row, "threadIdx.y")', "pass"), code=SECTORS, says="not fill a warp"),
    wrong("gpu_transpose", WHOLE_STRIPS, code="structure: Outputs of the busiest thread", says="513"),
    wrong("gpu_blur", TILE_IN_REGISTERS, code=f"{READS} an output", says="no tile in shared memory", score=0),
    right("gpu_blur", ("compute_at(tile, column)", "compute_at(tile, tile_column)")),
    wrong("gpu_blur", ("16", "8"), code=f"{READS} an output", says=("1.56", "border")),
    wrong("gpu_blur", NOT_STAGED, code=f"{READS} an output", says=("found 9", "Nothing is staged")),
    wrong("gpu_blur", ONE_AXIS, code=f"{READS} an output", says="bound to `threadIdx.y`"),
    wrong("gpu_blur", ('"shared"', '"local"'), code="cooperative-local"),
    wrong("gpu_blur", ("sch.compute_at(tile, column)", "pass"), code="unattached-cache"),
    wrong("gpu_blur", ("16, 16", "8, 32"), code="extents-differ"),
    # TVM puts the barriers between the two statements.
    right("gpu_race", (BARRIER, "T.evaluate(0)")),
    # Another algorithm, in which no element is both read and written in a round.
    right(
        "gpu_race",
        with_rounds(
            ROUNDS,
            f"    {BARRIER}",
            "    if (t >> step) % 2 == 1:",
            "        sums[t] += sums[((t >> step) << step) - 1]",
        ),
    ),
    wrong(
        "gpu_race",
        with_rounds(
            ROUNDS, f"    {BARRIER}", "    if t >= (1 << step):", "        sums[t] += sums[t - (1 << step)]"
        ),
        code="race",
    ),
    wrong(
        "gpu_race",
        with_rounds(
            ROUNDS,
            "    if t >= (1 << step):",
            "        earlier = sums[t - (1 << step)]",
            f"        {BARRIER}",
            "        sums[t] += earlier",
        ),
        code="divergent-barrier",
    ),
    wrong(
        "gpu_race",
        with_rounds("for before in range(t):", "    sums[t] += x[row, before]"),
        code="serial-sum",
    ),
    wrong("gpu_race", ("y[row, t] = sums[t]", "y[row, t] = sums[t]; x[row, t] = 0.0"), code="input-changed"),
    wrong(
        "gpu_race",
        ('T.alloc_local((1,), "float32")', "0"),
        ("earlier[0]", "earlier"),
        code="integer-variable",
    ),
    wrong("gpu_race", (BARRIER, "T.tvm_storage_sync()"), code="barrier-scope"),
    wrong("gpu_race", (">=", ">"), code="first-left-out"),
    wrong("gpu_race", ("= sums[t - (1 << step)]", "= x[row, t - (1 << step)]"), code="adds-inputs"),
    right("gpu_reduce", A_PARTIAL_SUM_A_THREAD),
    # Each piece's sum goes by way of a register.
    right(
        "gpu_reduce",
        (
            "    _, adder",
            '    sch.reverse_compute_at(sch.cache_write("total_rf", 0, "local"), pieces)\n    _, adder',
        ),
    ),
    wrong("gpu_reduce", ONE_KERNEL, code=BUSIEST, says=("found 128", "rfactor")),
    wrong("gpu_reduce", ('sch.bind(pieces, "blockIdx.x")', "pass"), code=BUSIEST, says="over the pieces"),
    wrong(
        "gpu_reduce",
        ("_, adder =", "adder, _ ="),
        ("[None, 256]", "[256, None]"),
        code=f"{SECTORS} of `x`",
    ),
    right("gpu_banks", ("factor=32, offset=1", "factor=2, offset=1")),
    wrong("gpu_banks", (PADDING, "pass"), code=BANKS, says=("32-way", "storage_align")),
    wrong("gpu_banks", ("axis=0", "axis=1"), code=BANKS, says="even with your padding"),
    wrong("gpu_banks", NOT_STAGED, code=SECTORS, says="Nothing is staged"),
    # Exactly 1/16 of the reads, and exactly 16 KB.
    right("gpu_matmul", ONE_OUTPUT),
    right("gpu_matmul", ("[None, 16])", "[None, 32])")),
    right("gpu_matmul", STRIPS),
    # One warp with 128 sums a thread, and a grid of one axis.
    right(
        "gpu_matmul",
        ("i, factors=[None, 16, 4]", "i, factors=[None, 4, 16]"),
        ("j, factors=[None, 16, 4]", "j, factors=[None, 8, 8]"),
        ("[None, 16, 16]", "[None, 4, 8]"),
        (TILES, '    sch.bind(sch.fuse(tile_row, tile_column), "blockIdx.x")'),
    ),
    wrong("gpu_matmul", ONE_THREAD, code="less-than-a-warp", says="4,224 numbers", score=0),
    wrong("gpu_matmul", STRIPS, ('"local"), term)', '"local"), thread)'), code="too-many-registers", score=0),
    wrong(
        "gpu_matmul",
        (TILES, '    sch.bind(sch.split(tile_row, [1, None])[0], "blockIdx.x")'),
        code="too-few-blocks",
    ),
    wrong("gpu_matmul", ('sch.bind(tile_row, "blockIdx.y")', "pass"), code="launched-in-a-loop"),
    wrong("gpu_matmul", STRIPS, ("width = 64", "width = int(sch.get(j).extent)"), code="too-many-threads"),
    wrong("gpu_matmul", ONE_OUTPUT, ("16", "8"), code=READS, says=("1/8", "too small"), score=2),
    wrong("gpu_matmul", ("(0, 1)", "(0,)"), code=READS, says=("No slab of `B`", "both inputs"), score=0),
    wrong("gpu_matmul", (IN_REGISTERS, "pass"), code=READS, says=("from `C`", "not counting"), score=2),
    wrong("gpu_matmul", ONE_OUTPUT, ("[None, 16])", "[1, None])"), code=SHARED),
    # A fixed number of slabs, or of tiles, fits at every size that is run.
    wrong("gpu_matmul", ONE_OUTPUT, ("[None, 16])", "[4, None])"), code=SHARED, says="grows"),
    wrong("gpu_matmul", ONE_OUTPUT, ("[None, 16])", "[32, None])"), code=SHARED, says="grows"),
    wrong("gpu_matmul", SHORT_SLABS, ("i, factors=[None, 16, 4]", "i, factors=[2, 16, None]"), code=SHARED),
    wrong("gpu_matmul", SHORT_SLABS, ("j, factors=[None, 16, 4]", "j, factors=[2, 16, None]"), code=SHARED),
    right("gpu_matmul", ("    sch.decompose", "    sch.unroll(term)\n    sch.decompose")),
    # The convolution moves into the pooling's threads.
    right(
        "gpu_cnn",
        ('"conv": 4, ', ""),
        ("    images, neurons", '    sch.compute_at("conv", sch.get_loops("pool")[1])\n    images, neurons'),
    ),
    right("gpu_cnn", ("[None, 64]", "[None, 32]")),
    wrong("gpu_cnn", ("[None, 64]", "[None, 1]"), code="too-many-blocks", says="a batch of 64", score=0),
    # The batch as an axis of the thread block, and as a loop in each thread.
    wrong(
        "gpu_cnn",
        ("128", "64"),
        ('sch.bind(sch.fuse(images, neurons), "blockIdx.x")', FC1 + 'sch.bind(images, "threadIdx.y")'),
        code="too-many-threads",
    ),
    wrong(
        "gpu_cnn",
        ('sch.bind(sch.fuse(images, neurons), "blockIdx.x")', FC1),
        code=f"{READS} by the busiest thread",
        says="a batch of 64",
    ),
    wrong("gpu_cnn", ('"peak": 1, ', ""), code="unbound-block", says="`peak`"),
    wrong(
        "gpu_cnn",
        ('"relu1", ', ""),
        ('"conv": 4,', '"conv": 4, "relu1": 4,'),
        code=KERNELS,
        says=": `relu1`.",
    ),
    wrong("gpu_cnn", ("sch.fuse(images, neurons)", "neurons"), code=KERNELS, says=("`fc1`", "3 times")),
    wrong("gpu_cnn", ("128", "16"), code=f"{READS} by the busiest thread", says="`fc1`"),
]
