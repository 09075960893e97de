"""A course folder: where its parts lie, its settings, and its secret seed."""

import difflib
import hashlib
import os
import re
import secrets
import tomllib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import click
from pydantic import BaseModel, ValidationError

from autograder import encoding
from course_utils import lessons
from course_utils.files import draft_of, write_whole
from course_utils.settings import Colab, Grading, Late, Scheme, Settings, declared, lesson_values

SETTINGS_FILE = "loopcraft.toml"
LESSON_FILE = "lesson.md"
ANSWERS_FILE = "answers.py"
QUESTIONS_FILE = "questions.py"
#: The files of a lesson's folder that are for the instructor alone, beside the lesson's source.
PRIVATE_FILES = (ANSWERS_FILE, QUESTIONS_FILE, lessons.PRIVATE_CASES)

_TABLES: dict[str, type[BaseModel]] = {"grading": Grading, "late": Late, "term": Scheme, "colab": Colab}
_GRADED_ID = re.compile(r'^:?answer:\s*["\']?([\w-]+)|^\+\+\+.*"question":\s*"([\w-]+)"', re.MULTILINE)


class CourseError(click.ClickException):
    """A fault in the course folder that its owner can mend; commands print it without a traceback."""

    @classmethod
    def listing(cls, heading: str, items: Iterable[object], *advice: str) -> "CourseError":
        """Makes one whose message has an indented line for each item."""
        return cls("\n".join([heading, *(f"  {item}" for item in items), *advice]))


class Course:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).resolve()
        self.solutions = self.root / "solutions"
        self.assignments = self.root / "assignments"
        self.state = self.root / ".loopcraft"

    @classmethod
    def find(cls, start: Path | str | None = None) -> "Course":
        """Gives the course that holds `start`, by default the working folder."""
        here = Path(start or Path.cwd()).resolve()
        for folder in (here, *here.parents):
            if (folder / SETTINGS_FILE).is_file():
                return cls(folder)
        raise CourseError(
            f"{here} is not in a course folder: there is no {SETTINGS_FILE} here or above. "
            "Change to the course's folder, or make one with `loopcraft init DIR`."
        )

    @cached_property
    def settings(self) -> Settings:
        path = self.root / SETTINGS_FILE
        if not path.exists():
            return Settings()
        try:
            settings = Settings.model_validate(tomllib.loads(read_text(path)))
            values = lesson_values(settings, self._declaring)
        except tomllib.TOMLDecodeError as error:
            raise CourseError(f"{path} is not valid TOML: {error}") from None
        except ValidationError as error:
            raise CourseError(f"{path}: {_explain(error, self._setting_names)}") from None
        for name in (settings.model_extra or {}).keys() - values.keys():
            raise CourseError(f"{path}: {_unknown(name, self._setting_names)}")
        self._check_ids(settings)
        return settings

    @cached_property
    def _declaring(self) -> list[Path]:
        """The lessons whose own settings may be set. A course folder of format 1 relies on the kit's."""
        own = {path.parent.name: path.parent for path in self.solutions.glob("*/settings.py")}
        folders = [*own.values(), *(folder for name, folder in lessons.stock().items() if name not in own)]
        for folder in folders:
            try:
                declared(folder)
            except Exception as error:
                raise CourseError(
                    f"{folder / 'settings.py'} should define a pydantic model called `Settings`, and fails "
                    f"with {type(error).__name__}: {error}"
                ) from None
        return folders

    @property
    def _setting_names(self) -> list[str]:
        return [*Settings.model_fields, *(name for folder in self._declaring for name in declared(folder))]

    def lessons(self, names: Iterable[str] = ()) -> list[str]:
        """Names the lessons in teaching order: those in `names`, or all of them."""
        found = sorted(path.parent.name for path in self.solutions.glob(f"*/{LESSON_FILE}"))
        # Tab completion gives `solutions/01-emit-te/`.
        wanted = [Path(name).name for name in names]
        for name in wanted:
            if name not in found:
                raise CourseError(f"There is no lesson {name!r} in {self.solutions}.{suggest(name, found)}")
        return [name for name in found if name in wanted or not wanted]

    def lesson(self, name: str) -> Path:
        return self.solutions / name / LESSON_FILE

    def title(self, name: str) -> str:
        lesson = self.lesson(name)
        heading = re.search(r"^# +(.+)", read_text(lesson), re.MULTILINE) if lesson.is_file() else None
        return heading[1].strip() if heading else name

    def ids(self, name: str) -> list[str]:
        """Lists the ids of the lesson's exercises and written questions."""
        return ids_in(read_text(self.lesson(name)))

    def solution(self, name: str) -> Path:
        return self.solutions / name / f"{name}.ipynb"

    def starter(self, name: str) -> Path:
        return self.assignments / name / f"{name}.ipynb"

    def keep_copy(self, path: Path) -> Path:
        """Copies a file that is about to be replaced, and gives the copy's place."""
        data = path.read_bytes()
        copy = self.state / "replaced" / hashlib.sha256(data).hexdigest()[:8] / path.name
        self.state.mkdir(mode=0o700, exist_ok=True)
        write_whole(copy, data)
        return copy

    def secret_seed(self) -> int:
        """Gives the seed of the inputs that only grading uses. It is made once, on first use."""
        path = self.state / "seed"
        try:
            if not path.exists():
                _create_once(path, f"{secrets.randbits(63)}\n")
            text = read_text(path).strip()
        except OSError as error:
            raise CourseError(f"Cannot keep the secret seed in {path}: {error.strerror}.") from None
        if not text.isdecimal():
            raise CourseError(
                f"{path} should hold the course's secret seed, a whole number. Restore it from a backup, "
                "or delete it to grade on new inputs from now on."
            )
        return int(text)

    def _check_ids(self, settings: Settings) -> None:
        named = [*settings.points, *settings.omit]
        # A folder that is only for grading has no lessons to compare with.
        if not named or not self.lessons():
            return
        known = [key for name in self.lessons() for key in self.ids(name)]
        # An exercise may be only in a release that students have, or only in the installed kit.
        releases = (read_text(path) for path in self.state.glob("releases/*/*.json"))
        elsewhere = {key for text in releases for key in re.findall(r'"grade_id": "([\w-]+)"', text)}
        elsewhere |= {key for folder in lessons.stock().values() for key in lessons.ids(folder)}
        for name in named:
            if name not in known and name not in elsewhere:
                raise CourseError(
                    f"{self.root / SETTINGS_FILE}: no exercise or question has the id {name!r}."
                    f"{suggest(name, known)}"
                )


