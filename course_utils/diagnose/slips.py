"""Catches the slips that TVM takes in silence, or answers by crashing the kernel.

One that would crash is raised as an error. One that may be harmless is only noted as a doubt, which is shown
if the answer turns out wrong.
"""

import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any
from unittest import mock

import tvm
from tvm import relax, te, tirx
from tvm.ir._overload_prim_expr import EqualOp, NotEqualOp
from tvm.relax import expr_functor

from course_utils.diagnose.frames import Raised, caller, definition, is_learners
from course_utils.ir.read_kernel import find_all
from course_utils.report import Finding

CONDITION_ARITHMETIC = Finding(
    "condition-arithmetic",
    "Conditions were multiplied, added or subtracted, and TVM does no arithmetic on true and false.",
    advice="Join them with `te.all(a, b)` or `te.any(a, b)`.",
)

_RENAMED_METHODS = {"visit_constant_": "visit_generic_const_", "visit_constant": "visit_generic_const_"}
#: These emit what they make, so they return nothing.
_EMITTING = ("visit_binding", "visit_var_binding_", "visit_match_cast_")
_MOST_REENTRIES = 12

_doubts: list[list[Finding]] = []  #: One list for each `watching` that is open.
_escaped: list[BaseException] = []  #: The latest error to leave a visitor's method.


class Slip(TypeError):
    def __init__(self, code: str, message: str, advice: str, where: str = "") -> None:
        super().__init__(message)
        self.finding = Finding(code, message, where, advice)


def original(error: BaseException) -> BaseException:
    """An error that leaves a visitor's method is made anew from its text. Gives the one that was raised."""
    kept = _escaped.pop() if _escaped else None
    return kept if kept and str(kept) and str(kept) in Raised(error).text else error


@contextmanager
def watching() -> Iterator[list[Finding]]:
    """Gives a list that gains each doubt. Where several are open, the innermost gets them."""
    with ExitStack() as stack:
        for owner, name, guard in () if _doubts else _GUARDS:
            stack.enter_context(mock.patch.object(owner, name, guard(getattr(owner, name))))
        _doubts.append([])
        stack.callback(_doubts.pop)
        yield _doubts[-1]


def _doubt(finding: Finding) -> None:
    if _doubts and not any(known.code == finding.code for known in _doubts[-1]):
        _doubts[-1].append(finding)


