"""What the boards plot."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bundlebench.boards.figures import Chart, Panel, Point, Series, style_of
from bundlebench.boards.formats import metric_title
from bundlebench.records.comparisons import enhancer_gains
from bundlebench.records.schema import at, level
from bundlebench.records.tables import Row, Table, grouped

MOST_POINTS = 25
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


def _series(row: Row, points: list[Point], *notes: str) -> Series:
    name, marks = row.record.backbone.name, [mark.partition(",")[0] for mark in (*row.record.marks, *notes)]
    label = f"{name} ({', '.join(marks)})" if marks else name
    return Series(label, style_of(name), points, dashed=row.record.costs.epoch_seconds is None)


def _chart(table: Table, panels: list[Panel]) -> Chart:
    return Chart([replace(each, title=", ".join([each.title, *table.marks])) for each in panels])


def _contenders(series: list[Series]) -> list[Series]:
    """Scores near chance would squeeze the others into a corner."""
    peaks = [max((point.y for point in each.points), default=0) for each in series]
    return [each for each, peak in zip(series, peaks, strict=True) if peak >= max(peaks) / 4]


def condition_chart(table: Table) -> Chart | None:
    """Each backbone's score along the scenario's quantity, then each enhancer's gain along it."""
    if not table.ranked or not (axis := _axis(table)):
        return None
    (quantity, values), metric = axis, metric_title(table.metrics[0])

    def curve(row: Row) -> Series:
        scores = {x: row.score(condition=condition) for condition, x in values.items()}
        return _series(row, [Point(x, s.mean, s.margin) for x, s in scores.items() if s])

    backbones = _contenders([curve(row) for row in table.ranked])
    panels = [Panel(f"{metric} under each condition", quantity, metric, backbones)]
    shown = [each for each in enhancer_gains(table) if each.condition in values and not each.row.caveats]
    for title, comparisons in sorted(grouped(shown, lambda each: each.title).items()):
        series = []
        for row, its in grouped(comparisons, lambda each: each.row).items():
            gains = sorted(((values[each.condition], each.gain) for each in its), key=lambda pair: pair[0])
            series.append(_series(row, [Point(x, g.mean, g.margin, g.is_clear) for x, g in gains]))
        if series := [each for each in series if any(point.y for point in each.points)]:
            panels.append(Panel(title, quantity, f"Gain in {metric}", series, zero_line=True))
    return _chart(table, panels) if any(series.points for series in backbones) else None


def cost_chart(table: Table) -> Chart | None:
    """Each backbone's score against its training time."""
    series = [
        _series(row, [Point(max(row.train_seconds, 0.1), score.mean, score.margin)], *row.timed_on)
        for row in table.ranked
        if not row.record.submitted and (score := row.score())
    ]
    series, metric = _contenders(series), metric_title(table.metrics[0])
    panel = Panel(
        f"{metric} against training time", "Training time (s, at least 0.1)", metric, series, log_x=True
    )
    return _chart(table, [panel]) if len(series) > 1 else None


def learning_chart(table: Table) -> Chart | None:
    """Each backbone's validation score and loss by epoch, for its first seed."""

    def thinned(epochs: Iterable[int], values: Sequence[float]) -> list[Point]:
        return list(map(Point, epochs, values, strict=True))[:: -(1 + len(values) // MOST_POINTS)][::-1]

    curves = {row: next(iter(row.records.values())).curves for row in table.ranked}
    if not (curves := {row: each for row, each in curves.items() if each.scores}):
        return None
    metric = table.record.select_by or next(iter(next(iter(curves.values())).scores))
    scores = [_series(row, thinned(each.validated, each.scores[metric])) for row, each in curves.items()]
    losses = [_series(row, thinned(range(1, len(c.losses) + 1), c.losses)) for row, c in curves.items()]
    validation = Panel("Validation score by epoch", "Epoch", metric_title(metric), scores, plane=True)
    return _chart(table, [validation, Panel("Loss by epoch", "Epoch", "Loss", losses, plane=True)])


def trade_off_chart(table: Table, others: Sequence[Table]) -> Chart | None:
    """This scenario's score against the one that it is read beside.

    A control is a curve from the plain backbone through its settings. Any other enhancer is a point.
    """
    wanted = [table.record.layout.beside, *table.labels]
    if not (overall := next((t for t in others if [t.record.scenario.name, *t.labels] == wanted), None)):
        return None
    across = {(row.name, *row.caveats): row.score() for row in overall.rows}
    points = {
        row: Point(x.mean, y.mean, y.margin)
        for row in table.rows
        if not row.superseded and (x := across.get((row.name, *row.caveats))) and (y := row.score())
    }
    axes = [
        f"{metric_title(t.metrics[0])}, {t.record.scenario.name}{at(t.headline.condition)}"
        for t in (overall, table)
    ]
    curves, panels = [], []
    for plain in (row for row in table.ranked if row in points):
        own = [row for row in points if row.record.enhancers and row.record.backbone == plain.record.backbone]
        judged = [row for row in own if any(part.control for part in row.record.enhancers)]
        path = sorted((points[row] for row in (plain, *own) if row not in judged), key=lambda point: -point.x)
        curves.append(_series(plain, path))
        dots = [
            Series(r.record.enhancer, style_of(r.record.enhancer), [points[r]])
            for r in judged
            if not r.caveats
        ]
        panels += [Panel(plain.name, axes[0], axes[1], [curves[-1], *dots], plane=True)] if dots else []
    if not panels and all(len(each.points) < 2 for each in curves):
        return None
    best = max(each.points[0].x for each in curves)
    contenders = [each for each in curves if each.points[0].x >= best / 4]
    title = "Each backbone, with its control's line"
    return _chart(table, [Panel(title, axes[0], axes[1], contenders, plane=True), *panels])
