"""The moments at which the notebooks are copied: each command, each save in JupyterLab, and in a kernel."""

import asyncio
import atexit
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from course_utils.updating.copies import Copies
from course_utils.updating.files import Files
from course_utils.updating.folder import Folder

_EVERY_SECONDS = 2


def look(place: Path, lesson: str = "") -> list[str]:
    """Copies one lesson's notebook or all, in the folder around `place`. Gives warnings for the student."""
    folder, warnings = Folder.around(place), []
    if not folder or not folder.is_from_zip:
        return []
    with suppress(OSError), folder.locked(1):  # A full disk or a running update must not stop the work.
        if folder.unfinished.exists():
            warnings.append("An update was cut short. Run `python run.py update` again, with the same zip.")
        else:
            Files(folder).notice_unpacking()
        for copies in (Copies(folder, name) for name in folder.lessons() if lesson in ("", name)):
            copies.look()
            if copies.overwritten():
                warnings.append(
                    f"A zip was unpacked over {copies.notebook.name}, and your work is safe. To bring it "
                    "back, run `python run.py update` and reload the notebook."
                )
            elif copies.abandoned.exists():
                warnings.append(
                    f"{copies.notebook.name} is the starter again. If you did not mean that, `python run.py "
                    "update` brings your work back."
                )
    return warnings


def news(place: Path, lesson: str = "") -> list[str]:
    """Does as `look` for a caller that prints, and adds what has happened while nobody was reading."""
    lines, folder = look(place, lesson), Folder.around(place)
    if folder and folder.is_from_zip:
        with suppress(OSError), folder.locked(1):
            lines += folder.tell()
    return lines


def watch(assignment: str) -> None:
    """Starts to copy the notebook from within its kernel, whichever editor started that."""
    folder = Folder.around(Path.cwd())
    if folder and folder.is_from_zip:
        for warning in news(folder.root, assignment):
            print(warning)
        _keep_watching(folder.root, assignment)


@cache
def _keep_watching(root: Path, assignment: str) -> None:
    """Polls on the kernel's own loop, which runs only between cells, so that no timing is disturbed."""
    notebook = Copies(Folder(root), assignment).notebook

    def tick(before: int) -> None:
        with suppress(OSError):
            if (now := notebook.stat().st_mtime_ns) != before:
                look(root, assignment)
                before = now
        loop.call_later(_EVERY_SECONDS, tick, before)

    atexit.register(look, root, assignment)
    with suppress(RuntimeError):  # Not every kernel runs its cells on a loop.
        loop = asyncio.get_running_loop()
        loop.call_later(_EVERY_SECONDS, tick, 0)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    """Too early for the hooks: jupytext's extension, where it is installed, replaces the contents manager."""


async def _start_jupyter_server_extension(server: Any) -> None:
    """Copies after each save, and before it: that may be the last moment when the file is a bare starter."""

    def on_save(path: Path) -> None:
        try:
            if path.suffix == ".ipynb":
                look(path.parent, path.parent.name)
        except Exception:  # Jupyter would tell the student that the save had failed.
            server.log.exception("No copy of %s was kept.", path)

    manager = server.contents_manager
    manager.register_pre_save_hook(lambda path, **_: on_save(Path(manager.root_dir, path)))
    manager.register_post_save_hook(lambda os_path, **_: on_save(Path(os_path)))
