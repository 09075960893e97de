"""Lists the model's calls: which kernel works on which arrays, in which order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import tvm_ffi
from tvm import tirx

from course_utils.intrinsics import signed_dot
from course_utils.llm.checkpoint import Config

from . import small
from .attending import PAGE, dot_of_words, sizes_for
from .product import TILE, scheduled_product
from .program import Call
from .weights import Form

#: The sizes that vary from step to step: the rows, the product's tiles, and attention's tiles and lone rows.
VARYING = ("rows", "tiles", "tiled", "lone")
_ROUNDED = ("codes", "units", "excess")


@dataclass(frozen=True)
class Kernels:
    """The student's functions."""

    make_round: Callable[..., Any]
    schedule_product: Callable[..., Any]
    make_attention: Callable[..., Any]


def model_calls(
    config: Config, kernels: Kernels, forms: Mapping[str, Form], pages: int, is_one: bool, target: Any
) -> tuple[list[Call], list[Call]]:
    """Gives the calls up to the last layer's attention, and those after it, which only wanted rows need.

    They are for exactly one row, or else for any number. All the layers share their kernels.
    """
    rows, tiles, tiled, lone = (1 if is_one else tirx.Var(name, "int32") for name in VARYING)
    sizes, dot = sizes_for(config, pages, rows, lone, False, target), dot_of_words(target)
    short = _on_one_thread if is_one else lambda kernel: kernel

    @cache
    def rounding(groups: int, group: int, offset: int) -> Any:
        return short(kernels.make_round(rows, groups, group, offset))

    @cache
    def product(form: Form) -> Any:
        return scheduled_product(form, tiles, 1 if is_one else TILE, kernels.schedule_product, target)

    def linear(matrix: str, result: str) -> list[Call]:
        form = forms[matrix]
        return [
            (rounding(form.inputs // form.group, form.group, form.offset), ("floats", *_ROUNDED)),
            (product(form), (*_ROUNDED, f"{matrix}.weights", f"{matrix}.scales", result)),
        ]

    def normed(gains: str, matrix: str, result: str) -> list[Call]:
        return [(norm, ("stream", "branch", gains, "floats")), *linear(matrix, result)]

    norm, gate = short(small.add_and_norm(rows, config)), short(small.gate(rows, config))
    turn, write = short(small.turn(sizes, pages * PAGE)), short(small.write_pages(sizes))
    round_heads = rounding(sizes.heads + sizes.kv_heads, 4 * sizes.quads, signed_dot(target).offset)
    attentions = {"lone": kernels.make_attention(sizes, dot)}
    if not is_one:
        attentions["tiled"] = kernels.make_attention(sizes_for(config, pages, rows, tiled, True, target), dot)

    embed = short(small.embed(rows, forms["embedding"]))
    calls: list[Call] = [(embed, ("tokens", "embedding.weights", "embedding.scales", "stream", "branch"))]
    for n in range(config.layers):
        paged = ("positions", "tables", f"{n}.keys", f"{n}.key_units", f"{n}.values")
        calls += [
            *normed(f"{n}.attention_norm", f"{n}.qkv", "wide"),
            (turn, ("wide", "positions", "cos", "sin", "turned")),
            (round_heads, ("turned", *_ROUNDED)),
            (write, ("codes", "units", "wide", *paged)),
            *((kernel, (firsts, *_ROUNDED, *paged, "floats")) for firsts, kernel in attentions.items()),
        ]
        middle = len(calls)
        calls += [
            *linear(f"{n}.output", "branch"),
            *normed(f"{n}.mlp_norm", f"{n}.gate_up", "wide"),
            (gate, ("wide", "floats")),
            *linear(f"{n}.down", "branch"),
        ]
    return calls[:middle], calls[middle:] + normed("norm", config.head, "logits")


def _on_one_thread(kernel: Any) -> Any:
    """For one row of a small kernel, waking the other threads would take longer than the work."""

    def serial(loop: tirx.For) -> tirx.For:
        kind = tirx.ForKind.SERIAL if loop.kind == tirx.ForKind.PARALLEL else loop.kind
        return tirx.For(loop.loop_var, loop.min, loop.extent, kind, loop.body, step=loop.step)

    return tvm_ffi.structural_map(kernel, (tirx.For, serial))
