"""What to tell a learner about a registered function, or any other code that writes into a given output."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from course_utils.diagnose.numbers import region, unwritten
from course_utils.report import Finding

#: Starts the name under which the judge registers an answer that is itself such a function.
ANSWER_PREFIX = "answer."
_WRITE_INTO = (
    "Write into the tensor that you were given, with `.copy_(result)`, `[...] = result`, or by "
    "passing that very "
    "tensor as `out=`."
)


def function_label(name: str) -> str:
    return "your function" if name.startswith(ANSWER_PREFIX) else f"`{name}`"


def not_registered(called: str, registered: Sequence[str]) -> Finding:
    nearest = sorted(registered, key=lambda name: -SequenceMatcher(None, called, name).ratio())[:4]
    message = f"The module calls `{called}`, but no function is registered under that name."
    if nearest:
        message += f" Registered: {', '.join(f'`{name}`' for name in nearest)}."
    return Finding(
        "not-registered",
        message,
        advice="The two names must match exactly, and the registering cell must have run.",
    )


def wrong_signature(name: str, error: str, shapes: Sequence[object]) -> Finding:
    return Finding(
        "extern-signature",
        f"The call does not fit the signature of {function_label(name)}. It passes {len(shapes)} arguments, "
        f"the output included, of shapes {', '.join(map(str, shapes))}, and Python says: {error}.",
        advice="A destination-passing function takes its inputs in order, and then its output as one more "
        "argument. The call lists only the inputs.",
    )


def bad_output(
    name: str,
    first: np.ndarray,
    second: np.ndarray,
    *,
    extern: bool,
    returned: bool = False,
    axes: Sequence[str] = (),
) -> Finding | None:
    """Compares one output under the two fillings of `numbers.poison`."""
    never, read_first = unwritten(first, second)
    if never.all() and extern:
        habit = (
            "A returned value is ignored"
            if returned
            else "Assigning to its name only rebinds a Python variable"
        )
        return Finding(
            "output-never-written",
            f"The output of {name} was never written. In destination passing the caller allocates "
            "the output and "
            f"hands it in. {habit}, and that memory stays as it was.",
            advice=_WRITE_INTO,
        )
    # An element that is read first and has 0 added to it looks unwritten too.
    if never.any() and not read_first.any():
        return Finding(
            "output-partly-written",
            f"In the output of {name}, {region(never, axes)} were never written.",
            advice="Check that the loops, or the slice that you assign to, cover the whole output.",
        )
    if read_first.any():
        return Finding(
            "output-read-first",
            f"In the output of {name}, {region(read_first | never, axes)} depend on memory that was "
            "read before being "
            "written. A fresh buffer holds leftovers, not zeros.",
            advice="Give every element a starting value before you accumulate into it.",
        )
    return None
