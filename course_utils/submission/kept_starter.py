"""A starter as it was built. The student writes over the starter itself."""

import json
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from course_utils import lessons
from course_utils.settings import Grading
from course_utils.submission import regions
from course_utils.submission.release import Release, as_node

STARTER = "starter.json"

#: These say where and how many notebooks run, and change no mark.
_NO_LIMITS = {"jobs", "scheduler", "require_sandbox"}


@dataclass(frozen=True)
class KeptStarter:
    release: Release
    limits: Grading
    files: tuple[str, ...]  #: The lesson's own data, which its checks may read.

    def dumped(self) -> bytes:
        """A cell a line, so that a change to the lesson is a short one here."""
        limits = self.limits.model_dump(exclude=_NO_LIMITS, exclude_defaults=True)
        head = json.dumps({"name": self.release.name, "limits": limits, "files": self.files})
        cells = (
            json.dumps({key: cell[key] for key in ("id", "cell_type", "metadata", "source")}, sort_keys=True)
            for cell in self.release.starter.cells
        )
        return "".join([head[:-1], ', "starter": [\n', ",\n".join(cells), "\n]}\n"]).encode()

    @classmethod
    def of(cls, folder: Path) -> "KeptStarter | None":
        """From the built solution in a course, and elsewhere from the folder's file. None if that fails."""
        if not (source := lessons.original(folder)).is_dir():
            return None
        if (source / "lesson.md").is_file():
            with suppress(OSError, ValueError, KeyError, TypeError):
                return cls(_stubbed(source), _limits(source.parents[1] / "loopcraft.toml"), _data(source))
        return cls.in_file(folder)

    @classmethod
    def in_file(cls, folder: Path) -> "KeptStarter | None":
        try:
            return cls.read((folder / STARTER).read_bytes())
        except OSError:
            return None

    @classmethod
    def read(cls, data: bytes) -> "KeptStarter | None":
        try:
            found = json.loads(data)
            release = Release(found["name"], as_node({"cells": found["starter"]}))
            return cls(release, Grading.model_validate(found["limits"]), tuple(found["files"]))
        except (ValueError, KeyError, TypeError):
            return None


def _stubbed(source: Path) -> Release:
    cells = json.loads((source / f"{source.name}.ipynb").read_bytes())["cells"]
    for cell in cells:
        text, is_code = "".join(cell["source"]), cell["cell_type"] == "code"
        cell["source"] = (
            regions.stubbed(text) if is_code else regions.replace(text, lambda _: "YOUR ANSWER HERE")
        )
    return Release(source.name, as_node({"cells": cells}))


def _limits(path: Path) -> Grading:
    table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("grading", {}) if path.exists() else {}
    return Grading.model_validate({key: table[key] for key in table if key not in _NO_LIMITS})


def _data(source: Path) -> tuple[str, ...]:
    """The files that the build has copied for students, other than the checks. The rest is private."""
    built = source.parents[1] / "assignments" / source.name
    others = {*lessons.sources(source), *(source / name for name in (lessons.MANIFEST, STARTER))}
    paths = set(source.rglob("*")) - others if lessons.has_part(source, "checks") else ()
    files = sorted(path.relative_to(source) for path in paths if path.suffix not in (".ipynb", ".pyc"))
    return tuple(f.as_posix() for f in files if (built / f).is_file() and not f.parts[0].startswith("."))
