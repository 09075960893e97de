"""Other right answers, and wrong ones, for `loopcraft verify`."""

from course_utils.authoring import right, wrong

GENERATE_AHEAD = """
def generate(forward, prompt, start, most, end):
    logits = forward(prompt, start)
    for count in range(most):
        if (token := np.argmax(logits)) == end:
            break
        yield token
        logits = forward(np.array([token]), start + len(prompt) + count)
"""
TOKEN_BY_TOKEN = """
def generate(forward, prompt, start, most, end):
    waiting = list(prompt)
    while most:
        logits = forward([waiting.pop(0)], start)
        start += 1
        if not waiting:
            if (token := logits.argmax()) == end:
                return
            yield token
            waiting, most = [token], most - 1
"""
ANSWERS = [
    right("generate_tokens", GENERATE_AHEAD),
    right("generate_tokens", TOKEN_BY_TOKEN),
    wrong("generate_tokens", TOKEN_BY_TOKEN, ("start += 1", "start += 2"), code="wrong-position"),
    wrong("generate_tokens", ("= prompt, start", "= prompt[:-1], start"), code="prompt-not-fed"),
    wrong("generate_tokens", ("range(most)", "range(max(most, 1))"), code="wrong-count"),
    wrong("generate_tokens", ("position + len(fed)", "position + 1"), code="wrong-position"),
    wrong("generate_tokens", GENERATE_AHEAD, ("+ count", "+ count + 1"), code="wrong-position"),
    wrong("generate_tokens", ("= prompt, start", "= prompt, 0"), code="start-ignored"),
    wrong(
        "generate_tokens",
        ("def generate", "position = 0\ndef generate"),
        ("fed, position = prompt, start", "global position\n    fed = prompt"),
        code="position-not-reset",
    ),
    wrong("generate_tokens", ("[chosen], position + len(fed)", "fed + [chosen], start"), code="fed-again"),
    wrong("generate_tokens", ("range(most)", "range(min(most, 30))"), code="wrong-count"),
    wrong("generate_tokens", ("if chosen == end", "if end and chosen == end"), code="ignores-end"),
    wrong(
        "generate_tokens",
        ("yield chosen", "yield chosen; prompt += [chosen]"),
        ("= prompt, start", "= prompt[:], start"),
        code="input-changed",
    ),
    wrong("generate_tokens", ("return\n", "continue\n"), code="ignores-end"),
    wrong(
        "generate_tokens",
        ("    fed, position = prompt, start", "    reply, fed, position = [], prompt, start"),
        ("return\n", "break\n"),
        ("yield chosen", "reply.append(chosen)"),
        ("position + len(fed)", "position + len(fed)\n    return reply"),
        code="not-streamed",
    ),
    right(
        "token_roofline", "def tokens_a_second(w, b, t, p, m): return min(p / (2 * w), t * m * 8 / (w * b))"
    ),
    wrong("token_roofline", ("bits / 8", "bits"), says="bits as bytes"),
    wrong("token_roofline", ("bits / 8", "bits // 8"), says="rounds a weight's bytes down"),
    wrong("token_roofline", ("= weights * (", "= tokens * weights * ("), says="for each token"),
]

COPY = "cache[h, start[0] + i, c] = new[i, h, c]"
EVERY_SLOT = ("T.grid(rows", "T.grid(capacity")
ANSWERS += [
    wrong("cache_append", (COPY, f"if start[0] + rows < capacity: {COPY}"), code="nothing-written"),
    right(
        "cache_append",
        (
            COPY,
            "with T.sblock('cache'):\n"
            "                vi, vh, vc = T.axis.remap('SSS', [i, h, c])\n"
            "                cache[vh, start[0] + vi, vc] = new[vi, vh, vc]",
        ),
    ),
    wrong("cache_append", ("start[0] + i", "i"), code="start-ignored"),
    wrong("cache_append", ("start[0] + i", "start[0] + i + 1"), code="off-by-one"),
    wrong("cache_append", ("[h, start[0] + i, c]", "[start[0] + i, h, c]"), code="out-of-bounds"),
    wrong("cache_append", (COPY, f"{COPY}\n        start[0] += rows"), code="input-changed"),
    wrong("cache_append", ("start[0] + i", "start + i"), code="whole-buffer", says="Write `start[0]`"),
    wrong("cache_append", ("start[0] + i", "start"), code="whole-buffer", says="Write `start[0]`"),
    wrong("cache_append", (COPY, "cache[h, start[0] + i, :] = new[i, h, :]"), code="chained-index"),
    wrong("cache_append", (COPY, f"{COPY}\n        return cache"), code="kernel-returns"),
    right("cache_append", EVERY_SLOT, (COPY, f"if i < rows:\n                {COPY}")),
    # It writes every other slot back as it was.
    wrong(
        "cache_append",
        EVERY_SLOT,
        (
            COPY,
            "row = i - start[0]\n"
            "            cache[h, i, c] = T.if_then_else(0 <= row < rows, new[row, h, c], cache[h, i, c])",
        ),
        code="structure: Written in place",
    ),
]

