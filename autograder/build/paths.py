"""nbgrader pastes a course's path into URLs and glob patterns, where `?`, `%` and `[` mean other things."""

import glob
import os
from pathlib import Path
from types import SimpleNamespace

from nbgrader import dbutil, utils
from nbgrader.apps import api
from nbgrader.apps.dbapp import DbUpgradeApp
from nbgrader.converters import base
from nbgrader.exchange.default import collect, exchange, fetch_feedback, release_feedback
from nbgrader.exchange.default import list as listing
from sqlalchemy import URL, make_url
from traitlets.config import Config

_roots: set[str] = set()
_stock_backup, _stock_upgrade = DbUpgradeApp._backup_db_file, dbutil.upgrade


def gradebook_url(root: Path) -> str:
    return URL.create("sqlite", database=str(root / "gradebook.db")).render_as_string()


def configure(c: Config, root: Path, outer: Config) -> None:
    """Makes nbgrader take the path literally. For most paths it does, and nothing is changed."""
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
