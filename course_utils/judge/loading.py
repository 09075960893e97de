"""Loads an answer's module, and finds what is wrong with it before anything is compiled."""

from dataclasses import replace

from course_utils.diagnose.externs import ANSWER_PREFIX, not_registered
from course_utils.diagnose.text_rules import from_text
from course_utils.ir.outline import Outline
from course_utils.ir.places import buffer_place
from course_utils.judge import hooks
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.cases import Case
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
    functions = (*outline.graphs, *outline.kernels)
    for entry in [call.function for call in case.calls] or [outline.entry]:
        if entry not in functions:
            names_text = ", ".join(f"`{name}`" for name in functions) or "none"
            message = f"The module has no function named `{entry or 'main'}`. Its functions: {names_text}."
            raise Wrong(Finding("no-main", message))
    hooks.require("before_run", attempt.exercise.before_run, attempt)
    for call in case.calls:
        alone = replace(
            case, label=call.label, inputs=(*call.inputs, *case.state), expected=call.expected, also=()
        )
        _check_signature(replace(outline, entry=call.function), alone, artefact.lines)
    if case.expected and not case.calls:
        _check_signature(outline, case, artefact.lines)


def _check_signature(outline: Outline, case: Case, lines: dict[str, str]) -> None:
    name_of_entry = f"`{outline.entry}`" if outline.graph or case.calls else "Your PrimFunc"
    takes = "its inputs, then the state" if case.state else "its inputs"
    if outline.graph:
        params = [(node.name, node.shape, node.dtype) for node in outline.graph.nodes if node.kind == "input"]
        count, wanted = len(case.inputs), f"{takes}; weights go in as constants"
    else:
        kernel = outline.kernels[outline.entry]
        params = [(buffer.name, buffer.shape, buffer.dtype) for buffer in kernel.params]
        count = len(case.inputs) + len(case.expected)
        wanted = f"{takes}, then its output" if case.expected else takes
    if len(params) != count:
        message = f"{name_of_entry} takes {len(params)} tensors. It should take {count}: {wanted}."
        raise Wrong(Finding("wrong-signature", message))
    for (name, shape, _), wanted_array in zip(params[len(case.inputs) :], case.expected, strict=False):
        if any(isinstance(size, int) and size <= 0 for size in shape or ()):
            message = f"The output has shape {shape}; it should have {wanted_array.shape}."
            raise Wrong(Finding("wrong-shape", message, buffer_place(kernel, name, "", lines)))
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
                advice = "Take sizes from the arguments instead of writing numbers."
                sizes = shape or ()
                if fits or len(sizes) != array.ndim or set(sizes) == set(array.shape):
                    advice = "Declare the tensors in the order, shapes and types that the exercise gives."
                raise Wrong(Finding(code, message, advice=advice))
