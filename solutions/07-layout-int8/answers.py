"""Other answers to 07-layout-int8, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

FOLD = "relax.transform.FoldConstant()(mod)"
OTHER_ROUNDING = (
    ('x / relax.const(x_scale, "float32")', 'x * relax.const(127 / limit, "float32")'),
    ("np.round(weight / w_scale)", "np.floor(weight.astype(float) / w_scale + 0.5)"),
)

WITH_TOPI = """
def pack_and_unpack(x, packed, block):
    n, blocks, h, w, _ = packed.shape
    padded = topi.nn.pad(x, [0] * 4, [0, blocks * block - x.shape[1], 0, 0])
    forth = topi.transpose(topi.reshape(padded, (n, blocks, block, h, w)), (0, 1, 3, 4, 2))
    back = topi.reshape(topi.transpose(packed, (0, 1, 4, 2, 3)), (n, blocks * block, h, w))
    return forth, topi.strided_slice(back, [0], [x.shape[1]], [1], [1])
"""
IN_TWO_SUMS = """
def packed_sum(packed, axes, keepdims):
    return topi.sum(topi.sum(packed, 4) if 1 in axes else packed, axes, keepdims)
"""
UNPACKING = """
def packed_sum(packed, axes, keepdims):
    n, blocks, height, width, block = packed.shape
    if 1 in axes:
        packed = topi.reshape(topi.transpose(packed, (0, 1, 4, 2, 3)), (n, blocks * block, height, width))
    return topi.sum(packed, list(axes), keepdims=keepdims)
"""
SIGN_BIT_FLIPPED = """
def unsigned_conv(bb, call):
    x, weight = call.args
    top, left, bottom, right = map(int, call.attrs.padding)
    padded = bb.emit(op.astype(op.nn.pad(x, [0, 0, 0, 0, top, bottom, left, right]), "uint8"))
    shift = op.full(padded.ty.shape, relax.const(128, "uint8"))
    shifted, offset = (
        op.nn.conv2d(data, weight, call.attrs.strides, out_dtype="int32")
        for data in (op.bitwise_xor(padded, shift), shift)
    )
    return shifted - offset
"""
BLOCKIZED_FIRST = """
def schedule_dense(sch, intrinsic, rows):
    i, j, k = sch.get_loops("dense")
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(v, [None, n]) for v, n in ((i, rows), (j, 16), (k, 4)))
    sch.reorder(i0, j0, k0, i1, j1, k1)
    block = sch.blockize(j1)
    sch.decompose_reduction(block, k0)
    sch.tensorize(block, intrinsic)
    sch.unroll(i1)
