"""What a lesson's questions.py is written with: kinds of quiz question, whose keys are computed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Any

import numpy as np
import torch
from tvm import s_tir, tirx

from course_utils.diagnose.mistakes import MistakeTable
from course_utils.diagnose.numbers import as_numbers
from course_utils.diagnose.reference import Layer, as_torch
from course_utils.ir.read_module import outline
from course_utils.judge.cases import Draw
from course_utils.judge.exercise import Exercise
from course_utils.render.nest import loops_view

#: The characters of code that fit across a printed page.
WIDTH = 96
#: For each mistake's sentence, the keyword arguments with which a function makes that mistake.
Slips = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Question:
    """All of its texts are Markdown."""

    text: str
    answer: str
    #: The choices that were proved wrong, each with its cause. A question with None is answered in writing.
    wrong: Mapping[str, str] | None


@dataclass(frozen=True)
class Kind:
    make: Callable[[Draw], Question | None] | None
    choices: int
    needs: str

    def __call__(self, make: Callable[[Draw], Question | None]) -> "Kind":
        return replace(self, make=make)


def question(
    make: Callable[[Draw], Question | None] | None = None, /, *, choices: int = 4, needs: str = ""
) -> Kind:
    """Decorates a function that draws one question. If it gives None, or too few choices, it is called again.

    The kind is left out of a course that omits the exercise `needs`.
    """
    if not 2 <= choices <= 6:
        raise ValueError(f"a question has 2 to 6 choices, not {choices}")
    return Kind(make, choices, needs)


def ask(text: str, answer: Any, wrong: Mapping[str, Any] | None = None, cause: str = "{}") -> Question:
    """Asks for a value. `wrong` gives, for each mistake's sentence, the value that the mistake leads to.

    A wrong value is offered only if a reader can tell it from the answer, and from the other choices.
    `cause` is what it is told, with its sentence in place of `{}`.
    """
    if wrong is None:
        return Question(text, printed(answer), None)
    kept, choices = [answer], {}
    for sentence, value in wrong.items():
        if value is not None and not any(_is_near(value, other) for other in kept):
            kept.append(value)
            choices[printed(value)] = cause.replace("{}", sentence)
    return Question(text, printed(answer), choices)


def which(
    text: str, wanted: Any, outcomes: Mapping[str, Any], cause: str | Mapping[str, str] = "That gives {}."
) -> Question | None:
    """Asks for the choice whose outcome is `wanted`. It gives None unless exactly one choice has it.

    `cause` is what a wrong choice is told, with its own outcome in place of `{}`. It may be a dict by choice.
    """
    near = [choice for choice, outcome in outcomes.items() if _is_near(outcome, wanted)]
    if len(near) != 1 or printed(outcomes[near[0]]) != printed(wanted):
        return None
    causes = dict.fromkeys(outcomes, cause) if isinstance(cause, str) else cause
    wrong = {key: causes[key].replace("{}", printed(one)) for key, one in outcomes.items() if key != near[0]}
    # A block ends its sentence, and a full stop after it would stand on a line of its own.
    return Question(text, near[0], {key: why.replace("```\n\n.", "```\n\n") for key, why in wrong.items()})


def crossed(
    draw: Draw, compute: Callable[..., Any], first: Slips, second: Slips | None = None
) -> tuple[Any, dict]:
    """Gives `compute()`, and by sentence what two mistakes make of it, each alone and both together.

    Among four such choices, the right one is not the one that is most like the others. One mistake is drawn
    from each table, or else both from `first`, and the two change different arguments.
    """
    pairs = product(first.items(), (second or first).items())
    if not (apart := [(a, b) for a, b in pairs if not a[1].keys() & b[1].keys()]):
        raise ValueError("`crossed` needs two mistakes that change different arguments")
    (one, a), (two, b) = draw.pick(apart)
    return compute(), {one: compute(**a), two: compute(**b), f"{one} {two}": compute(**a, **b)}


def mistaken(source: Exercise | MistakeTable | Layer, /, *inputs: Any, **given: Any) -> tuple[Any, dict]:
    """Gives the right result for these arguments, and each known mistake's result by its sentence.

    Arrays are passed on as tensors, as in a check. A mistake that makes no difference here is left out.
    """
    if isinstance(source, Layer):
        subject = source.name[0].upper() + source.name[1:]
        rows = [replace(one, message=f"{subject} {one.message}.") for one in source.mistakes]
        source = MistakeTable(source.compute, rows=rows)
    elif isinstance(source, Exercise):
        whole = [replace(one, message=f"The result {one.message}.") for one in source.wrong_references]
        source = MistakeTable(source.table.steps or source.reference, rows=[*source.table.rows, *whole])
    if not source.steps:
        raise ValueError("`mistaken` needs a reference or `steps`, from which to compute the right result")
    tensors = [as_torch(one) if isinstance(one, np.ndarray) else one for one in inputs]
    right = source.steps(*tensors, **given)
    results = ((one.message, source.result([one], *tensors, **given)) for one in source.rows)
    return right, {
        sentence: result
        for sentence, result in results
        if result is not None and np.isfinite(as_numbers(result)).all() and not _is_near(result, right)
    }


def printed(value: Any = None, /, **named: Any) -> str:
    """Writes a value as Markdown for a question, or several named ones side by side.

    Text stays as it is, a PrimFunc or a Schedule shows its loops, and a fraction has three digits.
    """
    if isinstance(value, str):
        return value
    if not named:
        text = _plain(value)
        return _block(text) if "\n" in text else f"`{text}`"
    rows = [list[str]()]
    for name, one in named.items():
        head = f"{name} = "
        lines = (head + _plain(one).replace("\n", "\n" + " " * len(head))).splitlines()
        left = max(map(len, rows[-1]), default=-4) + 4
        if left + max(map(len, lines)) > WIDTH:
            rows.append(lines)
        else:
            rows[-1] = [a.ljust(left) + b for a, b in zip_longest(rows[-1], lines, fillvalue="")]
    return _block("\n\n".join("\n".join(line.rstrip() for line in row) for row in rows if row))


def _block(text: str) -> str:
    return f"\n\n```\n{text}\n```\n\n"


def _plain(value: Any) -> str:
    if isinstance(value, s_tir.Schedule | tirx.PrimFunc):
        (kernel,) = outline(value).kernels.values()
        return "\n".join(line[2:] for line in loops_view(kernel).text.splitlines())
    if isinstance(value, torch.Tensor):
        value = value.detach().numpy()
    if isinstance(value, np.ndarray) and value.ndim:
        width = max((len(_plain(one)) for one in value.flat), default=0) * (value.size > value.shape[-1])
        formatter: Any = {"all": lambda one: _plain(one).rjust(width)}
        return np.array2string(value, WIDTH, separator=", ", formatter=formatter, threshold=value.size)
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        parts = [_plain(one) for one in value]
        inside = (",\n" if "\n" in "".join(parts) else ", ").join(parts).replace("\n", "\n ")
        return f"[{inside}]" if isinstance(value, list) else f"({inside}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        value = round(value, 6) + 0.0  # This hides rounding errors, and the sign of zero.
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def _is_near(one: Any, other: Any) -> bool:
    """Whether two values print alike, or are fractions so close that rounding by hand could confuse them."""
    a, b = as_numbers(one), as_numbers(other)
    if a.size and a.size == b.size and (np.squeeze(a).shape == np.squeeze(b).shape):
        are_whole = np.allclose(a, a.round(), 0, 1e-6) and np.allclose(b, b.round(), 0, 1e-6)
        if np.allclose(a.ravel(), b.ravel(), *((0, 1e-6) if are_whole else (0.03, 0.005))):
            return True
    return printed(one).strip() == printed(other).strip()
