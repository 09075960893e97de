"""An exception, as a finding of a few lines with the full text folded below."""

from contextlib import suppress
from dataclasses import replace

from course_utils.diagnose.call_rules import (
    bad_argument,
    dense_operands,
    expression_as_array,
    kernel_arguments,
    operator_error,
    pool_arguments,
    prim_func_in_emit_te,
    script_error,
    tvm_tensor_in_torch,
)
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.names import missing_name, old_name
from course_utils.diagnose.pass_rules import gradient_error, pass_error
from course_utils.diagnose.plain import cut, tidied
from course_utils.diagnose.schedule_rules import gpu_error, schedule_error
from course_utils.diagnose.script_rules import script_mistake
from course_utils.diagnose.slips import Slip, original
from course_utils.diagnose.text_rules import known_text
from course_utils.diagnose.value_rules import value_error, wrong_kind
from course_utils.report import Finding

_RULES = (
    old_name,
    operator_error,
    gpu_error,
    schedule_error,
    dense_operands,
    pool_arguments,
    prim_func_in_emit_te,
    kernel_arguments,
    expression_as_array,
    tvm_tensor_in_torch,
    script_mistake,
    gradient_error,
    pass_error,
    known_text,
    value_error,
    missing_name,
    script_error,
    wrong_kind,
    bad_argument,
)


def recognise(raised: Raised) -> Finding | None:
    if isinstance(raised.error, Slip):
        return raised.error.finding
    for rule in _RULES:
        # Rules look at half-built objects. One that trips over them simply does not fit.
        with suppress(Exception):
            if finding := rule(raised):
                return finding
    return None


def explain(error: BaseException) -> Finding:
    raised = Raised(original(error))
    finding = recognise(raised) or _observed(raised)
    with suppress(Exception):
        position = script_error(raised)
        finding = replace(finding, where=position.where) if position else finding
    return replace(finding, where=finding.where or raised.where, detail=raised.full_text)


def _observed(raised: Raised) -> Finding:
    name = type(raised.error).__name__
    if isinstance(raised.error, SystemExit):
        return Finding("exit", "The code asked Python to exit.")
    if isinstance(raised.error, MemoryError):
        return Finding("out-of-memory", "The code ran out of memory.")
    if not raised.in_tvm:
        text = cut(" ".join(raised.text.strip().splitlines()[:2]), 300)
        return Finding(f"raised-{name}", f"{name}: {text}" if text else f"{name}, with no message.")
    text, called = tidied(raised.text), raised.entry[0]
    if called in ("emit", "emit_output", "normalize"):  # These only check what they are given.
        called = ""
    # What is left of a bare `Check failed` is C++, which helps nobody.
    reason = f": {text}" if text and not text.startswith("Check failed") else ", and gave no reason."
    return Finding(
        f"raised-{name}", f"TVM refused {f'this call of `{called}`' if called else 'this'}{reason}"
    )
