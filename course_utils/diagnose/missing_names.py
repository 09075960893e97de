"""A name that TVM does not have where it was looked for: where it is, or what it is called."""

import importlib.util
from difflib import get_close_matches
from operator import attrgetter
from types import ModuleType

import tvm
from tvm import relax, s_tir, te

from course_utils.diagnose.frames import Raised
from course_utils.report import Finding

#: Where to look, by where the learner looked. The first family that fits is taken.
_FAMILIES = {
    "tvm.relax.transform": ("relax.transform", "transform"),
    "tvm.relax": ("relax.op.nn", "relax.op", "relax", "relax.transform", "relax.analysis", "ir"),
    "tvm.topi": ("topi.nn", "topi"),
    "tvm.te": ("te", "tirx"),
    "tvm": ("te", "tirx", "s_tir", "runtime", "ir", "relax", "support"),
}

#: What NumPy, PyTorch and Relay call things, and the names that TVM's libraries have for them.
_OTHER_NAMES = {
    "transpose": ("permute_dims",),
    "permute": ("permute_dims", "transpose"),
    "permute_dims": ("transpose",),
    "concatenate": ("concat",),
    "concat": ("concatenate",),
    "cat": ("concat", "concatenate"),
    "cast": ("astype",),
    "unsqueeze": ("expand_dims",),
    "view": ("reshape",),
    "where": ("if_then_else",),
    "select": ("if_then_else",),
    "maximum": ("max",),
    "minimum": ("min",),
    "pow": ("power",),
    "inf": ("infinity",),
    "mul": ("multiply",),
    "sub": ("subtract",),
    "div": ("divide",),
    "clamp": ("clip",),
    "linear": ("dense",),
    "max_pool2d": ("pool2d",),
    "avg_pool2d": ("pool2d",),
    "pool": ("pool2d",),
    "global_avg_pool2d": ("adaptive_avg_pool2d", "global_pool"),
}


def missing_name(raised: Raised) -> Finding | None:
    error = raised.error
    if isinstance(error, NameError) and error.name in ("assess", "check", "hint", "progress", "solved"):
        advice = f"Run the lesson's first cell, or add `from course_utils import {error.name}`."
        return Finding("raised-NameError", f"`{error.name}` has not been imported.", advice=advice)
    if not isinstance(error, AttributeError) or not error.name:
        return None
    owner, name = error.obj, error.name
    if isinstance(owner, ModuleType):
        return _in_module(owner, name) if owner.__name__.split(".")[0] == "tvm" else None
    if isinstance(owner, s_tir.schedule.LoopRV | s_tir.schedule.SBlockRV):
        message = f"A schedule's handle has no `{name}`: it only points at a loop or a block."
        return Finding("handle-for-node", message, advice="`sch.get(handle)` gives the loop or block itself.")
    if isinstance(owner, tvm.ir.Array) and any(isinstance(item, tvm.runtime.Tensor) for item in owner):
        return Finding(
            "tuple-for-tensor",
            f"This is a tuple of {len(owner)}, not a tensor. A model exported from PyTorch returns a tuple, "
            "even for a single result.",
            advice="Take the tensor out first, as in `result[0].numpy()`.",
        )
    for kind, home, words in (
        (te.Tensor, "topi", "A tensor expression"),
        (relax.Var, "relax.op", "A Relax value"),
    ):
        if isinstance(owner, kind) and (found := _found((f"{home}.nn", home), name)):
            return Finding(
                "no-such-name", f"{words} has no method `{name}`.", advice=f"Call `{found}` on it."
            )
    if isinstance(owner, te.Tensor) and name == "mean":
        advice = "Sum with `topi.sum` or `te.sum`, and divide by the count."
        return Finding("no-such-name", "A tensor expression has no method `mean`.", advice=advice)
    if isinstance(owner, relax.Var) and name in ("data", "numpy", "value"):
        message = f"A Relax variable has no `{name}`: it holds no numbers until the module runs."
        return Finding("no-such-name", message, advice="Compute with Relax's operators.")
    if isinstance(owner, tvm.Object | relax.PyExprMutator):
        return _misspelt(f"`{type(owner).__name__}`", owner, name)
    return None


def _in_module(module: ModuleType, name: str) -> Finding | None:
    subject = f"`{module.__name__.removeprefix('tvm.')}`"
    if hasattr(module, "__path__") and importlib.util.find_spec(path := f"{module.__name__}.{name}"):
        return Finding("not-imported", f"`{path}` has not been imported.", advice=f"Add `import {path}`.")
    family = next(
        homes for start, homes in _FAMILIES.items() if f"{module.__name__}.".startswith(f"{start}.")
    )
    if found := _found(family, name):
        return Finding("no-such-name", f"{subject} has no `{name}`. In this TVM it is `{found}`.")
    return _misspelt(subject, module, name) or Finding(
        "no-such-name",
        f"{subject} has no `{name}` in this TVM.",
        advice="Type its name and a dot, and press Tab, to list what it has.",
    )


def _found(homes: tuple[str, ...], name: str) -> str:
    for wanted in (name, *_OTHER_NAMES.get(name, ())):
        for home in homes:
            if callable(getattr(attrgetter(home)(tvm), wanted, None)):
                return f"{'tvm.' * (home in ('transform', 'ir', 'runtime', 'support'))}{home}.{wanted}"
    return ""


def _misspelt(subject: str, owner: object, name: str) -> Finding | None:
    names = {known.lower(): known for known in dir(owner) if known[0] != "_" and known != name}
    if close := get_close_matches(name.lower(), names, n=1, cutoff=0.8):
        message = f"{subject} has no `{name}`."
        return Finding(
            "no-such-name", message, advice=f"The nearest name that it has is `{names[close[0]]}`."
        )
    return None
