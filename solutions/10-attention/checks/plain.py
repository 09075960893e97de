"""Causal attention with grouped heads, as a tensor expression."""

from collections.abc import Iterator

from tvm import te, tirx

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Draw,
    Finding,
    Tensors,
    exercise,
    note,
)

from .attending import GROUP, HIDE
from .cases import SIZES, any_sizes, attention_case, large_case
from .causes import causes

_WHERE_IGNORED = (
    "A reduction has a `where=`. TVM accepts that and then ignores it, so no key is hidden there."
)
_UPSIDE_DOWN = "An index is divided by 0. Is the size of a group upside down, as `kv_heads // heads`?"


class Attending(Tensors):
    """This form also notes a reduction with `where=`, which TVM accepts and then drops from the PrimFunc."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        def noting(*inputs: te.Tensor) -> object:
            result = answer(*inputs)
            if isinstance(result, te.Tensor) and _has_where(result):
                note(Finding("where-ignored", _WHERE_IGNORED, advice=HIDE))
            return result

        return super().produce(noting, request)


def _has_where(tensor: te.Tensor) -> bool:
    if not isinstance(tensor.op, te.ComputeOp):
        return False
    body = tensor.op.body[0]
    is_conditional = isinstance(body, te.Reduce) and not isinstance(body.condition, tirx.IntImm)
    return is_conditional or any(map(_has_where, tensor.op.input_tensors))


def _causes(attempt: Attempt) -> Iterator[Finding]:
    yield from attempt.noted(Finding)
    yield from causes(attempt)


@exercise(
    Attending(("q", "k", "v")),
    secret_cases=lambda draw: [attention_case(draw, any_sizes(draw))],
    errors=[("wrong-heads", "Divide by zero", _UPSIDE_DOWN, GROUP)],
    explain=_causes,
)
def attention(draw: Draw) -> Iterator[Case]:
    yield attention_case(draw, SIZES)
    yield attention_case(
        draw, (3, 3, 7, 7, 5), "a prompt of 7 tokens with none cached, a key head for each head, and d = 5"
    )
    yield attention_case(draw, (4, 1, 1, 70, 6), "one new token of 70, with 4 heads on one key head")
    yield attention_case(draw, (6, 2, 9, 11, 3))
    yield large_case(draw)