"""

ANSWERS = [
    right("pack_unpack", WITH_TOPI),
    # TVM compiles a `Select` of a load as a branch, so this reads nothing past the last channel.
    right("pack_unpack", ("te.if_then_else", "tvm.tirx.Select")),
    wrong(
        "pack_unpack", ("x[n, channel, h, w], 0.0)", "1.0, 0.0) * x[n, channel, h, w]"), code="out-of-bounds"
    ),
    wrong("pack_unpack", ("outer * block + inner", "inner * packed.shape[1] + outer"), code="block-order"),
    wrong("pack_unpack", ("(channels + block - 1) // block", "channels // block"), code="block-lost"),
    wrong("pack_unpack", ("(channels + block - 1) // block", "channels // block + 1"), code="block-count"),
    wrong("pack_unpack", ("x[n, channel, h, w]", "x[n, channel, w, h]"), code="wrong-place", says="swapped"),
    wrong("pack_unpack", ("packed[n, c //", "blocked[n, c //"), code="wrong-source"),
    wrong("pack_unpack", ("blocked, plain", "plain, blocked"), code="result-order"),
    wrong("packed_sum", UNPACKING, code="unpacked", says="without unpacking"),
    wrong("packed_sum", ("1 not in axes", "axes[-1] != 1"), code="block-axis-missed"),
    wrong("packed_sum", ("[*axes, 4]", "[1, 4]"), code="wrong-axes", says="[1, 2, 4]"),
    wrong("packed_sum", ("1 not in axes", "1 not in axes[:2]"), code="block-axis-missed", says="anywhere"),
    wrong("packed_sum", ("total, axis=[4]", "total"), code="keepdims", says="(2, 5, 6), not (2, 1, 5, 6)"),
    right("packed_sum", IN_TWO_SUMS),
    wrong("packed_sum", ("[*axes, 4]", "axes"), code="block-axis-missed"),
    wrong("packed_sum", ("topi.squeeze(total, axis=[4])", "total"), code="keepdims-twice"),
    wrong(
        "convert_layout",
        ("mod = relax.transform.ConvertLayout", "relax.transform.ConvertLayout"),
        code="not-blocked",
    ),
    wrong("convert_layout", (FOLD, "mod"), code="structure: Transforms of constants", score=1.5),
    # The sum over the channels keeps its axis.
    wrong(
        "convert_layout",
        ("mod = apply_rule(", "apply_rule("),
        (FOLD, "mod"),
        code="sum-keepdims",
    ),
    wrong(
        "convert_layout", ('"relax.nn.conv2d"', '"nn.conv2d"'), code="layout-key", says="`relax.nn.conv2d`"
    ),
    wrong("convert_layout", ("OIHW16i16o", "OIHW16o16i"), code="wrong-layout", says="OIHW16i16o"),
    wrong("convert_layout", ("if not call.attrs.keepdims", "if False"), code="sum-shape", says="gained"),
    wrong(
        "convert_layout",
        ('mod = apply_rule(mod, "relax.sum", sum_then_expand)', "pass"),
        ("FoldConstant()(mod)", 'FoldConstant()(apply_rule(mod, "relax.sum", sum_then_expand))'),
        ("call.attrs.axis", "[1]"),
        code="sum-rewritten-late",
    ),
    right("unsigned_conv", SIGN_BIT_FLIPPED),
    wrong("unsigned_conv", ("pad_value=128", "pad_value=0"), code="zero-border"),
    wrong("unsigned_conv", (" - op.expand_dims(totals * shift, axis=[1, 2])", ""), code="no-compensation"),
    wrong(
        "unsigned_conv",
        (
            'op.sum(op.astype(weight, "int32"), axis=[1, 2, 3])',
            'op.astype(op.sum(weight, [1, 2, 3]), "int32")',
        ),
        code="narrow-accumulator",
    ),
    wrong(
        "unsigned_conv",
        (
            'op.nn.conv2d(unsigned, weight, strides, out_dtype="int32")',
            'op.astype(op.nn.conv2d(unsigned, weight, strides, out_dtype="int16"), "int32")',
        ),
        code="narrow-accumulator",
    ),
    wrong("unsigned_conv", ("    shift =", "    return call\n    shift ="), code="illegal-types"),
    wrong(
        "unsigned_conv",
        (
            'op.sum(op.astype(weight, "int32"), axis=[1, 2, 3])',
            'op.astype(op.sum(op.astype(weight, "int16"), [1, 2, 3]), "int32")',
        ),
        code="narrow-accumulator",
        says="int16",
    ),
    wrong(
        "unsigned_conv",
        ("bottom, left, right]", "top, left, left]"),
        code="padding-order",
        says="(2, 0, 2, 0)",
    ),
    wrong("unsigned_conv", ('shift, "uint8")', 'shift, "int8")'), code="still-signed"),
    wrong(
        "unsigned_conv",
        ("totals * shift", "totals * (shift + shift)"),
        code="compensation-factor",
        says="256",
    ),
    wrong(
        "unsigned_conv",
        ("op.sum(op.astype(weight", "op.sum(op.astype(op.abs(weight)"),
        code="compensation-value",
    ),
    # The extra channels meet zero weights, so they may hold anything.
    right("aligned_conv", ("0, 0])\n    weight", "0, 0], pad_value=9)\n    weight")),
    wrong("aligned_conv", ("end=[filters]", "end=[16]"), code="padding-kept"),
    wrong("aligned_conv", ("-filters % 16", "0"), code="not-aligned"),
    wrong(
        "aligned_conv", ("-filters % 16", "16 - filters % 16"), code="structure: Padded filters", score=1.5
    ),
    # Each of the two sizes may need padding when the other does not.
    *(
        wrong(
            "aligned_conv", ("    x = op", f"    if {test} == 0: return call\n    x = op"), code="not-aligned"
        )
        for test in ("channels % 4", "filters % 16")
    ),
    wrong("aligned_conv", ("[0, 0, 0, -channels % 4,", "[0, 0, -channels % 4, 0,"), code="padding-side"),
    wrong("tensorize_dense", ("[None, rows]", "[None, 4]"), code="structure: Row tile", score=2),
    wrong("tensorize_dense", ("lane, byte)", "byte, lane)"), code="tensorize-loops", says="extents are [16]"),
    wrong("tensorize_dense", ("tensorize(lane", "tensorize(row"), code="tensorize-loops", says="[4, 16, 4]"),
    right("tensorize_dense", BLOCKIZED_FIRST),
    wrong("tensorize_dense", ("sch.tensorize(lane, intrinsic)", ""), code="structure: Dot product", score=1),
    wrong("tensorize_dense", ("four, row,", "row, four,"), code="structure: Row tile", score=2),
    right("int8_cnn", *OTHER_ROUNDING),
    wrong("int8_cnn", ("op.round(x / relax", "(x / relax"), code="truncated"),
    wrong("int8_cnn", ("np.abs(weight).max", "weight.max"), code="weight-scale", says="magnitude"),
    wrong("int8_cnn", ("np.round(weight / w_scale)", "(weight / w_scale)"), code="truncated", says="weights"),
    wrong("int8_cnn", ("-127, 127", "-128, 127"), code="clip-range"),
    wrong(
        "int8_cnn",
        ("x_scale * w_scale.swapaxes(0, 1)", "x_scale"),
        code="scale-missing",
        says="data's scale alone",
    ),
    wrong("int8_cnn", ('out_dtype="int32"', 'out_dtype="float32"'), code="accumulator-type"),
    wrong("int8_cnn", ("weight / w_scale", "np.divide(weight, w_scale, out=weight)"), code="input-changed"),
    wrong(
        "int8_cnn",
        ("operator(qx, qw,", 'operator(op.astype(qx, "int32"), op.astype(qw, "int32"),'),
        code="wide-operands",
    ),
    wrong("pack_unpack", ("block - 1", "block - 2"), code="block-lost"),
    wrong(
        "packed_sum",
        (
            "    if 1 not in axes:",
            "    turn = (0, 2, 1, 3, 4)\n"
            "    packed = topi.transpose(topi.transpose(packed, turn), turn)\n    if 1 not in axes:",
        ),
        code="unpacked",
    ),
    wrong(
        "int8_cnn", ('127), "int8")', '127), "int8" if weight.ndim == 4 else "uint8")'), code="operand-types"
    ),
    wrong("unsigned_conv", ("pad_value=128", "pad_value=-128"), code="constant-range"),
    wrong("unsigned_conv", ("pad_value=128", "pad_value=256"), code="constant-range"),
]
