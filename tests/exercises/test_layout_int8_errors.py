import numpy as np
import pytest

from course_utils.diagnose.call_rules import operator_error
from course_utils.diagnose.frames import Raised
from course_utils.exercises import find
from course_utils.judge.messages import Build
from tests.solutions import solution

COMPENSATION = "op.expand_dims(totals * shift, axis=[1, 2])"


@pytest.mark.parametrize(
    ("exercise", "old", "new", "code", "words"),
    [
        ("unsigned_conv", ', out_dtype="int32"', "", "no-out-dtype", "uint8 by int8"),
        ("unsigned_conv", 'op.astype(x, "int32")', "x", "mixed-dtypes", "`add` are int8 and int32"),
        ("unsigned_conv", COMPENSATION, "totals", "broadcast", "axis 3 of the first has size 7"),
        ("unsigned_conv", COMPENSATION, "op.reshape(totals, (-1, 1, 1))", "untyped-value", "no type yet"),
        ("unsigned_conv", "totals * shift", "totals * 128", "bare-number", "`128`"),
        ("unsigned_conv", '128, "int32"', '128, "int8"', "constant-range", "128 does not fit in int8"),
        ("unsigned_conv", "0, 0, 0, 0, top", "top", "pad-width", "number of widths"),
        (
            "aligned_conv",
            "x = op.nn.pad",
            "op.nn.pad",
            "conv-channels",
            "3 channels, but its weight expects 4",
        ),
        ("tensorize_dense", 'sch.decompose_reduction("dense", four)', "", "tensorize-init", "only adds"),
        ("tensorize_dense", "lane, byte)", "byte, lane)", "tensorize-loops", "description"),
    ],
)
def test_an_error_of_tvm_becomes_its_cause(exercise, old, new, code, words):
    spec = find(exercise)
    case = spec.drawn(np.random.default_rng(0))[0]
    with pytest.raises(Exception) as raised:  # noqa: B017  TVM raises several types.
        spec.form.produce(solution(exercise, (old, new)), Build(exercise, case.given, ()))
    finding = operator_error(Raised(raised.value.__cause__ or raised.value))
    assert (finding.code, words in finding.message) == (code, True), finding