def _shape(build: Callable[..., None]) -> Callable[..., None]:
    @wraps(build)
    def guarded(self: Any, values: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(values, list | tuple) and any(size is None for size in values):
            advice = 'A size that varies is a symbol: `tirx.Var("n", "int64")`.'
            raise Slip("none-in-shape", "A shape holds `None` in place of a size.", advice)
        build(self, values, *args, **kwargs)

    return guarded


def _compute(build: Callable[..., Any]) -> Callable[..., Any]:
    """`build` takes the name, tag, attributes, axes and bodies of a `te.compute`."""

    def guarded(*args: Any) -> Any:
        if any(body is None for body in args[-1]):
            message = "The rule given to `te.compute` returned nothing."
            raise Slip("rule-returns-nothing", message, "End each of its paths with `return`.")
        op = build(*args)
        if any(str(node.ty.dtype) == "bool" for node in find_all(op.body, tirx.Mul, tirx.Add, tirx.Sub)):
            _doubt(replace(CONDITION_ARITHMETIC, where=caller(sys._getframe())))
        return op

    return guarded


def _subscript(read: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Python goes through a buffer by reading items until an IndexError, which never comes."""

    def guarded(self: Any, index: Any) -> Any:
        if type(index) is int and isinstance(self.ty, tirx.BufferType):
            size = next(iter(self.ty.shape), None)
            if isinstance(size, tirx.IntImm) and index > size.value:
                message = (
                    f"A buffer of length {size.value} is read past its end. Python's `sum`, `max` and `list` "
                    "do that, as they never find a buffer's end."
                )
                raise Slip("endless-iteration", message, "Write a loop that takes one element in each turn.")
        return read(self, index)

    return guarded


def _comparison(decide: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def guarded(self: Any) -> bool:
        asker = sys._getframe(1)
        if is_learners(asker.f_code.co_filename) and (_varies(self.a) or _varies(self.b)):
            message = (
                f"A Python `if` on `{'==' if isinstance(self, EqualOp) else '!='}` is decided once, while "
                "the expression is built, and not for each element. So are `and`, `or`, `not` and `in`."
            )
            advice = "Use `te.if_then_else(condition, a, b)`, and join conditions with `te.all` or `te.any`."
            _doubt(Finding("python-condition", message, caller(asker), advice))
        return decide(self)

    return guarded


def _varies(value: Any) -> bool:
    """Whether it differs from element to element of the `te.compute` that is being built."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    compute = next((frame for frame in frames if frame.f_code is te.operation.compute.__code__), None)
    if compute is None or not isinstance(value, tvm.Object | te.TensorSlice):
        return False
    if isinstance(value, te.TensorSlice | tirx.IterVar) or find_all(value, te.Tensor):
        return True
    axes = compute.f_locals.get("dim_var", ())
    return any(var.same_as(axis.var) for var in find_all(value, tirx.Var) for axis in axes)


def _visitor(build: Callable[..., None]) -> Callable[..., None]:
    """`build` takes the fields, and then a callback or None for each method that can be overridden."""

    @wraps(build)
    def guarded(self: Any, *args: Any) -> None:
        own = self._inst
        names = own._tvm_metadata["methods"]
        _note_uncalled(type(own), names)
        fields, callbacks = args[: -len(names)], args[-len(names) :]
        methods = [call and _method(own, name, call) for name, call in zip(names, callbacks, strict=True)]
        build(self, *fields, *methods)

    return guarded


def _note_uncalled(kind: type, names: list[str]) -> None:
    methods = {name: member for name, member in vars(kind).items() if inspect.isfunction(member)}
    used = {name for member in methods.values() for name in member.__code__.co_names}
    for name, member in methods.items():
        meant = _RENAMED_METHODS.get(name, name.strip("_").lower() + "_")
        if meant in names and meant not in methods and name not in {*names, *used}:
            message = f"The method `{name}` is never called: it must be named `{meant}`."
            advice = "Rename it. TVM calls only the names that it knows, and ignores the others."
            _doubt(Finding("method-never-called", message, definition(member), advice))


def _method(own: Any, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    must_return = isinstance(own, relax.PyExprMutator) and name not in _EMITTING
    where, entered = definition(getattr(own, name)), Counter[int]()

    def checked(node: Any) -> Any:
        key = node.__chandle__()
        if entered[key] > _MOST_REENTRIES:
            message = f"`{name}` keeps visiting the node that it was given, so it calls itself without end."
            advice = f"To visit only the node's children, call `super().{name}(...)`."
            raise Slip("endless-visit", message, advice, where)
        entered[key] += 1
        try:
            result = call(node)
        finally:
            entered[key] -= 1
        if result is None and must_return:
            message = f"`{name}` returned nothing, and TVM puts what it returns in the node's place."
            advice = "End every path with a `return`. To leave a node as it is, return that node."
            raise Slip("visit-returns-nothing", message, advice, where)
        return result

    def guarded(node: Any) -> Any:
        try:
            return checked(node)
        except Exception as error:
            _escaped[:] = [original(error)]
            raise

    return guarded


_GUARDS = (
    (tvm.ir.Expr, "__getitem__", _subscript),
    (relax.ShapeExpr, "__init__", _shape),
    (te.operation._ffi_api, "ComputeOp", _compute),
    (EqualOp, "__bool__", _comparison),
    (NotEqualOp, "__bool__", _comparison),
    (expr_functor._PyExprMutator, "__init__", _visitor),
    (expr_functor._PyExprVisitor, "__init__", _visitor),
)
