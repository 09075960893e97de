"""The commands that students have too: `lab`, `check`, `update` and `doctor`. They start without TVM."""

from importlib.util import find_spec


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    """The server extension that the students' wheel switches on. Without nbgrader there is no Validate."""
    return [{"module": "course_utils.launcher.validate"}] if find_spec("nbgrader") else []
