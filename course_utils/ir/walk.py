"""Finds nodes anywhere inside a piece of TVM's IR."""

from typing import Any

import tvm_ffi


def find_all(root: Any, *kinds: type) -> list[Any]:
    """Every occurrence of a node of these kinds, children before their parents."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, found.append))
    return found
