"""GPU kernels on any machine: simulated, run through WebGPU, and shown as source. See docs/gpu.md."""

from course_utils.gpu.adapters import adapter
from course_utils.gpu.simulator import simulate
from course_utils.gpu.source import sources
from course_utils.gpu.webgpu import run
from course_utils.simulation import Device, Simulation

__all__ = ["Device", "Simulation", "adapter", "run", "simulate", "sources"]
