"""Shows the reader what a scheduling exercise asks for."""

from course_utils.exercises import find
from course_utils.ir.read_module import outline
from course_utils.judge.forms import Scheduled
from course_utils.render.nest import loops_view
from course_utils.settings import Settings


def show_target(exercise_id: str, tile: tuple[int, int, int, int] | None = None) -> None:
    """Draw the loops that an exercise starts from, beside those that it wants. `tile` is the term's tile."""
    exercise = find(exercise_id, Settings(tile=tile) if tile else Settings())
    start = outline(exercise.form.start({})).kernel if isinstance(exercise.form, Scheduled) else None
    if start is None or exercise.target_nest is None:
        raise ValueError(f"The exercise {exercise_id!r} has no target loop nest.")
    loops_view(start, exercise.target_nest, ("Start", "Target")).draw()
