"""A short meta_schedule search.

`meta_schedule.tune_tir` builds and runs each candidate in worker processes, which need a C compiler and spend
most of a minute on imports. This drives the same strategy, cost model and database, and compiles in memory.
"""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from IPython import get_ipython
from IPython.display import display
from tvm import s_tir, tirx
from tvm.s_tir import meta_schedule as ms

from course_utils.render.speed import search_view
from course_utils.speed.peers import missing
from course_utils.timing import compare, compiled, host_target

from .kernels import hoist_init

#: Replaces the number of trials. With 0 there is no search.
TRIALS_VARIABLE = "LOOPCRAFT_TRIALS"
_ROUND = 8
_FAILED = 1e10  # Seconds: meta_schedule's own mark for a candidate that did not run.


@dataclass(frozen=True)
class Trial:
    trace: s_tir.Trace  #: With the decisions that were drawn.
    seconds: float


def _trials(default: int) -> int:
    text = os.environ.get(TRIALS_VARIABLE) or str(default)
    if not text.isdecimal():
        raise ValueError(f"The number of trials ({TRIALS_VARIABLE}) must be 0 or more, not {text!r}.")
    return int(text)


def _cost_model() -> ms.CostModel:
    if advice := missing("tune", "xgboost"):
        print(f"The search will pick its candidates at random, with no cost model. {advice}")
        return ms.cost_model.RandomModel(seed=0)
    return ms.cost_model.XGBModel(num_warmup_samples=_ROUND, num_tuning_cores=1, verbose_eval=0)


def _progress(total: int) -> Callable[[list[float]], None]:
    if not hasattr(get_ipython(), "kernel"):
        return lambda times: None
    handle = display({"text/plain": "Starting the search."}, raw=True, display_id=True)

    def update(times: list[float]) -> None:
        view = search_view(times, total)
        handle.update({"text/plain": view.text, "text/html": str(view.html)}, raw=True)

    return update


def _context(func: tirx.PrimFunc, generate: Callable[[s_tir.Schedule], None]) -> ms.TuneContext:
    space = ms.space_generator.ScheduleFn(generate, [], [], {ms.mutator.MutateTileSize(): 1.0})
    strategy = ms.search_strategy.EvolutionarySearch(
        population_size=24, init_min_unmeasured=_ROUND, genetic_num_iters=1, eps_greedy=0.25
    )
    # TuneContext imports the tensor intrinsics of every backend, for half a minute. None is used here.
    slow, blank = "tvm.s_tir.tensor_intrin", ModuleType("blank")
    sys.modules.setdefault(slow, blank)
    try:
        return ms.TuneContext(
            func,
            target=host_target(),
            space_generator=space,
            search_strategy=strategy,
            rand_state=1,
            num_threads=1,
        )
    finally:
        if sys.modules[slow] is blank:
            del sys.modules[slow]


def search(
    func: tirx.PrimFunc, space: Callable[[s_tir.Schedule], None], trials: int = 40, seconds: float = 45
) -> list[Trial]:
    """Try up to `trials` schedules of `space`, for about `seconds` at most. Returns them, fastest first.

    Each is finished with `hoist_init`. One that does not compile, or changes the numbers, is left out.
    """
    if not (trials := _trials(trials)):
        print(f"The search is skipped, since {TRIALS_VARIABLE} or `trials` is 0.")
        return []
    deadline, rng = time.monotonic() + seconds, np.random.default_rng(0)
    inputs = [rng.standard_normal([int(size) for size in p.shape], "float32") for p in func.params[:-1]]
    wanted = compiled(func, *inputs)().numpy()

    def measure(sch: s_tir.Schedule) -> float:
        try:
            call = compiled(hoist_init(sch.copy()), *inputs)
        except (RuntimeError, ValueError):
            return _FAILED
        if not np.allclose(call().numpy(), wanted, atol=1e-3 * np.abs(wanted).max()):
            return _FAILED
        return compare({"": call}, seconds=0.04)[""]

    def generate(sch: s_tir.Schedule) -> None:
        space(sch)  # ScheduleFn would take a returned value for the schedule.

    context = _context(func, generate)
    database, model = ms.database.MemoryDatabase(), _cost_model()
    workload = database.commit_workload(context.mod)
    context.pre_tuning(trials, _ROUND, context.generate_design_space(), database, model)
    update, done = _progress(trials), list[Trial]()
    while time.monotonic() < deadline and (candidates := context.generate_measure_candidates()):
        results = []
        for candidate in candidates:
            cost = measure(candidate.sch) if time.monotonic() < deadline else _FAILED
            results.append(ms.runner.RunnerResult([cost], None))
            database.commit_tuning_record(ms.database.TuningRecord(candidate.sch.trace, workload, [cost]))
            if cost < _FAILED:
                done.append(Trial(candidate.sch.trace.simplified(remove_postproc=True), cost))
                update([trial.seconds for trial in done])
        model.update(context, candidates, results)
        context.notify_runner_results(candidates, results)
    context.post_tuning()
    if not done:
        print("No candidate of this space compiled and gave the right numbers in time.")
    return sorted(done, key=lambda trial: trial.seconds)
