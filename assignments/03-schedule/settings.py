"""What loopcraft.toml may set for this lesson."""

from pydantic import BaseModel, PositiveInt, field_validator

CONV_OUTPUT = {"images": 4, "channels": 32, "rows": 26, "columns": 26}


class Settings(BaseModel):
    #: The target tile: images, channels, rows, columns.
    tile: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (2, 4, 2, 2)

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
