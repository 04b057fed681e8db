"""Which of a plan's trials have a record already."""

from collections.abc import Iterator
from dataclasses import replace

from bundlebench.fitting.method import PROTOCOL
from bundlebench.fitting.metrics import select_metrics
from bundlebench.records.identity import same_data
from bundlebench.records.schema import Record
from bundlebench.records.store import folder_name, read_records, read_references, write_record
from bundlebench.records.tables import grouped, tables
from bundlebench.running.plan import Plan
from bundlebench.running.trial import Trial, description, now


def _references(plan: Plan, dataset: str) -> Iterator[Record]:
    """The shipped records that belong beside the plan's: plain backbones, and those with its enhancers."""
    tests = [data for data in plan.data.values() if data.dataset.name == dataset]
    enhancers = {each.name for trial in plan.trials.values() for each in trial.method.enhancers}
    for table in (table for table in tables(read_references(dataset)) if not table.labels):
        for row in (
            r for r in table.rows if not r.caveats and {e.name for e in r.record.enhancers} <= enhancers
        ):
            first = row.record
            its = (
                data for data in tests if data.task == first.task and data.scenario.matches(first.scenario)
            )
            if any(same_data(first, data.dataset) for data in its):
                yield from row.records.values()


class Finished:
    def __init__(self, plan: Plan, verify: bool = False) -> None:
        self.plan, out = plan, plan.request.out
        datasets = {data.dataset.name: data.dataset for data in plan.data.values()}
        self.stored = [record for name in sorted(datasets) for record in read_records(out, folder_name(name))]
        shared = [name for name, each in datasets.items() if not each.synthetic and not each.origin]
        wanted = [record for name in shared if plan.request.baselines for record in _references(plan, name)]
        present = {record.key for record in self.stored}
        self._uncopied = [record for record in wanted if record.key not in present]
        self.stored += self._uncopied
        keys = {record.key for record in wanted}
        self.references = [record for record in self.stored if record.reference and record.key in keys]
        self._by_names = grouped(
            sorted((r for r in self.stored if not r.submitted), key=lambda r: (not r.reference, r.created)),
            lambda record: (record.dataset.name, record.task, *(part.name for part in record.parts)),
        )
        self.records: dict[str, Record] = {}
        """By the key of the trial, which need not be the one that the record was written under."""
        for key, trial in plan.trials.items():
            same = [record for record in self.namesakes(trial) if not self.differences(trial, record)]
            # Whoever names a method wants to see it run.
            if same and (verify or trial.added or not same[-1].reference):
                self._take(key, trial, same[-1])

    def namesakes(self, trial: Trial) -> list[Record]:
        data = self.plan.data[trial.data_key]
        names = (plugin.name for plugin in (data.scenario, *trial.method.plugins))
        return self._by_names.get((data.dataset.name, data.task, *names), [])

    def differences(self, trial: Trial, record: Record) -> list[str]:
        """What keeps a record of the same plugins from being this trial's."""
        data, method = self.plan.data[trial.data_key], trial.method
        found = {
            "other data": not same_data(record, data.dataset),
            "another epoch cap": record.epoch_cap != method.epoch_cap,
            "another metric to select by": record.select_by != method.select_by,
            "another seed": record.seed != method.seed and not (record.reference and method.deterministic),
            "another protocol": record.protocol != PROTOCOL,
            # Trained weights hardly ever give two equal scores, and counts often do.
            "ties in the order of ids": record.ties == "id" and not record.costs.epochs,
        }
        for plugin, part in zip((data.scenario, *method.plugins), record.parts, strict=True):
            what = "other options" if plugin.revision == part.revision else "another revision"
            found[f"{what} of {plugin.name}"] = not plugin.matches(part)
        return [difference for difference, differs in found.items() if differs]

    def _take(self, key: str, trial: Trial, record: Record) -> None:
        """A record that lacks a metric that was asked for, or has a changed one, is measured again."""
        asked, today = {*self.plan.request.metrics}, trial.revisions
        wanted = {name for name in today if {name, name.partition("@")[0]} & asked or name in record.metrics}
        if all(record.metrics.get(name) == today[name] for name in wanted):
            self.records[key] = record
        else:
            metrics = select_metrics(record.task, [*today, *record.metrics])
            self.plan.trials[key] = replace(trial, metrics=metrics)

    def add(self, record: Record) -> None:
        self.records[record.key] = record
        self.stored.append(record)

    def copy_references(self) -> None:
        for record in self._uncopied:
            write_record(self.plan.request.out, record)

    def refresh(self) -> None:
        """Let the plan's records say what today's plugins do. After an undone edit, rank them again."""
        current = [row for table in tables(self.stored) if not table.superseded for row in table.rows]
        ranked = {record.key for row in current if not row.superseded for record in row.records.values()}
        for key, record in self.records.items():
            trial = self.plan.trials[key]
            data = self.plan.data[trial.data_key]
            parts = [
                plugin.part.model_copy(update={"options": part.options, "changed": part.changed})
                for plugin, part in zip((data.scenario, *trial.method.plugins), record.parts, strict=True)
            ]
            said = description(trial, data) | {"budgets": record.budgets | trial.budgets}
            fresh = record.with_parts(parts).model_copy(update=said)
            stamps = {"restored": now()} if record.key not in ranked else {}
            if fresh != record or record.dataset.leaks != data.dataset.leaks:
                stamps["described"] = now()
            if stamps:
                self.records[key] = fresh.model_copy(update={**stamps, "dataset": data.dataset})
                write_record(self.plan.request.out, self.records[key])
