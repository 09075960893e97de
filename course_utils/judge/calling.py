"""What is seen while an answer is called: its errors' causes, the lesson's notes, and changed arguments."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import wraps
from types import UnionType
from typing import Any
from unittest import mock

import numpy as np
import torch
import tvm
import tvm_ffi
from torch import fx, nn
from tvm import relax

from course_utils.diagnose import slips
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.ir.places import block_place
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.exercise import ErrorRule, Exercise
from course_utils.judge.forms import WrongResult
from course_utils.report import Finding

_notes: list[dict[str, list[Any]]] = []  #: One for each call of an answer that is under way.


@contextmanager
def explained(*rules: ErrorRule) -> Iterator[None]:
    """Gives an error that is raised within the block the cause that the first fitting rule names."""
    try:
        yield
    except Wrong:
        raise
    except Exception as error:
        for rule in rules:
            if finding := rule(error) if callable(rule) else first_match([rule], Raised(error).text):
                raise Wrong(finding) from slips.original(error)
        raise


@contextmanager
def passes_made(name: str) -> Iterator[list[tuple[Any, ...]]]:
    """Gives a list that gains the options of each Relax pass of this name, as TVM's C++ receives them."""
    api, made = relax.transform.transform._ffi_api, list[tuple[Any, ...]]()
    make = getattr(api, name)

    def noted(*options: Any) -> Any:
        result = make(*options)
        made.append(options)
        return result

    with mock.patch.object(api, name, noted):
        yield made


def note(value: Any) -> None:
    """Sends a dataclass of plain data along with the artefact. A hook reads it with `attempt.noted`."""
    _notes[-1].setdefault(type(value).__name__, []).append(asdict(value))


@contextmanager
def collecting_notes() -> Iterator[dict[str, list[Any]]]:
    _notes.append({})
    try:
        yield _notes[-1]
    finally:
        _notes.pop()


_NEW_ARRAY = "Write `a = a + b`, which makes a new array. `a += b` and `a[...] = b` write into the old one."
#: The kinds of argument that are watched, each with its advice. The first that fits counts. A schedule, a
#: builder and one of TVM's tensors are handed over to be written into.
_KINDS: dict[type, str] = {
    tvm.IRModule: "Make the changes in a copy: `{}.clone()`.",
    fx.GraphModule: "Make the changes in a copy: `copy.deepcopy({})`.",
    nn.Module: "Make the changes in a copy: `copy.deepcopy({})`.",
    np.ndarray: _NEW_ARRAY,
    torch.Tensor: _NEW_ARRAY,
    dict: "Keep what you make under names of your own. A copy of `{}` still shares the arrays in it.",
    list: "Make the changes in a copy: `list({})`.",
    set: "Make the changes in a copy: `set({})`.",
    tuple: "Keep what you make under names of your own.",
}


@contextmanager
def watching(answer: Any, exercise: Exercise) -> Iterator[tuple[Any, dict[str, Finding]]]:
    """Gives the function to call in the answer's place, and a finding for each kind of argument that it
    has changed, under the name of that class. That function also applies `returns` and `changes_first`."""
    changed: dict[str, Finding] = {}
    is_on = True  # A form may register the function, whose later calls are judged as an extern's.

    @wraps(answer)
    def watched(*args: Any, **kwargs: Any) -> Any:
        given = dict[Any, Any](enumerate(args), **kwargs) if is_on else {}
        before = {key: dict(_contents(value)) for key, value in given.items()}
        result = answer(*args, **kwargs)
        # A function that returns nothing can do its work in no other way.
        for key, value in given.items() if result is not None or exercise.changes_first else ():
            kind = next((kind for kind in _KINDS if isinstance(value, kind)), None)
            if kind and (after := dict(_contents(value))) != before[key]:
                part = next(path for path in after | before[key] if after.get(path) != before[key].get(path))
                name = _name(answer, key)
                message = f"Your function changed its argument `{name}{part}`, which the caller still needs."
                changed[kind.__name__] = Finding("input-changed", message, advice=_KINDS[kind].format(name))
        if is_on and exercise.returns:
            test, wanted = exercise.returns
            if not (isinstance(result, test) if isinstance(test, type | UnionType) else test(result)):
                raise WrongResult(result, wanted)
        if is_on and exercise.changes_first and (forbidden := _forbidden(changed, exercise.may_change)):
            raise Wrong(*forbidden)
        return result

    with suppress(TypeError, ValueError):  # TE reads a rule's parameters, and does not look behind a wrapper.
        watched.__signature__ = inspect.signature(answer)  # type: ignore[attr-defined]
    try:
        yield answer if inspect.isclass(answer) else watched, changed
    finally:
        is_on = False


def changes(attempt: Attempt) -> Iterator[Finding]:
    """Yields each change to an argument that the exercise does not allow. This runs in the judge."""
    artefact, case, allowed = attempt.artefact, attempt.case, attempt.exercise.may_change
    if artefact.trace or object in allowed:  # Of a schedule only the steps count, whatever it returns.
        return
    yield from _forbidden(artefact.changed, allowed)
    is_run_once = artefact.module and case.expected and not case.calls
    if is_run_once and np.ndarray not in allowed and (kernel := attempt.outline.kernel):
        inputs = {buffer.name for buffer in kernel.params[: len(case.inputs)]}
        for block in (placed.block for placed in kernel.blocks()):
            for name in inputs.intersection(access.buffer for access in block.writes):
                message = f"The kernel writes into `{name}`, which is an input that the caller still needs."
                advice = "Write only into the output, or into a buffer of the function's own."
                yield Finding(
                    "input-changed", message, block_place(kernel, block, "", artefact.lines), advice
                )


def _forbidden(changed: dict[str, Finding], allowed: tuple[type, ...]) -> list[Finding]:
    names = {kind.__name__ for kind in allowed}
    return [finding for name, finding in changed.items() if names.isdisjoint((name, "object"))]


def _name(answer: Any, key: int | str) -> str:
    with suppress(TypeError, ValueError, IndexError):
        return key if isinstance(key, str) else list(inspect.signature(answer).parameters)[key]
    return f"args[{key}]"


def _contents(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each part of a value, under what Python would write after the value's name to reach it."""
    if isinstance(value, tvm.IRModule):
        yield path, tvm_ffi.structural_hash(value)
    elif isinstance(value, nn.Module):
        for name, tensor in value.state_dict().items():
            yield from _contents(tensor, f"{path}.{name}")
        yield path, (repr(value), str(value.graph) if isinstance(value, fx.GraphModule) else "")
    elif isinstance(value, torch.Tensor):
        flat = value.detach().to_dense().flatten().contiguous()
        yield path, (value.shape, value.dtype, flat.view(torch.uint8).numpy().tobytes())
    elif isinstance(value, np.ndarray):
        yield path, (value.shape, value.dtype, value.tobytes())
    elif isinstance(value, dict):
        for key, item in dict.items(value):
            yield from _contents(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        yield path, len(value)
        for number, item in enumerate(value):
            yield from _contents(item, f"{path}[{number}]")
    elif isinstance(value, set):
        yield path, frozenset(value)
    else:
        yield path, repr(value) if isinstance(value, int | float | str) else id(value)
