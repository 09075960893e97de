"""The exercises of 11-language-model. No check loads a trained model."""

from .attention import cached_attention
from .cache import cache_append
from .decoding import generate_tokens, token_roofline
from .products import grouped_product, unpack_codes
from .quantising import pack_nibbles, quantise_groups
from .rotation import rotate_at
from .schedules import decode_schedule, prompt_schedule
from .wiring import whole_model
