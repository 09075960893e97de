"""Other answers to 00-tensor-programs, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

INIT = "with T.init():\n                    C[vi, vj] = T.float32(0)"
MOVE = "    sch.reverse_compute_at(relu, j0)\n"

ZEROED_FIRST = """
def make_matmul(m, k, n):
    @T.prim_func(s_tir=True)
    def mm(A: T.Buffer((m, k), "float32"), B: T.Buffer((k, n), "float32"), C: T.Buffer((m, n), "float32")):
        for i in range(m):
            for j in range(n):
                with T.sblock("zero"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = 0.0
            for r, j in T.grid(k, n):
                with T.sblock("add"):
                    vr = T.axis.reduce(k, r)
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] += B[vr, vj] * A[vi, vr]
    return mm
"""
NO_BLOCK = """
def make_transpose(m, n):
    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((m, n), "float32"), B: T.Buffer((n, m), "float32")):
        for i, j in T.grid(m, n):
            B[j, i] = A[i, j]
    return f
"""
RELU_UNDER_LANES = """
def schedule_bmm_relu(sch):
    _, lanes = sch.split(sch.get_loops(sch.get_sblock("Y"))[2], [None, 8])
    sch.vectorize(lanes)
    sch.reverse_compute_at(sch.get_sblock("C"), lanes)
    sch.parallel(sch.get_loops(sch.get_sblock("Y"))[0])
"""

ANSWERS = [
    wrong("scale_add", ("2 * X[vi] + Y[vi]", "X[vi] + 2 * Y[vi]"), code="wrong-operand", says="doubles `Y`"),
    right(
        "transpose_loops", ("grid(n, m)", "grid(m, n)"), ("B[vi, vj] = A[vj, vi]", "B[vj, vi] = A[vi, vj]")
    ),
    wrong("transpose_loops", ("A[vj, vi]", "A[vi, vj]"), code="missing-step", says="plain copy"),
    wrong("transpose_loops", ("grid(n, m)", "grid(m, n)"), code="out-of-bounds", says="reaches 4"),
    wrong(
        "transpose_loops",
        ('vi, vj = T.axis.remap("SS", [i, j])', "vi = T.axis.spatial(m, i); vj = T.axis.spatial(n, j)"),
        code="axis-extent",
    ),
    # Right numbers need blocks and the right kinds of axis too.
    wrong("transpose_loops", NO_BLOCK, code="structure: Blocks", says="T.sblock"),
    wrong("transpose_loops", ('"SS"', '"SR"'), code="structure: Axis kinds", says="`vj`"),
    wrong("broadcast_add", ("B[vj]", "B[vi]"), code="wrong-axis", says="by the row"),
    right("row_max", ('T.min_value("float32")', "A[vi, 0]")),
    right("row_max", ("M[vi] = T.max(M[vi], A[vi, vr])", "if A[vi, vr] > M[vi]: M[vi] = A[vi, vr]")),
    wrong("row_max", ('T.min_value("float32")', "0.0"), code="wrong-init", says="negative"),
    wrong("row_max", ('T.min_value("float32")', "-100.0"), code="wrong-init", says="minus a million"),
    wrong("row_max", ('T.min_value("float32")', "T.float32(-1e9)"), code="wrong-init", says="-1e+09"),
    wrong("row_max", ('M[vi] = T.min_value("float32")', "pass"), code="output-read-first"),
    right("matmul_loops", ZEROED_FIRST),
    wrong("matmul_loops", ('"SSR"', '"SSS"'), code="axis-kind", says=("`vr`", "declared spatial")),
    wrong("matmul_loops", (INIT, "pass"), code="no-init", says="T.init()"),
    wrong("matmul_loops", (INIT, "C[vi, vj] = 0"), code="no-init", says="T.init()"),
    wrong("matmul_loops", ("= C[vi, vj] + ", "= "), code="overwrites-sum", says="last term"),
    wrong("matmul_loops", ("B[vr, vj]", "B[vj, vr]"), code="operand-transposed", says="`B`"),
    wrong("small_conv", ("K[vdi, vdj]", "K[vdj, vdi]"), code="kernel-transposed"),
    wrong("small_conv", ("vi + vdi", "vi"), code="window-still", says="down"),
    wrong("add_schedule", ("sch.parallel(rows)", "pass"), code="structure: Parallel loop"),
    right("bmm_schedule", (MOVE, ""), ("    sch.vectorize(j1)\n", f"    sch.vectorize(j1)\n{MOVE}")),
    # The wrong numbers are traced to the step that caused them.
    wrong(
        "bmm_schedule",
        RELU_UNDER_LANES,
        code="schedule-breaks",
        says=("numbers are wrong", "step 3", "sch.reverse_compute_at("),
    ),
    wrong("small_conv", ("ow, kh, kw):", "ow, kh, kh):"), code="window-square"),
    wrong("row_max", ('T.min_value("float32")', "T.float32(-1e38)"), code="wrong-init", says="-1e+38"),
    wrong(
        "scale_add",
        ("Z[vi] = 2 * X[vi] + Y[vi]", "X[vi] = 2 * X[vi]; Z[vi] = X[vi] + Y[vi]"),
        code="input-changed",
        says="`X`",
    ),
    wrong("broadcast_add", ("return add_row", "return s_tir.Schedule(add_row).mod"), code="wrong-result"),
    wrong("scale_add", ("2 * X[vi]", "sum(X)"), code="endless-iteration", says="`sum`"),
    wrong("row_max", ("A[vi, vr])", "max(A[vi, :]))"), code="chained-index", says="`T.max`"),
    wrong(
        "bmm_schedule",
        ("j0, j1 = sch.split(j, factors=[None, 8])", "j1, j0 = sch.split(j, factors=[8, None])"),
        code="schedule-breaks",
        says="are swapped",
    ),
    wrong(
        "broadcast_add",
        ("B: T.Buffer((n,)", "B: T.Buffer((1, n)"),
        ("B[vj]", "B[0, vj]"),
        says="order, shapes",
    ),
]
