"""The programs that lesson 09 hands out compute what they say, at sizes that its checks never ask for."""

import numpy as np
import pytest
from tvm import s_tir

from course_utils import gpu
from course_utils.lessons.gpu import helpers
from tests.gpu import schedules as s


def blurred(x):
    return np.lib.stride_tricks.sliding_window_view(x, (3, 3)).mean((2, 3))


@pytest.mark.parametrize(("m", "n"), [(1, 1), (5, 3)])
def test_each_program_is_right_at_odd_sizes(m, n):
    for program, block, loops, shapes, reference in (
        (helpers.bias_relu(m, n), "y", 2, [(m, n), (n,)], lambda x, bias: np.maximum(x + bias, 0)),
        (helpers.transpose(m, n), "y", 2, [(n, m)], np.transpose),
        (helpers.blur(m, n), "y", 2, [(m + 2, n + 2)], blurred),
        (helpers.row_sums(m, n), "total", 1, [(m, n)], lambda x: x.sum(1)),
        (helpers.matmul(m, n, 7), "matmul", 2, [(m, 7), (7, n)], np.matmul),
    ):
        inputs = s.arrays(*shapes)
        run = gpu.simulate(s.spread(s_tir.Schedule(program), block, loops=loops), *inputs)
        np.testing.assert_allclose(run.outputs[0], reference(*inputs), atol=1e-5)
