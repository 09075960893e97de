"""Makes a case's calls in order on one loaded module, and finds the first that goes wrong."""

from dataclasses import replace

from course_utils.judge import hooks
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.cases import Case
from course_utils.judge.diagnosis import mismatch
from course_utils.report import Finding


def run(attempt: Attempt, case: Case) -> None:
    """Raises `Wrong` unless every call is right, under both fillings of fresh memory."""
    first: tuple[int, Wrong] | None = None
    for second in (False, True):
        # The second filling matters only if it shows a fault earlier than the first did.
        count = first[0] if first else len(case.calls)
        if count and attempt.invocation and (first or not case.state):
            attempt.load()  # The process may have ended, or the module may hold the state itself.
        first = _first_wrong(attempt, case, count, second) or first
    if first is None:
        return
    number, wrong = first
    if wrong.failure and wrong.failure.unanswered:
        raise wrong
    call = case.calls[number]
    finding = Finding(
        "fails-one-call",
        f"It first goes wrong at call {number + 1} of {len(case.calls)}, `{call.function}` for {call.label}.",
        advice="Look at this call, and at the state that the calls before it left behind." if number else "",
    )
    raise Wrong(finding, *wrong.findings, pictures=wrong.pictures)


def _first_wrong(attempt: Attempt, case: Case, count: int, second: bool) -> tuple[int, Wrong] | None:
    attempt.state, tolerance = case.state, attempt.exercise.tolerance
    for number, call in enumerate(case.calls[:count]):
        try:
            attempt.invoke(call, second)
        except Wrong as wrong:
            return number, wrong
        observed = None
        if call.expected:
            observed = mismatch(attempt.outputs, replace(case, expected=call.expected), tolerance)
        if call.state is not None and not observed:
            observed = mismatch(attempt.state, replace(case, expected=call.state), tolerance, "state tensor")
        if observed:
            pictures = [observed.picture] if observed.picture else []
            return number, Wrong(*hooks.explanations(attempt), observed.finding, pictures=pictures)
    return None
