"""The facts' table in nbgrader's gradebook, so that one transaction changes them and the marks together."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from nbgrader.api import Base, Gradebook
from nbgrader.coursedir import CourseDirectory
from sqlalchemy import Column, Connection, MetaData, String, Table, Text, false, inspect, make_url, select
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.orm import scoped_session, sessionmaker

from autograder import configuration, store
from autograder.course import CourseError
from autograder.gradebook.facts import AssignmentFacts, Facts
from autograder.people.person import Roster

_FACTS = Table(
    "loopcraft_facts",
    MetaData(),
    Column("about", String(128), primary_key=True),  # An assignment's name, or `_ROSTER`.
    Column("facts", Text().with_variant(LONGTEXT, "mysql", "mariadb")),
)
_ROSTER = "/roster"


class LostGradebook(CourseError):
    """The gradebook is damaged, emptied or gone."""


def path_of(folders: CourseDirectory) -> Path | None:
    """Gives the gradebook's file, or None for one on a database server."""
    url = make_url(folders.db_url)
    return Path(folders.root, url.database) if url.get_backend_name() == "sqlite" and url.database else None


def damage(path: Path) -> str:
    """Says what SQLite finds wrong with the file, if anything."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            found = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.OperationalError:
        raise  # Locked, unreadable or out of room, which is not damage.
    except sqlite3.DatabaseError as error:
        return str(error)
    return "" if found == "ok" else " ".join(found.split())[:200]


class Database:
    """Nothing that is written through `gradebook` or `connection` lasts until `commit`."""

    def __init__(self, folders: CourseDirectory) -> None:
        configuration.find_alembic()
        self.gradebook = Gradebook(folders.db_url, folders.course_id)
        self.gradebook.db.remove()
        self.connection = self.gradebook.engine.connect()
        self.connection.begin()
        # nbgrader commits after every step. A session that has only joined our transaction then just flushes.
        sessions = sessionmaker(self.connection, join_transaction_mode="rollback_only")
        self.gradebook.db = scoped_session(sessions)

    def lock(self) -> None:
        """Keeps the formgrader from writing between what is read from now on and the commit."""
        students = Base.metadata.tables["student"]
        self.gradebook.db.commit()
        self.connection.execute(students.update().where(false()).values(email=None))

    def commit(self) -> None:
        self.gradebook.db.commit()
        self.connection.commit()
        self.connection.begin()

    def rollback(self) -> None:
        self.gradebook.db.remove()
        self.connection.rollback()
        self.connection.begin()

    def close(self) -> None:
        self.gradebook.db.remove()
        self.connection.close()
        self.gradebook.close()


def load(connection: Connection) -> Facts | None:
    """Reads the facts. Gives None for a gradebook that has none yet."""
    if not (stored := _stored(connection)):
        return None
    try:
        roster = store.adapter(Roster).validate_python(json.loads(stored.pop(_ROSTER)))
        works = {
            name: store.adapter(AssignmentFacts).validate_python(json.loads(t)) for name, t in stored.items()
        }
        return Facts(roster, works)
    except (KeyError, ValueError):
        raise LostGradebook("The gradebook's record of the term can't be read.") from None


def save(connection: Connection, facts: Facts) -> None:
    _FACTS.create(connection, checkfirst=True)
    stored = _stored(connection)
    for about, value in ({_ROSTER: facts.roster} | facts.assignments).items():
        text = json.dumps(store.adapter(type(value)).dump_python(value, mode="json", exclude_defaults=True))
        if about not in stored:
            connection.execute(_FACTS.insert().values(about=about, facts=text))
        elif text != stored[about]:
            connection.execute(_FACTS.update().where(_FACTS.c.about == about).values(facts=text))


def _stored(connection: Connection) -> dict[str, str]:
    if not inspect(connection).has_table(_FACTS.name):
        return {}
    return {about: text for about, text in connection.execute(select(_FACTS))}
