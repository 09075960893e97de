"""The exercises. Each module or package here with an `assignment(settings)` function describes one
assignment."""

import importlib
import pkgutil
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache

from course_utils.judge.exercise import Assignment, Exercise
from course_utils.settings import Settings

_DEFAULTS = Settings()


def assignments(settings: Settings = _DEFAULTS) -> dict[str, Assignment]:
    """By name, in course order, with the points changed and the exercises left out that `settings` asks
    for."""
    return _assignments(settings.model_dump_json())


@lru_cache(maxsize=8)
def _assignments(settings_json: str) -> dict[str, Assignment]:
    settings, found = Settings.model_validate_json(settings_json), {}
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        if hasattr(module, "assignment"):
            assignment = module.assignment(settings)
            kept = [exercise for exercise in assignment.exercises if exercise.id not in settings.omit]
            exercises = tuple(replace(e, points=settings.points.get(e.id, e.points)) for e in kept)
            found[assignment.name] = replace(assignment, exercises=exercises)
    return dict(sorted(found.items()))


def find(exercise_id: str, settings: Settings = _DEFAULTS) -> Exercise:
    known = {e.id: e for assignment in assignments(settings).values() for e in assignment.exercises}
    if exercise_id not in known:
        close = get_close_matches(str(exercise_id), known, n=1)
        raise LookupError(
            f"There is no exercise {exercise_id!r}." + (f" Did you mean {close[0]!r}?" if close else "")
        )
    return known[exercise_id]
