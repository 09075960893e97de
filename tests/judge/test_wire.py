import io
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from course_utils.ir.read_module import outline
from course_utils.judge.messages import Called
from course_utils.lessons.schedule.helpers import conv2d
from course_utils.processes import wire

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(PLAIN)
def test_plain_data_arrives_unchanged(value):
    assert wire.copy(value) == value


def test_arrays_keep_shape_dtype_and_order():
    arrays = [np.arange(6, dtype=np.int8).reshape(2, 3).T, np.zeros((0, 2)), np.array(2.5, np.float32)]
    for sent, received in zip(arrays, wire.copy(arrays), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_long_text_arrives_unchanged_among_arrays():
    text = '"é\\\n\ud800' * 5000
    first, array, second = wire.copy([text, np.arange(3), text[1:]])
    assert (first, array.tolist(), second) == (text, [0, 1, 2], text[1:])


def test_an_outline_arrives_unchanged():
    sent = outline(conv2d())
    assert wire.copy(sent) == sent


@pytest.mark.parametrize("value", [object(), np.array([None]), {1, 2}, print])
def test_anything_else_is_not_sent(value):
    with pytest.raises(wire.BadMessage):
        wire.encode(value)


@pytest.mark.parametrize(
    "text",
    [
        b'["array", "object", [1], 0]',
        b'["array", "int8", [9], 0]',
        b'["list", ["array", "int8", [8], 0], ["array", "int8", [8], 0]]',
        b'["list", ["text", 0, 8], ["text", 0, 8]]',
        b'["list", ["text", 0, 8], ["text", 8, 0]]',
        b'["text", 0, 9]',
        b'["Finding", {"code": 1, "message": "x"}]',
        b'["os.system", {}]',
        b"[" * 100_000,
    ],
    ids=range(9),
)
def test_bad_messages_are_refused(text):
    with pytest.raises(wire.BadMessage):
        wire.decode(text, bytes(8))


def test_damaged_bytes_are_refused_or_read_and_nothing_else():
    stream = io.BytesIO()
    wire.send(stream, (Called((np.ones(3, np.float32), 2)), outline(conv2d())))
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        data = bytearray(stream.getvalue())
        data[rng.randrange(len(data))] = rng.choice(b'09-[]{}",:e\xff')
        try:
            wire.receive(io.BytesIO(data))
        except (wire.BadMessage, EOFError):
            refused += 1
    assert refused > 500


def test_two_messages_cannot_share_a_name():
    with pytest.raises(TypeError, match="has a Called"):
        wire.message(type("Called", (), {}))
