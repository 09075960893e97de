"""Joins a lesson's checks to its titles, points and hints, under a term's settings."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from course_utils import lessons
from course_utils.judge.exercise import Assignment, Exercise
from course_utils.settings import Settings, declared

_DEFAULTS = Settings()


def assignment(name: str, settings: Settings = _DEFAULTS) -> Assignment:
    """A lesson's exercises, with the points and the omissions that `settings` asks for."""
    if name not in (known := lessons.folders()):
        raise LookupError(
            f"The checks of the assignment {name!r} are not here: they belong beside its notebook. "
            f"There are those of: {', '.join(known) or 'none'}."
        )
    return joined(known[name], lessons.manifest(known[name]), settings)


def assignments(settings: Settings = _DEFAULTS) -> dict[str, Assignment]:
    """Every lesson's, by name and in course order."""
    return {name: assignment(name, settings) for name in lessons.folders()}


def find(exercise_id: str, settings: Settings = _DEFAULTS, first: str = "") -> Exercise:
    """Finds an exercise, and loads only its lesson. The lesson called `first` is searched first."""
    known = []
    for name, folder in sorted(lessons.nearest_first().items(), key=lambda entry: entry[0] != first):
        known += (ids := [key for key in lessons.ids(folder) if key not in settings.omit])
        if exercise_id in ids:
            return assignment(name, settings).exercises[ids.index(exercise_id)]
    close = get_close_matches(str(exercise_id), known, n=1)
    raise LookupError(
        f"There is no exercise {exercise_id!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    )


def declared_in(name: str, folder: Path, settings: Settings = _DEFAULTS) -> dict[str, Exercise]:
    """The exercises of a lesson's checks, by id. An id is the name that the checks give the exercise."""
    given = {key: value for key, value in (settings.model_extra or {}).items() if key in declared(folder)}
    checks = lessons.load(name, folder, "checks", given)
    return {
        key: value for key, value in vars(checks).items() if isinstance(value, Exercise) and key[0] != "_"
    }


def joined(folder: Path, manifest: Mapping[str, Any], settings: Settings = _DEFAULTS) -> Assignment:
    name, exercises = manifest["name"], []
    found = declared_in(name, folder, settings)
    for entry in manifest["exercises"]:
        if (key := entry["id"]) not in found:
            raise LookupError(f"The checks of {name} have no exercise {key!r}. Run `loopcraft build`.")
        if key not in settings.omit:
            points = settings.points.get(key, entry["points"])
            described = name, key, entry["title"], points, entry["answer"], *entry["hints"]
            exercises.append(_built(found[key], "format" in manifest, *described))
    return Assignment(name, manifest["title"], tuple(exercises))


@lru_cache(maxsize=256)
def _built(
    checks: Exercise,
    guards_arguments: bool,
    lesson: str,
    key: str,
    title: str,
    points: float,
    answer: str,
    *hints: str,
) -> Exercise:
    """The same object each time, because the judge keeps an exercise's cases."""
    exercise = replace(checks, lesson=lesson, id=key, title=title, points=points, answer=answer, hints=hints)
    # Before format 3, an answer could change its arguments unless the lesson's own checks objected.
    return exercise if guards_arguments else replace(exercise, may_change=(object,))
