"""What a run says as it goes, on stderr."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from bundlebench.boards.formats import counted
from bundlebench.interfaces import Task
from bundlebench.running.job import Failure
from bundlebench.running.plan import Plan
from bundlebench.running.trial import Trial

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
QUIET_SECONDS = 60.0


def announce(plan: Plan, pending: Sequence[Trial]) -> None:
    def place(trial: Trial) -> tuple[str, Task]:
        return plan.data[trial.data_key].dataset.name, plan.data[trial.data_key].task

    notes = {(data.dataset.name, data.task): data.dataset.notes for data in plan.data.values()}
    waiting = Counter(map(place, pending))
    for (dataset, task), count in Counter(map(place, plan.trials.values())).items():
        trials, finished = counted(count, "trial", "trials"), count - waiting[dataset, task]
        console.print(f"{dataset}, {task}: {trials}, {finished} already finished")
        for note in notes[dataset, task]:
            console.print(f"  {note}")
    by_reason = defaultdict(list)
    for skip in plan.skips:
        by_reason[skip.dataset, skip.task, skip.reason].append(skip.subject)
    for (dataset, tasks, reason), subjects in by_reason.items():
        console.print(f"Skipped on {dataset}, {tasks} ({reason}): {', '.join(subjects)}", style="dim")


def report_failure(subject: str, failure: Failure, debug: bool) -> None:
    details = failure.traceback if debug or not failure.expected else ""
    console.print(f"{details}Failed: {subject}: {failure.message}", style="red")


class Bars:
    """A bar for the fits and one for the present fit's epochs. A log gets a line each fit and each minute."""

    def __init__(self, fits: int, work: float | None = None) -> None:
        """The time left goes by the `work` left, of which a fit does 1 unless it says otherwise."""
        self._done, self._count = 0, fits
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self._fits = self._progress.add_task("Fits", total=work or fits, count=f"0/{fits}")
        self._epochs = self._progress.add_task("", visible=False, count="")

    def __enter__(self) -> Bars:
        self._progress.start()
        self._since, self._ended = time.monotonic(), threading.Event()
        if not console.is_terminal:
            threading.Thread(target=self._tell_each_minute, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        if console.is_terminal:
            self._progress.stop()

    def _tell_each_minute(self) -> None:
        while not self._ended.wait(QUIET_SECONDS):
            epochs, spent = self._progress.tasks[1], timedelta(seconds=round(time.monotonic() - self._since))
            what = f"{epochs.description} at epoch {epochs.fields['count']}" if epochs.visible else "at work"
            console.print(f"[{self._done}/{self._count}] After {spent}, {what}")

    def epoch(self, name: str, done: int, epochs: int) -> None:
        if done == 1:
            self._progress.reset(self._epochs)
        count = f"{done}/{epochs}"
        self._progress.update(
            self._epochs, description=name, completed=done, total=epochs, visible=True, count=count
        )

    def fit_done(self, description: str, work: float = 1) -> None:
        self._done += 1
        count = f"{self._done}/{self._count}"
        self._progress.update(self._fits, advance=work, count=count)
        self._progress.update(self._epochs, visible=False)
        if not console.is_terminal:
            seconds = self._progress.tasks[0].time_remaining
            left = f", about {timedelta(seconds=seconds)} left" if seconds else ""
            console.print(f"[{count}{left}] {description}")
