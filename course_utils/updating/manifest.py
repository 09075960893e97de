"""What a bundle holds and when it was made, so that a folder can tell old from new and ours from theirs."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel

FILE = "bundle.json"
#: The part that is no lesson: the engine, run.py, the pins and the manual.
ENGINE = ""

T = TypeVar("T")


def inside(name: str) -> str:
    """Raises `ValueError` for a path that could lead out of a folder, on any system."""
    parts = PurePosixPath(name).parts
    if not parts or ".." in parts or "\\" in name or any(PureWindowsPath(part).anchor for part in parts):
        raise ValueError(f"the path {name!r} leads out of the folder")
    return name


class Manifest(BaseModel):
    made: AwareDatetime | None  #: None for a bundle from before there were manifests.
    files: dict[Annotated[str, AfterValidator(inside)], str]  #: Digests, by path.

    @classmethod
    def of(cls, files: Mapping[str, bytes], made: datetime | None) -> "Manifest":
        return cls(made=made, files={name: digest(files[name]) for name in sorted(files) if name != FILE})

    def is_older_than(self, other: "Manifest") -> bool:
        return other.made is not None and (self.made is None or self.made < other.made)


def added_to(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {**files, FILE: Manifest.of(files, datetime.now(UTC)).model_dump_json(indent=1).encode()}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def by_part(files: Mapping[str, T]) -> dict[str, dict[str, T]]:
    """Groups a bundle's files: the engine's first, and then each lesson's under its name."""
    parts: dict[str, dict[str, T]] = {}
    for name, value in files.items():
        top, *rest = name.split("/")
        parts.setdefault(rest[0] if top == "assignments" and rest[1:] else ENGINE, {})[name] = value
    return dict(sorted(parts.items()))


def notebook_of(lesson: str) -> str:
    return f"assignments/{lesson}/{lesson}.ipynb"
