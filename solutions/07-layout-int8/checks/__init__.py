"""07-layout-int8: blocked layouts, legalising and tensorizing int8 arithmetic, and a quantised network."""

from .conversion import convert_layout
from .layouts import pack_unpack, packed_sum
from .quantise import int8_cnn
from .rules import aligned_conv, unsigned_conv
from .tensorize import tensorize_dense
