"""09-gpu: schedules and kernels for a GPU, which are run and counted in the simulator."""

from .products import gpu_cnn, gpu_matmul
from .sums import gpu_race, gpu_reduce
from .tiles import gpu_banks, gpu_bind, gpu_blur, gpu_transpose
