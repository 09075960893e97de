"""Where compiled modules run. Every tensor, virtual machine and default target follows `DEVICE`."""

from typing import Any

import numpy as np
import tvm
from tvm import relax

DEVICE = tvm.cpu()
#: Checks run on small inputs, where LLVM's optimiser would take far longer than it saves.
QUICK_TARGET = {"kind": "llvm", "opt-level": 0}


def host_target() -> tvm.target.Target:
    """The target for this CPU with all its vector instructions. Plain `"llvm"` assumes the oldest CPU."""
    return tvm.target.Target.from_device(DEVICE)


def tensor(array: np.ndarray) -> tvm.runtime.Tensor:
    """A copy of `array` on the device."""
    return tvm.runtime.tensor(np.asarray(array, order="C"), DEVICE)


def machine(executable: Any) -> relax.VirtualMachine:
    """Loads what `tvm.compile` made of a Relax module."""
    return relax.VirtualMachine(executable, DEVICE)
