"""What an instructor may change for a term. A course folder keeps it in `loopcraft.toml`."""

import runpy
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from course_utils import lessons

#: Beside a notebook: what its cells have compiled for the browser.
BROWSER_FOLDER = "in-browser"
CONV_OUTPUT = {"images": 4, "channels": 32, "rows": 26, "columns": 26}

_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Name = Annotated[str, Field(pattern=r"^\w([\w .-]{0,60}\w)?$")]
_Question = Annotated[str, Field(pattern=r"^\w(.{0,60}\S)?$")]


class Grading(BaseModel):
    """The `[grading]` table, which docs/grading.md explains. Seconds are CPU time, plus time spent asleep."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    require_sandbox: bool = True
    answer_seconds: _Amount = 20  #: For one call of an answer.
    cell_seconds: _Amount = 10  #: For one statement at the top level of a cell.
    notebook_seconds: _Amount = 120  #: For all of those statements together.
    memory_megabytes: Annotated[int, Field(ge=600)] = 1500
    notebook_megabytes: _Amount = 100
    jobs: PositiveInt | None = None  #: By default, as many as the cores and the free memory allow.
    scheduler: str | None = None  #: The address of a Dask scheduler.


class Late(BaseModel):
    """The `[late]` table, which docs/term.md explains."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: Of the assignment's points, for each day or part of a day.
    percent_per_day: Annotated[float, Field(ge=0, le=100)] = 0
    grace_minutes: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    zero_after_days: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    #: The days of lateness that each student may spend over the term, with no penalty.
    slip_days: Annotated[int, Field(ge=0, le=365, strict=True)] = 0

    @property
    def sets_penalty(self) -> bool:
        """A table that only gives slip days leaves the penalty to nbgrader's plug-in."""
        return self.model_fields_set != {"slip_days"}


class Scheme(BaseModel):
    """The `[term]` table, which docs/term.md explains."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: By assignment. With none, each assignment weighs as much as its points.
    weights: dict[str, Annotated[float, Field(ge=0, le=10**6, allow_inf_nan=False, strict=True)]] = {}
    drop_lowest: Annotated[int, Field(ge=0, strict=True)] = 0
    never_drop: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _is_usable(self) -> "Scheme":
        if self.weights and not any(self.weights.values()):
            raise ValueError("every weight is 0, so nothing would count")
        for name in self.weights.keys() & {"drop_lowest", "slip_days"}:
            table = "late" if name in Late.model_fields else "term"
            raise ValueError(f"`{name}` belongs under the line [{table}], and not under [term.weights]")
        for name in sorted({*self.never_drop} - self.weights.keys()):
            raise ValueError(f"`never_drop` names {name!r}, which is not under [term.weights]")
        return self


class Colab(BaseModel):
    """The `[colab]` table, which docs/hub.md explains."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str  #: Of the students' wheel.

    @field_validator("url")
    @classmethod
    def _is_safe(cls, text: str) -> str:
        """Gives the address with any space or accent escaped."""
        try:
            url = HttpUrl(text)
        except ValidationError:
            raise ValueError("give the wheel's whole address, beginning with https://") from None
        if url.scheme != "https" and url.host not in ("localhost", "127.0.0.1", "[::1]"):
            raise ValueError("students run the code that comes from there, so it must begin with https://")
        if url.username or url.password:
            raise ValueError("every student sees this address, so it must hold no user name or password")
        return str(url)


class Settings(BaseModel):
    """Any further key is a lesson's own, which that lesson's settings.py declares and checks."""

    model_config = ConfigDict(frozen=True, extra="allow")

    #: Points by exercise id, or by the id of a written question.
    points: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    #: Ids of the exercises and questions to leave out.
    omit: tuple[str, ...] = ()
    #: The points of each assignment that has no notebook, as one number or by question.
    out_of: dict[_Name, _Amount | Annotated[dict[_Question, _Amount], Field(min_length=1)]] = {}
    grading: Grading = Grading()
    late: Late | None = None  #: Without it, nbgrader's own plug-in decides.
    term: Scheme = Scheme()
    colab: Colab | None = None  #: With it, each notebook opens with a cell that installs the course.

    def __getattr__(self, name: str) -> Any:
        """A lesson's own setting that the term leaves alone has that lesson's default."""
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            owners = (folder for folder in lessons.folders().values() if name in declared(folder))
            if name.startswith("_") or not (owner := next(owners, None)):
                raise
        return getattr(own_settings(owner, {}), name)


def declared(folder: Path) -> list[str]:
    """The names of a lesson's own settings."""
    return list(_model(folder).model_fields)


def own_settings(folder: Path, given: Mapping[str, Any]) -> BaseModel:
    """Raises pydantic's `ValidationError`."""
    return _model(folder).model_validate({name: given[name] for name in declared(folder) if name in given})


def lesson_values(settings: Settings, folders: Iterable[Path]) -> dict[str, Any]:
    """The term's value of each setting that these lessons declare. Of two defaults, the first counts."""
    owns = [own_settings(folder, settings.model_extra or {}) for folder in folders]
    return {name: value for own in reversed(owns) for name, value in own}


class _Nothing(BaseModel):
    """The settings of a lesson that has none of its own."""


def _model(folder: Path) -> type[BaseModel]:
    path = folder / "settings.py"
    return (
        _run(path, path.read_bytes()) if path.is_file() and lessons.has_part(folder, "checks") else _Nothing
    )


@lru_cache(maxsize=64)
def _run(path: Path, _content: bytes) -> type[BaseModel]:
    return runpy.run_path(str(path))["Settings"]
