"""10-attention: the layers of a language model, attention in tiles, and one decoder block."""

from .block import decoder_block
from .norm import rms_norm
from .online import online_softmax
from .positions import rotary
from .tiles import attention, tiled_attention
