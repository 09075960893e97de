"""Jobs in parts, and what ties a job to the code that must do it. `course_utils.grading` has plain jobs."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import course_utils
from course_utils.grading.jobs import ExerciseResult, Job, JobOutcome, digest


@dataclass(frozen=True)
class Try:
    """One way to judge an answer: as the exercise `id` of a part."""

    part: int
    id: str
    spare: "Try | None" = None  #: Takes its place if the part's own files do not work together.
    note: str = ""  #: For the student and the instructor, if the mark depends on it.


@dataclass(frozen=True)
class JobInParts(Job):
    """The job for work on an earlier release. Each exercise gets the best mark of its tries."""

    parts: tuple[Job, ...] = field(default=(), repr=False)
    tries: dict[str, tuple[Try, ...]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest([[part.key for part in self.parts], repr(self.tries)])


def in_parts(job: Job, work_one: Callable[[Job], JobOutcome]) -> JobOutcome:
    """Does a job with `work_one`. Of one in parts, it runs only those on which some mark still depends."""
    if not isinstance(job, JobInParts) or not job.tries:
        return work_one(job)
    outcomes: dict[int, JobOutcome] = {}

    def attempt(way: Try) -> tuple[Try, ExerciseResult | None]:
        if way.part not in outcomes:
            outcomes[way.part] = work_one(job.parts[way.part])
        found = next((r for r in outcomes[way.part].exercises if r.id == way.id), None)
        is_broken = not found or found.status == "error"
        return attempt(way.spare) if is_broken and way.spare else (way, found)

    chosen, sources, notes, faults = [], Counter[int](), [], []
    html, text = {}, {}
    for key, tries in job.tries.items():
        made: list[tuple[Try, ExerciseResult]] = []
        for first in tries:
            way, result = attempt(first)
            if not result:  # The notebook was refused or held as a whole, or the grader failed.
                return outcomes[way.part]
            made.append((way, result))
            if result.status == "passed":
                break
        way, best = max(made, key=lambda entry: _rank(entry[1]))
        faults += [outcomes[way.part].fault] if best.status == "error" else []
        notes += [way.note] if way.note and best.score > made[0][1].score else []
        sources[way.part] += 1
        chosen.append(replace(best, id=key))
        html[key], text[key] = outcomes[way.part].html[way.id], outcomes[way.part].text[way.id]
    main = outcomes[sources.most_common(1)[0][0]]
    if any(not replace(outcome, fault="").is_final for outcome in outcomes.values() if outcome is not main):
        notes.append("One run of the notebook was ended by SIGKILL.")  # So the verdict is not reused.
    main = replace(main, exercises=tuple(chosen), html=html, text=text)
    return replace(main, notes=(*main.notes, *notes), fault=next(iter(faults), ""))


def _rank(result: ExerciseResult) -> tuple[bool, bool, float]:
    """A check that broke might have given full marks, so only full marks outrank it."""
    return result.status == "passed", result.status == "error", result.score


@cache
def fingerprint() -> str:
    """A digest of all the code and data that a mark or a feedback page depends on: both packages, whole."""
    total = hashlib.sha256()
    for folder in (Path(course_utils.__file__).parent, Path(__file__).parents[1]):
        for path in sorted(folder.rglob("*")):
            # Only an installed kit has kit_files, and it must match a checkout on another machine.
            is_ours = not {"__pycache__", "kit_files"} & {*path.relative_to(folder).parts}
            if path.is_file() and is_ours and not path.name.startswith("."):
                total.update(path.read_bytes())
    # A local part, as in 2.13.0+cpu, only names the build.
    versions = [metadata.version(name).partition("+")[0] for name in ("apache-tvm", "torch", "numpy")]
    return digest([total.hexdigest(), versions])