IN_HALVES = """
def rotate(x, cos, sin, start):
    rows, heads, size = x.shape

    def half(own, other, sign):
        return te.compute(
            (rows, heads, size // 2),
            lambda i, h, c: x[i, h, own + c] * cos[start[0] + i, c]
            + sign * x[i, h, other + c] * sin[start[0] + i, c],
        )

    return topi.concatenate([half(0, size // 2, -1), half(size // 2, 0, 1)], 2)
"""
ANSWERS += [
    right("rotate_at", IN_HALVES),
    wrong("rotate_at", ("start[0] + i", "i"), code="start-ignored"),
    wrong("rotate_at", ("start[0] + i", "start[0] + i + 1"), code="one-too-high"),
    wrong("rotate_at", ("c % half", "c"), code="column-past"),
    wrong(
        "rotate_at",
        ("c % half", "c // 2"),
        ("c < half", "c % 2 == 0"),
        ("c + half], x[i, h, c - half]", "c + 1], x[i, h, c - 1]"),
        code="neighbours",
    ),
]

SEEN, WEIGHT = "start[0] + i + 1", "scores[j] = exp(scores[j] - top)"
TOP = "top = T.min_value"
MIX = "for j in range(seen):\n                    for c in T.vectorized(size):"
ANSWERS += [
    right("cached_attention", ("exp(", "T.exp("), ("T.vectorized", "range"), ("mixed[c]", "out[i, h, c]")),
    right(
        "cached_attention",
        (TOP, f"for j in range(capacity):\n                    scores[j] = 0.0\n                {TOP}"),
    ),
    wrong(
        "cached_attention",
        (MIX, MIX.replace("seen", "capacity")),
        ("mixed[c] +=", "if j < seen: mixed[c] +="),
        code="structure: Only the filled slots",
    ),
    wrong("cached_attention", ("c in range(size)", "c in T.vectorized(size)"), code="vectorized-sum"),
    wrong("cached_attention", ("j in range(seen)", "j in T.unroll(seen)"), code="open-length"),
    wrong(
        "cached_attention",
        (TOP, f"scores = T.alloc_buffer((seen,), 'float32')\n                {TOP}"),
        code="size-unknown",
    ),
    wrong("cached_attention", ("size**-0.5", "1.0"), code="scale-none"),
    wrong("cached_attention", (SEEN, "i + 1"), code="mask-ignores-cache"),
    wrong("cached_attention", (SEEN, "start[0] + i"), code="mask-not-itself"),
    wrong("cached_attention", ("h // share", "h % kv_heads"), code="heads-remainder"),
    wrong("cached_attention", ("h // share", "h"), code="out-of-bounds"),
    wrong("cached_attention", (" - top", ""), code="overflow"),
    wrong("cached_attention", ('T.min_value("float32")', "T.float32(-1e4)"), code="maximum-floor"),
    wrong(
        "cached_attention",
        (SEEN, "capacity"),
        (MIX, MIX.replace("seen", SEEN)),
        code="softmax-mask-after",
    ),
    wrong("cached_attention", ("dot = T.float32(0)", "dot = 0"), code="integer-variable"),
    wrong("cached_attention", ("mixed[c] = 0.0", "mixed[c] *= 0.5"), code="no-start"),
    wrong(
        "cached_attention",
        ("for h in T.parallel", "total = T.float32(0)\n        for h in T.parallel"),
        code="shared-scratch",
    ),
    wrong(
        "cached_attention",
        (
            WEIGHT,
            "for later in range(j, seen):\n"
            f"                        top = T.max(top, scores[later])\n                    {WEIGHT}",
        ),
        code="structure: Work for one token",
    ),
    wrong(
        "cached_attention",
        ("* values[h // share, j, c]", "* copy[j, c]"),
        (
            MIX,
            "copy = T.alloc_buffer((capacity, size), 'float32')\n"
            "                for j, c in T.grid(seen, size):\n"
            f"                    copy[j, c] = values[h // share, j, c]\n                {MIX}",
        ),
        code="structure: The cache is not copied",
    ),
]

