"""The kinds of quiz question on 06-dynamic-offload."""

from functools import cache, partial

import numpy as np
from tvm import relax, tirx
from tvm.relax import op, transform
from tvm.relax.dpl import is_const, is_op, wildcard

from course_utils.authoring import Draw, ask, crossed, outline, question, which


def _tensor(*shape) -> relax.Var:
    return relax.Var("x", relax.TensorType(shape, "float32"))


def _result(call) -> relax.Var:
    return relax.Var("y", relax.BlockBuilder().normalize(call).ty)


def _ints(*values: int):
    return relax.const(np.array(values), "int64")


@question
def shape_degree(draw: Draw):
    rows, columns = draw.sizes(2, least=3)
    end = int(draw.integers(1, 3))
    n, m = tirx.Var("n", "int64"), tirx.Var("m", "int64")
    names = {"op": op, "ints": _ints, "TensorType": relax.TensorType, "m": m}
    names |= {"a": _tensor(rows, columns), "b": _tensor(n, columns), "w": _tensor(columns, rows)}
    cut = f"op.dynamic_strided_slice(a, ints(0, 0), ints({rows}, {columns}), ints(1, 1))"
    names["c"] = _result(eval(cut, names))
    lost = "A dynamic slice's bounds are values, which inference does not read, so `c` has no known shape."
    kept, carried = "It follows from shapes that are plain numbers.", "It keeps the `n` of `b`."
    cast = "`match_cast` gives a value the shape that it names."
    values = {
        "op.nn.relu(c)": lost,
        "op.add(a, c)": lost,
        "op.concat([a, c], axis=0)": lost,
        "op.unique(a)": "The number of different elements depends on the data.",
    }
    for x, why in (("a", kept), ("b", carried)):
        calls = f"matmul({x}, w)", f"concat([a, {x}], axis=0)", f"strided_slice({x}, [1], [0], [{end}], [1])"
        values |= {f"op.{call}": why for call in calls}
    values |= {f'bb.match_cast(c, TensorType(({size}, {columns}), "float32"))': cast for size in (rows, "m")}

    def degree(value: str) -> str:
        bb = relax.BlockBuilder()
        with bb.function("main", [names[x] for x in "abcw"]):
            shape = bb.emit(eval(value, names | {"bb": bb})).ty.shape
            bb.emit_func_output(names["a"])
        if shape is None:
            return "unknown"
        return "static" if all(isinstance(size, tirx.IntImm) for size in shape) else "symbolic"

    wanted = draw.pick(["static", "symbolic", "unknown"])
    outcomes = {f"`{value}`": degree(value) for value in draw.picks(values, 4)}
    symbols = "`n` and `m` are symbols" if "((m," in "".join(outcomes) else "`n` is a symbol"
    text = (
        f"`a` has shape {rows, columns}, `b` has shape (n, {columns}), and `w` has shape {columns, rows}. "
        f"{symbols}, and `ints` makes a constant vector.\n\n```\nc = bb.emit({cut})\n```\n\n"
        f"For TVM, which value's shape is {wanted}?"
    )
    return which(
        text, wanted, outcomes, {f"`{one}`": "Its shape is {}. " + why for one, why in values.items()}
    )


@question
def symbolic_shape(draw: Draw):
    (extra, inputs, outputs), copies, axis = draw.sizes(3), draw.pick([2, 3]), draw.pick([0, 1])

    def shape(rows: int, columns: int, axis: int) -> tuple[int, int]:
        """Gives the shape for one value of `n`."""
        joined = _result(op.concat([_tensor(rows, inputs), _tensor(extra, inputs)], axis=0))
        y = _result(op.matmul(joined, _tensor(inputs, columns)))
        return tuple(map(int, _result(op.concat([y] * copies, axis=axis)).ty.shape))

    def choice(columns: int = outputs, axis: int = axis) -> str:
        (one, width), (two, _) = shape(1, columns, axis), shape(2, columns, axis)
        return f"`({'' if two - one == 1 else f'{two - one} * '}n + {2 * one - two}, {width})`"

    slips = {
        "A product has the columns of its second operand.": {"columns": inputs},
        "`concat` adds up the sizes along `axis` alone.": {"axis": 1 - axis},
    }
    text = (
        f"`n` is a symbol. `x` has shape (n, {inputs}), `extra` has shape {extra, inputs}, and `w` has shape "
        f"{inputs, outputs}. What is the shape of `z`?\n\n```\ny = op.matmul(op.concat([x, extra], axis=0), "
        f"w)\nz = op.concat([{', '.join('y' * copies)}], axis={axis})\n```"
    )
    return ask(text, *crossed(draw, choice, slips))


