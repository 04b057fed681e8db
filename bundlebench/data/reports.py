"""A dataset's description and audit in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from bundlebench.data.audit import TAIL
from bundlebench.data.fees import fees_in_words

COUNTS = {
    "recommendation": {
        "duplicate_bundles": "Test pairs whose bundle is a copy of one that the user has in training",
        "cold_users": "Test users with no training bundle",
        "cold_bundles": "Test bundles with no training user",
        "cold_items": "Items of test bundles with no feedback",
    },
    "construction": {
        "duplicate_bundles": "Test bundles that are a copy of a training bundle",
        "cold_bundles": "Test bundles none of whose visible items is in a training bundle",
        "cold_items": "Target items in no training bundle",
    },
}


def audit_in_words(report: Mapping[str, Any]) -> Iterator[str]:
    leaking = " and ".join(task for task, found in report["tasks"].items() if found["leaks"])
    outcome = "Runs see it sealed." if report["sealed"] else "It is not sealed, so scores on it are inflated."
    yield f"{report['dataset']}: " + (
        f"the data leaks for {leaking}. {outcome}" if leaking else "no leak found."
    )
    yield f"  Pairs listed in more than one split: {report['split_overlap']:,}"
    repeats = [f"{count:,} in {name}" for name, count in report["repeated_rows"].items() if count]
    yield f"  Repeated rows, counted once: {', '.join(repeats) or 0}"
    if report["possible_fees"]:
        yield f"  {fees_in_words(report['possible_fees'])}"
    if report["only_bundled_items"]:
        yield (
            "  Every item is in some bundle. So an item in no training bundle must be in a held-out one, "
            "which a construction method can exploit by counting an item's training bundles."
        )
    for task, found in report["tasks"].items():
        yield f"\n{task.capitalize()}" + (
            f", summed over {found['folds']} folds" if found["folds"] > 1 else ""
        )
        if not found["leaks"]:
            yield "  The feedback does not give held-out labels away."
        yield from (f"  {note}" for note in found["notes"])
        yield from (f"  {label}: {found[name]:,}" for name, label in COUNTS[task].items())
        ties = found["tail_decided_by_ties"]
        yield f"  Share of the long tail ({TAIL:.0%} of items) decided by ties: {ties:.0%}"


def description_in_words(facts: Mapping[str, Any]) -> Iterator[str]:
    features = [f"{name} features ({width} wide)" for name, width in facts["features"].items()]
    lines = {
        "Dataset": f"{facts['name']} (synthetic)" if facts["synthetic"] else facts["name"],
        **{name.capitalize(): facts[name] for name in ("source", "citation", "licence", "fingerprint")},
        "Users": f"{facts['users']:,} ({facts['users_with_a_bundle']:,} with a bundle)",
        **{name.capitalize(): f"{facts[name]:,}" for name in ("bundles", "items")},
        **{
            n.capitalize().replace("_", "-"): f"{facts[n]:,} pairs"
            for n in ("bundle_item", "user_item", "user_bundle")
        },
        "Content": ", ".join(facts["content"] + features) or "none",
    }
    yield from (f"{label:<12} {value}" for label, value in lines.items() if value)
    for task, found in facts["tasks"].items():
        yield f"\n{task.capitalize()} split: {found['split']}"
        for sizes in zip(found["train"], found["valid"], found["test"], strict=True):
            unit = "pairs" if task == "recommendation" else "bundles"
            yield f"  Train / valid / test {unit}: " + " / ".join(f"{size:,}" for size in sizes)
        yield from (f"  {note}" for note in found["notes"])
    yield from (f"\nNo {task}: {reason}." for task, reason in facts["unsupported"].items())