def ids_in(lesson: str) -> list[str]:
    return [answer or question for answer, question in _GRADED_ID.findall(lesson)]


def read_text(path: Path) -> str:
    """Reads a text file as any editor saves it: UTF-8 or UTF-16, with any BOM and any line ends."""
    try:
        return encoding.decode(path.read_bytes())
    except OSError as error:
        raise CourseError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CourseError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def suggest(name: str, known: Iterable[str]) -> str:
    """Gives a sentence to follow the news that `name` is unknown."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(choices)}." if choices else ""


def _unknown(key: str, known: Iterable[str]) -> str:
    name = key.rpartition(".")[2]
    home = next((table for table, model in _TABLES.items() if name in model.model_fields), None)
    advice = f" It belongs under the line [{home}]." if home else suggest(name, known)
    return f"there is no setting {key!r}.{advice}"


def _explain(error: ValidationError, names: list[str]) -> str:
    problems = []
    for problem in error.errors():
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        table, _, name = key.partition(".")
        if problem["type"] == "extra_forbidden" and name not in names:
            problems.append(_unknown(key, _TABLES[table].model_fields if table in _TABLES else names))
        elif table == "out_of":
            problems.append(
                "Under [out_of], write lines such as quiz-1 = 10 or exam = { q1 = 20, q2 = 30 }. Points are "
                "above 0, and a name starts with a letter or a digit. Put quotes around one that has a "
                "space or a dot."
            )
        elif name in names:
            problems.append(f"`{name}` must stand above the line [{table}].")
        elif key == "colab" or (table == "colab" and problem["type"] == "missing"):
            problems.append('Write [colab] on one line, and url = "https://..." on the next.')
        elif problem["type"] in ("tuple_type", "missing", "too_long"):
            problems.append(f"`{key}` must be a list in square brackets, like the example in the file.")
        else:
            problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}.")
    return " ".join(dict.fromkeys(problems))


def _create_once(path: Path, text: str) -> None:
    """Creates the file if it is missing. Of processes that race, one wins, and none sees it half written."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with draft_of(path, 0o600) as draft:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except OSError:
            # Another process has won, or this is a network or USB drive with no hard links.
            if not path.exists():
                draft.replace(path)
