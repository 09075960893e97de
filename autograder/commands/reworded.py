"""`loopcraft reworded`."""

from dataclasses import replace

import click

from autograder.course import Course, CourseError, suggest


@click.command()
@click.argument("assignment")
@click.argument("exercise")
@click.option("--undo", is_flag=True, help="Take that back.")
def command(assignment: str, exercise: str, undo: bool) -> None:
    """Say that a reworded exercise asks what it always did, so that its present check judges everyone."""
    from autograder.build import handouts
    from autograder.grading.lesson import Lesson

    course = Course.find()
    lesson = Lesson.of(course, assignment)
    if exercise not in lesson.answers:
        raise CourseError(f"{assignment} has no exercise {exercise!r}.{suggest(exercise, lesson.answers)}")
    handouts.keep(course, assignment, lesson.starter, released=False)
    for handout in handouts.kept(course, assignment) if undo else ():
        others = tuple(key for key in handout.reworded if key != exercise)
        handouts.save(course, assignment, replace(handout, reworded=others))
    if not undo:
        handout = handouts.find(course, assignment, lesson.starter)
        handouts.save(course, assignment, replace(handout, reworded=tuple({*handout.reworded, exercise})))
    click.echo(f"Run `loopcraft grade {assignment}` to judge the class accordingly.")
