"""Kernels that nobody here wrote: TVM's own schedules give right numbers, and no finding."""

import numpy as np
import pytest

from course_utils import gpu
from tests.gpu.operators import TRIALS, scheduled


@pytest.mark.parametrize(("name", "shapes"), TRIALS, ids=str)
def test_an_ordinary_operator_is_right_and_has_no_finding(name, shapes):
    module, inputs, wanted = scheduled(name, shapes)
    run = gpu.simulate(module, *inputs)
    assert run.findings == (), run
    np.testing.assert_allclose(run.outputs[0], wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.whole_lessons
@pytest.mark.parametrize(("name", "shapes"), [trial for trial in TRIALS if trial[0] != "argmax"], ids=str)
def test_it_is_right_in_the_real_run_too(adapter, name, shapes):
    module, inputs, wanted = scheduled(name, shapes)
    np.testing.assert_allclose(gpu.run(module, *inputs).outputs[0], wanted, rtol=1e-4, atol=1e-4)