@question
def mended_slice(draw: Draw):
    (rows, columns), (top, margin) = draw.picks(range(18, 31), 2), draw.picks([1, 2, 3, 4], 2)
    divisor, stride, last = draw.pick([2, 3]), draw.pick([2, 3]), int(draw.integers(9, 18))
    if not (last - margin) % stride:
        return None  # In every form, the last stride is cut short.

    def shape(begin=top, end=rows // divisor, left=-last, right=columns - margin, step=stride):
        cut = op.strided_slice(_tensor(rows, columns), [0, 1], [begin, left], [end, right], [1, step])
        return tuple(map(int, _result(cut).ty.shape))

    in_rows = {
        "The rows before `begin` are left out.": {"begin": 0},
        "The row at `begin` is kept.": {"begin": top + 1},
        "The row at `end` is left out.": {"end": rows // divisor + 1},
    }
    in_columns = {
        "A last stride that is cut short still gives a column.": {"right": columns - margin - stride + 1},
        "A stride skips columns.": {"step": 1},
        "A negative bound counts from the end.": {"left": 0},
    }
    text = (
        f"`x` has shape {rows, columns}, and `ints` makes a constant vector. The slice takes `begin`, `end` "
        "and `strides`. What is the shape of `y` once the dynamic-to-static pass has run?"
        "\n\n```\nsizes = op.shape_to_tensor(op.shape_of(x))\n"
        f"end = op.subtract(op.floor_divide(sizes, ints({divisor}, 1)), ints(0, {margin}))\n"
        f"y = op.dynamic_strided_slice(x, ints({top}, {-last}), end, ints(1, {stride}))\n```"
    )
    return ask(text, *crossed(draw, shape, in_rows, in_columns))


_CALLS = {
    "relu({y})": lambda y, _: op.nn.relu(y),
    "add({y}, {earlier})": op.add,
    "multiply({y}, const)": lambda y, _: op.multiply(y, relax.const(2.0)),
    "multiply({y}, {earlier})": op.multiply,
    "sigmoid({y})": lambda y, _: op.sigmoid(y),
}
_FACTORS = {"constant": is_const, "any": wildcard}


@cache
def _regions(calls: tuple[tuple[str, int], ...], factor: str = "constant", merges: bool = True) -> str:
    """Each call reads the one before it, so there is only one way to have the fewest regions."""
    bb, values = relax.BlockBuilder(), [_tensor(2, 2)]
    with bb.function("main", values[:1]):
        with bb.dataflow():
            for call, earlier in calls:
                values.append(bb.emit(_CALLS[call](values[-1], values[earlier])))
            output = bb.emit_output(values[-1])
        bb.emit_func_output(output)
    patterns = [
        ("toy.relu", is_op("relax.nn.relu")(wildcard())),
        ("toy.add", is_op("relax.add")(wildcard(), wildcard())),
    ]
    if factor:
        patterns.append(("toy.scale", is_op("relax.multiply")(wildcard(), _FACTORS[factor]())))
    module = transform.FuseOpsByPattern(patterns)(bb.get())
    module = transform.MergeCompositeFunctions()(module) if merges else module
    graphs, letters, found = outline(module).graphs, "abcdef", []
    for call in graphs["main"].calls:
        size = len(graphs[call.callee].calls) if merges and call.kind == "function" else 1
        found += [letters[:size]] * (call.kind == "function")
        letters = letters[size:]
    assert not letters, "Each call is on the host, or in one region."
    return "`" + " | ".join(found) + "`"


@question
def regions(draw: Draw):
    relu, add, *others = _CALLS
    chain = [relu, *draw.picks([add, draw.pick([relu, add]), *others], 5)]
    calls = tuple((call, int(draw.integers(n or 1))) for n, call in enumerate(chain))
    in_patterns = {
        "`is_const()` matches only a constant, so the other `multiply` stays on the host.": {"factor": "any"},
        "`is_const()` matches `const`, so that `multiply` goes to the backend.": {"factor": ""},
    }
    in_merging = {"Neighbouring groups merge into one region.": {"merges": False}}
    names = "xabcdef"
    lines = [
        f"{names[n + 1]} = {call.format(y=names[n], earlier=names[e])}" for n, (call, e) in enumerate(calls)
    ]
    text = (
        "A backend has three patterns: any `relu`, any `add`, and a `multiply` whose arguments match "
        "`(wildcard(), is_const())`. `const` is a constant, and `x` is the input.\n\n```\n"
        f"{'; '.join(lines[:3])}\n{'; '.join(lines[3:])}\n```\n\nWhich regions do `FuseOpsByPattern` and "
        "`MergeCompositeFunctions` make? A bar stands between two regions, and the host's calls are left "
        "out."
    )
    return ask(text, *crossed(draw, partial(_regions, calls), in_patterns, in_merging))
