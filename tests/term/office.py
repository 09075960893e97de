"""An instructor's course of tiny lessons, and the commands that they run in it."""

import csv
import io
import json
import logging
import re
import shutil
import zipfile
from contextlib import redirect_stderr
from html import unescape

from click.testing import CliRunner
from jupyter_core.application import NoStart
from nbgrader.apps import NbGraderAPI, NbGraderApp
from nbgrader.coursedir import CourseDirectory

from autograder import kit
from autograder.build import checks, release, sync
from autograder.cli import main
from autograder.configuration import find_alembic
from autograder.course import Course
from tests.grading.classroom import Notebook, gradebook

WEEKS = [f"week-{number:02}" for number in range(1, 13)]
A, B, C = WEEKS[:3]
LESSON = """\
# Lesson NN

```{code-cell} ipython3
:tags: [setup]

from course_utils import check, hint, progress, start

start("week-NN")
```

+++ {"needs": "easyNN"}

### Exercise: The easy one of week NN

```{code-cell} ipython3
:answer: easyNN
:points: 2

def easyNN():
    \"\"\"Gives one.\"\"\"
    ### BEGIN SOLUTION
    return int("1")
    ### END SOLUTION
```

The tile of week NN has {= tile[1] =} channels, as the exercise below is about to ask you.

+++ {"needs": "tiledNN"}

### Exercise: Give the {= tile[1] =} channels of week NN

```{code-cell} ipython3
:answer: tiledNN
:points: 4

def tiledNN():
    ### BEGIN SOLUTION
    return int("{= tile[1] =}")
    ### END SOLUTION
```

## Looking back

Why did week NN go as it did? Say what you saw, and what you would do otherwise.

+++ {"question": "whyNN", "points": 3}

### BEGIN SOLUTION
It is a matter of opinion.
### END SOLUTION
"""
CHECKS = """\
from course_utils.authoring import Value, case, exercise, term_settings


@exercise(Value())
def easyNN(draw):
    yield case(expected=1)


@exercise(Value())
def tiledNN(draw):
    yield case(expected=term_settings().tile[1])
"""
SETTINGS = """\
from pydantic import BaseModel


class Settings(BaseModel):
    tile: tuple[int, int, int, int] = (2, 4, 2, 2)
"""


def write_lesson(course, week):
    files = {"lesson.md": LESSON, "checks.py": CHECKS, "settings.py": SETTINGS}
    filled = {name: text.replace("NN", week[-2:]).encode() for name, text in files.items()}
    checks.lay_out(filled, course.solutions / week)


def make_course(root, weeks):
    course = Course(root)
    for week in weeks:
        write_lesson(course, week)
    (root / "loopcraft.toml").write_text("")
    shutil.copy(kit.folder() / "nbgrader_config.py", root)
    sync.build(course)
    find_alembic()
    gradebook(course).close()
    return course


class Office:
    """Runs the commands in the working folder's course, and reads back what they wrote."""

    def __init__(self, root):
        self.root, self.downloads = root, 0

    @property
    def course(self):
        return Course(self.root)

    def run(self, *words, code=0):
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    def nbgrader(self, *words):
        """Runs nbgrader in this process, so that the sandbox is skipped. Gives its exit status and log."""
        log, status = io.StringIO(), 0
        with redirect_stderr(log):
            app = NbGraderApp.instance()
            try:
                app.initialize(list(map(str, words)))
                app.start()
            except NoStart:
                pass
            except SystemExit as end:
                status = end.code
            finally:
                app.reset()
                logging.getLogger("traitlets").handlers.clear()
        return status, log.getvalue()

    def formgrader(self):
        config = release.configuration_of(self.course)
        return NbGraderAPI(CourseDirectory(config=config), config=config)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def append(self, name, text):
        with (self.root / name).open("a") as file:
            file.write(text + "\n")

    def work(self, week, easy=1, tiled=4, why=None):
        """The starter as it is now built, with these answers."""
        notebook = Notebook(self.course, week)
        for kind, answer in (("easy", easy), ("tiled", tiled)):
            if answer is not None:
                notebook.set(f"{kind}{week[-2:]}", f"def {kind}{week[-2:]}(): return {answer}")
        return notebook.set(f"why{week[-2:]}", why) if why else notebook

    def file(self, text, suffix=".csv"):
        self.downloads += 1
        path = self.root.parent / f"download-{self.downloads}{suffix}"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def zip(self, files):
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content if isinstance(content, str | bytes) else content.text())
        return self.file(data.getvalue(), ".zip")

    def folders(self, works, times=()):
        files = {f"{student}/work.ipynb": work for student, work in works.items()}
        return self.zip(
            files | {f"{student}/timestamp.txt": f"{time} UTC" for student, time in dict(times).items()}
        )

    def mark(self, week, student, cell, score=None, extra=None, comment=None):
        """As the formgrader does it."""
        name = f"{cell}{week[-2:]}"
        with gradebook(self.course) as book:
            grade = book.find_grade(name if cell == "why" else f"{name}_check", week, week, student)
            grade.manual_score, grade.extra_credit = score, extra
            grade.needs_manual_grade = score is None and grade.auto_score is None
            book.find_comment(name, week, week, student).manual_comment = comment
            book.db.commit()

    def table(self, name, key="student"):
        with (self.root / name).open(newline="", encoding="utf-8") as file:
            return {row[key]: row for row in csv.DictReader(file)}

    def grades(self, name="grades.csv", column="score"):
        return {
            student: float(row[column]) if row[column] else None for student, row in self.table(name).items()
        }

    def totals(self):
        self.run("export")
        return self.grades("term-grades.csv", "total")

    def page(self, week, student):
        return text_of((self.root / "feedback" / student / week / f"{week}.html").read_text())

    def report_rows(self, week):
        page = (self.root / f"{week}-report.html").read_text().partition("Every student")[2]
        rows = [
            [text_of(cell) for cell in re.findall("<td.*?</td>", row, re.S)] for row in page.split("<tr>")
        ]
        return {row[0]: row[1:] for row in rows if row}

    def snapshot(self):
        """All that a refused command must leave alone."""
        paths = [
            path for top in ("submitted", "autograded", "feedback") for path in (self.root / top).rglob("*")
        ]
        paths.append(self.root / "gradebook.db")
        return {path: path.read_bytes() for path in paths if path.is_file()}


def text_of(html):
    return unescape(re.sub(r"<style.*?</style>|<[^>]*>", "", html, flags=re.S)).strip()


def gradescope_metadata(submissions):
    return json.dumps(
        {
            folder: {
                ":submitters": [{":name": s, ":email": f"{s}@example.edu"} for s in who],
                ":created_at": time,
            }
            for folder, (who, time) in submissions.items()
        }
    )
