"""TVM's operators on the values of all threads at once.

A value is a scalar that all threads share, or an array whose last axes are (lanes, blocks, threads), of
length 1 wherever the value doesn't vary. Any axes before those belong to loops that run as one batch.
Integers are held in 64 bits, and wrap around to their own type after each operation. Where C leaves a
result undefined, it is WGSL's.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from course_utils.ir.device_code import Apply, Expr, Load, Unsupported

Value = Any
LANES = -3


def _ramp(base: Value, stride: Value, lanes: int) -> Value:
    if np.ndim(base) and np.shape(base)[LANES] > 1:
        raise Unsupported("a vector of vectors")
    return base + stride * np.arange(lanes).reshape(-1, 1, 1)


def _broadcast(value: Value, lanes: int) -> Value:
    return _ramp(0, 0, lanes).astype(np.result_type(value)) + value


def _divide(a: Value, b: Value) -> Value:
    """Divides as C does, where integers round towards zero."""
    return np.divide(a, b) if np.result_type(a).kind == "f" else np.floor_divide(a - np.fmod(a, b), b)


def _cast(value: np.ndarray, dtype: str) -> Value:
    if value.dtype.kind == "f" and "int" in dtype:
        # A number out of range becomes the nearest that both types can hold.
        whole, real = np.iinfo(dtype), np.finfo(value.dtype)
        most = value.dtype.type(min(whole.max, float(real.max)))
        most = np.nextafter(most, most.dtype.type(0)) if int(most) > whole.max else most
        value = np.fmin(np.fmax(value, max(whole.min, float(real.min))), most)
    return value.astype(dtype)


_NUMPY = "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc fabs isnan fmod"
_NUMPY += " asin acos atan atan2 asinh acosh atanh pow hypot copysign"
_PYTHON = "Add Sub Mul LT LE GT GE EQ NE"
OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{name: getattr(operator, name.lower()) for name in _PYTHON.split()},
    "Div": _divide,
    "Mod": np.fmod,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Min": np.fmin,
    "Max": np.fmax,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert,
    "LShift": np.left_shift,
    "RShift": np.right_shift,
    "Select": np.where,
    "if_then_else": np.where,
    "Ramp": _ramp,
    "Broadcast": _broadcast,
    "likely": lambda condition: condition,
    "round": np.rint,
    "nearbyint": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "exp10": lambda x: np.power(10, x),
    "erf": lambda x: np.vectorize(math.erf, otypes=[np.result_type(x)])(x),
    "fma": lambda a, b, c: a * b + c,
    "popcount": lambda x: np.bitwise_count(x & 0xFFFFFFFF).astype(np.int64),
}
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_NO_ARITHMETIC = ("Cast", "Select", "if_then_else", "Broadcast")


def held(value: Value) -> Value:
    """A value as it is computed with."""
    return value.astype(np.int64) if value.dtype.kind in "iu" else value


def apply(node: Apply, args: list[Value]) -> Value:
    if node.op == "Cast":
        return held(_cast(np.asarray(args[0]), node.dtype))
    if node.op not in OPERATORS:
        raise Unsupported(f"`T.{node.op}`")
    if "int" not in node.dtype:
        return OPERATORS[node.op](*args)
    if node.op in _DIVISIONS:
        args = [args[0], args[1] + (args[1] == 0)]  # Dividing by 0 is dividing by 1.
    elif node.op in ("LShift", "RShift"):
        args = [args[0], args[1] % (64 if node.dtype == "int64" else 32)]
    return held(np.asarray(OPERATORS[node.op](*args)).astype(node.dtype))[()]


def is_flop(node: Apply) -> bool:
    return node.dtype.startswith("float") and node.op not in _NO_ARITHMETIC


def on_the_host(expr: Expr, variables: Mapping[str, Value]) -> Value:
    """The value of a size or an extent."""
    if isinstance(expr, Load):
        raise Unsupported(f"`{expr.memory.name}` outside the loops that are bound to threads")
    if isinstance(expr, Apply):
        return apply(expr, [on_the_host(arg, variables) for arg in expr.args])
    if isinstance(expr, str) and expr not in variables:
        raise Unsupported(f"`{expr}`, whose value the shapes of the inputs do not give")
    return variables[expr] if isinstance(expr, str) else expr
