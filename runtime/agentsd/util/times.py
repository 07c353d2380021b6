"""Reads times as people type them: `2h`, `3 days ago`, `yesterday`, `monday 9:00`, `2026-03-01 14:30`."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

EXAMPLES = "2h, '3 days ago', yesterday, monday, 14:30, 2026-03-01 or '2026-03-01 14:30'"

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), timedelta(seconds=1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), timedelta(minutes=1)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), timedelta(hours=1)),
    **dict.fromkeys(("d", "day", "days"), timedelta(days=1)),
    **dict.fromkeys(("w", "week", "weeks"), timedelta(weeks=1)),
    **dict.fromkeys(("mo", "month", "months"), timedelta(days=30)),
    **dict.fromkeys(("y", "year", "years"), timedelta(days=365)),
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+) ?"
_CLOCK = re.compile(r"(?:(.+?)(?: at | |(?<=\d)t))??(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?(am|pm)?( ?utc| ?z)?")


class Span(NamedTuple):
    """The time that some words mean. A day lasts until the next one begins, so "until Monday" includes it."""

    begin: datetime
    end: datetime


def parse_span(text: str, zone: tzinfo | None = None, now: datetime | None = None) -> Span:
    """The time that a text means, in `zone` or else local time, unless it names one. Raises `ValueError`."""
    words, now = " ".join(text[:100].lower().replace(",", " ").split()), (now or datetime.now(UTC)).astimezone(zone)
    with contextlib.suppress(ValueError, KeyError, OverflowError, OSError):
        begin, length = _read(words, now)
        # Each end gets its own offset, since the clocks may change on that day.
        ends = [each if each.tzinfo or not zone else each.replace(tzinfo=zone) for each in (begin, begin + length)]
        return Span(*(each.astimezone(UTC) for each in ends))
    raise ValueError(f"{text[:100]!r} is not a time; write it as in {EXAMPLES}")


def _read(words: str, now: datetime) -> tuple[datetime, timedelta]:
    """When it begins, perhaps without a zone, and how long it lasts."""
    moment = timedelta()
    if words == "now":
        return now, moment
    if re.fullmatch(r"@?\d{9,11}(\.\d+)?", words):
        return datetime.fromtimestamp(float(words.removeprefix("@")), UTC), moment
    if day := _day(words, now.date()):
        return datetime.combine(day, time()), timedelta(days=1)
    if (clock := _CLOCK.fullmatch(words)) and (clock[3] or clock[5]):
        day_words, hour, minute, second, half, utc = clock.groups()
        if day := _day(day_words or "today", (now.astimezone(UTC) if utc else now).date()):
            of_day = time(_hour(int(hour), half), int(minute or 0), int(second or 0))
            return datetime.combine(day, of_day, UTC if utc else None), timedelta(seconds=1 if second else 0)
    amounts = re.sub(r"^an? ", "1 ", words.removeprefix("-").removesuffix(" ago"))
    if re.fullmatch(f"({_AMOUNT})+", amounts):
        return now - sum((float(n) * _UNITS[unit] for n, unit in re.findall(_AMOUNT, amounts)), moment), moment
    # In a URL, the plus before an offset becomes a space.
    return datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", words.upper())), moment


def _hour(hour: int, half: str | None) -> int:
    if half and not 1 <= hour <= 12:
        raise ValueError(hour)
    return hour % 12 + 12 * (half == "pm") if half else hour


def _day(words: str, today: date) -> date | None:
    """The day that the words name. A weekday, or a date without a year, is the latest that has begun."""
    if words in ("today", "yesterday"):
        return today - timedelta(days=words == "yesterday")
    for number, name in enumerate(_WEEKDAYS):
        if words.removeprefix("last ") in (name, name[:3]):
            return today - timedelta(days=(today.weekday() - number) % 7 or 7 * words.startswith("last "))
    for form in _DATE_FORMS:
        for year in ("", f" {today.year}", f" {today.year - 1}"):
            with contextlib.suppress(ValueError):
                day = datetime.strptime(words + year, form).date()
                if not year or day <= today:
                    return day
    return None
