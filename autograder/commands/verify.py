"""`loopcraft verify`."""

from collections import Counter

import click

from autograder.course import Course, CourseError
from autograder.terminal import say


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--mutants", default=3, show_default=True, type=click.IntRange(min=0), help="For each exercise."
)
@click.option("--seeds", default=3, show_default=True, type=click.IntRange(min=1), help="For each solution.")
@click.option("--jobs", type=click.IntRange(min=1), help="Answers at a time.  [default: one a core]")
def command(names: tuple[str, ...], mutants: int, seeds: int, jobs: int | None) -> None:
    """Prove lessons, by grading answers whose marks are known.

    The solution must get full marks on the visible cases and on several secret seeds, the starter 0, and each
    answer in answers.py its verdict. No solution may have leaked. Automatic mutants of the solution that
    still get full marks are listed, for you to look at.
    """
    from autograder.build import sync
    from autograder.grading import isolation, workers
    from autograder.verify.trials import trials
    from course_utils.render.markup import plural

    course, failed = Course.find(), []
    isolation.waive(course)  # Only the author's own code runs.
    with workers.open_workers(jobs or course.settings.grading.jobs, None) as pool:
        for name in course.lessons(names):
            faults, passing, counts = list[str](), list[str](), Counter[str]()
            try:
                if stale := sync.problems(course, [name]):
                    raise CourseError(f"{'; '.join(stale)}. Run `loopcraft build`.")
                for trial, future in [
                    (trial, pool.submit(trial.job)) for trial in list(trials(course, name, mutants, seeds))
                ]:
                    counts[trial.kind] += 1
                    faults += trial.objections(verdict := future.result())
                    if trial.kind == "mutant" and any(j.result.status == "passed" for j in verdict.exercises):
                        passing.append(trial.label)
            except CourseError as error:
                faults.append(error.message)
            click.echo(
                f"{name}: {'FALLS SHORT' if faults else 'proved'}. Tried the solution on "
                f"{plural(counts['solution'], 'seed')}, {counts['right']} other right answers and "
                f"{counts['wrong']} wrong ones; "
                f"{counts['mutant'] - len(passing)} of {counts['mutant']} mutants lose marks."
            )
            say(f"  {fault}" for fault in dict.fromkeys(faults))
            say(f"  Full marks still go to {label}." for label in passing)
            failed += [name] if faults else []
    if failed:
        raise CourseError(f"These lessons fall short: {', '.join(failed)}.")
