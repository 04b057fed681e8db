"""What the boards plot."""

from collections.abc import Mapping

from bundlebench.boards.figures import Chart, Panel, Point, Series
from bundlebench.records.comparisons import enhancer_gains
from bundlebench.records.schema import level
from bundlebench.records.tables import Row, Table, grouped

SYMBOLS = {"rho": "ρ"}


def _axis(table: Table) -> tuple[str, dict[str, float]] | None:
    """The quantity that the conditions vary and its value in each, if they are named `quantity=number`."""
    levels = {name: found for name in table.conditions if (found := level(name))}
    for quantity, names in grouped(
        sorted(levels, key=lambda name: levels[name][1]), lambda n: levels[n][0]
    ).items():
        if len(names) > 1:
            return SYMBOLS.get(quantity, quantity), {name: levels[name][1] for name in names}
    return None


def _series(row: Row, points: list[Point], styles: Mapping[str, int]) -> Series:
    name = row.record.backbone.name
    return Series(name, styles[name], points, dashed=row.record.costs.epoch_seconds is None)


def _contenders(series: list[Series]) -> list[Series]:
    """Scores near chance would squeeze the others into a corner."""
    peaks = [max((point.y for point in each.points), default=0) for each in series]
    return [each for each, peak in zip(series, peaks, strict=True) if peak >= max(peaks) / 4]


def condition_chart(table: Table, styles: Mapping[str, int]) -> Chart | None:
    """Each backbone's score along the scenario's quantity, then each enhancer's gain along it."""
    if not table.ranked or not (axis := _axis(table)):
        return None
    quantity, values = axis

    def curve(row: Row) -> Series:
        scores = {x: row.score(condition=condition) for condition, x in values.items()}
        return _series(row, [Point(x, s.mean, s.margin) for x, s in scores.items() if s], styles)

    panels = [Panel("Backbones", quantity, "Recall@20", _contenders([curve(row) for row in table.ranked]))]
    shown = [each for each in enhancer_gains(table) if each.condition in values and not each.row.caveats]
    for title, comparisons in sorted(grouped(shown, lambda each: each.title).items()):
        series = []
        for row, its in grouped(comparisons, lambda each: each.row).items():
            gains = sorted(((values[each.condition], each.gain) for each in its), key=lambda pair: pair[0])
            series.append(_series(row, [Point(x, g.mean, g.margin, g.is_clear) for x, g in gains], styles))
        panels.append(Panel(title, quantity, "Gain in Recall@20", series, zero_line=True))
    return Chart(panels) if any(series.points for series in panels[0].series) else None


def cost_chart(table: Table, styles: Mapping[str, int]) -> Chart | None:
    """Each backbone's score against its training time."""
    series = [
        _series(row, [Point(max(row.train_seconds, 0.1), score.mean, score.margin)], styles)
        for row in table.ranked
        if not row.record.submitted and (score := row.score())
    ]
    series, seconds = _contenders(series), "Training time (s, at least 0.1)"
    panel = Panel("Accuracy against training time", seconds, "Recall@20", series, log_x=True)
    return Chart([panel]) if len(series) > 1 else None
