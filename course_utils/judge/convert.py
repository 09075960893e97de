"""A registered function's arguments, between TVM's types and plain data."""

from typing import Any

import numpy as np
import tvm_ffi

from course_utils import device


def to_plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Tensor):
        return np.array(np.from_dlpack(value))
    if isinstance(value, tvm_ffi.Shape):
        return tuple(map(int, value))
    return value


def to_tvm(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return device.tensor(value)
    return tvm_ffi.Shape(value) if isinstance(value, tuple) else value
