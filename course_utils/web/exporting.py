"""Writes a program as a folder that runs in a browser."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.web import link
from course_utils.web.errors import ExportError
from course_utils.web.folder import write_files
from course_utils.web.pages import data_script, page, source
from course_utils.web.plan import Plan

#: The bytes of weights in one script. A multiple of 3, so that base64 pads only the last.
CHUNK = 3 << 20


def export(
    program: Any,
    folder: str | Path,
    *,
    held: Mapping[str, Any] | None = None,
    functions: Sequence[str] | None = None,
    files: Mapping[str, str | bytes] | None = None,
    title: str = "A compiled model",
    targets: Sequence[Any] = link.TARGETS,
    pipeline: str = "default",
) -> Path:
    """Write a program with static shapes as a folder that runs in a browser, and return its page's path.

    `program` is an IRModule, a function or a Schedule, or a dict of them by name. `held` has arrays for the
    parameters that stay with the model, such as weights and caches. docs/web.md explains the rest.
    """
    if isinstance(program, FunctionType):
        plans = [Plan(program(target), held or {}, functions) for target in targets]
    else:
        plans = [Plan(program, held or {}, functions)] * len(targets)
    model, chunks = compile_model(plans, targets, pipeline)
    ready = {**model_files(model, chunks), "runtime.js": source("runtime.js")}
    if clash := ready.keys() & (files or {}).keys():
        raise ExportError(f"The export has a file `{min(clash)}` of its own. Give yours another name.")
    write_files(Path(folder), {**ready, "index.html": _plain_page(title), **(files or {})})
    return Path(folder) / "index.html"


def compile_model(
    plans: Sequence[Plan], targets: Sequence[Any], pipeline: str = "default"
) -> tuple[dict[str, Any], list[str]]:
    """Gives what `Loopcraft.load` reads, and the weights in pieces of base64. Each target has its plan."""
    if not targets:
        raise ExportError("`targets` is empty. Leave it out, or give `[web.PLAIN]`.")
    if advice := link.missing():
        raise ExportError(advice)
    model, stored = plans[0].laid_out()
    if any(plan is not plans[0] and plan.laid_out() != (model, stored) for plan in plans):
        raise ExportError("The programs for the targets may differ only inside their kernels.")
    model["builds"] = [
        {
            "relaxed": "relaxed-simd" in str(target),
            "code": base64.b64encode(link.link(plan.kernels, target, pipeline)).decode(),
        }
        for plan, target in zip(plans, targets, strict=True)
    ]
    chunks = [base64.b64encode(stored[at : at + CHUNK]).decode() for at in range(0, len(stored), CHUNK)]
    return model | {"stored": len(stored), "chunk": CHUNK}, chunks


def model_files(model: Mapping[str, Any], chunks: Sequence[str]) -> dict[str, str]:
    """A chunk is named for its bytes, so a browser's cache can't pair a new model with old weights."""
    names = [f"weights-{hashlib.sha256(chunk.encode()).hexdigest()[:12]}.js" for chunk in chunks]
    files = {name: data_script(chunk) for name, chunk in zip(names, chunks, strict=True)}
    return files | {"model.js": data_script({**model, "files": names})}


def _plain_page(title: str) -> str:
    body = m.join(
        [
            m.tag("p", "Loading the model.", role="status"),
            m.tag("div", id="functions"),
            m.tag("p", "In a script of your own, or in this page's console:"),
            m.verbatim(
                'const model = await Loopcraft.load("model.js");\nconst result = model.run(name, ...inputs);'
            ),
        ]
    )
    return page(title, body).replace("</body>", f"{m.tag('script', Markup(source('plain.js')))}</body>")
