"""What a warm `check` costs, for every solution and beside one bare compile and run; the tolerance's margins.

Run from the checkout: python -m benchmarks.check
"""

import time

import numpy as np
import psutil
import tvm
from tvm import relax

from course_utils import assess
from course_utils.authoring.stock_cases import cnn_case
from course_utils.diagnose.locate import hypotheses
from course_utils.diagnose.numbers import TOLERANCE
from course_utils.diagnose.reference import evaluate, suppose
from course_utils.exercises import assignments
from course_utils.judge.cases import Case, Draw
from tests.solutions import solution

ROUNDS, SEEDS = 7, 10
build_cnn = solution("cnn")


def bare(module: tvm.IRModule, case: Case) -> np.ndarray:
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(case.inputs[0])).numpy()


def error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The least tolerance that would accept `found`."""
    return float(np.max(np.abs(found - wanted) / (np.abs(wanted) + np.sqrt(np.mean(wanted**2)))))


def speed() -> None:
    case = cnn_case(Draw(np.random.PCG64(0)), 4)
    module = build_cnn(*case.given.values())
    assert assess("cnn", build_cnn).passed
    times: dict[str, list[float]] = {"check": [], "bare": []}
    for _ in range(ROUNDS):
        for name, work in (("check", lambda: assess("cnn", build_cnn)), ("bare", lambda: bare(module, case))):
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    check, plain = np.median(times["check"]), np.median(times["bare"])
    print(
        f"check {check:.2f} s, compile and run {plain:.2f} s: {check / plain:.2f} times (median of {ROUNDS})"
    )
    print(f"memory of this process: {psutil.Process().memory_info().rss >> 20} MB")


def spread() -> None:
    seconds: dict[str, dict[str, float]] = {}
    for name, lesson in assignments().items():
        for exercise in lesson.exercises:
            answer, rounds = solution(exercise.id), []
            for _ in range(4):
                started = time.perf_counter()
                assert assess(exercise.id, answer).passed
                rounds.append(time.perf_counter() - started)
            seconds.setdefault(name, {})[exercise.id] = float(np.median(rounds[1:]))
    seconds["all"] = {key: value for lesson in seconds.values() for key, value in lesson.items()}
    print("| Lesson | Exercises | Quickest | Median | Slowest |\n|---|---|---|---|---|")
    for name, times in seconds.items():
        low, middle, high = np.percentile(list(times.values()), [0, 50, 100])
        slowest = max(times, key=times.__getitem__)
        print(f"| {name} | {len(times)} | {low:.2f} | {middle:.2f} | {high:.2f}, `{slowest}` |")


def margins() -> None:
    right, wrong = [], []
    for seed in range(SEEDS):
        case = cnn_case(Draw(np.random.PCG64(seed)), 4)
        right.append(error(bare(build_cnn(*case.given.values()), case), case.expected[0]))
        values = evaluate(case.layers, case.inputs)
        for number, layer in enumerate(case.layers):
            for mistake in hypotheses(layer):
                output = suppose(case.layers, case.inputs, values[:number], mistake.compute)[
                    len(values) - 1 :
                ]
                # Some "mistakes" change nothing here, such as a second ReLU, or only one's choice of float.
                if output and output[0].shape == values[-1].shape and mistake.code != "softmax-unstable":
                    wrong += [e for e in [error(output[0], values[-1])] if e > 1e-12]
    print(f"over {SEEDS} seeds: largest error of a right answer {max(right):.1e}, tolerance {TOLERANCE:.0e},")
    print(f"smallest error of {len(wrong)} wrong ones {min(wrong):.1e}")


if __name__ == "__main__":
    spread()
    speed()
    margins()
