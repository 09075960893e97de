"""Finds the machine's WebGPU adapter. `wgpu` is an extra, so it is imported only here and when it is used."""

import importlib.util
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from course_utils import extras

FLOAT16 = "shader-f16"  #: The feature that a kernel needs to use that type.


@dataclass(frozen=True)
class Adapter:
    name: str
    backend: str  #: Such as Vulkan, Metal or D3D12.
    is_software: bool

    def __str__(self) -> str:
        return f"{self.name}, {'a software driver for' if self.is_software else 'through'} {self.backend}"


@cache
def _best() -> Any:
    extras.fetch("gpu")
    if importlib.util.find_spec("wgpu") is None:
        return None
    # Mesa would ask the desktop which GPU it prefers, and print errors where there is no desktop.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    import wgpu

    try:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        return None


def adapter() -> Adapter | None:
    """The adapter that `run` uses, if there is one."""
    if (best := _best()) is None:
        return None
    info = best.info
    return Adapter(info["device"], info["backend_type"], info["adapter_type"] == "CPU")


def no_adapter() -> str:
    """Why `adapter` gives none."""
    if importlib.util.find_spec("wgpu") is None:
        cause = "`wgpu`, from the extra `gpu`, is not installed"
    else:
        cause = "`wgpu` finds no adapter here (on Linux, Mesa's Vulkan drivers give one with no GPU)"
    return f"There is no real run, because {cause}. The simulator and the marks don't need one."


@cache
def open_device() -> Any:
    return _best().request_device_sync(required_features=[FLOAT16] * (FLOAT16 in _best().features))
