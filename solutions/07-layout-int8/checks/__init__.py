"""07-layout-int8: blocked layouts, legalising and tensorizing int8 arithmetic, and a quantised network."""

from .convs import aligned_conv, unsigned_conv
from .layouts import convert_layout, pack_unpack, packed_sum
from .quantise import int8_cnn
from .tensorize import tensorize_dense

__all__ = [
    "aligned_conv",
    "convert_layout",
    "int8_cnn",
    "pack_unpack",
    "packed_sum",
    "tensorize_dense",
    "unsigned_conv",
]
