"""Which of a plan's trials have a record already."""

from dataclasses import replace

from bundlebench.fitting.method import PROTOCOL
from bundlebench.records.identity import same_data
from bundlebench.records.schema import Record
from bundlebench.records.store import folder_name, read_records, write_record
from bundlebench.records.tables import grouped, tables
from bundlebench.running.plan import Plan
from bundlebench.running.selection import select_metrics
from bundlebench.running.trial import Trial, now, revisions_of


class Finished:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        folders = sorted({folder_name(data.dataset.name) for data in plan.data.values()})
        self.stored = [record for folder in folders for record in read_records(plan.request.out, folder)]
        self._by_names = grouped(
            sorted((record for record in self.stored if not record.submitted), key=lambda r: r.created),
            lambda record: (record.dataset.name, record.task, *(part.name for part in record.parts)),
        )
        self.records: dict[str, Record] = {}
        """By the key of the trial, which need not be the one that the record was written under."""
        for key, trial in plan.trials.items():
            if same := [record for record in self.namesakes(trial) if not self.differences(trial, record)]:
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
            "another seed": record.seed != method.seed,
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
        asked, today = {*self.plan.request.metric}, revisions_of(trial.metrics)
        wanted = {name for name in today if {name, name.partition("@")[0]} & asked or name in record.metrics}
        if all(record.metrics.get(name) == today[name] for name in wanted):
            self.records[key] = record
        else:
            metrics = select_metrics(record.task, [*asked, *record.metrics])
            self.plan.trials[key] = replace(trial, metrics=metrics)

    def add(self, record: Record) -> None:
        self.records[record.key] = record
        self.stored.append(record)

    def restore(self) -> None:
        """Where an edit was undone, put the plan's records back in the ranking."""
        current = [row for table in tables(self.stored) if not table.superseded for row in table.rows]
        ranked = {record.key for row in current if not row.superseded for record in row.records.values()}
        for key, record in self.records.items():
            if record.key not in ranked:
                dataset = self.plan.data[self.plan.trials[key].data_key].dataset
                self.records[key] = record.model_copy(update={"restored": now(), "dataset": dataset})
                write_record(self.plan.request.out, self.records[key])
