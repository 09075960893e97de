"""`update [ZIP]`: takes a later bundle into a student's folder, and keeps their work."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from course_utils.launcher.check import printable, say

if TYPE_CHECKING:
    from course_utils.updating.folder import Folder


@click.command()
@click.argument("bundle", metavar="[ZIP]", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--force", is_flag=True, help="Take the zip in even if it is older, or lacks a needed lesson.")
def command(bundle: Path | None, force: bool) -> None:
    """Take a later or corrected zip into a student's folder, and keep the work.

    ZIP may also be the folder that a browser has unpacked it to. New lessons arrive, and a corrected one is
    merged into your notebook by cell. What is replaced is kept in backups/.

    With no ZIP, it brings back work that was overwritten, and gives you the starter of a notebook that you
    have deleted.
    """
    # All that it needs of the engine is loaded before the engine is replaced.
    from course_utils.grading.reading import Refused
    from course_utils.updating import applying, incoming, watching

    folder = _folder(bundle)
    try:
        is_itself = not bundle or bundle.resolve() == folder.root
        outcome = applying.update(folder, {} if is_itself or not bundle else incoming.read(bundle), force)
    except Refused as refusal:
        raise click.ClickException(printable(str(refusal))) from None
    except TimeoutError:
        raise click.ClickException("Another update is running in this folder. Let it finish.") from None
    except OSError as error:
        raise click.ClickException(
            f"The update stopped at {error.filename or folder.root}: {error.strerror}. No work is lost. Mend "
            "that, close any program that is using the folder, and run the same command again."
        ) from None
    nothing = "No work is waiting to be brought back. To take in a zip, name it." if is_itself else ""
    say(
        [
            *(outcome.news or [nothing or "This folder has all that the zip holds."]),
            *watching.look(folder.root),
        ]
    )
    if not outcome.is_whole:
        raise click.exceptions.Exit(1)


def _folder(bundle: Path | None) -> "Folder":
    """Finds the folder to update: where the student stands, or else where this code lies; the bundle last."""
    from course_utils.updating.folder import Folder

    here, home = Folder.around(Path.cwd()), Folder(Path(__file__).resolve().parents[2])
    if here and here.is_instructors:
        raise click.ClickException(
            f"`update` is for a student's folder, and {here.root} is an instructor's. To bring its lessons "
            "up to the installed kit's, run `loopcraft upgrade`."
        )
    found = [folder for folder in (here, home) if folder and folder.is_students]
    if not found:
        raise click.ClickException("Run `update` in the folder that the course's first zip was unpacked to.")
    return min(found, key=lambda folder: bool(bundle and bundle.resolve() == folder.root))
