"""An interrupted cell, as one sentence."""

from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames."""
        return [str(self)]


@contextmanager
def interruptible(sentence: str) -> Iterator[None]:
    """Shows this sentence for an interrupt, which still stops the cell, and "Run All" with it."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(sentence) from None
