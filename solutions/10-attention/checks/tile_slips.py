"""The mistakes that can be made only when attention goes tile by tile."""

from collections.abc import Callable

import numpy as np

from course_utils.authoring import MistakeTable

from .attending import LOWEST, attended

_RESCALE = "When the peak rises, multiply the running sum and the running mix by exp(old peak - new peak)."
_IN_TILE = "Key j of a tile is row start + j of `K` and of `V`, and that is its position in the mask too."


def _streamed(scores: np.ndarray, step: int, update: Callable) -> np.ndarray:
    """Gives the weights. `update` turns the right factor into one for the sum and one for the mix."""
    peak, norm, weights = np.full_like(scores[..., :1], -np.inf), 0, np.zeros_like(scores)
    for start in range(0, scores.shape[2], step):
        tile = scores[..., start : start + step]
        raised = np.maximum(peak, tile.max(2, keepdims=True))
        factors = update(np.exp(peak - raised)) if start else (1, 1)
        # A tile that is wholly hidden is taken to be skipped.
        of_norm, of_mix = (np.where(tile.max(2, keepdims=True) > LOWEST, f, 1) for f in factors)
        weights *= of_mix
        weights[..., start : start + step] = np.exp(tile - raised)
        peak, norm = raised, norm * of_norm + np.exp(tile - raised).sum(2, keepdims=True)
    return weights / norm


def tile_mistakes(tile: int, step: int) -> MistakeTable:
    """`tile` is the case's size of a tile, and `step` is how many keys the answer takes at a time."""

    def streamed(update: Callable) -> Callable:
        return lambda scores, softmax: _streamed(scores, step, update)

    def first_tile(x: np.ndarray) -> np.ndarray:
        return x[:, np.arange(x.shape[1]) % tile]

    def summed_in_tile(x: np.ndarray) -> np.ndarray:
        return np.concatenate([part.cumsum(1) for part in np.split(x, range(tile, x.shape[1], tile), 1)], 1)

    table = MistakeTable(attended)
    slip = table.mistakes("not-rescaled", _RESCALE)
    slip(
        "The running mix of values is not rescaled when the peak rises, although the running sum is.",
        sweep=streamed(lambda f: (f, 1)),
    )
    slip(
        "The running sum is not rescaled when the peak rises, although the running mix of values is.",
        sweep=streamed(lambda f: (1, f)),
    )
    slip(
        "Neither the running sum nor the running mix is rescaled. If you have a factor, it is "
        "always 1: is the old peak overwritten before it is used?",
        sweep=streamed(lambda f: (1, 1)),
    )

    slip = table.mistakes("wrong-rescaling", _RESCALE)
    slip(
        "The rescaling goes the wrong way: what came before grows when the peak rises.",
        sweep=streamed(lambda f: (1 / f, 1 / f)),
    )
    slip(
        "The running mix is rescaled the wrong way: it grows when the peak rises.",
        sweep=streamed(lambda f: (f, 1 / f)),
    )
    slip(
        "The factor is the difference of the peaks, with no `exp`.",
        sweep=streamed(lambda f: (np.log(f), np.log(f))),
    )

    # A peak that stays at the lowest float makes every factor 0, which gives the very same numbers.
    slip = table.mistakes(
        "state-reset",
        "See that each tile saves its new peak as the old one, and that all three are started before "
        "the loop over the tiles.",
    )
    slip(
        "Only the last tile counts. Either the new peak is not kept for the next tile, so that the "
        "factor is always 0, or the running sum and mix start again in every tile.",
        sweep=streamed(lambda f: (0, 0)),
    )

    slip = table.mistakes(
        "state-reset", "Start the running sum and mix once for each query, before the loop over its tiles."
    )
    slip("The running mix starts again in every tile.", sweep=streamed(lambda f: (f, 0)))
    slip("The running sum starts again in every tile.", sweep=streamed(lambda f: (0, f)))

    slip = table.mistakes("last-tile", "Round the number of tiles up, and stop the last one at `total`.")
    slip("The keys of the last, shorter tile are left out.", reach=lambda total: total - total % step)

    slip = table.mistakes("wrong-scores", "Start the dot product at 0 for each key.")
    slip(
        "Each score has the tile's earlier scores added to it.",
        operands=lambda q, k, v: (q, summed_in_tile(k), v),
    )

    slip = table.mistakes("index-in-tile", _IN_TILE)
    slip(
        "`V` is read with the index within the tile, so every tile mixes the first tile's values.",
        operands=lambda q, k, v: (q, k, first_tile(v)),
    )
    slip(
        "`K` is read with the index within the tile, so every tile scores the first tile's keys.",
        operands=lambda q, k, v: (q, first_tile(k), v),
    )
    slip(
        "`K` and `V` are read with the index within the tile, so every tile is the first one.",
        operands=lambda q, k, v: (q, first_tile(k), first_tile(v)),
    )
    slip(
        "No later tile is masked: there is no causal mask, or it tests a key's index within its tile.",
        mask=lambda i, j, cached: j % tile <= i + cached,
    )

    slip = table.mistakes(
        "last-tile",
        "A query's last tile is the one that holds its own key. Take that tile too, as far as that key.",
    )
    slip(
        "A query's last tile is not cut short or masked, so it sees the later keys in that tile.",
        mask=lambda i, j, cached: j // tile <= (i + cached) // tile,
    )
    slip(
        "Only whole tiles count: a query's last tile is left out when it sees just a part of it.",
        mask=lambda i, j, cached: j // tile < (i + cached + 1) // tile,
    )
    slip(
        "A query's last tile is always left out.", mask=lambda i, j, cached: j // tile < (i + cached) // tile
    )
    return table
