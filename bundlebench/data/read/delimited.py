"""Delimited text. One grammar says what a sound row is, and Arrow splits the rows into cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from bundlebench.errors import DataError, UsageError

PADDING = "\0 \t\n\xa0\u200b\u202f\u3000\ufeff"
LARGEST_FILE = 2**30
ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "cp1252": "Windows-1252",
    "cp1251": "Windows-1251",
    "gb18030": "GBK",
    "cp932": "Shift-JIS",
}
"""Of two that give equally plausible text, the earlier is taken."""
_QUOTED, _QUOTED_ON_ONE_LINE = '"[^"]*(?:""[^"]*)*"', '"[^"\n]*(?:""[^"\n]*)*"'


def decode(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The file's text with plain line ends, and the name of its encoding."""
    if path.stat().st_size > LARGEST_FILE:
        raise DataError(f"{path} is larger than the limit of 1 GiB for a text table. Save it as Parquet.")
    try:
        text, name = (path.read_bytes().decode(encoding), encoding) if encoding else _detected(path)
    except LookupError:
        raise UsageError(f"Unknown encoding '{encoding}'. Write it like utf-8, cp1250 or big5.") from None
    except UnicodeError as error:
        raise DataError(f"{path} is not text in {encoding}: {error}.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, name


def _detected(path: Path) -> tuple[str, str]:
    order = list(ENCODINGS)
    not_text = DataError(f"{path} is not text in a usual encoding. Save it as CSV, or give --encoding.")
    readings = from_bytes(path.read_bytes(), steps=32, threshold=10, cp_isolation=order)
    if not readings:
        raise not_text
    # Valid UTF-8 is no accident, however odd its text. `best()` takes "£4" and "€3" for Japanese.
    best = min(readings, key=lambda r: (r.encoding != "utf_8", r.chaos, order.index(r.encoding)))
    if re.match("[^\n\r]{0,100}[\0-\b]", str(best)):  # such as a workbook under another name
        raise not_text
    return str(best), ENCODINGS[best.encoding]


def read_text(path: Path) -> str:
    return decode(path)[0]


def _shape(text: str) -> str:
    """`COF-001` and `TEA-27` have one shape."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text.strip()))


@dataclass(frozen=True)
class Body:
    """The text below a table's header."""

    path: Path
    text: str
    """It ends with a line end."""
    separator: str
    header: list[str]
    header_line: int

    def columns(self, positions: Sequence[int], ids: Sequence[int]) -> dict[int, pd.Series]:
        """The cells at these positions of each row that is not blank. `ids` are the positions of ids."""
        text = pa.scalar(self.text, pa.large_string())
        regular = pc.match_substring_regex(text, f"^(?:{self._row(_QUOTED_ON_ONE_LINE)}|\n)*$").as_py()
        if not regular or pc.match_substring_regex(text, f'(?:^|\n){self._nothing}+(?:"")?\n').as_py():
            text = pa.scalar("".join(row for _, row in self._rows(ids)) + "\n", pa.large_string())
        names = [str(position) for position in range(len(self.header))]
        table = pyarrow.csv.read_csv(
            text.as_buffer(),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=not regular),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                include_columns=[names[at] for at in positions],
            ),
        )
        return {at: table[names[at]].to_pandas() for at in positions}

    def line(self, row: int) -> int:
        """Where a row starts, counting the rows that are not blank from 0."""
        return next(islice(self._rows(), row, None))[0]

    @property
    def _nothing(self) -> str:
        """What a blank row is made of."""
        padding = PADDING.replace("\n", "")
        return f'(?:[{padding}{self.separator}]|"" *[{self.separator}])'

    def _cell(self, quoted: str, padding: str = "") -> str:
        """A quoted cell, one that only starts with a quotation, as `"Tiny" whisk` does, or a bare one."""
        bare = f'[^" \n{self.separator}][^\n{self.separator}]*'
        return f"(?:{padding}{quoted} *|{padding}{_QUOTED_ON_ONE_LINE} *{bare}| *(?:{bare})?)"

    def _row(self, quoted: str) -> str:
        """A row that Arrow reads as it stands."""
        return f"[{self.separator}]".join([self._cell(quoted)] * len(self.header)) + "\n"

    def _rows(self, ids: Sequence[int] = ()) -> Iterator[tuple[int, str]]:
        """The first line and the text of each row that is not blank, made regular."""
        cell = self._cell(_QUOTED, padding=" *")
        regular, blank = re.compile(self._row(_QUOTED)), re.compile(f'{self._nothing}*(?:"")?\n')
        irregular = re.compile(f"{cell}(?:[{self.separator}]{cell})*\n")
        at, line = 0, self.header_line + 1
        while at < len(self.text):
            found = (
                blank.match(self.text, at) or regular.match(self.text, at) or irregular.match(self.text, at)
            )
            if not found:
                raise self._fault(line, "a quotation mark is never closed")
            row, lines = found[0], found[0].count("\n")
            if lines > 1 and self._swallows(row, ids):
                cause = f"a quotation mark runs on to line {line + lines - 1}, and swallows the rows between"
                raise self._fault(line, f"{cause}. Remove it, or quote the cell and double the mark")
            if found.re is irregular:
                yield line, self._evened(re.findall(f"({cell})[\n{self.separator}]", row), line)
            elif found.re is regular:
                yield line, row
            at, line = found.end(), line + lines

    def _evened(self, cells: list[str], line: int) -> str:
        """The row at the header's width. Only empty cells may be cut, and only unnamed ones added."""
        width = len(self.header)
        named = max(position for position, name in enumerate(self.header, 1) if name)
        if len(cells) < named or "".join(cells[width:]).strip(PADDING + '"'):
            raise self._fault(line, f"the header has {named} columns, but this row has {len(cells)}")
        return self.separator.join(cell.lstrip(" ") for cell in (cells + [""] * width)[:width]) + "\n"

    def _swallows(self, row: str, ids: Sequence[int]) -> bool:
        """Whether the first two lines of a row are each a whole row, with ids of one shape."""
        closed = f"(?<![^{self.separator}]){_QUOTED_ON_ONE_LINE}(?![^{self.separator}])"
        first, second = (re.sub(closed, "a", line).split(self.separator) for line in row.split("\n")[:2])
        whole = len(first) == len(second) == len(self.header)
        return whole and bool(ids) and all(_shape(first[at]) == _shape(second[at]) for at in ids)

    def _fault(self, line: int, cause: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {cause}.")
