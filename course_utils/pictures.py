"""The lessons' pictures. Each call draws at once and returns None; docs/pictures.md lists them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te, tirx

from course_utils.exercises import find
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.ir.read_trace import changes_program, replay, steps, trace_data
from course_utils.render import changes, charts, code, dataflow, heat, machine_code, nest
from course_utils.render.digits import digits_view, journey_view
from course_utils.render.losses import follow
from course_utils.render.tiles import factors_view, tiles_view
from course_utils.report import ErrorPicture
from course_utils.settings import CONV_OUTPUT, Settings
from course_utils.timing import host_target


def show(obj: Any, exact: bool = False, *, function: str | None = None, mark: Sequence[str] = ()) -> None:
    """Highlight an IRModule, a function, a Schedule, a trace, a `te.Tensor` or a string of code."""
    marks = [mark] if isinstance(mark, str) else mark
    code.code_view(_script(obj, function, exact), marks, fold=not exact).draw()


def diff(before: Any, after: Any, *, function: str | None = None) -> None:
    """What changed between two programs."""
    if before is after and isinstance(before, s_tir.Schedule):
        raise ValueError("A Schedule changes in place. Keep `before = sch.mod` before you apply a primitive.")
    changes.diff_view(_script(before, function, alone=True), _script(after, function, alone=True)).draw()


def stepper(start: Any, sch: Any) -> None:
    """Step through the trace of `sch`, which was made from the function or module `start`."""
    if not isinstance(sch, s_tir.Schedule):
        start, sch = sch, start  # Their types tell them apart, so either order will do.
    if not isinstance(sch, s_tir.Schedule):
        raise TypeError("stepper needs a Schedule, and the function or module that it was made from.")
    module = s_tir.Schedule(_program(start)).mod
    try:
        found = steps(sch, module)
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            "The trace does not apply to `start`: give what the Schedule was made from."
        ) from error
    frames = [
        (_renamed(code.readable(step.text), names), _script(step.module, alone=True))
        for step, names in zip(found, _handle_names(sch, module), strict=True)
    ]
    changes.stepper_view(frames).draw()


def loops(
    obj: Any,
    target: Any = None,
    *,
    function: str | None = None,
    titles: tuple[str, str] = ("Yours", "Target"),
) -> None:
    """A PrimFunc's or Schedule's loop nest; with a target, both, and their differences."""
    nest.loops_view(
        _kernel(obj, function), None if target is None else _kernel(target, function), titles
    ).draw()


def graph(mod: Any, function: str = "main", *, wrong: str = "") -> None:
    """A Relax function's dataflow graph. `wrong` names a variable to mark."""
    whole = outline(_program(mod))
    chosen = whole.graphs.get(function) or (whole.graph if function == "main" else None)
    if chosen is None:
        raise ValueError(f"There is no Relax function `{function}`. {_choices(whole.graphs)}")
    dataflow.graph_view(chosen, wrong, whole).draw()


def tiles(obj: Any, block: str | None = None, *, function: str | None = None) -> None:
    """Move through a block's iterations, and see what each tile and each vector touches."""
    tiles_view(_kernel(obj, function), block).draw()


def show_target(exercise_id: str, **settings: Any) -> None:
    """Draw the loops that an exercise starts from, beside those that it wants under these `settings`."""
    exercise = find(exercise_id, Settings(**settings))
    module = exercise.form.replays_on({}) if exercise.target_nest else None
    if module is None or not (start := outline(module).kernel):
        raise ValueError(f"The exercise {exercise_id!r} has no target loop nest.")
    nest.loops_view(start, exercise.target_nest, ("Start", "Target")).draw()


def tile_factors(tile: Sequence[int] = (2, 4, 2, 2)) -> None:
    """The tile explorer for the course's convolution, with a slider for each split factor."""
    factors_view(CONV_OUTPUT, tile).draw()


def assembly(obj: Any, target: Any = None, *, function: str | None = None) -> None:
    """The generated code's busiest inner loop, for `target` or this machine. Nothing is run."""
    target = host_target() if target is None else tvm.target.Target(target)
    exported = _prim_func(obj, function).with_attr("global_symbol", "main")
    built = tirx.build(tvm.IRModule({"main": exported}), target)
    machine_code.assembly_view(
        built.inspect_source("asm"), str(target.attrs.get("mcpu", "a generic CPU"))
    ).draw()


def errors(found: Any, wanted: Any, *, title: str = "Output", rtol: float = 1e-4, atol: float = 1e-5) -> None:
    """A heat map of where two arrays differ."""
    found, wanted = _array(found), _array(wanted)
    if found.shape != wanted.shape:
        raise ValueError(f"The shapes differ: found {found.shape}, wanted {wanted.shape}.")
    wrong = ~np.isclose(found, wanted, rtol=rtol, atol=atol, equal_nan=True)
    heat.error_view(ErrorPicture(title, found, wanted, wrong)).draw()


def digits(images: Any, labels: Any = None, predictions: Any = None, *, most: int = 24) -> None:
    """The first `most` images. `predictions` holds classes, or a row of scores for each image."""
    labels, predictions = (None if values is None else _array(values) for values in (labels, predictions))
    digits_view(_array(images), labels, predictions, most).draw()


