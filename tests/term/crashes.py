"""Breaks a command off at any one of its writes, and reads all that a rerun must put right."""

import errno
import json
import os
import re
import sqlite3
import sys
import traceback
import zipfile
from contextlib import closing

from click.testing import CliRunner
from sqlalchemy import Engine, event

from autograder.cli import main

FAULTS = ["kill", "full disk"]
_NEED_ROOM = {"open", "os.mkdir", "os.rename", "statement", "commit"}
_WRITES = _NEED_ROOM | {"os.remove", "os.rmdir"}


def run_broken(office, words, fault=None, at=None):
    """In a process of its own. With no fault it gives the number of writes."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        with open(reading) as pipe:
            said = pipe.read()
        assert os.waitpid(pid, 0)[1] == 0, said
        return int(said or 0)
    count, root, last = 0, str(office.root), ""

    def write(kind):
        nonlocal count, last
        # The statements of one transaction are rolled back alike, so the first and the commit stand for all.
        count += not kind == last == "statement"
        last = kind
        if fault == "kill" and count > at:
            os._exit(0)
        if fault and count > at and kind in _NEED_ROOM:
            if kind in ("statement", "commit"):
                raise sqlite3.OperationalError("database or disk is full")
            raise OSError(errno.ENOSPC, "No space left on device")

    def audit(kind, given):
        if (
            kind not in _WRITES
            or not (path := str(given[0])).startswith(root)
            or "/scratch" in path[len(root) :]
        ):
            return
        is_idle = (kind == "open" and not given[2] & (os.O_WRONLY | os.O_RDWR)) or (
            kind in ("os.mkdir", "os.remove") and os.path.exists(path) == (kind == "os.mkdir")
        )
        if not is_idle:
            write(kind)

    @event.listens_for(Engine, "before_cursor_execute")
    def statement(_connection, _cursor, sql, *_):
        if sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE", "CREATE")):
            write("statement")

    @event.listens_for(Engine, "commit")
    def commit(connection):
        if connection.connection.dbapi_connection.in_transaction:
            write("commit")

    try:
        sys.addaudithook(audit)
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert not done.exit_code or (fault and re.search("disk is (not )?full|No space", done.output)), (
            done.output
        )
        os.write(writing, str(count).encode())
        os._exit(0)
    except BaseException:
        os.write(writing, traceback.format_exc().encode()[-8000:])
        os._exit(1)


def state_of(root):
    """The record and the folders, less nbgrader's random keys, the clock, and drafts that a kill has left."""
    with closing(sqlite3.connect(root / "gradebook.db")) as db:
        joined = "JOIN submitted_assignment s ON s.id = n.assignment_id JOIN base_cell c ON c.id = cell_id"
        queries = [
            "SELECT * FROM student",
            "SELECT name, duedate FROM assignment",
            "SELECT name, student_id, timestamp, extension, late_submission_penalty FROM assignment a JOIN "
            "submitted_assignment s ON a.id = s.assignment_id LEFT JOIN submitted_notebook n ON s.id = "
            "n.assignment_id",
            "SELECT student_id, c.name, auto_score, manual_score, extra_credit, needs_manual_grade "
            f"FROM grade g JOIN submitted_notebook n ON n.id = g.notebook_id {joined}",
            "SELECT student_id, c.name, auto_comment, manual_comment FROM comment g "
            f"JOIN submitted_notebook n ON n.id = g.notebook_id {joined}",
        ]
        state = {query: sorted(db.execute(query), key=repr) for query in queries}
        for about, facts in db.execute("SELECT * FROM loopcraft_facts"):
            state[about] = json.loads(re.sub(r'"collected": "[^"]*"', '"collected": 0', facts))
    paths = [path for top in ("submitted", "autograded", "feedback") for path in (root / top).rglob("*")]
    for path in (*paths, *root.glob("*.csv"), *root.glob("*.zip")):
        name = path.relative_to(root).as_posix()
        if path.suffix == ".zip":
            state[name] = zipfile.ZipFile(path).namelist()
        elif not re.fullmatch(r"\.[0-9a-f]{16}~", path.name):
            state[name] = path.read_bytes() if path.is_file() else "a folder"
    return state
