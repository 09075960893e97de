"""A name that TVM does not have: where it is, or what it is called now if an older release had it."""

import importlib.util
import re
from dataclasses import dataclass
from difflib import get_close_matches
from operator import attrgetter
from types import ModuleType

import tvm
from tvm import relax, s_tir, te

from course_utils.diagnose.frames import Raised
from course_utils.report import Finding


@dataclass(frozen=True)
class Renamed:
    """`missing` is the name that Python fails to find; `owner` is a pattern for where it looked."""

    owner: str
    missing: str
    old: str
    new: str


def _moved(owner: str, prefix: str, **names: str) -> list[Renamed]:
    return [Renamed(owner, name, prefix + name, new) for name, new in names.items()]


_RELAX_FIRST = "Relax (`tvm.relax`), which replaced Relay"
_META = "`tvm.s_tir.meta_schedule`"
_TENSOR = "`tvm.runtime.tensor(array)`, `tvm.runtime.empty(shape)` and `tvm.runtime.from_dlpack(tensor)`"
_SYMBOL = '`tirx.Var(name, "int64")`'
_REGISTER = "`tvm.register_global_func(name, override=True)`"

RENAMED = (
    *_moved(
        "tvm",
        "tvm.",
        tir="`tvm.tirx` for expressions and PrimFuncs, and `tvm.s_tir.Schedule` for schedules",
        nd=_TENSOR,
        ndarray=_TENSOR,
        register_func=_REGISTER,
        lower="`te.create_prim_func(tensors)`, then `tvm.compile`",
        relay=_RELAX_FIRST,
        meta_schedule=_META,
        autotvm=_META,
        auto_scheduler=_META,
        dlight="`tvm.s_tir.dlight`",
        arith="`tvm.sym`",
        _ffi="`tvm_ffi`",
        context="`tvm.device(name)`",
        gpu="`tvm.cuda()`",
    ),
    *_moved("tvm.script", "tvm.script.", tir="`tvm.script.tirx`, as in `from tvm.script import tirx as T`"),
    *_moved(
        "tvm.tirx",
        "tvm.tir.",
        Schedule="`tvm.s_tir.Schedule`",
        TensorIntrin="`tvm.s_tir.TensorIntrin`",
        Block="`tvm.s_tir.SBlock`",
        BlockRealize="`tvm.s_tir.SBlockRealize`",
        SizeVar=_SYMBOL,
        Any=_SYMBOL,
        PrimExpr="`tvm.ir.Expr`",
        stmt_functor="`tvm_ffi.structural_walk`",
    ),
    *_moved(
        r"tvm\.(tirx\.script|script\.tirx).*",
        "T.",
        block="`T.sblock`, inside a function marked `@T.prim_func(s_tir=True)`",
        block_attr="`T.sblock_attr`",
    ),
    *_moved("Schedule", "sch.", get_block="`sch.get_sblock`"),
    *_moved(
        "tvm.relax.*",
        "relax.",
        DynTensorType="`relax.TensorType(shape, dtype)`",
        TensorStructInfo="`relax.TensorType(shape, dtype)`",
        ShapeStructInfo="`relax.ShapeType`",
        TupleStructInfo="`tvm.ir.TupleType`",
        ObjectStructInfo="`relax.AnyType`",
        StructInfo="`relax.Type`",
        Constant="`relax.const(array)` to make one, and `tvm.ir.GenericConst` to test for one",
        ExprMutator="`relax.PyExprMutator`",
        ExprVisitor="`relax.PyExprVisitor`",
        nn="`relax.op.nn`",
    ),
    *_moved(
        r"tvm\.relax\.op.*",
        "nn.",
        dense="`relax.op.linear(x, weight)`, or `relax.op.matmul`",
        bias_add="`relax.op.add`, with the bias reshaped to line up",
    ),
    *_moved(
        r"tvm\.relax\.transform",
        "transform.",
        InferType="not needed, since a BlockBuilder gives each value its type",
        DynamicToStatic="a pass that you write, since Relax has none",
        MergeComposite="`relax.transform.FuseOpsByPattern`",
        AnnotateTarget="`relax.transform.FuseOpsByPattern`",
        PartitionGraph="`relax.transform.MergeCompositeFunctions`",
    ),
    *_moved(
        r"Module|\w*Executable",
        "lib.",
        get_source="`lib.inspect_source`",
        imported_modules="`lib.imports`",
        type_key="`lib.kind`",
        save="`lib.write_to_file`",
    ),
    *_moved("IRModule", "mod.", astext="`mod.script()`"),
    *_moved("Function", "func.", ret_struct_info="`func.ret_ty`", ret_type="`func.ret_ty`"),
    *_moved("Target", "target.", mcpu='`target.attrs["mcpu"]`', mattr='`target.attrs["mattr"]`'),
    *_moved(
        "tvm.target",
        "tvm.target.",
        create="`tvm.target.Target`",
        cuda='`tvm.target.Target({"kind": "cuda", "arch": "sm_90"})`, with your GPU\'s `arch`',
    ),
    *_moved("tvm.runtime.vm", "relax.vm.", build="`tvm.compile(mod, target)`"),
    *_moved("tvm.runtime", "tvm.runtime.", ndarray=_TENSOR, NDArray="`tvm.runtime.Tensor`"),
    *_moved(
        "tvm.te",
        "te.",
        create_schedule="`tvm.s_tir.Schedule(te.create_prim_func(tensors))`",
        gradient="`relax.transform.Gradient`",
        size_var=_SYMBOL,
    ),
    *_moved(
        "tvm.ir",
        "tvm.ir.",
        structural_equal="`tvm_ffi.structural_equal`",
        structural_hash="`tvm_ffi.structural_hash`",
        PrimExpr="`tvm.ir.Expr`",
    ),
    *_moved(
        "tvm.contrib",
        "tvm.contrib.",
        graph_executor="`relax.VirtualMachine`",
        cc="`tvm.support.cc`",
        utils="`tvm.support.utils`",
    ),
    *_moved(
        r"\w*Var|Call|GenericConst|Function|Tuple\w*",
        "expr.",
        struct_info="`expr.ty`",
        checked_type="`expr.ty`",
        checked_type_="`expr.ty`",
        type_annotation="`expr.ty`",
        shape_="`expr.ty.shape`",
        name_hint="`var.name`",
    ),
    *_moved("GenericConst", "constant.", data="`constant.value`"),
    *_moved("PrimFunc", "func.", buffer_map="`func.params`, which are the buffers themselves"),
    *_moved(
        "Tensor",
        "tensor.",
        asnumpy="`tensor.numpy()`",
        to_dlpack="`torch.from_dlpack(tensor)`, with no capsule",
    ),
    *_moved("keyword", "", out_sinfo="`out_ty`", sinfo_args="`ty_args`"),
)

_LOOKUPS = (
    r"module '(?P<owner>[\w.]+)' has no attribute '(?P<name>\w+)'",
    r"'(?P<owner>\w+)' object has no attribute '(?P<name>\w+)'",
    r"(?P<owner>Module) has no function '(?P<name>\w+)'",
    r"cannot import name '(?P<name>\w+)' from '(?P<owner>[\w.]+)'",
    r"No module named '(?P<owner>[\w.]+)\.(?P<name>\w+)'",
    r"unexpected (?P<owner>keyword) argument '(?P<name>\w+)'",
)


def old_name(raised: Raised) -> Finding | None:
    for match in filter(None, (re.search(pattern, raised.text) for pattern in _LOOKUPS)):
        for entry in RENAMED:
            if entry.missing == match["name"] and re.fullmatch(entry.owner, match["owner"]):
                return Finding("old-api", f"`{entry.old}` is from an older TVM. Today it is {entry.new}.")
    return None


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
