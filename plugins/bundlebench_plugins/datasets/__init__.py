"""The built-in datasets, and the records of the built-in methods on them."""

from pathlib import Path

from bundlebench.interfaces import Dataset, hookimpl
lazy from bundlebench_plugins.datasets import baskets, bundlerec, clhe, demo, pairs


def _as_published(dataset: type[Dataset]) -> type[Dataset]:
    summary = f"{dataset.name} as published, leaks included. It runs only when named."
    attributes = {"name": f"{dataset.name}-published", "sealed": False, "__doc__": summary}
    attributes |= {"files_of": dataset.name, "presets_of": dataset.presets_of or dataset.name}
    return type(f"{dataset.__name__}Published", (dataset,), {**attributes, "__module__": __name__})


@hookimpl
def bundlebench_datasets() -> list[type[Dataset]]:
    published: list[type[Dataset]] = [
        *(pairs.Youshu, pairs.YoushuCold, pairs.NetEase, pairs.IFashion, pairs.Steam),
        *(pairs.MealRecH, pairs.MealRecL, bundlerec.Food, bundlerec.Clothing, bundlerec.Electronic),
        *(clhe.Pog, clhe.PogDense, clhe.Spotify, clhe.SpotifySparse),
    ]
    derived = pairs.MealRecHCold, baskets.OnlineRetail, baskets.Instacart
    return [demo.Demo, *published, *derived, *map(_as_published, published)]


@hookimpl
def bundlebench_records() -> list[Path]:
    """A wheel holds them. An editable install has them in its clone."""
    here = Path(__file__).parent
    return [here / "boards" if (here / "boards").is_dir() else here.parents[2] / "leaderboards"]
