"""Puts a finished site into a folder, removing only the files that an earlier site put there."""

import contextlib
import shutil
from pathlib import Path

from autograder.course import CourseError
from autograder.store import replace_file

MANIFEST = ".loopcraft-site"


def check_usable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise CourseError(f"{out} is a file. Give --out a folder.")
    # A fresh checkout of a pages branch holds only hidden files, such as .git.
    if not (out / MANIFEST).is_file() and any(not path.name.startswith(".") for path in out.glob("*")):
        raise CourseError(
            f"{out} holds files and is not a Loopcraft site, so it was left alone. "
            "Give --out a new or empty folder."
        )


def strangers(out: Path) -> list[Path]:
    """The files that somebody has added to a site, which are published with it."""
    ours = {out / name for name in _listed(out)}
    tops = [path for path in out.glob("*") if not path.name.startswith(".")]
    return sorted(
        path for top in tops for path in (top, *top.rglob("*")) if path.is_file() and path not in ours
    )


def _listed(out: Path) -> list[str]:
    manifest = out / MANIFEST
    return manifest.read_text(encoding="utf-8", errors="replace").splitlines() if manifest.exists() else []


def install(built: Path, out: Path) -> None:
    check_usable(out)
    manifest = out / MANIFEST
    new = sorted(path.relative_to(built).as_posix() for path in built.rglob("*") if path.is_file())
    try:
        old = _listed(out)
        # Both lists first: a run that is cut short must leave no page with solutions unaccounted for.
        replace_file(manifest, "\n".join(sorted({*old, *new})).encode())
        for name in set(old) - set(new):
            _remove(out.resolve(), name)
        for name in new:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(built / name, out / name)
        replace_file(manifest, "\n".join(new).encode())
    except OSError as error:
        raise CourseError(f"Cannot write {error.filename or out}: {error.strerror}.") from None


def _remove(out: Path, name: str) -> None:
    path = (out / name).resolve()
    if not path.is_relative_to(out) or not path.is_file():
        return
    path.unlink()
    with contextlib.suppress(OSError):  # Stops at the first folder that still holds something.
        for parent in path.parents[: len(path.relative_to(out).parts) - 1]:
            parent.rmdir()
