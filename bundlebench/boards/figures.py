"""Charts as plain data, and their drawing as SVG.

Matplotlib's bytes vary with its version and fonts. So each file ends in a stamp that ties it to the data
that it shows, and a chart is current when its stamp is, whichever matplotlib drew it.
"""

import io
import re
from dataclasses import astuple, dataclass
from math import ceil

lazy from matplotlib import style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from bundlebench.boards.formats import one_line
from bundlebench.storage import digest

STAMP = "<!-- Drawn by BundleBench: "
DESIGN = 3
"""Raised when the drawing changes, so that stored figures are redrawn."""
# Okabe and Ito's colours and Paul Tol's, which colour-blind readers can tell apart, without the palest.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#882255"),
    *("#332288", "#999933", "#117733", "#aa4499", "#ee3377", "#8c510a", "#44aa99", "#888888"),
)
MARKERS = "osD^vP<X>"
SALT = 276777
"""With this one, the methods that most figures hold all differ in colour."""
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bundlebench",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ebebeb",
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "legend.frameon": False,
}


def style_of(method: str) -> int:
    """It follows from the name alone, so a method looks the same in every figure."""
    return int(digest(SALT, method), 16) % (len(COLOURS) * len(MARKERS))


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    margin: float | None = None
    filled: bool = True


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    """Picks the colour and the marker."""
    points: list[Point]
    dashed: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    zero_line: bool = False
    categories: tuple[str, ...] = ()
    """Names for x = 0, 1, …, whose points are not joined."""
    scatter: bool = False
    plane: bool = False
    """Whether both axes are measured, so that neither has set ticks or a floor."""


@dataclass(frozen=True)
class Chart:
    """Panels with one legend."""

    panels: list[Panel]

    def _stamp(self, drawing: str) -> str:
        def rounded(value: object) -> object:
            if isinstance(value, list | tuple):
                return [rounded(part) for part in value]
            return f"{value:z.6f}" if isinstance(value, float) else value

        return f"{STAMP}{digest(DESIGN, rounded(astuple(self)), drawing)} -->\n"

    def is_drawn_in(self, svg: str) -> bool:
        """Whether the text is an unedited drawing of this chart."""
        drawing = svg.rpartition(STAMP)[0]
        return svg == drawing + self._stamp(drawing)

    def svg(self) -> str:
        with style.context(STYLE, after_reset=True):
            drawing = _draw(self.panels)
        return drawing + self._stamp(drawing)


def _plot(axes: Axes, panel: Panel, series: Series, nudge: float) -> Line2D:
    colour, marker = COLOURS[series.style % len(COLOURS)], MARKERS[series.style % len(MARKERS)]
    x, y = [point.x + nudge for point in series.points], [point.y for point in series.points]
    # All the intervals are one broken line, which draws many times faster than `errorbar`.
    ends = [
        (point.x + nudge, point.y + side * point.margin)
        for point in series.points
        if point.margin
        for side in (-1, 1, float("nan"))
    ]
    if ends:
        axes.plot(*zip(*ends, strict=True), color=colour, linewidth=0.8, alpha=0.55)
    if panel.scatter:
        return axes.plot(x, y, marker, color=colour, markersize=3, markeredgewidth=0, alpha=0.6)[0]
    dashes = "none" if len(x) == 1 or panel.categories else "--" if series.dashed else "-"
    (line,) = axes.plot(x, y, color=colour, marker=marker, linestyle=dashes)
    if hollow := [(point.x + nudge, point.y) for point in series.points if not point.filled]:
        axes.plot(*zip(*hollow, strict=True), marker, color=colour, markerfacecolor="white")
    return line


def _fill(axes: Axes, panel: Panel) -> dict[str, Line2D]:
    positions = sorted({point.x for series in panel.series for point in series.points})
    spread = 0.0
    if panel.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    elif panel.categories:
        axes.set_xticks(range(len(panel.categories)), map(one_line, panel.categories))
        axes.set_xlim(-0.5, len(panel.categories) - 0.5)
        spread = 0.45 / len(panel.series)
    elif len(positions) <= 12 and not (panel.scatter or panel.plane):
        axes.set_xticks(positions, [f"{x:g}".replace("-", "−") for x in positions])
    if panel.plane:
        axes.locator_params("x", nbins=5)
    if panel.zero_line:
        axes.axhline(0, color="#777777", linewidth=0.8)
        # Gains crowd around zero, so the series stand side by side.
        spread = 0.45 * (positions[-1] - positions[0]) / max(len(positions) - 1, 1) / len(panel.series)
    axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
    axes.set_title(one_line(panel.title), y=1)
    axes.set(xlabel=one_line(panel.x_label), ylabel=one_line(panel.y_label))
    middle = (len(panel.series) - 1) / 2
    lines = {
        each.name: _plot(axes, panel, each, spread * (n - middle)) for n, each in enumerate(panel.series)
    }
    if not (panel.zero_line or panel.scatter or panel.plane):
        # An interval may reach below zero, where no score lies.
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, -0.04 * top), top)
    return lines


def _draw(panels: list[Panel]) -> str:
    columns = min(len(panels), 2)
    rows = ceil(len(panels) / columns)
    names = {series.name for panel in panels for series in panel.series}
    # Fixed margins, in inches: a layout engine would triple the time.
    width, height = (9.2 if columns > 1 else 7.0), max(3.1 * rows, 0.2 * len(names) + 0.5)
    cell = (width - 0.55 - 0.08 * min(max(map(len, names)), 28)) / columns, height / rows
    figure = Figure(figsize=(width, height))
    lines: dict[str, Line2D] = {}
    for place, panel in enumerate(panels):
        left, bottom = place % columns * cell[0] + 0.8, height - (place // columns + 1) * cell[1] + 0.55
        box = left / width, bottom / height, (cell[0] - 0.9) / width, (cell[1] - 0.9) / height
        first_gains = next((axes for axes, p in zip(figure.axes, panels, strict=False) if p.zero_line), None)
        axes = figure.add_axes(box, sharey=first_gains if panel.zero_line else None)
        axes.xaxis.set_label_coords(0.5, -0.3 / (cell[1] - 0.9))
        axes.yaxis.set_label_coords(-0.6 / (cell[0] - 0.9), 0.5)
        lines |= {name: line for name, line in _fill(axes, panel).items() if name not in lines}
    corner = columns * cell[0] / width, 1 - 0.25 / height
    figure.legend(lines.values(), map(one_line, lines), loc="upper left", bbox_to_anchor=corner)
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    # A hundredth of a point is exact enough for a line or a marker, and saves space in a repository.
    return re.sub("<(path|use) [^>]*", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), text.getvalue())
