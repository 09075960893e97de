"""14-serving: sampling, speculation, a pool of pages, and a server that batches its users' requests."""

from .batching import batching_server
from .pool import page_pool
from .sampling import nucleus
from .speculation import guess_ahead, verify_guess

__all__ = ["batching_server", "guess_ahead", "nucleus", "page_pool", "verify_guess"]
