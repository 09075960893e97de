"""RMSNorm."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from course_utils.authoring import Case, Draw, Tensors, case, exercise

from ..helpers import EPS, torch_rms_norm


def _row_sum(terms: np.ndarray) -> np.ndarray:
    return terms.sum(1, keepdims=True)


def _row_mean(terms: np.ndarray) -> np.ndarray:
    return terms.mean(1, keepdims=True)


def normalised(
    x: ArrayLike,
    weight: ArrayLike,
    eps: float = EPS,
    start: Callable = lambda x: x,
    term: Callable = np.square,
    mean: Callable = _row_mean,
    guard: Callable = lambda m, eps, n, root: root(m + eps),
    root: Callable = np.sqrt,
    scale: Callable = np.multiply,
) -> np.ndarray:
    x = start(np.asarray(x))
    return scale(x / guard(mean(term(x)), eps, x.shape[1], root), np.asarray(weight))


@exercise(Tensors(), reference=torch_rms_norm, steps=normalised, at_once=3)
def rms_norm(draw: Draw) -> Iterator[Case]:
    yield case(draw.signed(3, 8) + 1, draw.signed(8), eps=EPS, label="3 tokens of width 8")
    small = draw.signed(7, 5) * np.float32(0.002)
    small[-1] = 0
    yield case(small, draw.signed(5), eps=EPS, label="values near 0.002 and a row of zeros")
    tokens, width = draw.sizes(2, least=3)
    yield case(draw.signed(tokens, width) / 50, draw.signed(width), eps=4e-4, label="eps = 0.0004")


slip = rms_norm.mistakes(
    "norm-mean",
    "Under the root goes the mean of the squares: their sum over one row, divided by the row's length.",
)
slip("The squares are summed, but the sum is not divided by the width.", mean=_row_sum)
slip("The sum of squares is divided by the number of tokens.", mean=lambda t: _row_sum(t) / len(t))
slip("The sum of squares is divided by the size of all of `x`.", mean=lambda t: _row_sum(t) / t.size)
slip("The sum of squares is divided by width - 1.", mean=lambda t: _row_sum(t) / (t.shape[1] - 1))
slip("The sum of squares is multiplied by the width.", mean=lambda t: _row_sum(t) * t.shape[1])
slip("The division by the width comes after the root, or twice.", mean=lambda t: _row_mean(t) / t.shape[1])
slip("The sum leaves out each row's last element.", mean=lambda t: _row_sum(t[:, :-1]) / t.shape[1])
slip("The sum runs only as far as `tokens`.", mean=lambda t: _row_sum(t[:, : len(t)]) / t.shape[1])

slip = rms_norm.mistakes(
    "norm-axis",
    "Each token is normalised by itself, so the reduction runs along its own row, over the width.",
)
slip("The mean runs down each column, over the tokens.", mean=lambda t: t.mean(0, keepdims=True))
slip("The sum runs down each column, over the tokens.", mean=lambda t: t.sum(0, keepdims=True) / t.shape[1])
slip("One mean is taken over all the tokens together.", mean=np.mean)
slip("Every token is divided by the first token's root mean square.", mean=lambda t: t[0].mean())

slip = rms_norm.mistakes(
    "norm-eps", "Add the argument `eps` once, to the mean of the squares, and then take the root."
)
slip("`eps` is missing from under the root.", guard=lambda m, eps, n, root: root(m))
slip("`eps` is added after the root, not under it.", guard=lambda m, eps, n, root: root(m) + eps)
slip("`eps` is added to the sum before that is divided.", guard=lambda m, eps, n, root: root(m + eps / n))
slip("`eps` is added once for each element of the row.", guard=lambda m, eps, n, root: root(m + eps * n))
slip("`eps` is squared.", guard=lambda m, eps, n, root: root(m + eps**2))
slip("`eps` is subtracted.", guard=lambda m, eps, n, root: root(m - eps))
slip("`eps` is used as a floor, and is not added.", guard=lambda m, eps, n, root: root(np.maximum(m, eps)))
slip("`eps` is used as a floor, and is not added.", guard=lambda m, eps, n, root: np.maximum(root(m), eps))
for fixed in (1e-5, 1e-6, 1e-8):
    slip(
        f"A fixed {fixed:g} stands in place of `eps`.",
        guard=lambda m, eps, n, root, fixed=fixed: root(m + fixed),
    )

slip = rms_norm.mistakes("norm-weight", "Last of all, multiply column j by `weight[j]`.")
slip("The result is never multiplied by `weight`.", scale=lambda y, w: y)
slip(
    "`weight` is indexed by the token, not by the column.",
    scale=lambda y, w: y * np.resize(w, len(y))[:, None],
)
slip("The result is divided by `weight`.", scale=lambda y, w: y / w)
slip("`weight` is added, as if it were a bias.", scale=lambda y, w: y + w)
slip("The result is multiplied by 1 + `weight`.", scale=lambda y, w: y * (1 + w))
slip("Every column is multiplied by `weight[0]`.", scale=lambda y, w: y * w[0])

slip = rms_norm.mistakes(
    "norm-root", "Divide by `te.sqrt` of the mean square, or multiply by `te.rsqrt` of it."
)
slip("The row is divided by its mean square: the square root is missing.", root=lambda m: m)
slip(
    "The row is multiplied by its root mean square, when it should be divided by it.", root=lambda m: m**-0.5
)

slip = rms_norm.mistakes("norm-square", "Square each element first, and add up those squares.")
slip("The elements are not squared before they are summed.", term=lambda x: x)
slip("The absolute values are summed, not the squares.", term=np.abs)
slip("The mean is squared, in place of each element.", term=lambda x: _row_mean(x) ** 2 + 0 * x)
slip("The sum is squared, in place of each element.", term=lambda x: _row_sum(x) ** 2 / x.shape[1] + 0 * x)
slip("The row's variance is used, not its mean square.", term=lambda x: (x - _row_mean(x)) ** 2)

slip = rms_norm.mistakes("norm-centred", "RMSNorm only rescales: it subtracts nothing.")
slip("Each row's mean is subtracted first, which makes this LayerNorm.", start=lambda x: x - _row_mean(x))

slip = rms_norm.mistakes("norm-weight", "The mean square is that of `x` alone.")
slip("`weight` is applied before the row is normalised.", lambda x, w, eps: normalised(x * w, 1, eps))
