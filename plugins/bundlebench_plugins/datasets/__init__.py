"""The built-in datasets."""

from bundlebench.interfaces import Dataset, hookimpl


def _as_published(dataset: type[Dataset]) -> type[Dataset]:
    summary = f"{dataset.name} as published, leaks included. It runs only when named."
    attributes = {"name": f"{dataset.name}-published", "sealed": False, "__doc__": summary}
    attributes |= {"files_of": dataset.name, "presets_of": dataset.name}
    return type(f"{dataset.__name__}Published", (dataset,), {**attributes, "__module__": __name__})


@hookimpl
def bundlebench_datasets() -> list[type[Dataset]]:
    from bundlebench_plugins.datasets.bundlerec import Clothing, Electronic, Food
    from bundlebench_plugins.datasets.clhe import Pog, PogDense, Spotify, SpotifySparse
    from bundlebench_plugins.datasets.demo import Demo
    from bundlebench_plugins.datasets.pairs import IFashion, MealRecH, MealRecL, NetEase, Steam, Youshu

    public: list[type[Dataset]] = [
        Youshu,
        NetEase,
        IFashion,
        Steam,
        MealRecH,
        MealRecL,
        Food,
        Clothing,
        Electronic,
        Pog,
        PogDense,
        Spotify,
        SpotifySparse,
    ]
    return [Demo, *public, *map(_as_published, public)]
