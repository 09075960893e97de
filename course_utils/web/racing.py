"""A button that checks several versions of a program, and times them on the reader's own device."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from course_utils.render import markup as m
from course_utils.web import link
from course_utils.web.embedding import Exhibit, button
from course_utils.web.exporting import compile_model
from course_utils.web.plan import Plan, Tensor, as_array

_WHAT = (
    "This is WebAssembly on one thread, with four lanes to a vector: a parallel loop runs as a plain one, "
    "and a wider vector is cut into fours. The numbers are checked first, and the best turn counts."
)


def race(
    programs: Mapping[str, Any], *inputs: Any, wanted: Any, title: str = "The race", name: str = "race"
) -> None:
    """Draw a button that times `programs` in the browser, once each has given `wanted` for `inputs` there.

    The first is the baseline. Two races in one notebook need a `name` each, since it names their folder.
    """
    if not programs:
        raise ValueError("A race needs at least one program.")
    arrays, right = [as_array(array) for array in inputs], as_array(wanted)

    def compile() -> tuple[dict[str, Any], list[str]]:
        plan = Plan(programs, {}, None)
        for label, entry in plan.entries.items():
            shapes, given = [x.shape for _, x in entry.inputs[: entry.required]], [x.shape for x in arrays]
            if shapes != given:
                raise ValueError(f"`{label}` takes arrays of the shapes {shapes}, and gets {given}.")
            if not isinstance(entry.output, Tensor) or math.prod(entry.output.shape) != right.size:
                raise ValueError(f"`{label}` does not give one tensor of the shape {right.shape}.")
        about = {
            "names": list(programs),
            "inputs": list(map(_packed, arrays)),
            "wanted": _packed(right),
            "hues": {"first": m.GREY, "same": m.BLUE, "faster": m.GREEN, "slower": m.AMBER},
        }
        model, chunks = compile_model([plan], [link.PLAIN])
        return model | {"about": about}, chunks

    heading = m.div(title, style=m.BOLD)
    controls = m.div(
        heading,
        m.div(button("Time it on this device"), style="padding:6px 3px"),
        m.tag("div", role="status"),
        m.tag("div", class_="lc-rungs"),
        m.div(m.quiet(_WHAT)),
        style="max-width:600px",
    )
    still = m.div(heading, m.div(f"To be timed in the browser: {'; '.join(programs)}."))
    Exhibit("race", title, controls, still, compile).draw(name)


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f8").tobytes()).decode()
