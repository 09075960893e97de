"""14-serving: integer kernels over a paged cache, sampling, speculation, and continuous batching."""

from .attention import paged_attention
from .batching import batching_server
from .pool import page_pool
from .products import integer_schedule
from .rounding import round_rows
from .sampling import nucleus
from .speculation import guess_ahead, verify_guess

__all__ = [
    "batching_server",
    "guess_ahead",
    "integer_schedule",
    "nucleus",
    "page_pool",
    "paged_attention",
    "round_rows",
    "verify_guess",
]
