"""Loads an answer's module, and finds what is wrong with it before anything is compiled."""

from dataclasses import replace

from course_utils.diagnose.externs import ANSWER_PREFIX, not_registered
from course_utils.diagnose.places import buffer_place
from course_utils.diagnose.text_rules import from_text
from course_utils.judge import hooks
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.report import Finding


def load(attempt: Attempt) -> None:
    """Raises `Wrong` unless the module is well formed and takes what its case will give it."""
    artefact, case = attempt.artefact, attempt.case
    if artefact.missing and "extern" in attempt.exercise.allows:
        own = set(attempt.tvm_functions())
        names = [
            name for name in artefact.registered if name not in own and not name.startswith(ANSWER_PREFIX)
        ]
        raise Wrong(not_registered(artefact.missing[0], names[:1000]))
    outline = attempt.load()
    if outline.ill_formed:
        message = f"The module is ill-formed: {outline.ill_formed.strip()[:300]}"
        raise Wrong(
            replace(
                from_text(outline.ill_formed) or Finding("ill-formed", message), detail=outline.ill_formed
            )
        )
    if not outline.graph and not outline.kernel:
        names_text = ", ".join(f"`{name}`" for name in (*outline.graphs, *outline.kernels)) or "none"
        raise Wrong(
            Finding("no-main", f"The module has no function named `main`. Its functions: {names_text}.")
        )
    hooks.require("before_run", attempt.exercise.before_run, attempt)
    if case.expected:
        _check_signature(attempt)


def _check_signature(attempt: Attempt) -> None:
    outline, case = attempt.outline, attempt.case
    name_of_entry = f"`{outline.entry}`" if outline.graph else "Your PrimFunc"
    if outline.graph:
        params = [(node.name, node.shape, node.dtype) for node in outline.graph.nodes if node.kind == "input"]
        count, wanted = len(case.inputs), "its inputs; weights go in as constants"
    else:
        params = [(buffer.name, buffer.shape, buffer.dtype) for buffer in attempt.kernel.params]
        count, wanted = len(case.inputs) + len(case.expected), "its inputs, then its output"
    if len(params) != count:
        raise Wrong(
            Finding(
                "wrong-signature",
                f"{name_of_entry} takes {len(params)} tensors. It should take {count}: {wanted}.",
            )
        )
    for (name, shape, _), wanted_array in zip(params[len(case.inputs) :], case.expected, strict=False):
        if any(isinstance(size, int) and size <= 0 for size in shape or ()):
            where = buffer_place(attempt.kernel, name, "", attempt.artefact.lines)
            raise Wrong(
                Finding(
                    "wrong-shape",
                    f"The output has shape {shape}; it should have {wanted_array.shape}.",
                    where,
                )
            )
    for tried in (case, *case.also):
        for (name, shape, dtype), array in zip(params, tried.inputs, strict=False):
            fits = shape is None or (
                len(shape) == array.ndim
                and all(isinstance(a, str) or a == b for a, b in zip(shape, array.shape, strict=True))
            )
            if not fits or dtype not in ("", array.dtype.name):
                message = (
                    f"{name_of_entry} declares `{name}` as {dtype} of shape {shape}, but for "
                    f"{tried.label} it is "
                    f"given {array.dtype} of shape {array.shape}."
                )
                code = (
                    "fixed-batch"
                    if shape and shape[1:] == array.shape[1:] and not fits
                    else "wrong-signature"
                )
                raise Wrong(
                    Finding(code, message, advice="Take sizes from the arguments instead of writing numbers.")
                )
