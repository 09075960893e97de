import os

import pytest

from course_utils import gpu
from course_utils.gpu import webgpu


@pytest.fixture
def adapter():
    if (found := gpu.adapter()) is None:
        (pytest.fail if os.environ.get("LOOPCRAFT_REQUIRE_TOOLS") else pytest.skip)(webgpu.no_adapter())
    return found
