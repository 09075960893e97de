"""The usual slips with passes, patterns, mutators and gradients."""

import inspect
import re
from typing import Any

import tvm
from tvm import relax

from course_utils.diagnose.frames import Raised, definition
from course_utils.diagnose.plain import kind_of
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

_PATTERN = "Each entry is a tuple: `(name, pattern)`, or `(name, pattern, {{}}, guard)`."

# code, pattern, cause, next step
_RULES = (
    (
        "pass-not-made",
        r"Array\[index \d+: ffi\.Function\]` to `Array<transform\.Pass>",
        "The list of passes holds a function that makes a pass, not the pass itself.",
        "Call each one, as in `[FoldConstant(), FuseOps()]`.",
    ),
    (
        "passes-not-a-list",
        r"passes must be a list of Pass objects",
        "`Sequential` takes its passes as one list.",
        "Write `Sequential([first(), second()])`, and call that on the module.",
    ),
    (
        "pass-without-module",
        r"The input module must be set",
        "A pass was called on `None` in place of a module.",
        "The step before it returned nothing. Each pass returns a new module, which must be handed on.",
    ),
    (
        "pass-without-module",
        r"Pass\.__call__\(\) missing",
        "A pass was called with no module.",
        "The first brackets make the pass, and the second take the module: `FuseOps()(module)`.",
    ),
    (
        "pass-returns-nothing",
        r"The return value of a module pass must be set",
        "The function of this pass returned nothing.",
        "End it by returning the module.",
    ),
    (
        "no-such-symbol",
        r"Binding map contains keys \((.*?),?\), which did not correspond",
        "The module has no symbolic size {0} to bind.",
        'Take the symbol itself from a shape, as in `mod["main"].params[0].ty.shape[0]`.',
    ),
    (
        "no-such-operator",
        r"Operator (?!relax\.)(\S+) is not registered",
        "There is no operator named `{0}`: the names of Relax's operators begin with `relax.`.",
        "Use the full name, such as `relax.add` or `relax.nn.relu`.",
    ),
    (
        "no-such-operator",
        r"Operator (\S+) is not registered",
        "There is no operator named `{0}`.",
        "A call's `op.name` gives its operator's name, such as `relax.add` or `relax.nn.relu`.",
    ),
    ("pattern-entry", r"Invalid pattern: ", "An entry in the list of patterns has no name.", _PATTERN),
    (
        "pattern-entry",
        r"argument #2 when calling: `relax\.transform\.FusionPattern",
        "The third part of a pattern's entry must be a dict of its named parts. The guard comes fourth.",
        _PATTERN,
    ),
    (
        "pattern-name",
        r"should start with a compiler name followed by period",
        "A pattern's name does not say which backend it belongs to.",
        "Begin it with the backend's name and a dot.",
    ),
    (
        "wildcard-not-called",
        r"relax\.dpl\.CallPattern.*got `Array\[index \d+: ffi\.Function",
        "A pattern's argument is a function, not a pattern.",
        "Call it: `wildcard()`.",
    ),
    (
        "guard-returns-nothing",
        r"Cannot convert from type `None` to `bool`",
        "A function that TVM asks for true or false, such as a pattern's guard, returned nothing.",
        "End every path with `return True` or `return False`.",
    ),
    (
        "no-such-backend",
        r"Codegen is not found: relax\.ext\.(\S+)",
        "No backend is registered under the name `{0}`.",
        "The part of a pattern's name before the dot must be the backend's name.",
    ),
    (
        "layout-table",
        r"argument #0 when calling: `relax\.transform\.ConvertLayout",
        "`ConvertLayout` takes a dict from an operator's full name to a list of layouts.",
        "The list gives the data's layout and then the weight's.",
    ),
    (
        "mutator-base",
        r"Please use the user-facing method overriding class",
        "The decorated class does not inherit from TVM's.",
        "Write `class Name(relax.PyExprMutator)`, or `relax.PyExprVisitor`.",
    ),
    (
        "mutator-init",
        r"'(\w+)' object has no attribute 'builder_'",
        "`{0}` has an `__init__` that does not call its parent's, so it has no builder.",
        "Begin `__init__` with `super().__init__(mod)`.",
    ),
    (
        "mutator-given-module",
        r"`relax\.(?:PyExpr\w+VisitExpr|analysis\.(remove_all_unused))\(.*got `ir\.IRModule`",
        "This works on one function, and was given the whole module.",
        'Give it `mod["main"]`, and put what it returns back into the module.',
    ),
    (
        "mutator-given-function",
        r"BlockBuilderCreate.*got `relax\.expr\.Function`",
        "A mutator or a builder is made from the module, and was given a function.",
        'Write `Name(mod).visit_expr(mod["main"])`.',
    ),
    (
        "mutator-not-made",
        r"_PyExpr\w+\.visit_expr\(\) missing",
        "`visit_expr` was called on the class, not on a mutator made from it.",
        'Write `Name(mod).visit_expr(mod["main"])`.',
    ),
    (
        "lookup-not-a-variable",
        r"LookupBinding.*Expected `ir\.Var` but got",
        "`lookup_binding` finds the value of a variable, and was given something else.",
        "Ask `isinstance(expr, relax.Var)` first.",
    ),
    (
        "variable-for-call",
        r"'(?:Dataflow)?Var' object has no attribute '(op|args|attrs)'",
        "A variable has no `{0}`: it only names the call that made its value.",
        "Get that call with `lookup_binding(var)`, which gives `None` for a parameter.",
    ),
    (
        "ir-is-immutable",
        r"'(?:Array|Map)' object does not support item assignment",
        "TVM's nodes and their lists can't be changed in place.",
        "Make a new node from the parts, and return that.",
    ),
)


