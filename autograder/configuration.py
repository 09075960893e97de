"""nbgrader's configuration, read by nbgrader's own loader so that both sets of commands get the same."""

import logging
from contextvars import ContextVar
from pathlib import Path

from nbgrader.apps.baseapp import NbGrader
from traitlets.config import Application, Config

from autograder.course import CourseError

_reading_outer = ContextVar("reading_outer", default=False)


def outer() -> Config:
    """What the user's and the site's files set."""
    # One of those files may itself call `release.configure`, which asks for this.
    if _reading_outer.get():
        return Config()
    token = _reading_outer.set(True)
    try:
        return load(None)
    finally:
        _reading_outer.reset(token)


def load(root: Path | None, defaults: Config | None = None) -> Config:
    """The site's files, then the user's, then the course's: the later wins."""
    log = logging.getLogger(__name__)
    log.setLevel(logging.ERROR)
    app = NbGrader(log=log, config=defaults or Config(), raise_config_file_errors=True)
    app.load_cwd_config = False
    where = "The user's or the site's nbgrader_config.py (`jupyter --paths` lists the folders)"
    try:
        app.load_config_file()
        if root:
            where = str(root / "nbgrader_config.py")
            Application.load_config_file(app, app.config_file_name, str(root))
    except CourseError:
        raise
    except Exception as error:
        raise CourseError(f"{where} failed with {type(error).__name__}: {error}") from None
    return app.config
