"""Tables in a paper's layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from bundlebench.boards.formats import latex_tabular, latex_text

_SYMBOLS = str.maketrans(
    {"ρ": r"$\rho$", "−": "$-$", "–": "--", "±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
)


@dataclass(frozen=True)
class Cell:
    text: str
    span: int = 1
    bold: bool = False
    underlined: bool = False


type Rows = Sequence[Sequence[Cell | str]]


def _text(text: str) -> str:
    return latex_text(text).translate(_SYMBOLS)


def _cell(cell: Cell) -> str:
    text = _text(cell.text)
    text = rf"\underline{{{text}}}" if cell.underlined else text
    text = rf"\textbf{{{text}}}" if cell.bold else text
    return rf"\multicolumn{{{cell.span}}}{{c}}{{{text}}}" if cell.span > 1 else text


@dataclass(frozen=True)
class PaperTable:
    """Every cell is plain text. It needs the packages booktabs and graphicx."""

    caption: str
    blocks: Sequence[Rows]
    """Groups of rows, with a rule between them. The first is the header."""
    labels: int = 1
    """How many columns name the rows."""
    wide: int = 10
    """A table with more columns is scaled to the page."""

    def __str__(self) -> str:
        blocks = [
            [[Cell(c) if isinstance(c, str) else c for c in row] for row in rows] for rows in self.blocks
        ]
        columns = sum(cell.span for cell in blocks[0][0])
        align = "l" * self.labels + "r" * (columns - self.labels)
        table = latex_tabular([[list(map(_cell, row)) for row in rows] for rows in blocks], align)
        table = f"\\resizebox{{\\textwidth}}{{!}}{{%\n{table}}}" if columns > self.wide else table
        caption = rf"\caption{{{_text(self.caption)}}}"
        return "\n".join([r"\begin{table*}", r"\centering", caption, table, r"\end{table*}"])
