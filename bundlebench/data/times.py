"""Reads a column of times. Only their order matters, and an ambiguous order is refused."""

import warnings

import pandas as pd

from bundlebench.data.tables import Table

YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b"
DATE = r"\d{4}[-./]\d\d?[-./]\d|\d{8}T|\d\D*[A-Za-z]{3}\D*\d|[A-Za-z]{3}\D*\d+\D+\d"
ADVICE = "Write times as 2024-01-31 or 2024-01-31 14:30"


def _parse(texts: pd.Series) -> pd.Series:
    """Each way is slower and more lenient than the one before, and gets only what that left."""
    times = pd.Series(pd.NaT, texts.index, "datetime64[us, UTC]")
    texts = texts[texts.str.contains(DATE)]
    for form in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", None, "mixed"):
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        times = times.fillna(parsed.dt.as_unit("us"))
        texts = texts[parsed.isna()]
    return times


def _year_first(texts: pd.Series, day_first: bool) -> pd.Series:
    # A year of two digits is taken to be this century's.
    texts = texts.str.replace(YEAR_LAST, r"20\3-\2-\1" if day_first else r"20\3-\1-\2", regex=True)
    return texts.str.replace(r"^20(\d{4})-", r"\1-", regex=True)


def _dates(table: Table, texts: pd.Series) -> pd.Series:
    year_last = texts.str.match(YEAR_LAST)
    if not year_last.any():
        return _parse(texts)
    parts = [
        texts[year_last].str.replace(YEAR_LAST + "(?s:.*)", part, regex=True).astype(int)
        for part in (r"\1", r"\2")
    ]
    day_first, month_first = parts[0] > 12, parts[1] > 12
    if day_first.any() or texts.str.match(r"\d\d?\.").any():
        table.refuse(month_first, "timestamp", f"{{}} has the month first, but others the day. {ADVICE}")
        return _parse(_year_first(texts, day_first=True))
    times = _parse(_year_first(texts, day_first=False))
    if not month_first.any() and not times.rank().equals(_parse(_year_first(texts, day_first=True)).rank()):
        table.refuse(
            parts[0] != parts[1], "timestamp", f"{{}} could have the day or the month first. {ADVICE}"
        )
    return times


def read_times(table: Table) -> pd.Series:
    """The `timestamp` column as numbers or times. An empty cell is missing."""
    column = table.frame["timestamp"]
    texts = column[column != ""].drop_duplicates()
    numeric = texts.str.fullmatch(r"-?\d+([.,]\d+)?(e\+?\d+)?")
    if numeric.mean() > 0.5:
        times = pd.to_numeric(texts.where(numeric).str.replace(",", "."))
    else:
        times = _dates(table, texts)
    table.refuse(times.isna(), "timestamp", f"{{}} is not a time like the others. {ADVICE}")
    return column.map(times.set_axis(texts))
