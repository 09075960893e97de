import pytest
from tvm import relax, topi
from tvm.relax import op

from course_utils import intrinsics
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.solutions import solution
from tests.verdicts import assert_wrong


def with_topi(x, packed, block):
    n, blocks, h, w, _ = packed.shape
    padded = topi.nn.pad(x, [0] * 4, [0, blocks * block - x.shape[1], 0, 0])
    forth = topi.transpose(topi.reshape(padded, (n, blocks, block, h, w)), (0, 1, 3, 4, 2))
    back = topi.reshape(topi.transpose(packed, (0, 1, 4, 2, 3)), (n, blocks * block, h, w))
    return forth, topi.strided_slice(back, [0], [x.shape[1]], [1], [1])


def in_two_sums(packed, axes, keepdims):
    return topi.sum(topi.sum(packed, 4) if 1 in axes else packed, axes, keepdims)


def pad_first_and_flip_the_sign_bit(bb, call):
    x, weight = call.args
    top, left, bottom, right = map(int, call.attrs.padding)
    padded = bb.emit(op.astype(op.nn.pad(x, [0, 0, 0, 0, top, bottom, left, right]), "uint8"))
    shift = op.full(padded.ty.shape, relax.const(128, "uint8"))
    shifted, offset = (
        op.nn.conv2d(data, weight, call.attrs.strides, out_dtype="int32")
        for data in (op.bitwise_xor(padded, shift), shift)
    )
    return shifted - offset


def blockize_first(sch, intrinsic, rows):
    i, j, k = sch.get_loops("dense")
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(v, [None, n]) for v, n in ((i, rows), (j, 16), (k, 4)))
    sch.reorder(i0, j0, k0, i1, j1, k1)
    block = sch.blockize(j1)
    sch.decompose_reduction(block, k0)
    sch.tensorize(block, intrinsic)
    sch.unroll(i1)


OTHER_ROUNDING = (
    ('x / relax.const(x_scale, "float32")', 'x * relax.const(127 / limit, "float32")'),
    ("np.round(weight / w_scale)", "np.floor(weight.astype(float) / w_scale + 0.5)"),
)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("pack_unpack", with_topi),
        ("packed_sum", in_two_sums),
        ("unsigned_conv", pad_first_and_flip_the_sign_bit),
        ("tensorize_dense", blockize_first),
        (
            "aligned_conv",
            [
                (
                    "-channels % 4, 0, 0, 0, 0])\n    weight",
                    "-channels % 4, 0, 0, 0, 0], pad_value=9)\n    weight",
                )
            ],
        ),
        ("int8_cnn", OTHER_ROUNDING),
    ],
)
def test_another_style_is_right_on_secret_shapes_too(exercise, answer):
    spec = find(exercise)
    answer = answer if callable(answer) else solution(exercise, *answer)
    report = judge(spec, LocalAnswer(answer, spec.form), secret=7)
    assert report.passed, str(report)


FOLD = "relax.transform.FoldConstant()(mod)"
MISTAKES = [
    ("pack_unpack", "outer * block + inner", "inner * packed.shape[1] + outer", "block-order"),
    ("pack_unpack", "(channels + block - 1) // block", "channels // block", "block-lost"),
    ("packed_sum", "[*axes, 4]", "axes", "block-axis-missed"),
    ("packed_sum", "topi.squeeze(total, axis=[4])", "total", "keepdims-twice"),
    ("convert_layout", "mod = relax.transform.ConvertLayout", "relax.transform.ConvertLayout", "not-blocked"),
    ("unsigned_conv", "pad_value=128", "pad_value=0", "zero-border"),
    ("unsigned_conv", " - op.expand_dims(totals * shift, axis=[1, 2])", "", "no-compensation"),
    (
        "unsigned_conv",
        'op.sum(op.astype(weight, "int32"), axis=[1, 2, 3])',
        'op.astype(op.sum(weight, [1, 2, 3]), "int32")',
        "narrow-accumulator",
    ),
    (
        "unsigned_conv",
        'op.nn.conv2d(unsigned, weight, strides, out_dtype="int32")',
        'op.astype(op.nn.conv2d(unsigned, weight, strides, out_dtype="int16"), "int32")',
        "narrow-accumulator",
    ),
    ("unsigned_conv", "    shift =", "    return call\n    shift =", "illegal-types"),
    ("aligned_conv", "end=[filters]", "end=[16]", "padding-kept"),
    ("aligned_conv", "-filters % 16", "0", "not-aligned"),
    ("int8_cnn", "op.round(x / relax", "(x / relax", "truncated"),
    (
        "int8_cnn",
        "operator(qx, qw,",
        'operator(op.astype(qx, "int32"), op.astype(qw, "int32"),',
        "wide-operands",
    ),
]


@pytest.mark.parametrize(("exercise", "old", "new", "code"), MISTAKES)
def test_a_mistake_gets_its_cause(exercise, old, new, code):
    assert_wrong(exercise, solution(exercise, (old, new)), code)


@pytest.mark.parametrize(
    ("exercise", "old", "new", "name", "score"),
    [
        ("convert_layout", FOLD, "mod", "Transforms of constants", 1.5),
        ("aligned_conv", "-filters % 16", "16 - filters % 16", "Padded filters", 1.5),
        ("tensorize_dense", "sch.tensorize(lane, intrinsic)", "", "Dot product", 1),
        ("tensorize_dense", "four, row,", "row, four,", "Row tile", 2),
    ],
)
def test_right_numbers_with_a_flaw_earn_part_of_the_marks(exercise, old, new, name, score):
    report = assert_wrong(exercise, solution(exercise, (old, new)), f"structure: {name}", status="partial")
    assert report.score == score


def test_a_channel_sum_that_keeps_its_axis_is_explained():
    answer = solution("convert_layout", ("mod = apply_rule(", "apply_rule("), (FOLD, "mod"))
    assert_wrong("convert_layout", answer, "raised-ValueError", "keepdims=True", "expand_dims")


def test_naming_the_vnni_intrinsic_is_refused_without_running_it():
    name = intrinsics.dot_intrinsic(intrinsics.CASCADE_LAKE)
    answer = solution("tensorize_dense", ("lane, intrinsic", f"lane, {name!r}"))
    assert_wrong("tensorize_dense", answer, "fixed-intrinsic", name)
