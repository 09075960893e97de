"""Joins the student's kernels into one Relax module, with a function for a token and one for a prompt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir, te, tirx

from course_utils.llm.checkpoint import Config
from course_utils.llm.packing import GROUP, PANEL, Matrix, rotary_tables

#: A prompt goes through the model so many tokens at a time.
CHUNK = 32


@dataclass(frozen=True)
class Parts:
    """The functions that a model is made of. A schedule that is None leaves its products unscheduled."""

    make_append: Callable[..., Any]
    make_attention: Callable[..., Any]
    quantise: Callable[..., Any]
    pack_nibbles: Callable[..., Any]
    unpack: Callable[..., Any]
    product: Callable[..., Any]
    schedule_decode: Callable[..., Any] | None
    schedule_prompt: Callable[..., Any] | None
    embed: Callable[..., Any]
    rms_norm: Callable[..., Any]
    rotate: Callable[..., Any]
    swiglu: Callable[..., Any]
    transformer: Callable[..., Any]


def _shape(x: Any) -> list[int]:
    return [int(size) for size in x.ty.shape]


def _require(method: str, x: Any, shape: list[int]) -> None:
    """A kernel is made for the shapes that it gets, so with others it would read past the end of a tensor."""
    if _shape(x) != shape:
        raise ValueError(
            f"`{method}` needs a tensor of shape {tuple(shape)} here, and got {tuple(_shape(x))}."
        )


def _kernel(compute: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    placeholders = [te.placeholder(_shape(x), str(x.ty.dtype), f"input{n}") for n, x in enumerate(inputs)]
    return te.create_prim_func([*placeholders, compute(*placeholders)])


def _input_steps(x: te.Tensor) -> te.Tensor:
    """Gives, for each group of a token's inputs, the step that takes the largest of them to 127."""
    k = te.reduce_axis((0, GROUP), "k")
    return te.compute((x.shape[1] // GROUP,), lambda g: te.max(te.abs(x[0, g * GROUP + k]) / 127, k))


def _input_codes(x: te.Tensor, steps: te.Tensor) -> te.Tensor:
    """Rounds the inputs. A group's sum with 4-bit codes is then at most 32 * 127 * 8, which int16 holds."""
    return te.compute(
        x.shape, lambda i, c: te.nearbyint(x[i, c] / tirx.max(steps[c // GROUP], 1e-30)).astype("int16")
    )


def _both_scales(scales: te.Tensor, steps: te.Tensor) -> te.Tensor:
    return te.compute(
        scales.shape, lambda p, g, j: scales[p, g, j].astype("float32") * steps[g], "both_scales"
    )


class Ops:
    """What `transformer` builds with. Each method emits a call of one kernel, and returns its result.

    All the layers have the same shapes, so each kernel is made once and called by all of them.
    """

    def __init__(self, bb: relax.BlockBuilder, parts: Parts, config: Config, lanes: int) -> None:
        self._bb, self._parts, self._config, self._lanes = bb, parts, config, lanes
        self._made: dict[str, Any] = {}

    def embed(self, tokens: Any, table: Matrix) -> Any:
        """Turns (rows,) tokens into (rows, width)."""
        _require("embed", table.packed, [self._config.vocabulary // PANEL, self._config.width, PANEL])
        return self._te("embed", self._parts.embed, tokens, *table)

    def norm(self, x: Any, weight: Any) -> Any:
        _require("norm", x, [_shape(x)[0], *_shape(weight)])
        return self._te("rms_norm", lambda x, w: self._parts.rms_norm(x, w, self._config.epsilon), x, weight)

    def linear(self, x: Any, matrix: Matrix) -> Any:
        """Turns (rows, inputs) into (rows, outputs)."""
        parts, rows = self._parts, _shape(x)[0]
        if _shape(x)[1:] != [width := _shape(matrix.scales)[1] * GROUP]:
            raise ValueError(
                f"This matrix takes rows of {width} inputs, and `linear` got {tuple(_shape(x))}."
            )
        inputs: tuple[Any, ...] = (x, *matrix)
        # Unpacking nibbles into floats takes longer than reading them. A vector holds twice as many int16.
        in_integers = rows == 1 and matrix.packed.ty.dtype == "int16"
        if in_integers:
            steps = self._te("input_steps", _input_steps, x)
            inputs = (self._te("input_codes", _input_codes, x, steps), *matrix, steps)

        def compute(x: te.Tensor, packed: te.Tensor, scales: te.Tensor, steps: Any = None) -> te.Tensor:
            codes = parts.unpack(packed, str(x.dtype))
            return parts.product(x, codes, _both_scales(scales, steps) if in_integers else scales)

        def make() -> Any:
            sch = s_tir.Schedule(_kernel(compute, inputs))
            if in_integers:
                sch.compute_inline("both_scales")
            if rows == 1 and parts.schedule_decode:
                parts.schedule_decode(sch)
            if rows > 1 and parts.schedule_prompt:
                parts.schedule_prompt(sch, self._lanes)
            return sch.mod["main"]

        return self._call("product", make, inputs)

    def split_heads(self, qkv: Any) -> list[Any]:
        """Gives queries as (rows, heads, head_size), and keys and values as (rows, kv_heads, head_size)."""
        heads, kv_heads, size = self._config.heads, self._config.kv_heads, self._config.head_size
        _require("split_heads", qkv, [_shape(qkv)[0], (heads + 2 * kv_heads) * size])

        def part(first: int, count: int) -> Any:
            def copy(x: te.Tensor) -> te.Tensor:
                return te.compute((x.shape[0], count, size), lambda i, h, c: x[i, (first + h) * size + c])

            return self._te(f"heads_from_{first}", copy, qkv)

        return [part(0, heads), part(heads, kv_heads), part(heads + kv_heads, kv_heads)]

    def rotate(self, x: Any, cos: Any, sin: Any, start: Any) -> Any:
        _require("rotate", x, [*_shape(x)[:2], 2 * _shape(cos)[-1]])
        return self._te("rotate", self._parts.rotate, x, cos, sin, start)

    def append(self, cache: Any, new: Any, start: Any) -> Any:
        """The result is the same memory as `cache`. What reads it is sure to run after the write."""
        rows, inputs = _shape(new)[0], (cache, new, start)
        name, _ = self._function("append", lambda: self._parts.make_append(rows, *_shape(cache)), inputs)
        return self._bb.emit(relax.call_tir_inplace(name, inputs, 0, cache.ty))

    def attend(self, q: Any, keys: Any, values: Any, start: Any) -> Any:
        """Gives (rows, width), with the heads side by side."""
        (rows, heads, size), inputs = _shape(q), (q, keys, values, start)
        mixed = self._call("attend", lambda: self._parts.make_attention(rows, heads, *_shape(keys)), inputs)
        return self._bb.emit(relax.op.reshape(mixed, (rows, heads * size)))

    def swiglu(self, gate_up: Any) -> Any:
        """Turns (rows, 2 * hidden), with the gate first, into (rows, hidden)."""
        _require("swiglu", gate_up, [_shape(gate_up)[0], 2 * self._config.hidden])
        return self._te("swiglu", self._parts.swiglu, gate_up)

    def add(self, x: Any, y: Any) -> Any:
        _require("add", y, _shape(x))
        return self._te("add", lambda x, y: te.compute(x.shape, lambda *i: x[i] + y[i]), x, y)

    def _te(self, name: str, compute: Callable[..., Any], *inputs: Any) -> Any:
        return self._call(name, lambda: _kernel(compute, inputs), inputs)

    def _call(self, name: str, make: Callable[[], Any], inputs: tuple[Any, ...]) -> Any:
        function, output = self._function(name, make, inputs)
        return self._bb.emit(relax.call_tir(function, inputs, output))

    def _function(self, name: str, make: Callable[[], Any], inputs: tuple[Any, ...]) -> Any:
        """Gives the kernel for inputs of these types, and the type of its last buffer."""
        key = repr((name, [(_shape(x), str(x.ty.dtype)) for x in inputs]))
        if key not in self._made:
            kernel = make().without_attr("global_symbol").with_attr("tirx.noalias", True)
            last = kernel.params[-1]
            output = relax.TensorType([int(size) for size in last.shape], str(last.dtype))
            self._made[key] = self._bb.add_func(kernel, name), output
        return self._made[key]


def blank_state(config: Config, capacity: int) -> dict[str, np.ndarray]:
    """Makes what a model holds besides its weights: each position's rotary angles, and the empty caches."""
    state = rotary_tables(config, capacity)
    for n in range(config.layers):
        for name in ("keys", "values"):
            state[f"{n}.{name}"] = np.zeros((config.kv_heads, capacity, config.head_size), "float32")
    return state


def assemble(parts: Parts, config: Config, state: Mapping[str, Any], lanes: int) -> tvm.IRModule:
    """Both functions take tokens, the first one's position, and a tuple of the tensors of `state`.

    `decode` takes one token and gives the next one's logits. `prefill` takes CHUNK, to fill the caches.
    """
    bb = relax.BlockBuilder()
    ops = Ops(bb, parts, config, lanes)
    types = [relax.TensorType(list(tensor.shape), str(tensor.dtype)) for tensor in state.values()]
    for function, rows in (("decode", 1), ("prefill", CHUNK)):
        tokens = relax.Var("tokens", relax.TensorType([rows], "int32"))
        start = relax.Var("start", relax.TensorType([1], "int32"))
        held = relax.Var("state", relax.TupleType(types))
        with bb.function(function, [tokens, start, held]):
            with bb.dataflow():
                named = {name: bb.emit(held[n], name.replace(".", "_")) for n, name in enumerate(state)}
                for name in [name.removesuffix(".packed") for name in state if name.endswith(".packed")]:
                    named[name] = Matrix(named.pop(f"{name}.packed"), named.pop(f"{name}.scales"))
                x = parts.transformer(ops, tokens, start, named, config.layers)
                result = bb.emit_output(ops.linear(x, named[config.head]) if rows == 1 else x)
            bb.emit_func_output(result)
    return bb.get()
