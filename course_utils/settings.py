"""What an instructor may change for a term. A course folder keeps it in `loopcraft.toml`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

CONV_OUTPUT = {"images": 4, "channels": 32, "rows": 26, "columns": 26}

_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Grading(BaseModel):
    """The `[grading]` table, which docs/grading.md explains. Seconds are CPU time, plus time spent asleep."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    require_sandbox: bool = False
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


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    #: Points by exercise id, or by the id of a written question.
    points: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    #: Ids of the exercises and questions to leave out.
    omit: tuple[str, ...] = ()
    #: The target tile of `03-schedule`: images, channels, rows, columns.
    tile: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (2, 4, 2, 2)
    grading: Grading = Grading()
    late: Late | None = None  #: Without it, nbgrader's own plug-in decides.

    @field_validator("tile")
    @classmethod
    def _fits(cls, tile: tuple[int, ...]) -> tuple[int, ...]:
        for size, (axis, extent) in zip(tile, CONV_OUTPUT.items(), strict=True):
            if extent % size:
                raise ValueError(f"{size} does not divide the convolution's {extent} {axis}")
        if tile[0] * tile[1] == 1 or tile[2] * tile[3] == 1:
            raise ValueError("the tile needs more than one element to unroll and more than one to vectorize")
        if tile[0] * tile[1] > 32 or tile[2] * tile[3] > 64:
            raise ValueError("the tile may unroll at most 32 elements and vectorize at most 64")
        return tile
