"""Records of earlier formats. They are migrated as they are read, and their files stay as they are."""

from pathlib import Path
from typing import Any

from bundlebench.records.paths import opaque, origin, shown, split_selector


def from_format_1(stored: dict[str, Any], out: Path) -> dict[str, Any]:
    """It held absolute paths, had `--column` inside its selector, and named no metric's revision."""
    dataset = stored["dataset"]
    selector, columns = split_selector(dataset["selector"])
    if Path(selector).is_absolute():
        dataset |= {"selector": shown(selector, None), "origin": origin(Path(selector), out)}
        dataset["reading"] = {"columns": columns} if columns else {}
    for part in (stored["scenario"], stored["backbone"], *stored["enhancers"]):
        part["options"], part["changed"] = opaque(part["options"]), shown(part["changed"], None)
    metrics = {name: "1" for result in stored["results"] for name in result["metrics"]}
    return stored | {"format": 2, "metrics": metrics, "ties": "id"}
