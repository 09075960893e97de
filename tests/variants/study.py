"""Puts variants of the lessons' solutions before the judge, and holds its verdicts to an independent truth.

The truth comes from running a variant and the unchanged solution side by side on fresh inputs, in a forked
process with plain `tvm.compile`. It shares with the judge only the way an answer is called.
"""

import ast
import faulthandler
import multiprocessing
import os
import random
import re
import resource
from dataclasses import dataclass

import numpy as np
import tvm
from tvm import relax

from course_utils import assess
from course_utils.exercises import assignments, find
from course_utils.ir.read_module import as_module
from course_utils.ir.read_trace import replay
from course_utils.judge.forms import Scheduled, Value
from course_utils.judge.messages import Build
from course_utils.judge.verdict import cases_of
from tests.solutions import answer_from, source_of
from tests.variants.edits import Variant, mutations, rewrite

LESSONS = ("00-tensor-programs", "01-emit-te", "02-extern", "03-schedule")
#: What a finding must mention to have located a change to a statement that holds the first pattern.
LAYERS = (
    (r"conv_bias", r"bias"),
    (r"conv", r"convolution"),
    *((name, name) for name in ("fc1", "fc2", "pool", "relu", "flatten", "softmax", "bias")),
)
PRIMITIVES = (
    (r"\.parallel", r"parallel"),
    (r"\.unroll", r"unroll"),
    (r"\.vectorize", r"vectoriz"),
    (r"\.split", r"split"),
    (r"\.reorder", r"order"),
    (r"\.fuse", r"fuse"),
    (r"\.decompose", r"init block"),
    (r"compute_(at|inline)", r"block `"),
)


@dataclass(frozen=True)
class Outcome:
    exercise: str
    variant: Variant
    truth: str  #: right, wrong, or open when the numbers are right and only the judge can weigh the structure
    passed: bool
    located: bool
    report: str


def _behaviour(exercise, source):
    """Each case's outputs, and the loops that a schedule or TVMScript gives."""
    answer, results, loops = answer_from(exercise.id, source), [], []
    rng = np.random.default_rng(99)
    for case in [*exercise.drawn(rng), *(exercise.drawn(rng, secret=True) if exercise.secret_cases else ())]:
        specs = tuple((array.shape, array.dtype.name) for array in case.inputs)
        artefact = exercise.form.produce(answer, Build(exercise.id, case.given, specs))
        if isinstance(exercise.form, Scheduled):
            module = replay(as_module(exercise.form.start(case.given)), artefact.trace).mod
        else:
            module = tvm.ir.load_json(artefact.module)
        loops.append(
            re.findall(
                r"T\.(?:grid|parallel|unroll|vectorized|sblock|axis\.\w+)\(.*|range\(.*", module.script()
            )
        )
        compiled, inputs = tvm.compile(module, "llvm"), [tvm.runtime.tensor(array) for array in case.inputs]
        if isinstance(module["main"], relax.Function):
            results.append(relax.VirtualMachine(compiled, tvm.cpu())["main"](*inputs).numpy())
        else:
            output = tvm.runtime.tensor(np.full_like(case.expected[0], 77))
            compiled["main"](*inputs, output)
            results.append(output.numpy())
    return results, loops


def _forked(exercise, source):
    """`_behaviour`, or None if it raises or crashes."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
            writer.send(_behaviour(exercise, source))
        finally:
            os._exit(0)
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        return None
    finally:
        os.waitpid(pid, 0)


def _truth(exercise, variant, reference):
    found = _forked(exercise, variant.source)
    if found is None:
        return "wrong"
    for mine, theirs in zip(found[0], reference[0], strict=True):
        if mine.shape != theirs.shape or not np.allclose(
            mine, theirs, rtol=1e-3, atol=1e-3 * np.abs(theirs).mean()
        ):
            return "wrong"
    if variant.kind == "rewrite" or not (exercise.structure or exercise.requires):
        return "right"
    if exercise.target_nest is None:
        return "open"
    mine, theirs = (
        [re.sub(r"\(\D*\b1\).*|[a-z_]\w*(?=[ ,)\]])", "", line) for line in side[1][0]]
        for side in (found, reference)
    )
    return "open" if mine == theirs else "wrong"


def _is_located(variant, report):
    """The first finding cites the changed line, or names the layer, the primitive or the lost variable."""
    first = report.findings[0]
    cited = re.match(r"line (\d+)", first.where)
    if cited and int(cited[1]) in variant.lines:
        return True
    if cited and not re.search(r"compute\(|emit|sch\.", variant.statement) and " = " in variant.statement:
        # A shape or an axis computes nothing by itself: its place is the statement that uses it.
        names = set(re.findall(r"\w+", variant.statement.partition(" = ")[0]))
        for statement in ast.walk(ast.parse(variant.source)):
            if (
                isinstance(statement, ast.Assign | ast.Return | ast.Expr)
                and statement.lineno <= int(cited[1]) <= statement.end_lineno
            ):
                return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(statement))
    assigned = re.findall(r"\w+", variant.statement.partition(" = ")[0]) if " = " in variant.statement else []
    if any(re.search(f"['`]{name}['`]", f"{first.message} {first.where}") for name in assigned):
        return True
    if cited and "the function" in first.where:
        # The judge sees a registered function only from outside, so that function is the place.
        functions = (
            node for node in ast.walk(ast.parse(variant.source)) if isinstance(node, ast.FunctionDef)
        )
        return any(
            f"`{f.name}`" in first.where and f.lineno < variant.lines[0] <= f.end_lineno for f in functions
        )
    # Where there is only one layer, naming it locates nothing.
    places = PRIMITIVES + (LAYERS if len(cases_of(find(report.exercise))[0].layers) > 1 else ())
    wanted = next((words for pattern, words in places if re.search(pattern, variant.statement)), None)
    return bool(wanted and re.search(wanted, f"{first.message} {first.advice}", re.IGNORECASE))


def study(mutants, rewrites, seed):
    """Variants are drawn from each exercise in turn, so that long solutions do not crowd out short ones."""
    rng = random.Random(seed)
    ids = [e.id for name in LESSONS for e in assignments()[name].exercises if not isinstance(e.form, Value)]
    rng.shuffle(ids)
    pools = {name: list({v.source: v for v in mutations(source_of(name))}.values()) for name in ids}
    for pool in pools.values():
        rng.shuffle(pool)
    rounds = [
        (name, pool[i])
        for i in range(max(map(len, pools.values())))
        for name, pool in pools.items()
        if i < len(pool)
    ]
    chosen = rounds[:mutants] + [
        (name, rewrite(source_of(name), rng)) for name in (ids * rewrites)[:rewrites]
    ]
    references = {}
    for name, variant in chosen:
        exercise = find(name)
        if name not in references:
            references[name] = _forked(exercise, source_of(name))
        report = assess(name, answer_from(name, variant.source))
        if report.status == "unanswered":  # Its only step was dropped.
            continue
        located = bool(report.findings) and _is_located(variant, report)
        truth = _truth(exercise, variant, references[name])
        yield Outcome(name, variant, truth, report.passed, located, str(report))