def journey(layers: Mapping[str, Any], *, image: int = 0) -> None:
    """One image's way through `layers`, which maps a name to that layer's output for a batch."""
    journey_view({name: _array(values) for name, values in layers.items()}, image).draw()


def bars(
    values: Mapping[str, float], *, unit: str = "s", baseline: str | None = None, title: str = ""
) -> None:
    """Bars for timings in seconds, or for amounts in another `unit`, with their ratios to `baseline`."""
    charts.bars_view({name: float(value) for name, value in values.items()}, unit, baseline, title).draw()


def losses(sources: Mapping[str, Iterable[float]], steps: int) -> None:
    """Loss curves that grow as `sources` yield their losses, one from each in turn, for `steps` steps."""
    follow(sources, steps)


def grid(
    *arrays: Any,
    titles: Sequence[str] = (),
    mark: Sequence[Any] = (),
    between: Sequence[str] = (),
    memory: bool = False,
    caption: str = "",
) -> None:
    """Small matrices side by side. `mark` has a NumPy index or a mask for each, or None."""
    titles = [titles] if isinstance(titles, str) else titles
    charts.grid_view([_array(array) for array in arrays], titles, mark, between, memory, caption).draw()


def _handle_names(sch: s_tir.Schedule, start: tvm.IRModule) -> Iterator[dict[str, str]]:
    """Yields for each step the program's names for the loops and blocks that the trace calls `l9` or `b1`."""
    yield {}
    trace = trace_data(sch)
    for number, (kind, inputs, _, outputs) in enumerate(trace[0]):
        if not changes_program(kind):
            continue
        names = {}
        # A primitive uses up its inputs, so they are looked up before it and its outputs after.
        for count, wanted in ((number, inputs), (number + 1, outputs)):
            state = replay(start, trace, count)
            labels = [label for instruction in trace[0][:count] for label in instruction[3]]
            handles = [handle for instruction in state.trace.insts for handle in instruction.outputs]
            for label, handle in zip(labels, handles, strict=False):
                if label in wanted and isinstance(handle, s_tir.schedule.LoopRV):
                    names[label] = state.get(handle).loop_var.name
                elif label in wanted and isinstance(handle, s_tir.schedule.SBlockRV):
                    names[label] = state.get(handle).name_hint
                elif label in wanted:
                    names[label] = str(state.get(handle))  # A sampled number.
        yield names


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\b[lbv]\d+\b", lambda label: names.get(label[0], label[0]), text)


def _kind(obj: Any) -> str:
    return "None (is a `return` missing?)" if obj is None else type(obj).__name__


def _choices(names: Any) -> str:
    return f"Choose from: {', '.join(names)}." if names else "This program has no function of that kind."


def _program(obj: Any, function: str | None = None) -> Any:
    """The module or function that `obj` stands for."""
    if isinstance(obj, s_tir.Schedule):
        obj = obj.mod
    elif isinstance(obj, te.Tensor):
        obj = te.create_prim_func([*dict.fromkeys(_placeholders(obj)), obj])
    if not hasattr(obj, "script"):
        raise TypeError(f"Expected an IRModule, a function or a Schedule, not {_kind(obj)}.")
    if function is None or not isinstance(obj, tvm.IRModule):
        return obj
    names = [name.name_hint for name in obj.get_global_vars()]
    if function not in names:
        raise ValueError(f"There is no function `{function}`. {_choices(names)}")
    return obj[function]


def _placeholders(tensor: te.Tensor) -> list[te.Tensor]:
    if isinstance(tensor.op, te.PlaceholderOp):
        return [tensor]
    return [found for source in tensor.op.input_tensors for found in _placeholders(source)]


def _script(obj: Any, function: str | None = None, exact: bool = False, alone: bool = False) -> str:
    """Prints TVMScript. With `alone`, a module of one function is printed as that function."""
    if isinstance(obj, str | s_tir.Trace):
        text = str(obj)
    elif isinstance(obj, te.Tensor) and isinstance(obj.op, te.PlaceholderOp):
        text = f'te.placeholder({tuple(obj.shape)}, "{obj.dtype}", name="{obj.op.name}")'
    else:
        program = _program(obj, function)
        unwrap = alone or (isinstance(obj, s_tir.Schedule) and not exact)
        if unwrap and isinstance(program, tvm.IRModule) and len(program.functions) == 1:
            (program,) = program.functions.values()
        text = program.script()
    return text if exact else code.readable(text)


def _prim_func(obj: Any, function: str | None) -> tirx.PrimFunc:
    program = _program(obj, function)
    if isinstance(program, tvm.IRModule):
        found = {name.name_hint: f for name, f in program.functions_items() if isinstance(f, tirx.PrimFunc)}
        if len(found) != 1 and "main" not in found:
            raise ValueError(f"Name a PrimFunc with `function=`. {_choices(found)}")
        program = found["main"] if "main" in found else next(iter(found.values()))
    if not isinstance(program, tirx.PrimFunc):
        raise TypeError(f"This picture needs a PrimFunc or a Schedule, not {_kind(program)}.")
    return program


def _kernel(obj: Any, function: str | None) -> Kernel:
    (kernel,) = outline(_prim_func(obj, function)).kernels.values()
    return kernel


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach()
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Expected an array of numbers, not {_kind(value)}.")
    return array
