"""The Markdown for one table: its ranking, its enhancers' gains and the published figures."""

from collections.abc import Iterator, Sequence

from bundlebench.boards.formats import counted, escape, markdown_table, metric_title
from bundlebench.boards.runs import link
from bundlebench.interfaces import USUAL_METRICS
from bundlebench.records.comparisons import Comparison, enhancer_gains, gaps, pooled_gains
from bundlebench.records.identity import overrides
from bundlebench.records.schema import at
from bundlebench.records.statistics import Gain
from bundlebench.records.tables import LEAST_QUERIES, MEAN, Row, Table, grouped

GAIN_COLUMNS = 4


def _duration(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"


def small(notes: Sequence[str]) -> str:
    return "".join(f"<br><sub>{escape(note)}</sub>" for note in notes)


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"


def _recall_parts(table: Table) -> dict[str, str]:
    """The ranking metric over some of the targets: each part's name, and its metric."""
    base, _, cutoff = table.metrics[0].partition("@")
    return {
        metric.removeprefix(f"{base}-").partition("@")[0]: metric
        for metric in table.headline.metrics
        if metric.startswith(f"{base}-") and metric.endswith(f"@{cutoff}")
    }


def _mean(row: Row, metric: str | None = None, condition: str | None = None, digits: int = 4) -> str:
    return f"{score.mean:.{digits}f}" if (score := row.score(metric, condition)) else "–"


def _behind(row: Row, first: Row) -> float:
    """The difference of the two scores as they are shown, whichever seeds each has."""
    own, best = (round(score.mean, 4) if (score := each.score()) else 0 for each in (row, first))
    return own - best


def _judged(gain: Gain) -> str:
    return f"{gain} **{gain.verdict}**" if gain.is_clear else f"{gain} {gain.in_words}"


def winner(table: Table) -> list[str]:
    """The first, its score, and its lead over the second with whether that is beyond doubt."""
    if not table.ranked or not table.has_winner:
        return ["too few queries" if table.ranked else "–", "–", "–"]
    first, second, lead = table.ranked[0], table.ranked[1:2], "–"
    if second and (gap := gaps(*table.ranked).get(second[0])):
        word = "**clear**" if gap.gain.verdict == "hurts" else gap.gain.verdict or "no verdict"
        lead = f"{-_behind(gap.row, first):+z.4f} over {escape(gap.row.name)}: {word}{small(gap.row.remarks)}"
    return [f"**{escape(first.name)}**{small(first.remarks)}", _mean(first), lead]


def _caption(table: Table) -> str:
    record, result = table.record, table.headline
    where = ", ranked by the mean over all conditions" if result.condition == MEAN else at(result.condition)
    folds = f" over {record.dataset.folds} folds" if record.dataset.folds > 1 else ""
    parts = [
        f", {result.partial.get(metric, result.queries):,} with {name} targets"
        for name, metric in _recall_parts(table).items()
    ]
    counts = f"{counted(result.queries, 'query', 'queries')}{folds}{where}{''.join(parts)}."
    few = "" if table.has_winner else f" Fewer than {LEAST_QUERIES} queries name no winner."
    leaks = " **This data leaks, so its scores are inflated.**" if table.marks else ""
    return escape(f"{record.scenario.summary} {counts}{few}".strip()) + leaks


def _condition_title(table: Table, condition: str) -> str:
    return escape(condition) + small([counted(table.queries(condition), "query", "queries")])


def _scores(table: Table, rows: Sequence[Row], ranked: Sequence[Row] = ()) -> str:
    (metric, *other_metrics), (headline, *others) = table.metrics, table.key_conditions
    parts, ranked = _recall_parts(table), ranked if table.has_winner else ()
    means = [score.mean for row in ranked if (score := row.score())]

    def cells(row: Row) -> dict[str, str]:
        own, gap = row.score(), gaps(*ranked).get(row)
        rank = 1 + sum(mean > own.mean for mean in means) if own and row in ranked else None
        sign = gap and {None: "", "hurts": " ▼"}.get(gap.gain.verdict, " ≈")
        return {
            "#": str(rank or "–"),
            "Method": link(table, row) + small(row.remarks),
            escape(metric_title(metric)) + small([headline] if others else []): (
                f"**{own}**" if rank == 1 else str(own or "–")
            ),
            "Gap": f"{_behind(row, ranked[0]):+z.4f}{sign}" if gap else "",
            **{_condition_title(table, name): _mean(row, metric, name) for name in others},
            # The page has room for these intervals or for further columns.
            **{
                escape(metric_title(name)): _mean(row, name)
                if parts or others
                else str(row.score(name) or "–")
                for name in other_metrics
            },
            escape(" / ".join(parts).capitalize()): " / ".join(
                _mean(row, m, None, 3) for m in parts.values()
            ),
            "Seeds": "–" if row.record.deterministic else str(len(row.records)),
            "Time": "–" if row.record.submitted else _duration(row.train_seconds) + small(row.timed_on),
            "MiB": "–" if row.record.submitted else f"{row.peak_mib:,.0f}",
        }

    lines = [cells(row) for row in rows]
    header = [name for name in lines[0] if name and (ranked or name not in ("#", "Gap"))]
    align = "".join("l" if name == "Method" else "r" for name in header)
    return markdown_table(header, [[line[name] for name in header] for line in lines], align)


def _every_condition(table: Table, rows: Sequence[Row]) -> str:
    header = [escape(metric_title(table.metrics[0])), *(_condition_title(table, c) for c in table.conditions)]
    lines = [
        [escape(row.name) + small(row.remarks), *(_mean(row, None, name) for name in table.conditions)]
        for row in rows
    ]
    return _folded("Every condition", markdown_table(header, lines, "l" + "r" * len(table.conditions)))


def _pooled(table: Table) -> Iterator[str]:
    """Enhancers down, key conditions across."""
    lines = []
    for title, its in sorted(grouped(pooled_gains(table), lambda each: each.title).items()):
        cells = {each.condition: _judged(each.gain) for each in its}
        name = escape(title) + small([counted(its[0].backbones, "backbone", "backbones")])
        lines.append([name, *(cells.get(condition, "–") for condition in table.key_conditions)])
    if lines:
        header = [f"Pooled gain in {escape(metric_title(table.metrics[0]))}"]
        header += [_condition_title(table, condition) for condition in table.key_conditions]
        yield markdown_table(header, lines, "l" * len(header))


def _gain_cell(table: Table, comparisons: Sequence[Comparison]) -> str:
    text, elsewhere = "–", []
    for each in comparisons:
        if each.condition == table.headline.condition:
            text = _judged(each.gain)
        elif each.gain.is_clear:
            elsewhere.append(each)
    notes = []
    for verdict, its in sorted(grouped(elsewhere, lambda each: str(each.gain.verdict)).items()):
        first, *rest = (each.condition for each in its)
        quantity = first.partition("=")[0] + "="
        listed = ", ".join([first, *(name.removeprefix(quantity) for name in rest)])
        everywhere = len(its) == len(comparisons) - 1 > 2
        notes.append(f"{verdict} at {'every other condition' if everywhere else listed}")
    return text + small(notes)


def _gains(table: Table) -> Iterator[str]:
    """Backbones down, enhancers across."""

    def column(each: Comparison) -> str:
        own = [note for note in each.row.caveats if note not in plain.get(each.row, each.against).caveats]
        return escape(each.title) + small(own or overrides(*each.row.record.enhancers))

    comparisons = enhancer_gains(table)
    plain = {each.row: each.against for each in comparisons if not each.against.record.enhancers}
    cells = grouped((c for c in comparisons if c.row in plain), lambda c: (plain[c.row], column(c)))

    def blocks(titles: Sequence[str]) -> Iterator[str]:
        for start in range(0, len(titles), GAIN_COLUMNS):
            shown = titles[start : start + GAIN_COLUMNS]
            lines = [
                [
                    escape(row.name) + small(row.remarks),
                    *(_gain_cell(table, cells.get((row, t), ())) for t in shown),
                ]
                for row in table.rows
                if any((row, title) in cells for title in shown)
            ]
            yield markdown_table(
                [f"Gain in {escape(metric_title(table.metrics[0]))}", *shown], lines, "l" * (1 + len(shown))
            )

    titles = sorted({title for _, title in cells})
    usual = sorted({title for (_, title), its in cells.items() if not its[0].row.caveats})
    # A sweep would bury the enhancers' own gains.
    swept = [title for title in titles if title not in usual] if usual and len(titles) > GAIN_COLUMNS else []
    yield from blocks(usual if swept else titles)
    if swept:
        yield _folded("Gains with other options", "\n\n".join(blocks(swept)))


def published(table: Table) -> Iterator[str]:
    lines, sources = [], dict[str, int]()
    for row in table.rows:
        for figure in () if row.caveats or table.labels else row.record.published:
            recall, ndcg = (row.score(metric, figure.condition) for metric in USUAL_METRICS)
            if recall and ndcg:
                number = sources.setdefault(figure.source, len(sources) + 1)
                theirs = f"{figure.recall:.4f} / " + ("–" if figure.ndcg is None else f"{figure.ndcg:.4f}")
                ratio = f"{recall.mean / figure.recall:.1%}" if figure.recall else "–"
                source = f"({number}) second-hand" if figure.second_hand else f"({number})"
                lines.append(
                    [
                        escape(row.name + at(figure.condition)) + small(row.remarks),
                        theirs,
                        f"{recall.mean:.4f} / {ndcg.mean:.4f}",
                        ratio,
                        source,
                    ]
                )
    if lines:
        header = ["Recall@20 / NDCG@20", "Published", "Reproduced", "Recall reached", "Source"]
        cited = "\n".join(f"{number}. {escape(source)}" for source, number in sources.items())
        content = f"{markdown_table(header, lines, 'lrrrl')}\n\n{cited}"
        title = "Published against reproduced"
        yield _folded(title, content) if len(lines) > 12 else f"**{title}**\n\n{content}"


def section(table: Table, figures: Sequence[str]) -> Iterator[str]:
    """The blocks of Markdown under a table's heading."""
    yield _caption(table)
    empty = [result for result in table.conditions.values() if result.empty]
    for reason, results in grouped(empty, lambda result: str(result.empty)).items():
        yield escape(f"Empty at {', '.join(result.condition for result in results)}: {reason}.")
    # A row that only its tuning keeps out of the ranking stands in the tuned track instead.
    untuned = [row for row in table.rows if not row.record.tuning_trials or row.superseded or not row.score()]
    if plain := [row for row in untuned if not row.record.enhancers]:
        yield _scores(table, plain, table.ranked)
        if table.conditions.keys() - set(table.key_conditions):
            yield _every_condition(table, plain)
    for budgets, rows in table.tuned.items():
        yield f"**Tuned track: {' and '.join(map(str, budgets))} trials for each plugin, on validation data**"
        yield _scores(table, rows, rows)
    yield from _pooled(table)
    yield from _gains(table)
    if enhanced := [row for row in untuned if row.record.enhancers]:
        yield _folded("Scores and costs with enhancers", _scores(table, enhanced))
    yield from figures
    yield from published(table)
