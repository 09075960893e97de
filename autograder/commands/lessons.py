"""The commands for writing and changing lessons."""

from collections import Counter
from pathlib import Path

import click

from autograder import ignoring, kit
from autograder.course import QUESTIONS_FILE, Course, CourseError, suggest
from autograder.terminal import say


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Make a small working lesson in solutions/NAME/, to edit."""
    course, name = Course.find(), Path(name).name
    folder = kit.new_lesson(course, name)
    click.echo(f"Made {folder}. Edit lesson.md and checks.py there, then run `loopcraft build {name}`,")
    click.echo(f"and `loopcraft verify {name}` to prove the lesson.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--check", is_flag=True, help="Write nothing; fail if a notebook is stale or holds a leak.")
@click.option("--force", is_flag=True, help="Replace notebooks that have been edited, keeping a copy.")
def build(names: tuple[str, ...], check: bool, force: bool) -> None:
    """Derive the solution and student notebooks from the lessons."""
    from autograder.build import needed, sync

    if check and force:
        raise click.UsageError("--check writes nothing, so it does not go with --force.")
    course = Course.find()
    if not check:
        click.echo("\n".join(sync.build(course, names, force=force)) or "Everything is up to date.")
        ignoring.keep_out(course)
        for line in (*needed.news(course, course.lessons(names)), *ignoring.news(course)):
            click.echo(line)
    elif problems := sync.problems(course, names):
        raise CourseError.listing("The notebooks are not what `loopcraft build` makes:", problems)
    else:
        click.echo("The notebooks are up to date, and the starters hold no solution.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--mutants", default=3, show_default=True, type=click.IntRange(min=0), help="For each exercise."
)
@click.option("--seeds", default=3, show_default=True, type=click.IntRange(min=1), help="For each solution.")
@click.option("--jobs", type=click.IntRange(min=1), help="Answers at a time.  [default: one a core]")
def verify(names: tuple[str, ...], mutants: int, seeds: int, jobs: int | None) -> None:
    """Prove lessons, by grading answers whose marks are known.

    The solution must get full marks on the visible cases and on several secret seeds, the starter 0, and each
    answer in answers.py its verdict. No solution may have leaked. Automatic mutants of the solution that
    still get full marks are listed, for you to look at. Each kind of quiz question must be fit to draw.
    """
    from autograder.build import sync
    from autograder.grading import isolation, workers
    from autograder.quiz.forms import objections
    from autograder.verify import trials
    from course_utils.render.markup import plural

    course, failed = Course.find(), []
    isolation.waive(course)  # Only the author's own code runs.
    with workers.open_workers(jobs or course.settings.grading.jobs, None) as pool:
        for name in course.lessons(names):
            faults, passing, counts = list[str](), list[str](), Counter[str]()
            has_questions = (course.solutions / name / QUESTIONS_FILE).is_file()
            try:
                if stale := sync.problems(course, [name]):
                    raise CourseError(f"{'; '.join(stale)}. Run `loopcraft build`.")
                for trial, future in [
                    (trial, pool.submit(trial.job)) for trial in list(trials(course, name, mutants, seeds))
                ]:
                    counts[trial.kind] += 1
                    faults += trial.objections(verdict := future.result())
                    if trial.kind == "mutant" and any(r.status == "passed" for r in verdict.exercises):
                        passing.append(trial.label)
                if has_questions:
                    faults += objections(course, name)
            except CourseError as error:
                faults.append(error.message)
            click.echo(
                f"{name}: {'FALLS SHORT' if faults else 'proved'}. Tried the solution on "
                f"{plural(counts['solution'], 'seed')}, {counts['right']} other right answers and "
                f"{counts['wrong']} wrong ones; "
                f"{counts['mutant'] - len(passing)} of {counts['mutant']} mutants lose marks."
                + " Drew each kind of quiz question."
                * has_questions
            )
            say(f"  {fault}" for fault in dict.fromkeys(faults))
            say(f"  Full marks still go to {label}." for label in passing)
            failed += [name] if faults else []
    if failed:
        raise CourseError(f"These lessons fall short: {', '.join(failed)}.")


@click.command()
@click.argument("assignment")
@click.argument("exercise")
@click.option("--undo", is_flag=True, help="Take that back.")
def reworded(assignment: str, exercise: str, undo: bool) -> None:
    """Say that a reworded exercise asks what it always did, so that its present check judges everyone."""
    from autograder.build import handouts
    from autograder.build.assignment import Lesson

    course = Course.find()
    lesson = Lesson.of(course, assignment)
    if exercise not in lesson.answers:
        raise CourseError(f"{assignment} has no exercise {exercise!r}.{suggest(exercise, lesson.answers)}")
    handouts.set_reworded(course, assignment, lesson.starter, exercise, undo)
    click.echo(f"Run `loopcraft grade {assignment}` to judge the class accordingly.")
