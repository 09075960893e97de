"""06-dynamic-offload: symbolic and unknown shapes, a pass that makes them static, and a backend."""

from .regions import dense_patterns, offload
from .shapes import any_batch, bind_batch, join_window, lost_shapes
from .slices import dynamic_to_static
