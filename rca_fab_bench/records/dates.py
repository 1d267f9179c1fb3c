"""Dates as people write them. One that could be read in two ways is never guessed."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import regex

from rca_fab_bench.errors import BenchError

_TIME = re.compile(r"(T|,?\s+)\d{1,2}:\d\d.*")
# East Asian dates put a unit after each number, and need no space before a weekday or a time.
_AFTER_DAY = regex.compile(r"^(\d+\D{1,3}\d+\D{1,3}\d+)\W*\p{Lo}.*", regex.DOTALL)
_SEPARATORS = regex.compile(r"(?<=\d)(st|nd|rd|th)\b|(?<=\d ?)\p{Lo}(?!\p{L})|[^\p{L}\p{N}]+")
_PLAIN = ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y")
# A column is read in the one of these orders that fits all of its other dates.
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
_YEAR = re.compile(r"((?:19|20)\d\d)(?: 0+)?")  # pandas writes 2024.0 in a column that had a gap
_FIX = "Write dates as 2024-03-31, or give their form, such as --date-format %d/%m/%Y."


def read_days(values: Sequence[str], where: Callable[[int], str], form: str | None = None) -> list[int]:
    """The ordinal of each date, ignoring times. `form` is a `strptime` format, and `where` places a value."""
    if form:
        days = {value: _day(value, [form]) or _day(_TIME.sub("", value), [form]) for value in set(values)}
        if 0 in days.values():
            first = next(index for index, value in enumerate(values) if not days[value])
            raise BenchError(f"{where(first)}: the date does not have the form {form!r}.")
        return [days[value] for value in values]

    tidy = {value: _tidy(value) for value in set(values)}
    words = [tidy[value] for value in values]
    # Among full dates, a year alone could be on either side of a cutoff.
    years = [bool(_YEAR.fullmatch(word)) for word in words]
    if all(years):
        return [datetime(int(word[:4]), 1, 1).toordinal() for word in words]
    if sum(years) > len(years) / 2:
        raise BenchError(
            f"{where(years.index(False))}: most dates are years alone, but this is no year from 1900 to 2099. "
            "Correct it, or give --date-format %Y to take any four digits."
        )
    days = {word: _day(word, _PLAIN) for word in dict.fromkeys(words)}
    rest = [word for word, day in days.items() if not day]
    readings = [[_day(word, order) for word in rest] for order in _ORDERS]
    for word, *options in zip(rest, *readings, strict=True):
        if not any(options):  # The value is not quoted: a wrong column may hold a record's text.
            raise BenchError(f"{where(words.index(word))}: this is not a date. {_FIX}")
    fitting = [reading for reading in readings if all(reading)]
    if not fitting:
        odd = words.index(rest[min(readings, key=lambda reading: reading.count(0)).index(0)])
        raise BenchError(
            f"{where(odd)}: {_untimed(values[odd])!r} has its day and month in another order than other dates. {_FIX}"
        )
    for word, *options in zip(rest, *fitting, strict=True):
        if len(set(options)) > 1:
            first = words.index(word)
            raise BenchError(
                f"{where(first)}: {_untimed(values[first])!r} could be more than one date. {_FIX}"
            )
    days.update(zip(rest, fitting[0], strict=True))
    return [days[word] for word in words]


def _untimed(value: str) -> str:
    return _AFTER_DAY.sub(r"\1", _TIME.sub("", unicodedata.normalize("NFKC", value)))


def _tidy(value: str) -> str:
    """A date's three parts with a space between them."""
    value = _untimed(value)
    if re.fullmatch(r"(19|20)\d{6}", value):
        return f"{value[:4]} {value[4:6]} {value[6:]}"
    return " ".join(_SEPARATORS.sub(" ", value.lower()).split()).replace("sept ", "sep ")


def _day(text: str, forms: Iterable[str]) -> int:
    """The ordinal under the first form that fits, or 0."""
    for form in forms:
        with contextlib.suppress(ValueError, re.error):
            return datetime.strptime(text, form).toordinal()
    return 0
