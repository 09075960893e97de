"""Opens an assignment in JupyterLab."""

import json
import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import click

from course_utils.launcher.check import say

_INSTRUCTOR_PLUGINS = ("formgrader", "course-list", "create-assignment")
_VALIDATE = "course_utils.launcher.validate"
_WATCHING = "course_utils.updating.watching"


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", metavar="[NAME] [JUPYTER OPTIONS]", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Open the first assignment in JupyterLab, or the one called NAME.

    NAME is the number that an assignment's name starts with, or a part of that name: both 3 and schedule open
    03-schedule, and 0 opens the first. Options such as --no-browser go to JupyterLab.
    """
    options = list(arguments)
    name = options.pop(0) if options and not options[0].startswith("-") else ""
    root = _course_root()
    _recover(root)
    notebook = find_notebook(root, name).relative_to(root).as_posix()
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        options.append("--allow-root")
    os.chdir(root)  # The formgrader reads nbgrader_config.py from the working folder.
    # A kernel called python3 that belongs to another environment must not stand in for this one's.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    _put_first("JUPYTER_PATH", str(Path(sys.prefix, "share", "jupyter")))
    _put_first("PATH", sysconfig.get_path("scripts"))
    _put_first("JUPYTER_CONFIG_PATH", str(_write_config(root)))

    from jupyterlab.labapp import LabApp

    click.echo(f"Opening {notebook}. Keep this terminal open while you work; Ctrl-C stops JupyterLab.")
    LabApp.launch_instance([f"--LabApp.default_url=/lab/tree/{quote(notebook)}", *options])


def find_notebook(root: Path, name: str) -> Path:
    folders = sorted((root / "assignments").iterdir())
    notebooks = {path.name: found for path in folders if (found := _notebook_in(path))}
    if not notebooks:
        raise click.ClickException(f"{root / 'assignments'} holds no notebook. {_how_to_get_them(root)}")
    wanted = Path(name).stem.lower()
    if wanted.isdigit():
        matches = [key for key in notebooks if key.split("-")[0].lstrip("0") == wanted.lstrip("0")]
    else:
        matches = [wanted] if wanted in notebooks else [key for key in notebooks if wanted in key.lower()]
    if name and len(matches) != 1:
        raise click.ClickException(f"{name!r} is not the name of one assignment: {', '.join(notebooks)}.")
    return notebooks[matches[0]]


def _notebook_in(folder: Path) -> Path | None:
    """Finds a lesson's notebook, which the student may have renamed."""
    from course_utils.grading.release import STARTER, KeptStarter

    is_lesson = (folder / STARTER).is_file() or KeptStarter.of(folder)
    others = sorted(folder.glob("[!.]*.ipynb")) if is_lesson else []
    return next((path for path in (folder / f"{folder.name}.ipynb", *others) if path.is_file()), None)


def _recover(root: Path) -> None:
    from course_utils.updating import applying, watching
    from course_utils.updating.folder import Folder

    if watching.look(root):
        with suppress(OSError):  # The warnings then say what to do.
            say(applying.recover(Folder(root)))
    say(watching.news(root))


def _course_root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "assignments").is_dir():
            return folder
        if _is_instructors(folder):
            raise click.ClickException(f"{folder} has no assignments/ yet. {_how_to_get_them(folder)}")
    raise click.ClickException("There is no assignments/ folder here or above. Go to the course's folder.")


def _is_instructors(root: Path) -> bool:
    return (root / "nbgrader_config.py").is_file()


def _how_to_get_them(root: Path) -> str:
    return "Run `loopcraft build`." if _is_instructors(root) else "Unpack the course's zip again."


def _put_first(variable: str, folder: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [folder, os.environ.get(variable)]))


def _has_exchange() -> bool:
    """Whether nbgrader is configured with an exchange. One that is not a folder is taken on trust."""
    from nbgrader.apps.baseapp import NbGrader
    from nbgrader.exchange import default

    app = NbGrader(log_level="ERROR")
    app.load_config_file()
    root = app.config.Exchange.get("root", default.Exchange.root.default())
    return bool(app.config.ExchangeFactory) or os.path.isdir(root)


def _write_config(root: Path) -> Path:
    """Makes Validate truthful, and switches off Jupyter's news and the panels that a student can't use."""
    unused: tuple[str, ...] = ()
    if not _is_instructors(root):
        unused = _INSTRUCTOR_PLUGINS + (() if _has_exchange() else ("assignment-list", "menu"))
    disabled = ["@jupyterlab/apputils-extension:announcements", *(f"@jupyter/nbgrader:{p}" for p in unused)]
    files = {
        "labconfig/page_config.json": json.dumps({"disabledExtensions": dict.fromkeys(disabled, True)}),
        "jupyter_server_config.d/loopcraft.json": json.dumps(
            {"ServerApp": {"jpserver_extensions": {_VALIDATE: True, _WATCHING: True}}}
        ),
        # For `nbgrader validate` in JupyterLab's terminals.
        "nbgrader_config.py": f"from {_VALIDATE} import configure\n\nconfigure()\n",
    }
    folder = root / ".loopcraft" / "jupyter"
    try:
        folder.parent.mkdir(mode=0o700, exist_ok=True)  # A course keeps its secret seed there too.
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise click.ClickException(f"Can't write in {root}, so no work could be saved: {error}") from error
    return folder
