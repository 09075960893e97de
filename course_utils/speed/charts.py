"""The lesson's two charts: the ladder that grows by a rung with each step, and the roofline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from course_utils.render.rooflines import roofline_view
from course_utils.render.speed import Rung, ladder_view
from course_utils.speed.cpu import use_threads
from course_utils.speed.measure import compare_threaded
from course_utils.speed.peers import missing, peers
from course_utils.timing import compare, compiled


class Ladder:
    """Versions of the network, each checked against PyTorch and timed in turns with the peers."""

    def __init__(self, weights: Mapping[str, np.ndarray], images: np.ndarray) -> None:
        self._weights, self._images = weights, images
        self._peers = {1: peers(weights, images)}
        self._wanted = self._peers[1]["PyTorch"]().numpy()
        self._steps: dict[Rung, float] = {}
        self._others: dict[Rung, float] = {}
        self._last: dict[Rung, Callable[[], object]] = {}
        if advice := missing("peers", "onnx", "onnxruntime"):
            print(f"The charts will lack ONNX Runtime. {advice}")

    def add(
        self, name: str, module: tvm.IRModule, *, threads: Sequence[int] = (1,), target: Any = None
    ) -> None:
        """Time `module` on each number of threads, and draw the chart. A known name is timed afresh."""
        call = compiled(module, self._images, target=target)
        try:
            for wanted in dict.fromkeys(threads):
                newest = (name, use_threads(wanted))
                if not np.allclose(call().numpy(), self._wanted, atol=1e-4):
                    raise ValueError(f"`{name}` does not give PyTorch's probabilities, so it was not timed.")
                self._time(newest, call)
        finally:
            use_threads(1)
        ladder_view(self._steps, self._others, len(self._images), newest).draw()

    def _time(self, rung: Rung, call: Callable[[], object]) -> None:
        """The step before takes turns too, so that a busy moment does not pass for a difference."""
        name, threads = rung
        if threads not in self._peers:
            self._peers[threads] = peers(self._weights, self._images, threads)
        before = {step: other for (step, count), other in self._last.items() if count == threads}
        contenders = {**before, name: call, **self._peers[threads]}
        times = compare(contenders, seconds=0.05, rounds=2) if threads == 1 else compare_threaded(contenders)
        self._steps[rung] = times[name]
        for other, seconds in times.items():
            best = self._others if other in self._peers[threads] else self._steps
            best[other, threads] = min(seconds, best.get((other, threads), seconds))
        self._last = {key: other for key, other in self._last.items() if key[1] != threads} | {rung: call}


def roofline(peak: float, bandwidth: float, kernels: Mapping[str, tuple[float, float]]) -> None:
    """Draw the roof, and under it each kernel's (operations a byte, operations a second)."""
    roofline_view(peak, bandwidth, kernels).draw()
