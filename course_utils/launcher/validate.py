"""Puts `check NOTEBOOK` behind nbgrader's Validate: its buttons, and its command.

nbgrader takes a check cell's 0 for partial credit, and runs the whole notebook on the server's own thread.
This module is a Jupyter server extension. Other notebooks than Loopcraft's still go to nbgrader.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from jupyter_server.utils import url_path_join
from nbgrader.server_extensions.validate_assignment.handlers import ValidateAssignmentHandler
from nbgrader.validator import Validator
from tornado import web

from course_utils.grading.release import STARTER, KeptStarter
from course_utils.grading.saved import course_of_handed_in, has_opted_out

_stock_validate, _stock_print = Validator.validate, Validator.validate_and_print


def is_lesson(path: Path) -> bool:
    """Tells a lesson's notebook by the build's stamp or its `start` call, and a damaged one by its folder."""
    try:
        data = path.read_bytes()
    except OSError:
        data = b""
    is_started = b"course_utils" in data and b'start(\\"' in data
    if (
        b'"loopcraft": {' in data
        or is_started
        or path.with_name(STARTER).is_file()
        or KeptStarter.of(path.parent)
    ):
        return True
    # nbgrader would run a student's notebook with no sandbox, whatever it looks like.
    return (course := course_of_handed_in(path)) is not None and not has_opted_out(course)


def validation(path: Path) -> dict[str, Any]:
    """See `validation_page.reply`. It takes a process of its own, which keeps TVM out of the server."""
    course = [str(found)] if (found := course_of_handed_in(path)) else []
    done = subprocess.run(
        [sys.executable, "-m", "course_utils.launcher.validation_page", str(path.resolve()), *course],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        text = f"The checker ended with status {done.returncode}. `python run.py doctor` may say why."
        failed = [{"source": path.name, "error": text, "raw_error": text}]
        return {"text": text, "is_judged": False, "passed": [], "failed": failed, "shown": failed}


def _for_nbgrader(found: dict[str, Any], kind: str = "failed") -> dict[str, Any]:
    """Leaves an empty list out, since nbgrader would still count it as a failure."""
    return {kind: found[kind]} if found[kind] else {}


class _Handler(ValidateAssignmentHandler):
    @web.authenticated
    async def post(self) -> None:
        name = self.get_argument("path", None) or (self.get_json_body() or {}).get("path", "")
        root = Path(self.root_dir).resolve()
        if not (path := (root / name).resolve()).is_relative_to(root):
            raise web.HTTPError(403, "Access denied: path outside allowed directory")
        if is_lesson(path):
            found = await asyncio.to_thread(validation, path)
            reply = {"success": True, "value": {"failed": found["shown"]}}
        else:
            reply = self.validate_notebook(name)
        self.finish(json.dumps(reply))


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    """Extensions load in the order of their names, and the first to claim an address keeps it."""
    settings = server.web_app.settings
    settings["root_dir"] = server.root_dir
    address = url_path_join(settings["base_url"], "assignments/validate")
    server.web_app.add_handlers(".*$", [(address, _Handler)])
    for point in server.extension_manager.extension_points.values():
        if hasattr(point.app, "extra_labextensions_path"):  # JupyterLab and Jupyter Notebook.
            point.app.extra_labextensions_path += [str(Path(__file__).with_name("labextensions"))]


def configure() -> None:
    """Call this from an nbgrader_config.py, for `nbgrader validate`."""
    Validator.validate, Validator.validate_and_print = _validate, _validate_and_print


def _validate(validator: Validator, filename: str) -> dict[str, Any]:
    if not is_lesson(Path(filename)):
        return _stock_validate(validator, filename)
    found = validation(Path(filename))
    return _for_nbgrader(found, "passed" if validator.invert and found["is_judged"] else "failed")


def _validate_and_print(validator: Validator, filename: str) -> None:
    if not is_lesson(Path(filename)):
        return _stock_print(validator, filename)
    found = validation(Path(filename))
    if validator.invert and found["is_judged"]:
        names = ", ".join(entry["source"] for entry in found["passed"])
        found["text"] = f"These exercises pass: {names}." if names else "No exercise passes."
    validator.stream.write(f"{found['text']}\n")
