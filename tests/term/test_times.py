"""A time is read one way, or gets a message."""

import time
from datetime import UTC, datetime

import pytest

from autograder import times


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2027-03-14 21:30:00.000000 UTC",
        "2027-03-14T21:30Z",
        "2027-03-14 22:30",
        "Sun Mar 14 22:30:00 CET 2027",
        "Sun, 14 Mar 2027 22:30:00 +0100",
        "2027-03-15 05:30:00 +08",
        "2027-03-15 03:00 GMT+5:30",
        "2027-03-14 18:30-03",
        "2027-03-15 6:30 AM JST",
        "2027-03-14 2:30 pm America/Los_Angeles",
        "14.03.2027 22:30",
        "3/14/2027 10:30 PM",
        "Sonntag, 14. März 2027, 22:30",
        "2027年3月14日 22:30",
    ],
)
def test_one_time_however_it_is_written(text):
    assert times.read(text) == datetime(2027, 3, 14, 21, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text, why",
    [
        ("04.03.2027 16:30", "day or the month first"),
        ("4/3/27 16:30", "lacks the year"),
        ("2027-03-04", "time of day"),
        ("2027-13-04 16:30", "no time that there is"),
        ("2027-03-04 4:30 PM PST", "zone PST"),  # Manila's too.
        ("2027-07-04 16:30 PST", "zone PST"),
        ("04/03/27 16:30:00 +0100", "lacks the year"),
        ("04 03 2027 16:30", "day or the month first"),
        ("2027-03-04 0:30 PM", "12-hour"),
        ("2027-03-04 16:30 IST", "zone IST"),
        ("2027-03-04 16:30 No/Where", "not known"),
        ("2027-03-28 02:30", "skipped or repeated"),
        ("2027-10-31 02:30", "skipped or repeated"),
        ("2027-03-14 02:30 America/New_York", "skipped or repeated"),
        ("2027-03-04 16:30 +99", "no time that there is"),
    ],
)
def test_what_reads_two_ways_or_none(text, why):
    with pytest.raises(times.Unclear, match=why):
        times.read(text)
