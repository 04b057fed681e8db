"""Tables as text. What users typed stays text: it never becomes a formula, a tag or a command."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

import pandas as pd
from tabulate import tabulate

from bundlebench.errors import unknown

_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
)


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def escape(text: str) -> str:
    """Markdown that shows exactly this text."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text)).translate(_HTML)


def latex_text(text: str) -> str:
    """LaTeX that shows exactly this text."""
    return one_line(text).translate(_LATEX)


def metric_title(metric: str) -> str:
    """`Recall@20` and `Hit-rate@1`, but `NDCG@20` and `F1`."""
    return metric.capitalize() if re.search("[aeiou]", metric) else metric.upper()


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """A table of cells that are Markdown already. `align` has an `l` or an `r` for each column."""
    rule = [":--" if side == "l" else "--:" for side in align]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex_tabular(blocks: Iterable[Iterable[Sequence[str]]], align: str) -> str:
    """A booktabs table of cells that are LaTeX already, with a rule between its blocks of rows."""
    body = "\n\\midrule\n".join("\n".join(" & ".join(row) + r" \\" for row in rows) for rows in blocks)
    return "\n".join([rf"\begin{{tabular}}{{{align}}}", r"\toprule", body, r"\bottomrule", r"\end{tabular}"])


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1000 else f"{value:.5g}"


def _cells(frame: pd.DataFrame, quote: Callable[[str], str]) -> tuple[list[str], list[tuple[str, ...]], str]:
    columns, align = [], ""
    for _, column in frame.items():
        numeric = column.dtype.kind in "iuf"
        align += "r" if numeric else "l"
        shown = {
            value: _number(value) if column.dtype.kind == "f" else quote(str(value))
            for value in column.dropna().unique().tolist()
        }
        columns.append([shown.get(value, "") for value in column.tolist()])
    return [quote(str(name)) for name in frame.columns], list(zip(*columns, strict=True)), align


def _defused(texts: pd.Series) -> pd.Series:
    """A spreadsheet shows what follows an apostrophe as text."""
    texts = texts.astype("str")
    formulas = texts.str.match(r"\s*[=+@-]|[\t\r]") & ~texts.str.fullmatch(r"-\d+(\.\d+)?")
    return texts.mask(formulas, "'" + texts) if formulas.any() else texts


def _csv(frame: pd.DataFrame) -> str:
    safe = frame.apply(lambda column: _defused(column) if column.dtype.kind == "O" else column)
    header = _defused(frame.columns.to_series()).tolist()
    return str(safe.to_csv(index=False, header=header, lineterminator="\n")).removesuffix("\n")


def _json(frame: pd.DataFrame) -> str:
    # pandas' own writer rounds to 15 digits.
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    names = list(frame.columns)
    return json.dumps([dict(zip(names, row, strict=True)) for row in rows], ensure_ascii=False, default=str)


def _latex(frame: pd.DataFrame) -> str:
    header, rows, align = _cells(frame, latex_text)
    return latex_tabular([[header], rows], align)


def _plain(frame: pd.DataFrame) -> str:
    header, rows, align = _cells(frame, one_line)
    sides = ["left" if side == "l" else "right" for side in align]
    return tabulate(rows, header, disable_numparse=True, colalign=sides if rows else None)


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "csv": _csv,
    "json": _json,
    "markdown": lambda frame: markdown_table(*_cells(frame, escape)),
    "latex": _latex,
    "plain": _plain,
}


def render(frame: pd.DataFrame, format: str) -> str:
    """Any frame as `csv`, `json`, `markdown`, `latex` or `plain` text, ready to print."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    return FORMATS[format](frame)
