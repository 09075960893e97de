"""Reads a time, wherever it was written: one way, or not at all."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

_CLOCK = re.compile(r"(?<![\d:+-])\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?(?i:[ap]\.? ?m)\b\.?)?")
_ZONE = re.compile(
    r" ?(?:(?:UTC|GMT)?(?P<offset>[+-]\d\d?(?::?\d\d)?)|(?P<name>\w+/[\w/+-]+|Z|utc|gmt|[A-Z]{3,5}))\b"
)
_YEAR_FIRST = re.compile(r"(?<!\d)\d{4}[./-](\d\d?)[./-]\d")
_YEAR_LAST = re.compile(r"(?<![\d:])\d\d?[./ -]+\d\d?[./ -]+\d{4}")
# Told that it is UTC, the parser leaves the clock alone. It can't make out every computer's own zone.
_AS_WRITTEN = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "TIMEZONE": "UTC"}


class Unclear(ValueError):
    """The text is not clearly one time. The message completes a sentence that starts with the text."""


def read(text: str, zone: tzinfo | None = None) -> datetime:
    """Gives the time in UTC. One that names no zone is read in `zone`, by default this computer's."""
    text = " ".join(text.split())
    clock = _CLOCK.search(text)
    if named := clock and _ZONE.match(text, clock.end()):
        text = text[: named.start()] + text[named.end() :]
    if not clock or not re.search(r"\d{4}", text.replace(clock[0], "")):
        raise Unclear("lacks the year or the time of day")
    if re.match(r"(0?0|1[3-9]|2\d):.*[a-z]", clock[0], re.IGNORECASE):
        raise Unclear("mixes the 12-hour and the 24-hour clock")
    try:
        wall = _wall_clock(text)
        if named:
            zone = _offset(named["offset"]) if named["offset"] else _zone(named["name"], wall)
        early, late = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        if early != late:
            raise Unclear("is skipped or repeated when the clocks change, so it needs an offset from UTC")
        return wall.replace(tzinfo=zone).astimezone(UTC)
    except Unclear:
        raise
    except (ValueError, OverflowError, OSError):
        raise Unclear("is no time that there is") from None


def spelled(time: datetime) -> str:
    """Spells a time in UTC, and also in this computer's zone where that differs."""
    local = time.replace(tzinfo=UTC).astimezone()
    return f"{time:%Y-%m-%d %H:%M} UTC" + (f" ({local:%Y-%m-%d %H:%M %Z} here)" if local.utcoffset() else "")


@cache
def _wall_clock(text: str) -> datetime:
    import dateparser

    orders = ("DMY", "MDY") if _YEAR_LAST.search(text) else ("YMD",)
    found = {dateparser.parse(text, settings={**_AS_WRITTEN, "DATE_ORDER": order}) for order in orders}
    if len(found) > 1:
        raise Unclear("may have the day or the month first")
    time, month = found.pop(), _YEAR_FIRST.search(text)
    # The parser would swap a 13th month with the day.
    if time is None or (month and int(month[1]) != time.month):
        raise Unclear("is no time that there is")
    if time.tzinfo:
        raise Unclear("has a zone that can't be made out")
    return time


def _offset(text: str) -> tzinfo:
    digits = text[1:].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if digits[2:] else (digits, "0")
    return timezone(int(f"{text[0]}1") * timedelta(hours=int(hours), minutes=int(minutes)))


def _zone(name: str, wall: datetime) -> tzinfo:
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if "/" in name:
        if name not in _zones():
            raise Unclear(f"names the zone {name}, which is not known")
        return _zones()[name]
    # This computer's own use of a short name settles it. Otherwise all who use it in that year must agree.
    seasons = [wall, wall.replace(month=1, day=15), wall.replace(month=7, day=15)]
    here = [wall.replace(fold=fold).astimezone() for fold in (0, 1)]
    for clocks in (here, (day.replace(tzinfo=zone) for zone in _zones().values() for day in seasons)):
        if len(offsets := {time.utcoffset() for time in clocks if time.tzname() == name}) == 1:
            return timezone(offsets.pop() or timedelta())
    raise Unclear(f"has the zone {name}, which is not clearly one offset from UTC")


@cache
def _zones() -> dict[str, ZoneInfo]:
    return {name: ZoneInfo(name) for name in available_timezones()}
