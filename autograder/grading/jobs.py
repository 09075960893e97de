"""Jobs in parts, and what ties a job to the code that must do it. `course_utils.grading` has plain jobs."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import course_utils
from course_utils.grading.jobs import Job, JobOutcome, Judged, digest


@dataclass(frozen=True)
class Try:
    """One way to judge an answer: as the exercise `id` of a part."""

    part: int
    id: str
    spare: "Try | None" = None  #: Takes its place if the part's own files do not work together.
    note: str = ""  #: For the student and the instructor, if the mark depends on it.


@dataclass(frozen=True)
class JobInParts(Job):
    """For work on an earlier release. Each exercise gets the best mark of its tries."""

    parts: tuple[Job, ...] = field(default=(), repr=False)
    tries: dict[str, tuple[Try, ...]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest([[part.key for part in self.parts], repr(self.tries)])


def in_parts(job: Job, work_one: Callable[[Job], JobOutcome]) -> JobOutcome:
    """A part is run only if some mark still depends on it."""
    if not isinstance(job, JobInParts) or not job.tries:
        return work_one(job)
    outcomes: dict[int, JobOutcome] = {}

    def attempt(way: Try) -> tuple[Try, Judged | None]:
        if way.part not in outcomes:
            outcomes[way.part] = work_one(job.parts[way.part])
        found = next((j for j in outcomes[way.part].exercises if j.result.id == way.id), None)
        is_broken = not found or found.result.status == "error"
        return attempt(way.spare) if is_broken and way.spare else (way, found)

    chosen, sources, notes, faults = [], Counter[int](), [], []
    for key, tries in job.tries.items():
        made: list[tuple[Try, Judged]] = []
        for first in tries:
            way, judged = attempt(first)
            if not judged:  # The notebook was refused or held as a whole, or the grader failed.
                return outcomes[way.part]
            made.append((way, judged))
            if judged.result.status == "passed":
                break
        way, best = max(made, key=lambda entry: _rank(entry[1]))
        faults += [outcomes[way.part].fault] if best.result.status == "error" else []
        notes += [way.note] if way.note and best.result.score > made[0][1].result.score else []
        sources[way.part] += 1
        chosen.append(replace(best, result=replace(best.result, id=key)))
    main = outcomes[sources.most_common(1)[0][0]]
    if any(not replace(outcome, fault="").is_final for outcome in outcomes.values() if outcome is not main):
        notes.append("One run of the notebook was ended by SIGKILL.")  # So the verdict is not reused.
    return replace(main, exercises=tuple(chosen), notes=(*main.notes, *notes), fault=next(iter(faults), ""))


def _rank(judged: Judged) -> tuple[bool, bool, float]:
    """A check that broke might have given full marks, so only full marks outrank it."""
    return judged.result.status == "passed", judged.result.status == "error", judged.result.score


@cache
def fingerprint() -> str:
    """Of all the code and data that a mark or a feedback page depends on: both packages, whole."""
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
