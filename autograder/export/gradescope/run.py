"""Grades the one submission in Gradescope's folders, and writes results.json."""

import json
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from autograder.course import Course, CourseError
from autograder.gradebook.results import ExerciseResult, Result
from autograder.store import replace_file

_NO_SANDBOX = (
    "Nothing was run, because there is no sandbox: {}. Staff can give Export Submissions to "
    "`loopcraft grade`. Or, to accept that a notebook can read the secret seed and write its own score, set "
    "`require_sandbox = false` under [grading] in loopcraft.toml, and make the zip again."
)


def main(root: Path) -> None:
    started, path = time.monotonic(), root / "results" / "results.json"
    # This stands if the run is killed.
    replace_file(path, json.dumps(_no_score("Grading did not finish. Tell your instructor.")).encode())
    try:
        from autograder.export.gradescope.container import isolate
        from autograder.grading.grader import grade_folder
        from autograder.grading.workers import close_sandbox

        assignment = (root / "source" / "assignment.txt").read_text(encoding="utf-8")
        course, kind = Course(root / "source" / "course"), isolate(root)
        if kind.obstacle and course.settings.grading.require_sandbox:
            raise CourseError(_NO_SANDBOX.format(kind.obstacle))
        result = grade_folder(course, assignment, root / "submission", kind)
        close_sandbox()
        results = as_results(result)
        if not result.sandboxed:
            print("NO SANDBOX: this submission's code could read the secret seed and change its results.")
    except Exception as error:
        traceback.print_exc()  # Only staff see the script's own output.
        cause = error.message if isinstance(error, CourseError) else type(error).__name__
        results = _no_score(f"The grader itself failed; tell your instructor. {cause}")
    print(results["output"])
    results |= {"execution_time": round(time.monotonic() - started), "stdout_visibility": "hidden"}
    replace_file(path, json.dumps(results, indent=1).encode())


def as_results(result: Result) -> dict[str, Any]:
    from course_utils.grading.reach import HELD  # Not above: a failure to load must still leave results.

    if result.status == "flagged" and HELD in result.cause:
        return _no_score(result.cause)
    if result.status == "flagged":
        # Gradescope needs a score to show the cause, and the student can mend the file and submit again at
        # once.
        advice = "Mend that and submit again: until then it counts as 0."
        return _no_score(f"{result.cause} {advice}") | {"score": 0}
    if result.status != "graded" or result.score is None:
        return _no_score(f"The grader itself failed; tell your instructor. {result.cause}")
    points = sum(exercise.points for exercise in result.exercises)
    lines = [f"Exercises: {result.score:g} of {points:g}.", *result.repairs]
    if result.max_score > points:
        lines.append(f"Written answers, worth {result.max_score - points:g}, are marked by your instructor.")
    return {
        "score": result.score,
        "output": "\n".join(lines),
        "output_format": "text",
        "tests": [_test(number, exercise) for number, exercise in enumerate(result.exercises, 1)],
        "extra_data": {"status": result.status, "sandboxed": result.sandboxed},
    }


def _test(number: int, exercise: ExerciseResult) -> dict[str, Any]:
    plain = {"passed": "Passed.", "unanswered": "Not answered yet."}.get(exercise.status, "")
    return {
        "name": f"{exercise.title} ({exercise.id})",
        "name_format": "text",
        "number": str(number),
        "score": exercise.score,
        "max_score": exercise.points,
        "status": "passed" if exercise.status == "passed" else "failed",
        "output": "\n\n".join(map(str, exercise.findings)) or plain,
        "output_format": "text",
        "visibility": "visible",
    }


def _no_score(cause: str) -> dict[str, Any]:
    """Makes results with no score, which Gradescope rightly reports as a failed run."""
    output = f"This submission was not graded. {cause}"
    test = {"name": "Submission", "status": "failed", "output": output, "output_format": "text"}
    return {"output": output, "output_format": "text", "tests": [test], "extra_data": {"status": "ungraded"}}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
