"""The Markdown for one table: its ranking, its enhancers' gains and the published figures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bundlebench.boards.formats import escape, markdown_table
from bundlebench.boards.runs import link
from bundlebench.records.comparisons import Comparison, enhancer_gains, gaps
from bundlebench.records.identity import overrides
from bundlebench.records.schema import PAIRED_METRICS, at
from bundlebench.records.tables import RANKED_BY, Row, Table, grouped

GAIN_COLUMNS = 4


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _duration(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"


def _small(notes: Sequence[str]) -> str:
    return "".join(f"<br><sub>{escape(note)}</sub>" for note in notes)


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"


def _recall_parts(table: Table) -> dict[str, str]:
    """Recall over some of the targets: each part's name, and its metric."""
    base, _, cutoff = RANKED_BY.partition("@")
    return {
        metric.removeprefix(f"{base}-").partition("@")[0]: metric
        for metric in table.headline.metrics
        if metric.startswith(f"{base}-") and metric.endswith(f"@{cutoff}")
    }


def lead(table: Table) -> str:
    """How far the first is ahead of the second, and whether that is beyond doubt."""
    if len(table.ranked) < 2 or not (gap := gaps(table).get(table.ranked[1])):
        return "–"
    word = "no verdict" if not gap.gain.verdict else "**clear**" if gap.gain.is_clear else "unclear"
    return f"{-gap.gain.mean:+z.4f} over {escape(gap.row.name)}: {word}"


def tallies(table: Table) -> list[str]:
    """For each enhancer, on how many backbones each verdict fell at the headline condition."""
    shown = [
        c for c in enhancer_gains(table) if c.condition == table.headline.condition and not c.row.caveats
    ]
    lines = []
    for title, comparisons in sorted(grouped(shown, lambda each: each.title).items()):
        counts = Counter[str](each.gain.verdict or "no verdict" for each in comparisons)
        words = [word for word in ("helps", "hurts", "unclear", "no verdict") if counts[word]]
        lines.append(f"{escape(title)}: " + ", ".join(f"{word} on {counts[word]}" for word in words))
    return lines


def _caption(table: Table) -> str:
    record, result = table.record, table.headline
    facts = [_counted(result.queries, "query", "queries")]
    facts += [f"at {escape(result.condition)}"] if result.condition != "all" else []
    facts += [f"over {record.dataset.folds} folds"] if record.dataset.folds > 1 else []
    parts = [
        f"{result.partial.get(metric, result.queries):,} with {escape(name)} targets"
        for name, metric in _recall_parts(table).items()
    ]
    counts = ", ".join([" ".join(facts), *parts])
    return f"{escape(record.scenario.summary)} {counts}.".strip()


def _scores(table: Table, rows: Sequence[Row], ranking: bool) -> str:
    parts, means = _recall_parts(table), [row.score() for row in table.ranked]

    def cells(row: Row) -> dict[str, str]:
        scores = [str(row.score(metric) or "–") for metric in PAIRED_METRICS]
        own, gap = row.score(), gaps(table).get(row)
        rank = 1 + sum(m.mean > own.mean for m in means if m) if own and row in table.ranked else None
        behind = gap and f"{gap.gain.mean:+z.4f}" + {None: "", "unclear": " ≈"}.get(gap.gain.verdict, " ▼")
        split = [row.score(metric) for metric in parts.values()]
        return {
            "#": str(rank or "–"),
            "Method": link(table, row) + _small(row.labels),
            "Recall@20": f"**{scores[0]}**" if rank == 1 else scores[0],
            # The page has room for this interval or for the parts of recall.
            "NDCG@20": scores[1].partition(" ")[0] if parts else scores[1],
            escape(" / ".join(parts).capitalize()): " / ".join(f"{s.mean:.3f}" if s else "–" for s in split),
            "Gap": behind or "",
            "Seeds": str(len(row.records)),
            "Time": "–" if row.record.submitted else _duration(row.train_seconds),
            "MiB": "–" if row.record.submitted else f"{row.peak_mib:,.0f}",
        }

    lines = [cells(row) for row in rows]
    header = [name for name in lines[0] if name and (ranking or name not in ("#", "Gap"))]
    align = "".join("l" if name == "Method" else "r" for name in header)
    return markdown_table(header, [[line[name] for name in header] for line in lines], align)


def _gain_cell(table: Table, comparisons: Sequence[Comparison]) -> str:
    text, elsewhere = "–", []
    for each in comparisons:
        if each.condition == table.headline.condition:
            verdict = f"**{each.gain.verdict}**" if each.gain.is_clear else each.gain.verdict or "no verdict"
            text = f"{each.gain} {verdict}"
        elif each.gain.is_clear:
            elsewhere.append(each)
    notes = []
    for verdict, its in sorted(grouped(elsewhere, lambda each: str(each.gain.verdict)).items()):
        first, *rest = (each.condition for each in its)
        quantity = first.partition("=")[0] + "="
        listed = ", ".join([first, *(name.removeprefix(quantity) for name in rest)])
        everywhere = len(its) == len(table.conditions) - 1 > 2
        notes.append(f"{verdict} at {'every other condition' if everywhere else listed}")
    return text + _small(notes)


def _gains(table: Table) -> Iterator[str]:
    """Backbones down, enhancers across."""

    def column(each: Comparison) -> str:
        own = [note for note in each.row.caveats if note not in plain.get(each.row, each.against).caveats]
        return escape(each.title) + _small(own or overrides(*each.row.record.enhancers))

    comparisons = enhancer_gains(table)
    plain = {each.row: each.against for each in comparisons if not each.against.record.enhancers}
    cells = grouped((c for c in comparisons if c.row in plain), lambda c: (plain[c.row], column(c)))

    def blocks(titles: Sequence[str]) -> Iterator[str]:
        for start in range(0, len(titles), GAIN_COLUMNS):
            shown = titles[start : start + GAIN_COLUMNS]
            lines = [
                [
                    escape(row.name) + _small(row.labels),
                    *(_gain_cell(table, cells.get((row, t), ())) for t in shown),
                ]
                for row in table.rows
                if any((row, title) in cells for title in shown)
            ]
            yield markdown_table(["Gain in Recall@20", *shown], lines, "l" * (1 + len(shown)))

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
            recall, ndcg = (row.score(metric, figure.condition) for metric in PAIRED_METRICS)
            if recall and ndcg:
                number = sources.setdefault(figure.source, len(sources) + 1)
                theirs = f"{figure.recall:.4f} / " + ("–" if figure.ndcg is None else f"{figure.ndcg:.4f}")
                ratio = f"{recall.mean / figure.recall:.1%}" if figure.recall else "–"
                source = f"({number}) second-hand" if figure.second_hand else f"({number})"
                lines.append(
                    [
                        escape(row.name + at(figure.condition)),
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
    if plain := [row for row in table.rows if not row.record.enhancers]:
        yield _scores(table, plain, ranking=True)
    yield from _gains(table)
    if enhanced := [row for row in table.rows if row.record.enhancers]:
        yield _folded("Scores and costs with enhancers", _scores(table, enhanced, ranking=False))
    yield from figures
    yield from published(table)