BY_MAGNITUDE = """
def quantise(weight, bits):
    top = 2 ** (bits - 1) - 1
    groups = weight.reshape(len(weight), -1, GROUP)
    scales = np.abs(groups).max(axis=2) / top
    codes = np.rint(groups / np.where(scales == 0, 1, scales)[..., None])
    return codes.astype("int8").reshape(weight.shape), scales.astype("float16")
"""
BY_PRODUCT = """
def pack_nibbles(codes):
    words = (codes % 16).reshape(len(codes), -1, 4) @ [1, 16, 256, 4096]
    return words
"""
ANSWERS += [
    right("quantise_groups", BY_MAGNITUDE),
    right("quantise_groups", BY_MAGNITUDE, ("/ top", "/ top + 1e-12")),
    right("quantise_groups", BY_MAGNITUDE, ("/ top", "/ top + 1e-6")),
    right("quantise_groups", BY_MAGNITUDE, ("np.where(scales == 0, 1, scales)", "(scales + 1e-8)")),
    right("quantise_groups", BY_MAGNITUDE, ("/ top", "/ top\n    scales[scales == 0] = 1")),
    right("quantise_groups", BY_MAGNITUDE, ("/ top", "/ top\n    scales = scales.clip(1e-8)")),
    wrong(
        "quantise_groups",
        BY_MAGNITUDE,
        ("/ top", "/ top\n    scales = np.maximum(scales, 1e-3)"),
        code="scale-floor",
        says="floor of 0.001",
    ),
    wrong("quantise_groups", BY_MAGNITUDE, ("axis=2)", "axis=2).clip(1e-3)"), code="scale-floor"),
    wrong("quantise_groups", BY_MAGNITUDE, ("/ top", "/ top + 1e-4"), code="scale-raised"),
    wrong("quantise_groups", BY_MAGNITUDE, ("np.abs(groups)", "groups"), code="no-abs"),
    wrong("quantise_groups", BY_MAGNITUDE, ("np.rint", ""), code="truncated"),
    wrong("quantise_groups", BY_MAGNITUDE, ('.astype("float16")', ""), code="wrong-dtype", says="`scales`"),
    wrong("quantise_groups", ('.astype("int8")', ""), code="wrong-dtype", says="`codes`"),
    wrong("quantise_groups", ("    return", "    codes[scales == 0] = 1\n    return"), code="zero-group"),
    wrong("quantise_groups", (".clip(-half, half - 1)", ""), code="code-range"),
    wrong(
        "quantise_groups",
        BY_MAGNITUDE,
        ("len(weight), -1, GROUP", "-1, GROUP, weight.shape[1]"),
        ("axis=2", "axis=1"),
        ("[..., None]", "[:, None]"),
        code="scales-axis",
    ),
    right("pack_nibbles", BY_PRODUCT, ("return words", 'return words.astype("int16")')),
    wrong("pack_nibbles", BY_PRODUCT, code="wrong-dtype", says="int64"),
    wrong("pack_nibbles", ("(codes & 15)", "codes"), code="no-mask"),
    wrong(
        "pack_nibbles",
        "def pack_nibbles(codes): return (codes % 16).reshape(len(codes), -1, 4) @ [4096, 256, 16, 1]",
        code="nibbles-swapped",
    ),
]

