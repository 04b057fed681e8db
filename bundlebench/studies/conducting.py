"""`study`: run what a study is missing, and write its pages."""

import json
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.interfaces import Study
from bundlebench.reporting.boards import update, write_boards
from bundlebench.running.choice import summary
from bundlebench.running.executors import Compute
from bundlebench.running.experiment import Experiment
from bundlebench.running.progress import console
from bundlebench.running.selection import Stack, find_stack, select
from bundlebench.studies.lab import Lab, Request
from bundlebench.studies.page import Section, page_files, page_path


def study(
    name: str | type[Study],
    dataset: Any = "demo",
    backbone: Any = (),
    enhancer: Any = None,
    against: Any = (),
    *,
    seeds: int = 1,
    epochs: int | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    exclude: Any = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | Path = "leaderboards",
    data_dir: str | Path | None = None,
) -> list[Path]:
    """Run the study's trials that have no record yet, and return its page for each dataset.

    Selectors take what those of `run` take. `backbone` replaces the study's backbones. Where the study
    allows it, `enhancer` takes the place of its enhancer, and `against` names the ones to compare it with.
    """
    experiment = Experiment.checked(
        dataset="demo" if dataset is None else dataset,
        backbone=backbone,
        enhancer=against,
        seeds=seeds,
        epochs=epochs,
        options=options or {},
        columns=columns or {},
        encoding=encoding,
        time_format=time_format,
        exclude=exclude,
    )
    compute = Compute(device, threads, workers, scheduler)
    request = _request(registry.find("study", name), experiment, enhancer, compute, Path(out))
    # Every dataset is checked before the first is trained on.
    loaded = (
        experiment.load(each, Path(data_dir) if data_dir else None) for each in experiment.dataset or ["demo"]
    )
    labs = [Lab(request, each) for each in {each.selector: each for each in loaded}.values()]
    if len({lab.data.name for lab in labs}) < len(labs):
        raise UsageError("Two of the datasets have one name, and would share a page. Rename one's folder.")
    pages = [page_path(request.out, lab.data.name, request.study.name) for lab in labs]
    try:
        sections = [list(lab.study.sections(lab)) for lab in labs]
        tables, command = list(labs[0].study.latex(labs)), _command(request, labs)
        for lab, path, its in zip(labs, pages, sections, strict=True):
            update(page_files(path, _opening(lab, experiment), command, its, tables, lab.skipped))
            for subject, reason in lab.skipped.items():
                console.print(f"Left out on {lab.data.name} ({reason}): {subject}", style="dim")
    finally:
        # Even a study that fails may have added records, which the boards must follow.
        if any(request.out.glob("*/records/*.json")):
            write_boards(request.out, [lab.data.name for lab in labs])
    return pages


def _named(stack: Stack) -> str:
    return "+".join(plugin.name for plugin in stack)


def _request(plugin: type[Study], given: Experiment, enhancer: Any, compute: Compute, out: Path) -> Request:
    if (enhancer or given.enhancer) and not plugin.any_enhancer:
        others = ", ".join(name for name, each in registry.plugins("study").items() if each.any_enhancer)
        raise UsageError(f"{plugin.name} takes no --enhancer or --against. These do: {others}.")
    subject = find_stack(enhancer or plugin.enhancer or "none")
    if enhancer and not subject:
        raise UsageError(f"{plugin.name} needs an enhancer, not 'none'.")
    rivals = map(find_stack, given.enhancer or [*plugin.against, plugin.enhancer or "none"])
    against = [stack for stack in dict.fromkeys(rivals) if stack not in (subject, ())]
    everything = {
        "backbone": given.backbone or list(plugin.backbones),
        "enhancer": [subject, *against],
        "scenario": list(plugin.scenarios),
        "options": {name: values for name, values in given.options.items() if name != plugin.name},
        "baselines": False,
    }
    backbones = select(given.model_copy(update=everything)).backbones
    classes = {(each.kind, each.name): each for each in chain(backbones, subject, *against)}
    names = [each.name for each in backbones], _named(subject) or None, list(map(_named, against))
    return Request(plugin, given, *names, classes, compute, out)


def _command(request: Request, labs: Sequence[Lab]) -> str:
    given = request.experiment
    flags = [
        *(("--dataset", lab.data.selector) for lab in labs),
        *(("--backbone", name) for name in request.backbones if given.backbone),
        *[("--enhancer", str(request.enhancer))] * (request.enhancer != request.study.enhancer),
        *(("--against", name) for name in request.against or ["none"] if given.enhancer),
        *(
            (
                "--set",
                f"{plugin}.{option}={value if isinstance(value, str) else json.dumps(value, default=str)}",
            )
            for plugin, values in given.options.items()
            for option, value in values.items()
        ),
        *[("--epochs", str(given.epochs))] * bool(given.epochs),
        *[("--seeds", str(given.seeds))] * any(lab.records for lab in labs),
        *[("--threads", str(request.compute.threads))] * bool(request.compute.threads),
    ]
    return shlex.join(["bundlebench", "study", request.study.name, *chain(*flags)])


def _opening(lab: Lab, experiment: Experiment) -> Section:
    if not lab.records:
        facts = ["It looks at the models of one seed, so it gives no interval and no verdict."]
    elif experiment.seeds == 1:
        facts = ["It has one seed, which gives no interval and no verdict."]
    else:
        facts = [
            f"Scores are means over {experiment.seeds} seeds, and ± and bars are 95% intervals. Gains are "
            "paired and judged as on the boards, among this study's comparisons. Unclear does not mean no "
            "effect."
        ]
    facts += [f"Training was capped at epoch {experiment.epochs}."] * bool(experiment.epochs)
    facts += ["This data is synthetic: it shows that the study runs, and no more."] * lab.data.synthetic
    title = f"{lab.study.name} on {lab.data.name}"
    return Section(title, summary(type(lab.study)), " ".join(facts), *lab.data.notes.get(lab.view.task, ()))
