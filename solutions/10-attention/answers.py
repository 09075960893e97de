"""Other answers to 10-attention, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

NEIGHBOURS = (
    ("c % half", "c // 2"),
    ("c < half, -x[h, t, c + half], x[h, t, c - half]", "c % 2 == 0, -x[h, t, c + 1], x[h, t, c - 1]"),
)

LOWEST = 'te.min_value("float32")'
POWER = "te.exp(scores[h, i, j] - peak[h, i])"
NO_SCALE = (" / math.sqrt(d)", "")
NO_MASK = ("j <= cached + i", "j >= 0")
TOPI_ATTENTION = """
def attention(q, k, v):
    heads, new, d = map(int, q.shape)
    kv_heads, total, _ = map(int, k.shape)
    k, v = (topi.repeat(x, heads // kv_heads, 0) for x in (k, v))
    bias = te.compute((new, total), lambda i, j: te.if_then_else(j > i + total - new, -1e9, 0.0))
    weights = topi.nn.softmax(topi.nn.batch_matmul(q, k) * d**-0.5 + bias, axis=2)
    return topi.nn.batch_matmul(weights, v, transpose_b=False)
"""

# Every tile is whole and masked, and the mix is kept in the output.
MASKED_TILES = """
def make_tiled_attention(heads, kv_heads, new, total, d, tile):
    rows, keys = (heads, new, d), (kv_heads, total, d)

    @T.prim_func
    def tiled(Q: T.Buffer(rows), K: T.Buffer(keys), V: T.Buffer(keys), Out: T.Buffer(rows)):
        S = T.alloc_buffer((tile,), "float32")
        for h, i in T.grid(heads, new):
            g = h * kv_heads // heads
            old = T.float32(float("-inf"))
            norm = 0.0
            for c in range(d):
                Out[h, i, c] = 0.0
            for t in range(T.ceildiv(total, tile)):
                peak = old
                for j in range(tile):
                    S[j] = T.min_value("float32")
                    if t * tile + j <= total - new + i:
                        S[j] = 0.0
                        for c in range(d):
                            S[j] += Q[h, i, c] * K[g, t * tile + j, c] * d**-0.5
                    peak = T.max(peak, S[j])
                norm *= T.exp(old - peak)
                for c in range(d):
                    Out[h, i, c] *= T.exp(old - peak)
                old = peak
                for j in range(tile):
                    norm += T.exp(S[j] - peak)
                    for c in range(d):
                        value = T.if_then_else(t * tile + j < total, V[g, t * tile + j, c], 0.0)
                        Out[h, i, c] += T.exp(S[j] - peak) * value
            for c in range(d):
                Out[h, i, c] /= norm

    return tiled
"""
FLOORED_PEAK = """
def online_softmax(peak, norm, scores):
    top = topi.maximum(topi.maximum(peak, -100.0), topi.max(scores, [1]))
    return top, norm * topi.exp(peak - top) + topi.sum(topi.exp(scores - topi.expand_dims(top, 1)), [1])
"""
NO_TILES = """
def make_tiled_attention(heads, kv_heads, new, total, d, tile):
    inputs = [te.placeholder(shape) for shape in ((heads, new, d), *[(kv_heads, total, d)] * 2)]
    function = te.create_prim_func([*inputs, attention(*inputs)])
    return function
"""
# It still declares the whole matrix, but TVM allocates only a row of it.
ROW_BY_ROW = (
    "return function",
    """sch = tvm.s_tir.Schedule(function)
    for block in ("mix", "norm", "powers", "peak", "scores", "dots"):
        sch.compute_at(block, sch.get_loops("attention")[1])
    return sch""",
)
PARALLEL = (
    "for h, i in T.grid(heads, new):",
    "for both in T.parallel(heads * new):\n            h = both // new\n            i = both % new",
)
# It finds the maximum first, and so never has to rescale.
TWO_PASSES = (
    "norm = T.float32(0)",
    """norm = T.float32(0)
            for j in range(seen):
                ahead = T.float32(0)
                for c in range(d):
                    key: T.let = K[shared, j, c]
                    ahead = ahead + Q[h, i, c] * key
                peak = T.max(peak, ahead * scale)""",
)
# One pass, in which the first key of each tile is scored again to start the tile's maximum.
FIRST_KEY_AGAIN = (
    "raised = peak",
    """opening = T.float32(0)
                for c in range(d):
                    opening = opening + Q[h, i, c] * K[shared, first, c]
                raised = T.max(peak, opening * scale)""",
)
# Two loads of `K` stand in the loop, and only one of them happens in each turn.
EITHER_LOAD = (
    "K[shared, first + j, c]",
    "T.if_then_else(t == 0, K[shared, j, c], K[shared, first + j, c])",
)
FLAT_KEYS = (
    ("mix = T.alloc", "flat = K.view(kv_heads * total * d)\n        mix = T.alloc"),
    ("K[shared, first + j, c]", "flat[(shared * total + first + j) * d + c]"),
)

ANSWERS = [
    right("rms_norm", ("te.sqrt", "te.rsqrt"), ("/ size[t]", "* size[t]")),
    wrong("rms_norm", ("/ width + eps)", "/ width) + eps"), code="norm-eps", says="after the root"),
    wrong("rms_norm", ("+ eps)", "+ 1e-5)"), code="norm-eps", says="A fixed 1e-05"),
    wrong("rms_norm", (" / width", ""), (" * weight[j]", ""), code="norm-mean", says="never multiplied"),
    right(
        "rotary",
        (
            'te.power(base, -2 * (c % half).astype("float32") / d)',
            "te.exp(-math.log(base) * (c % half) / half)",
        ),
    ),
    wrong("rotary", *NEIGHBOURS, code="rotary-pairs", says="other convention"),
    wrong("rotary", ("offset + t", "offset + t + 1"), code="rotary-position", says="one too high"),
    wrong(
        "rotary", ("(offset + t)", "t"), ("+ partner", "- partner"), code="rotary-position", says="wrong way"
    ),
    wrong("rotary", ("(c % half)", "c"), code="rotary-speed", says="different angles"),
    wrong("rotary", ("-2 *", "-3 *"), code="rotary-angle", says="pair 1"),
    right("attention", TOPI_ATTENTION),
    # The scale may wait until after the maximum, if it goes on the difference.
    right(
        "attention",
        NO_SCALE,
        (LOWEST, 'float("-inf")'),
        (POWER, "te.exp((scores[h, i, j] - peak[h, i]) * d**-0.5)"),
    ),
    wrong("attention", NO_SCALE, code="no-scale"),
    wrong("attention", ("math.sqrt(d)", "d"), code="wrong-scale", says="divided by d"),
    wrong("attention", NO_MASK, code="no-mask"),
    wrong("attention", ("cached + i", "i"), code="mask-ignores-cache"),
    wrong("attention", ("j <=", "j <"), code="mask-off-by-one", says="own key"),
    wrong("attention", ("j <=", "j >"), code="mask-reversed"),
    wrong("attention", (LOWEST, "0.0"), code="mask-by-zero"),
    wrong("attention", (LOWEST, "-1e4"), code="mask-too-small"),
    wrong("attention", NO_MASK, ("* v[", "* (r <= cached + i) * v["), code="mask-after-softmax"),
    wrong("attention", NO_MASK, (POWER, f"{POWER} * (j <= cached + i)"), code="maximum-over-hidden"),
    wrong("attention", NO_MASK, ("r], axis=r)", "r], axis=r, where=r <= cached + i)"), code="where-ignored"),
    wrong("attention", (" - peak[h, i]", ""), code="softmax-overflow", says="no maximum"),
    wrong("attention", ("te.max(scores", "te.max(dots"), code="wrong-shift", says="before scaling"),
    wrong("attention", TOPI_ATTENTION, ("axis=2", "axis=1"), code="softmax-axis"),
    wrong("attention", ("h // group", "h"), code="heads-not-grouped"),
    wrong("attention", ("h // group", "h % kv_heads"), code="heads-by-remainder"),
    wrong(
        "attention", ("v[h // group", "v[h % kv_heads"), NO_SCALE, code="no-scale", says="where `v` is read"
    ),
    wrong("attention", ("(0, total)", "(0, new)"), code="wrong-mask", says="keys 0 to 4"),
    right(
        "online_softmax",
        ("j] - raised[i]", "j] - highest[i]"),
        ("+ fresh[i]", "+ fresh[i] * te.exp(highest[i] - raised[i])"),
    ),
    wrong("online_softmax", (" * te.exp(peak[i] - raised[i])", ""), code="not-rescaled"),
    wrong("online_softmax", ("peak[i] - raised[i]", "raised[i] - peak[i]"), code="wrong-rescaling"),
    wrong("online_softmax", ("peak[i] - raised[i]", "peak[i]) / te.exp(raised[i]"), code="softmax-unstable"),
    wrong("online_softmax", ("te.max(peak[i], highest[i])", "highest[i]"), code="running-peak"),
    right("tiled_attention", MASKED_TILES),
    right("tiled_attention", FIRST_KEY_AGAIN, EITHER_LOAD),
    right("tiled_attention", ("scale = 1 / math.sqrt(d)", "scale, tile = 1 / math.sqrt(d), 1")),
    wrong("tiled_attention", TWO_PASSES, code="structure: One pass over the keys", says="2.0 reads", score=3),
    wrong(
        "tiled_attention",
        ("peak = raised", "raised = raised"),
        ("scores[j] - peak", "scores[j] - raised"),
        code="state-reset",
        says="new peak is not kept",
    ),
    wrong(
        "tiled_attention",
        ('T.min_value("float32")', "T.float32(0)"),
        code="maximum-floor",
        says="Start the peak",
    ),
    wrong("tiled_attention", ("dot = T.float32(0)", "dot = 0"), code="integer-variable", says="`dot`"),
    wrong("tiled_attention", NO_TILES, code="structure: No matrix of scores", score=0),
    wrong("tiled_attention", NO_TILES, ROW_BY_ROW, code="structure: No whole row of scores", score=3),
    wrong("tiled_attention", ("mix[c] * factor", "mix[c]"), code="not-rescaled", says="mix of values is not"),
    wrong("tiled_attention", ("(seen + tile - 1) // tile", "seen // tile"), code="last-tile"),
    # What is read past the end has a weight of 0, so the numbers are usually right.
    wrong("tiled_attention", MASKED_TILES, ("t * tile + j < total", "True"), code="last-tile", says="`V`"),
    # What is left in the mix is multiplied by 0, so the numbers are usually right.
    wrong(
        "tiled_attention", ("mix[c] = T.float32(0)", "norm = 0.0"), code="read-before-written", says="`mix`"
    ),
    wrong("tiled_attention", ("norm = T.float32(0)", "norm = 0"), code="integer-variable", says="`norm`"),
    wrong("tiled_attention", ("c in range(d)", "c in T.vectorized(d)"), code="vectorized-sum", says="`dot`"),
    wrong("tiled_attention", ("j in range(count)", "j in T.unroll(count)"), code="open-length"),
    # The keys are read through a view, and those reads count too.
    right("tiled_attention", *FLAT_KEYS),
    wrong(
        "tiled_attention",
        TWO_PASSES,
        *FLAT_KEYS,
        ("K[shared, j, c]", "flat[(shared * total + j) * d + c]"),
        code="structure: One pass over the keys",
        says="2.0 reads",
    ),
    wrong("tiled_attention", ("alloc_buffer((d,)", "alloc_buffer((64,)"), code="out-of-bounds", says="`mix`"),
    wrong("tiled_attention", PARALLEL, code="shared-scratch"),
    wrong("online_softmax", FLOORED_PEAK, code="running-peak", says="The new peak is wrong"),
    wrong(
        "decoder_block", ("bb.emit_func_output(", "(lambda x: bb.emit_func_output([x]))("), says="of one item"
    ),
    wrong("decoder_block", ("layers.attention(bb, ", "layers.attention("), says="`bb` first"),
    right("decoder_block", ("layers.attention(bb, ", "bb.emit_te(attention, ")),
    wrong(
        "decoder_block", ("op.add(x, op.linear(joined", "(op.linear(joined"), code="residual", says="first"
    ),
    wrong(
        "decoder_block",
        ("op.add(middle,", "op.add(x,"),
        ("op.permute_dims(mixed, [1, 0, 2])", "mixed"),
        code="residual",
        says="reshaped straight",
    ),
    wrong("decoder_block", ("kv_heads))", "heads))"), code="heads-split", says="too many heads"),
    wrong(
        "decoder_block",
        ("kv_heads))", "heads // 3))"),
        code="heads-split",
        says=("too few heads", "op.permute_dims(split"),
    ),
    wrong(
        "decoder_block",
        ("op.permute_dims(split, [1, 0, 2])", "split"),
        code="layer-arguments",
        says="to the front",
    ),
    wrong("decoder_block", ("op.linear(rows", "op.matmul(rows"), code="projection-shape"),
    wrong("decoder_block", ('tirx.Var("tokens", "int64")', "5"), code="fixed-batch"),
]