NIBBLE = '(word << (12 - 4 * (k % 4)).astype("int16")) >> 12'
SCALE_EACH_WEIGHT = """
def product(x, codes, scales):
    k = te.reduce_axis((0, codes.shape[0]))

    def total(i, j):
        return te.sum(x[i, k].astype("float32") * codes[k, j] * scales[j // PANEL, k // GROUP, j % PANEL], k)

    return te.compute((x.shape[0], codes.shape[1]), total, "product")
"""
ANSWERS += [
    right("unpack_codes", (NIBBLE, "(((word >> 4 * (k % 4)) & 15) ^ 8) - 8")),
    wrong("unpack_codes", ("12 - 4 * (k % 4)", "4 * (k % 4)"), code="nibbles-swapped"),
    wrong("unpack_codes", (NIBBLE, "(word >> 4 * (k % 4)) & 15"), code="unsigned"),
    wrong("unpack_codes", ('.astype("int16")', ""), code="no-mask"),
    wrong("unpack_codes", ("(dtype)", '(dtype if per_word == 4 else "float32")'), code="wrong-dtype"),
    wrong("grouped_product", ("j // PANEL, g,", "g, j // PANEL,"), code="scales-axis"),
    wrong("grouped_product", ("n * GROUP + k", "k"), code="not-moved"),
    wrong("grouped_product", SCALE_EACH_WEIGHT, code="structure: One scaling a group"),
    right("grouped_product", ('g].astype("float32") *', "g] *")),
    wrong(
        "grouped_product",
        ('dots[i, j, g].astype("float32")', "(dots[i, j, g]"),
        ("j % PANEL]", "j % PANEL])"),
        code="half-product",
    ),
    right("decode_schedule", ("[None, 4]", "[None, 8]")),
    wrong("decode_schedule", ('    sch.compute_inline("codes")\n', ""), code="structure: No float copy"),
    wrong("decode_schedule", ("[None, PANEL]", "[None, 8]"), code="structure: Lanes"),
    wrong(
        "decode_schedule",
        ('    sch.compute_inline("codes")\n', ""),
        ("sch.unroll(nibble)", 'sch.unroll(nibble)\n    sch.compute_at("codes", group)'),
        code="structure: No float copy",
    ),
    wrong(
        "decode_schedule",
        ("vectorize(lane)\n    sch.parallel", "vectorize(sch.split(lane, [None, 4])[1])\n    sch.parallel"),
        code="structure: Lanes",
        says="4 lanes in `product`",
    ),
    wrong(
        "prompt_schedule",
        ("sch.parallel(strip)", 'sch.parallel(strip)\n    sch.compute_at("codes", strip)'),
        code="reader-elsewhere",
        says="Move `dots` under that loop first",
    ),
    wrong("prompt_schedule", ('compute_at("dots"', 'reverse_compute_at("dots"'), code="writer-elsewhere"),
    wrong("prompt_schedule", ("[-3:]", ""), code="loop-count", says="`[-3:]`"),
    wrong("prompt_schedule", ("2 * lanes", "16"), says="16 outputs wide when `lanes` is 4"),
    wrong("prompt_schedule", ("2 * lanes", "lanes"), says="8 outputs wide when `lanes` is 8"),
    wrong("prompt_schedule", ('"codes", strip', '"codes", tile'), code="structure: Unpacked once"),
    wrong("prompt_schedule", ("    sch.reorder(term, row, lane)\n", ""), code="structure: Register tile"),
]

DOWN = 'ops.linear(y, state[f"{n}.down"])'
ANSWERS += [
    right("whole_model", (f"ops.add(x, {DOWN})", f"ops.add({DOWN}, y=x)")),
    right("whole_model", ("keys = ops.append", 'keys = state[f"{n}.keys"] = ops.append')),
    wrong("whole_model", ('f"{n}.qkv"', '"qkv"'), code="no-such-tensor"),
    wrong("whole_model", ("q, k = (", "q, k, v = ("), ("in (q, k)", "in (q, k, v)"), code="values-rotated"),
    wrong(
        "whole_model", ("attend(q, keys", 'attend(q, state[f"{n}.keys"]'), says="what `ops.append` returns"
    ),
    wrong("whole_model", ('f"{n}.keys"', '"0.keys"'), says='it needs `state["1.keys"]`'),
    wrong("whole_model", (f"ops.add(x, {DOWN})", DOWN), says="added to what went into it"),
]
