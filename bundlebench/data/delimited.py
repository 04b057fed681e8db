"""Splits delimited text into cells. Arrow reads regular text; `csv` reads the rest and counts lines."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from bundlebench.errors import DataError

PADDING = "\0 \t\n\xa0\u200b\u202f\u3000\ufeff"
LARGEST_FILE = 2**30


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_FILE:
        raise DataError(f"{path} is larger than the limit of 1 GiB for a text table. Save it as Parquet.")
    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    if not readings:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    # Nearly any bytes can be read as Windows-1252, so it ranks last.
    text = str(min(readings, key=lambda reading: reading.encoding == "cp1252"))
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@dataclass(frozen=True)
class Body:
    """The text below a table's header."""

    path: Path
    text: str
    separator: str
    header: list[str]
    header_line: int

    def columns(self) -> list[pa.Array]:
        """The cells under each header, padding included. Rows that are blank may be among them."""
        names = [str(position) for position in range(len(self.header))]
        if self._well_quoted(self.text, padding=""):
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(
                    pa.scalar(self.text, pa.large_string()).as_buffer(),
                    pyarrow.csv.ReadOptions(column_names=names),
                    pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values='"' in self.text),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
                )
                return list(table.columns)
        rows, blocks = (cells for _, cells in self._records()), []
        while block := list(islice(rows, 10_000)):
            blocks.append([pa.array(cells, pa.large_string()) for cells in zip(*block, strict=True)])
        return [pa.chunked_array([block[int(name)] for block in blocks], pa.large_string()) for name in names]

    def line(self, row: int) -> int:
        """Where a row starts, counting the rows that are not blank from 0."""
        return next(islice(self._records(), row, None))[0]

    def _well_quoted(self, text: str, padding: str) -> bool:
        """Whether every cell that opens a quotation closes it at its end."""
        ends = self.separator + "\n"
        cell = f'(?:{padding}"(?:[^"]|"")*"{padding}| *(?:[^" {ends}][^{ends}]*)?)'
        pattern = f"^{cell}(?:[{ends}]{cell})*$"
        return (
            '"' not in text or pc.match_substring_regex(pa.scalar(text, pa.large_string()), pattern).as_py()
        )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each row that is not blank."""
        width = len(self.header)
        named = max(position for position, name in enumerate(self.header, 1) if name)
        line, consumed = self.header_line + 1, []

        def lines() -> Iterator[str]:
            for text in io.StringIO(self.text):
                consumed.append(text)
                yield text

        try:
            for cells in csv.reader(lines(), delimiter=self.separator, skipinitialspace=True):
                if len(consumed) > 1 and not self._well_quoted("".join(consumed), padding=" *"):
                    raise csv.Error("a quotation mark is never closed")
                if "".join(cells).strip(PADDING):
                    if len(cells) < named or "".join(cells[width:]).strip(PADDING):
                        raise csv.Error(f"the header has {named} columns, but this row has {len(cells)}")
                    yield line, (cells + [""] * width)[:width]
                line += len(consumed)
                consumed.clear()
        except csv.Error as error:
            raise DataError(f"{self.path}, line {line}: {error}.") from None
