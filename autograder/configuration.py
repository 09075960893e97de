"""Reads nbgrader's configuration with nbgrader's own loader, and makes nbgrader cope with any folder."""

import glob
import logging
import os
import sysconfig
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace

from nbgrader import dbutil, utils
from nbgrader.apps import api
from nbgrader.apps.baseapp import NbGrader
from nbgrader.apps.dbapp import DbUpgradeApp
from nbgrader.converters import base
from nbgrader.exchange.default import collect, exchange, fetch_feedback, release_feedback
from nbgrader.exchange.default import list as listing
from sqlalchemy import URL, make_url
from traitlets.config import Application, Config

from autograder.course import CourseError

_reading_outer = ContextVar("reading_outer", default=False)


def outer() -> Config:
    """Reads what the user's and the site's files set."""
    # One of those files may itself call `release.configure`, which asks for this.
    if _reading_outer.get():
        return Config()
    token = _reading_outer.set(True)
    try:
        return load(None)
    finally:
        _reading_outer.reset(token)


def load(root: Path | None, defaults: Config | None = None) -> Config:
    """Reads the site's files, then the user's, then the course's. The later one wins."""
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


_roots: set[str] = set()
_stock_backup, _stock_upgrade = DbUpgradeApp._backup_db_file, dbutil.upgrade


def gradebook_url(root: Path) -> str:
    return URL.create("sqlite", database=str(root / "gradebook.db")).render_as_string()


def take_literally(c: Config, root: Path, outer: Config) -> None:
    """nbgrader pastes the course's path into URLs and glob patterns, where `?`, `%` and `[` need escaping."""
    if {"?", "%"} & set(str(root)):
        c.CourseDirectory.db_url = outer.CourseDirectory.get("db_url", gradebook_url(root))
        # `nbgrader db upgrade` cuts the file's name out of the URL, and writes the URL into an INI file.
        DbUpgradeApp._backup_db_file = lambda app, _: _stock_backup(
            app, make_url(app.coursedir.db_url).database
        )
        dbutil.upgrade = lambda url, revision="head": _stock_upgrade(url.replace("%", "%%"), revision)
    if glob.has_magic(str(root)):
        _roots.add(f"{root}{os.sep}")
        for module in (api, base, collect, exchange, fetch_feedback, listing, release_feedback, utils):
            module.glob = SimpleNamespace(glob=_glob)


def _glob(pattern: str) -> list[str]:
    root = max(filter(pattern.startswith, _roots), key=len, default="")
    return glob.glob(glob.escape(root) + pattern.removeprefix(root))


def find_alembic() -> None:
    """nbgrader runs this program to make a gradebook. It is not on PATH unless the environment is active."""
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    if scripts not in path.split(os.pathsep):
        os.environ["PATH"] = os.pathsep.join([scripts, path])
