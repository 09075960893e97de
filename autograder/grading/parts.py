"""Makes a submission's job, with a part for each set of checks that may judge some of its answers."""

import json
from dataclasses import replace

from autograder.grading.given import Build, Given, Way
from autograder.grading.jobs import JobInParts, Try
from course_utils import lessons
from course_utils.grading.jobs import Job, Terms
from course_utils.settings import Settings


def job_for(given: Given, today: Terms, settings: Settings) -> Job:
    """`today` are the terms for work on the current starter, and `settings` are the course's."""
    submission, now, newest = given.submission, given.builds.now, given.releases[0]
    cells = (cell for build in (given.made_from, *given.releases) for cell in build.lesson.starter.cells)
    starter = tuple(dict.fromkeys(cell.source for cell in cells if cell.cell_type == "code"))
    parts: dict[object, Job] = {}

    def job(build: Build, way: Way) -> Job:
        terms = replace(today, settings=build.settings(settings))
        if way.version is not now or way.helpers:
            terms = _with_checks(terms, way, given.lesson.points)
        code = given.layout_for(build).code
        return Job(terms, code, submission.modules, data=submission.helpers.data, starter=starter)

    def as_try(key: str, build: Build, way: Way) -> Try:
        if (part := (build, way.version, way.helpers and id(way.helpers))) not in parts:
            parts[part] = job(build, way)
        is_earlier = build is not newest or way.version is not now
        note = f"`{key}` has its mark for what an earlier release asked." if is_earlier else ""
        spare = as_try(key, build, way.spare) if way.spare else None
        return Try(list(parts).index(part), way.id, spare, note)

    tries = {
        key: tuple(as_try(key, build, way) for build, way in ways) for key, ways in given.ways.items() if ways
    }
    plain = job(newest, Way(now, ""))
    if [plain] == list(parts.values()) and tries == {key: (Try(0, key),) for key in today.points}:
        return plain
    return JobInParts(**vars(plain), parts=tuple(parts.values()), tries=tries)


def _with_checks(terms: Terms, way: Way, points: dict[str, float]) -> Terms:
    """The terms with those checks in place of today's, at today's points."""
    files, inside = way.files, f"{terms.assignment}/"
    judged = {key: points.get(key, own) for key, own in way.version.release.points.items()}
    listed = [entry["id"] for entry in json.loads(files[lessons.MANIFEST])["exercises"]]
    changes = {"points": judged, "omit": tuple(key for key in listed if key not in judged)}
    others = {name: data for name, data in terms.lessons.items() if not name.startswith(inside)}
    return replace(
        terms,
        points=judged,
        settings=terms.settings.model_copy(update=changes),
        preload=way.version.release.imports,
        lessons=others | {inside + name: data for name, data in files.items()},
    )
