"""Reads the times of all the tables onto one axis. Dates whose order is ambiguous are refused."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bundlebench.data.read.tables import Table
from bundlebench.errors import DataError, UsageError

DAY = 86_400
NUMBER = r"-?\d+([.,]\d+)?([eE]\+?\d+)?"
SHORT_DATE = r"(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b"
"""One that does not start with a year of four digits, so that the order of its parts is open."""
ORDERS = {"day": "%d %m %y", "month": "%m %d %y", "year": "%y %m %d"}
"""By the part that is first."""
YEAR_FIRST = r"\d{4}[-./]\d\d?[-./]\d|\d{8}T|\d{4}年"
NAMED_MONTH = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
ADVICE = "Say how times are written with --time-format, as in '%d/%m/%y %H:%M'"


def _seconds(texts: pd.Series, form: str | None) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def _unambiguous(texts: pd.Series) -> pd.Series:
    """Each way is slower and more lenient than the one before, and gets only what that left."""
    times = pd.Series(np.nan, texts.index)
    named = texts.str.contains(NAMED_MONTH) & texts.str.contains(r"\d\D+\d")
    texts = texts[texts.str.contains(YEAR_FIRST) | named].str.replace("[年月]", "-", regex=True)
    texts = texts.str.replace("日", " ").str.strip()
    for form in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", None, "mixed"):
        # pandas would infer year-day-month from a first cell such as 2024-13-01.
        tried = texts if form else texts[named]
        times = times.fillna(_seconds(tried, form))
        texts = texts[times[texts.index].isna()]
    return times


def _refuse(tables: Sequence[Table], texts: pd.Series, cause: str) -> None:
    for table in tables if len(texts) else ():
        table.refuse(table.frame["timestamp"].isin(texts), "timestamp", f"{cause}. {ADVICE}")


def _dates(tables: Sequence[Table], texts: pd.Series) -> pd.Series:
    """One order of day, month and year must suit every date, and no other may put them in another order."""
    # 31122024 is a date too.
    written = texts.str.replace(r"^(\d\d?)(\d\d)(\d{4})$", r"\1/\2/\3", regex=True)
    short = written[written.str.match(SHORT_DATE)]
    times = _unambiguous(written.drop(short.index)).reindex(texts.index)
    if short.empty:
        return times
    days = short.str.replace(f"^{SHORT_DATE}(?s:.*)", r"\1 \2 \3", regex=True)
    clocks = short.str.replace(f"^{SHORT_DATE}", "1970-01-01", regex=True)
    distinct = clocks.drop_duplicates()
    clock = clocks.map(_unambiguous(distinct).set_axis(distinct))
    readings = {}
    for first, form in ORDERS.items():
        day = _seconds(days, form)
        day = day if first == "year" else day.fillna(_seconds(days, form.replace("y", "Y")))
        readings[first] = times.fillna(day + clock)
    if short.str.match(r"\d\d?\.").all() and readings["day"].count() >= readings["month"].count():
        del readings["month"]  # whoever writes dates with points puts the day first
    likeliest = max(readings, key=lambda first: readings[first].count())
    times = readings.pop(likeliest)
    for first, other in readings.items():
        misfits = texts[times.isna() & other.notna()]
        _refuse(tables, misfits, f"{{}} has the {first} first, but others the {likeliest}")
    for first, other in readings.items():
        if other.count() == times.count() and not other.rank().equals(times.rank()):
            ambiguous = texts[times.notna() & (other != times)]
            _refuse(tables, ambiguous, f"{{}} could have the {likeliest} or the {first} first")
    return times


def _are_numbers(texts: pd.Series) -> bool:
    if texts.str.fullmatch(r"\d\d?\d\d(?:19|20)\d\d").all():
        padded = texts.str.zfill(8)
        return not any(_seconds(padded, form).notna().all() for form in ("%d%m%Y", "%m%d%Y"))
    return bool(texts.str.fullmatch(NUMBER).mean() > 0.5)


def _as_seconds(numbers: pd.Series, table: Table) -> pd.Series:
    """Numbers that must be compared with another table's times, by what their size says that they count."""
    middle = numbers.median()
    for digits, form in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        if 1.9 < middle / 10 ** (digits - 1) < 2.1:
            return _seconds(numbers.map("{:.0f}".format), form)
    if 25_569 < middle < 80_000:  # a spreadsheet's days, of which that is 1970-01-01
        return (numbers - 25_569) * DAY
    for unit in (1, 1e3, 1e6, 1e9):
        if 1e8 < middle / unit < 1e10:
            return numbers / unit
    raise DataError(
        f"The times in {table.source}, such as {middle:g}, cannot be compared with the other tables'. "
        "Write them all as dates."
    )


def read_times(tables: Sequence[Table], time_format: str | None = None) -> list[pd.Series]:
    """Each table's `timestamp` column as numbers: for dates, seconds. An empty cell is missing."""
    texts = [pd.Series(table.ids("timestamp"), table.ids("timestamp")) for table in tables]
    known = pd.Series(dtype=float)
    if time_format and tables:
        try:
            known = _seconds(pd.concat(texts).drop_duplicates(), time_format).dropna()
        except ValueError as error:
            raise UsageError(f"--time-format {time_format}: {error}.") from None
        texts = [each[~each.isin(known.index)] for each in texts]
        for each in texts:
            # Another table may have times that need no format.
            unfit = each if known.empty else each[each.str.match(SHORT_DATE)]
            _refuse(tables, unfit, f"{{}} is not written as {time_format}")
    numbers = {
        at: pd.to_numeric(each.where(each.str.fullmatch(NUMBER)).str.replace(",", ".")).astype(float)
        for at, each in enumerate(texts)
        if len(each) and _are_numbers(each)
    }
    sizes = [abs(each.median()) for each in numbers.values()]
    if numbers and (
        len(numbers) < len(tables) or len(known) or (max(sizes) > 50 * min(sizes) and max(sizes) > 1e7)
    ):
        numbers = {at: _as_seconds(each, tables[at]) for at, each in numbers.items()}
    if others := [each for at, each in enumerate(texts) if at not in numbers and len(each)]:
        known = pd.concat([known, _dates(tables, pd.concat(others).drop_duplicates())])
    columns = []
    for at, table in enumerate(tables):
        cells = table.frame["timestamp"]
        times = numbers.get(at, known).reindex(cells.cat.categories).to_numpy()[cells.cat.codes]
        unread = (cells != "") & np.isnan(times)
        table.refuse(unread, "timestamp", f"{{}} is not a time like the others. {ADVICE}")
        columns.append(pd.Series(times, cells.index))
    return columns
