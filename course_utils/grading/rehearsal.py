"""Grades one saved notebook for its own author: as grading does, but on the visible cases alone."""

from contextlib import chdir, closing
from dataclasses import dataclass
from pathlib import Path

from course_utils import lessons
from course_utils.grading.jobs import ExerciseResult, Job, JobOutcome, Terms
from course_utils.grading.reading import Refused, clip
from course_utils.grading.release import STARTER
from course_utils.grading.saved import Saved, WrittenAnswer, course_of_handed_in, has_opted_out, read_saved
from course_utils.processes import launch
from course_utils.processes.launch import Sandbox
from course_utils.settings import Settings


@dataclass(frozen=True)
class Rehearsal:
    assignment: str
    exercises: tuple[ExerciseResult, ...]
    written: tuple[WrittenAnswer, ...]
    notes: tuple[str, ...]  #: What was skipped, cut off or mended, a sentence each.
    files: tuple[str, ...]  #: Those beside the notebook that its code names.
    fault: str = ""  #: A failure of the checker's own, for which an exercise has no mark.

    @property
    def score(self) -> float:
        return round(sum(exercise.score for exercise in self.exercises), 6)

    @property
    def points(self) -> float:
        return sum(exercise.points for exercise in self.exercises)


def rehearse(path: Path) -> Rehearsal:
    """Grades a saved notebook. Raises `Refused`, with a sentence, where there are no marks to give."""
    if not (course := course_of_handed_in(path)):
        return _rehearse(path, None)
    if (obstacle := launch.support().obstacle) and not has_opted_out(course):
        raise Refused(
            f"Nothing was run. This may be a student's notebook, and there is no sandbox: {obstacle}. To "
            "accept that it can read the solutions and change any mark or file of yours, set "
            f"`require_sandbox = false` under [grading] in {course / 'loopcraft.toml'}."
        )
    path = path.resolve()
    with chdir(course):  # Checks run outside the sandbox, so none that were handed in may be found.
        return _rehearse(path, course)


def _rehearse(path: Path, course: Path | None) -> Rehearsal:
    saved = read_saved(path, course)
    submission, name = saved.submission, saved.kept.release.name
    try:
        folders = _folders(saved)
        outcome = _run(saved, folders, (str(course), str(course / "solutions")) if course else ())
    except Refused:
        raise
    except Exception as error:
        cause = clip(f"{type(error).__name__}: {error}".strip().splitlines()[-1], 300)
        raise Refused(
            f"The checker itself failed, with {cause.rstrip('.')}. If you changed the files beside the "
            "notebook, put them back; otherwise `python run.py doctor` may say why."
        ) from None
    if outcome.refusal or not outcome.exercises:
        raise Refused(outcome.refusal or outcome.fault)
    results = outcome.exercises
    if (doubt := submission.doubt(name)) and not any(result.score for result in results):
        raise Refused(doubt)
    notes = [*submission.repairs, *saved.layout.repairs, *outcome.notes]
    if _is_changed(folders[name]):
        notes.insert(
            0, "The lesson's checks or helpers have been changed here. Grading uses the course's own."
        )
    if not course and path.with_name(lessons.MANIFEST).is_file() and not saved.folder.samefile(path.parent):
        notes.insert(0, f"Its own {STARTER} is missing, so it was judged by the lesson in {saved.folder}.")
    files = tuple(submission.helpers.named)
    return Rehearsal(name, results, tuple(saved.written), tuple(notes), files, outcome.fault)


def _is_changed(folder: Path) -> bool:
    """Whether the checks were edited. A helpers.py or settings.py that the lesson lacks is the student's."""
    own = ((), ("helpers.py",), ("settings.py",), ("helpers.py", "settings.py"))
    return lessons.manifest(folder).get("checks") not in [lessons.digest(folder, names) for names in own]


def _folders(saved: Saved) -> dict[str, Path]:
    name, folders = saved.kept.release.name, lessons.folders()
    if lessons.has_part(own := lessons.original(saved.folder), "checks"):
        folders[name] = own
    if name not in folders or not lessons.ids(folders[name]):
        raise Refused(f"The checks of {name} are missing or damaged. They belong beside its notebook.")
    return folders


def _run(saved: Saved, folders: dict[str, Path], hidden: tuple[str, ...]) -> JobOutcome:
    release, submission = saved.kept.release, saved.submission
    files = {f"{release.name}/{file}": (saved.folder / file).read_bytes() for file in saved.kept.files}
    for name, folder in folders.items():
        for path in (*lessons.sources(folder), folder / lessons.MANIFEST):
            files[f"{name}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
    settings = Settings.model_validate(release.settings | {"grading": saved.kept.limits})
    terms = Terms(release.name, release.points, settings, None, release.imports, (), "", files)
    job = Job(
        terms, saved.layout.code, submission.modules, data=submission.helpers.data, starter=release.code
    )
    with closing(Sandbox(settings, terms.preload, hidden, lessons=files, first=release.name)) as sandbox:
        from course_utils.grading.examine import examine  # It loads TVM while the sandbox does.

        return examine(job, sandbox)
