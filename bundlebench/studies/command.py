"""`study`: run what a study is missing, and write its pages."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from bundlebench import registry
from bundlebench.boards.runs import command_line, dataset_flags
from bundlebench.boards.writing import update, write_boards
from bundlebench.errors import UsageError
from bundlebench.fitting.method import summary
from bundlebench.interfaces import Study
from bundlebench.records.identity import override
from bundlebench.records.paths import shown
from bundlebench.records.tables import grouped
from bundlebench.running.progress import console
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import describe
from bundlebench.running.selection import Stack, find_stack, select
from bundlebench.studies.lab import Lab, Subjects
from bundlebench.studies.page import Section, page_files, page_path


def study(
    name: str | type[Study],
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = None,
    against: Any = (),
    **arguments: Any,
) -> list[Path]:
    """Run the study's trials that have no record yet, and return its page for each dataset.

    Selectors take what those of `run` take. `backbone` replaces the study's backbones. Where the study
    allows it, `enhancer` takes the place of its enhancer, and `against` names the ones to compare it with.
    """
    refused = "all", "scenario", "task", "baselines", "metric", "k"
    request = Request.of(None, refused, dataset=dataset, backbone=backbone, enhancer=against, **arguments)
    subjects = _subjects(registry.find("study", name), request, enhancer)
    # Every dataset is checked before the first is trained on.
    labs = [Lab(request, subjects, data) for data in request.load_all()]
    pages = [page_path(request.out, lab.data.name, subjects.study.name) for lab in labs]
    try:
        sections = [list(lab.study.sections(lab)) for lab in labs]
        tables, command = list(labs[0].study.latex(labs)), _command(request, subjects, labs)
        for lab, path, its in zip(labs, pages, sections, strict=True):
            update(page_files(path, _opening(lab, request), command, its, tables, lab.skipped))
            for subject, reason in lab.skipped.items():
                console.print(f"Left out on {lab.data.name} ({reason}): {subject}", style="dim")
    finally:
        # Even a study that fails may have added records, which the boards must follow.
        if any(request.out.glob("*/records/*.json")):
            write_boards(request.out, [lab.data.name for lab in labs])
    return pages


def _named(stack: Stack) -> str:
    return "+".join(plugin.name for plugin in stack)


def _subjects(plugin: type[Study], given: Request, enhancer: Any) -> Subjects:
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
    backbones = select(given.but(**everything)).backbones
    classes = {(each.kind, each.name): each for each in chain(backbones, subject, *against)}
    names = [each.name for each in backbones], _named(subject) or None, list(map(_named, against))
    return Subjects(plugin, *names, classes)


def _command(request: Request, subjects: Subjects, labs: Sequence[Lab]) -> str:
    datasets = (describe(lab.data, lab.view.task, request.out) for lab in labs)
    options = shown(request.options, Path.cwd())
    flags = [
        *dict.fromkeys(chain(*map(dataset_flags, datasets))),
        *(("--backbone", name) for name in subjects.backbones if request.backbone),
        ("--enhancer", subjects.enhancer if subjects.enhancer != subjects.study.enhancer else None),
        *(("--against", name) for name in subjects.against or ["none"] if request.enhancer),
        *(("--set", override(name, *each)) for name, its in options.items() for each in its.items()),
        ("--epochs", request.epochs),
        ("--select-by", request.select_by),
        ("--seeds", request.seeds if any(lab.records for lab in labs) else None),
        ("--threads", request.threads),
    ]
    return command_line(["study", subjects.study.name], flags)


def _opening(lab: Lab, run: Request) -> Section:
    if not lab.records:
        facts = ["It looks at the models of one seed, so it gives no interval and no verdict."]
    elif run.seeds == 1:
        facts = ["It has one seed, which gives no interval and no verdict."]
    else:
        facts = [
            f"Scores are means over {run.seeds} seeds, and ± and bars are 95% intervals. Gains are "
            "paired and judged as on the boards, among this study's comparisons. Unclear does not mean no "
            "effect."
        ]
    facts += [f"Training was capped at epoch {run.epochs}."] if run.epochs else []
    if lab.data.synthetic:
        facts.append("This data is synthetic: it shows that the study runs, and no more.")
    by_backbone = grouped(lab.records.values(), lambda record: record.backbone.name)
    # A mark that only some of a backbone's rows have is what the study varies, and their labels say it.
    marked = {
        (name, mark)
        for name, records in by_backbone.items()
        for mark in set.intersection(*(set(record.marks) for record in records))
    }
    for mark, pairs in grouped(sorted(marked), lambda pair: pair[1]).items():
        facts.append(f"Here, {', '.join(name for name, _ in pairs)}: {mark}.")
    title = f"{lab.study.name} on {lab.data.name}"
    return Section(title, summary(type(lab.study)), " ".join(facts), *lab.data.notes.get(lab.view.task, ()))
