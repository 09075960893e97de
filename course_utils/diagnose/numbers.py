"""When two arrays count as equal, and what can be said when they are not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

#: Relative to an element's size plus the array's typical size. docs/judge.md gives the measured margins.
TOLERANCE = 1e-4


def differs(found: np.ndarray, wanted: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Which elements are out of tolerance. Integers must be exact."""
    if wanted.dtype.kind != "f":
        return found != wanted
    finite = wanted[np.isfinite(wanted)].astype(np.float64)
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.mean(finite**2)) if finite.size else 0.0
        return ~np.isclose(found, wanted, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def same(found: np.ndarray, wanted: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Whether two arrays are equal in memory order, whatever their shapes."""
    return found.size == wanted.size and not differs(found.ravel(), wanted.ravel(), tolerance).any()


def as_numbers(value: Any) -> np.ndarray:
    """Reads a value as an array of float64. The array is empty if the value is anything but numbers."""
    try:
        value = value.detach() if hasattr(value, "detach") else value
        return np.asarray(value).astype(np.float64, casting="same_kind")  # Unsafe casting would read text.
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def alike(found: Any, supposed: Any, tolerance: float = TOLERANCE) -> bool:
    """Whether two results agree in shape and values. They may be tuples, lists and dicts of results too.

    Integers must be exact. Up to half of `supposed` may be NaN or infinite, and anything will do there.
    """
    if isinstance(supposed, dict):
        is_keyed = isinstance(found, dict) and found.keys() == supposed.keys()
        return is_keyed and all(alike(found[key], part, tolerance) for key, part in supposed.items())
    if isinstance(supposed, tuple | list):
        is_several = isinstance(found, tuple | list) or np.ndim(found) > 0
        if not is_several or len(found) != len(supposed):
            return False
        return all(alike(*pair, tolerance) for pair in zip(found, supposed, strict=True))
    have, want = as_numbers(found), as_numbers(supposed)
    if not want.size:
        return type(found) is type(supposed) and np.array_equal(found, supposed)
    if have.shape != want.shape or (defined := np.isfinite(want)).mean() < 0.5:
        return False
    if "float" not in str(getattr(supposed, "dtype", type(supposed))):
        tolerance = 0
    # Both ways round, since one huge value in the second widens the tolerance for all the others.
    have, want = have[defined], want[defined]
    return not (differs(have, want, tolerance) | differs(want, have, tolerance)).any()


def same_values(found: np.ndarray, wanted: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Whether two arrays hold the same values in some order, as they do after a change of layout."""
    return found.size == wanted.size and same(
        np.sort(found, axis=None), np.sort(wanted, axis=None), tolerance
    )


def region(mask: np.ndarray, axes: Sequence[str] = ()) -> str:
    """Where the marked elements lie, such as "18 of 24 elements (images 1 to 3)"."""
    if mask.all():
        return f"all {mask.size:,} elements"
    parts = []
    for axis, size in enumerate(mask.shape):
        hit = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        # A few scattered elements miss some indices by chance alone, which says nothing.
        if 0 < len(hit) < size and (mask.sum() >= 3 * len(hit) or mask.mean() * size >= len(hit)):
            name = axes[axis] if len(axes) == mask.ndim else f"axis {axis} at"
            if len(hit) > 2 and hit[-1] - hit[0] == len(hit) - 1:
                parts.append(f"{name} {hit[0]} to {hit[-1]}")
            elif len(hit) <= 4:
                parts.append(f"{name} {', '.join(map(str, hit))}")
    return f"{mask.sum():,} of {mask.size:,} elements" + (f" ({'; '.join(parts)})" if parts else "")


def samples(found: np.ndarray, wanted: np.ndarray, wrong: np.ndarray) -> str:
    places = np.argwhere(wrong)
    chosen = dict.fromkeys(tuple(map(int, places[i])) for i in (0, len(places) // 2, -1))
    return "; ".join(f"{list(at)} is {found[at]:.6g}, not {wanted[at]:.6g}" for at in chosen)


def poison(shape: tuple[int, ...], dtype: str | np.dtype, second: bool = False) -> np.ndarray:
    """What an output holds before it is written. Running again with the `second` filling tells an element
    that is never written (it follows the filling) from one that is read first (it only depends on it)."""
    if np.dtype(dtype).kind == "f" and second:
        # TVM's `max` and `min` drop a NaN, but not values far out on both sides.
        filling = np.full(shape, 1000.5, dtype)
        filling.reshape(-1)[1::2] = -1000.5
        return filling
    if np.dtype(dtype).kind == "f":
        return np.full(shape, np.nan, dtype)
    return np.full(shape, 37 if second else 85).astype(dtype)


def is_poison(array: np.ndarray) -> np.ndarray:
    return np.isnan(array) if array.dtype.kind == "f" else array == poison((), array.dtype)


def unwritten(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compares an output under both fillings. Gives the elements that are never written, and those that are
    read before they are written."""
    never = is_poison(first) & (second == poison(second.shape, second.dtype, second=True))
    changed = ~((first == second) | (is_poison(first) & is_poison(second)))
    return never, changed & ~never