def pass_error(raised: Raised) -> Finding | None:
    return _two_steps(raised) or _not_a_module(raised) or _mutator(raised) or first_match(_RULES, raised.text)


def _two_steps(raised: Raised) -> Finding | None:
    name, arguments = raised.entry
    if refused := re.match(r"(\w+)\(\) takes 0 positional arguments", raised.text):
        name = refused[1]
    elif not any(isinstance(argument, tvm.IRModule) for argument in arguments):
        return None
    if not name[:1].isupper() or not hasattr(relax.transform, name):
        return None
    return Finding(
        "pass-given-module",
        f"`{name}` makes a pass, and does not take the module itself.",
        advice=f"Make the pass first, with its options if it has any, and then call it: `{name}()(module)`.",
    )


def _not_a_module(raised: Raised) -> Finding | None:
    if not (match := re.search(r"`transform\.RunPass\(.*but got `(.*?)`", raised.text)):
        return None
    is_function = match[1] in ("relax.expr.Function", "tirx.PrimFunc")
    advice = "Call each pass on the module that the one before it returned: `Second()(First()(module))`."
    return Finding(
        "pass-without-module",
        f"A pass is called on a module, and this one was called on {kind_of(match[1])}.",
        advice='Pass the module, or make one: `tvm.IRModule({"main": function})`.' if is_function else advice,
    )


def _mutator(raised: Raised) -> Finding | None:
    missing: Any = raised.error if isinstance(raised.error, AttributeError) else None
    if missing and missing.name == "_outer":
        decorator = "mutator" if isinstance(missing.obj, relax.PyExprMutator) else "visitor"
        methods = [member for member in vars(type(missing.obj)).values() if inspect.isfunction(member)]
        return Finding(
            "mutator-undecorated",
            f"The class `{type(missing.obj).__name__}` needs the decorator "
            f"`@relax.expr_functor.{decorator}`, which connects its methods to TVM.",
            f"{definition(methods[0])}, in that class" if methods else "",
            "Put it on the line above `class`.",
        )
    if missing and missing.name == "__getattr__" and (name := raised.inside("__getattr__").get("name")):
        advice = "To run it on a function, call its `visit_expr`."
        return Finding("no-such-name", f"The mutator has no `{name}`.", advice=advice)
    return None


# code, pattern, cause, next step; {0} is the pattern's group
_GRADIENT_RULES = (
    (
        "no-gradient",
        r"Differentiation of call_tir op without registering",
        "`Gradient` met a kernel that has no gradient attached. It cannot see into a kernel's loops.",
        "Emit it with `bb.emit(bb.call_te_with_grad(...))`, or use a Relax operator in its place.",
    ),
    (
        "no-gradient",
        r"FPrimalGradient has not been registered for relax\.(\S+)",
        "TVM has no gradient for the operator `{0}`.",
        "Say it with operators that have one: `reshape` in place of `flatten`, for instance.",
    ),
    (
        "gradient-not-registered",
        r"Function tvm\.relax\.te_grad\._register\.(\S+) not found",
        "No gradient is registered under the name `{0}`.",
        "Register the rule before `Gradient` runs, under the name that `te_grad_name` gives.",
    ),
    (
        "registered-twice",
        r"`tvm\.relax\.te_grad\._register\.(.*?)` is already registered",
        "A gradient is already registered as `{0}`, which happens when a cell is run a second time.",
        "`register_te_gradient` cannot replace one. The lesson's `register_gradient` can.",
    ),
    (
        "gradient-count",
        r"args->fields\.size\(\) == \w+",
        "The gradient rule does not return one tensor for each input of its kernel.",
        "Return a list of gradients, in the order of the kernel's inputs.",
    ),
    (
        "gradient-not-lowered",
        r"CodeGenVM cannot emit.*call_tir_with_grad",
        "The module still holds the function that was differentiated, whose `call_tir_with_grad` "
        "cannot be compiled.",
        "After `Gradient`, remove that function with `del module[name]`.",
    ),
    (
        "loss-not-scalar",
        r"differentiation target must be a float scalar",
        "`Gradient` differentiates a single number, and this function returns a tensor with axes.",
        "Reduce the result to shape (), with a sum or a mean.",
    ),
)


def gradient_error(raised: Raised) -> Finding | None:
    return first_match(_GRADIENT_RULES, raised.text)
