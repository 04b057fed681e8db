"""What the construction backbones share. Each adds only how a set of items becomes one vector."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.data import TextEncoder, embed_texts
from bundlebench.interfaces import Array, Bundles, Context, Plugin, Queries, Scorer, Sets, Space, View
from bundlebench.nn import (
    LONGEST_INPUT,
    NeuralBackbone,
    layer_sum,
    normalise,
    padded,
    places,
    reconstruction,
    take,
)
from bundlebench_plugins.construction.parts.feedback import LightGCN, feedback_features
from bundlebench_plugins.construction.parts.tower import ItemFeatures, Tower, TowerOptions

Side = Literal["query", "candidate"]
CONTENT = "texts", "text", "media", "feedback"
DEMO = {"width": 32, "batch_size": 128, "learning_rate": 0.01, "epochs": 12, "validate_every": 3}


def summed(items: Tensor, sets: Sets) -> Tensor:
    return (take(items, sets.members) * sets.real[..., None]).sum(1)


def averaged(items: Tensor, sets: Sets) -> Tensor:
    return summed(items, sets) / sets.sizes[:, None].clamp_min(1)


class TwoTowers(NeuralBackbone):
    tasks = ("construction",)
    options: TowerOptions
    presets = {"demo": DEMO}
    space: ClassVar[Space] = {
        "learning_rate": [1e-4, 5e-4, 1e-3, 5e-3, 1e-2],
        "weight_decay": [1e-6, 1e-5, 1e-4, 1e-3],
    }
    """The grid of DieT's paper."""
    query_widths = 1
    """The query tower's width, as a multiple of the candidates'."""
    content_scale = 1
    """`scale` where content stands alone. Its unit vectors give flat scores, unless a layer norm follows."""

    def __init__(self, options: Any, view: View) -> None:
        super().__init__(options, view)
        self.features = ItemFeatures(options, view)
        self.query = Tower(options, view, self.features, self.query_widths * options.width)
        self.candidate = Tower(options, view, self.features, options.width)

    @classmethod
    def defaults(cls, view: View) -> Mapping[str, Any]:
        """Where few bundles seldom repeat an item, its id and feedback vectors only memorise them."""
        sparse = view.bundles < 3000 and view.bundle_item.nnz < 3 * view.items
        if sparse and TowerOptions().uses_content(view):
            return {"id": False, "feedback": False, "epochs": 30, "scale": cls.content_scale}
        return {}

    @classmethod
    def variant(cls, options: TowerOptions, view: View) -> str | None:
        views = {
            "content": options.uses_content(view),
            "id": options.id,
            "feedback": options.uses_feedback(view),
        }
        if sum(views.values()) == 1:
            return f"{max(views, key=views.__getitem__)} only"
        return next((f"no {name}" for name, used in views.items() if not used), None)

    @classmethod
    def skip(cls, options: TowerOptions, view: View) -> str | None:
        usable = options.id or options.uses_content(view) or options.uses_feedback(view)
        return None if usable else "the dataset has none of the views that are switched on"

    @classmethod
    def uses(cls, options: TowerOptions, view: View) -> list[type[Plugin]]:
        """What derives the features that the dataset does not bring."""
        needed = {"text": options.content and view.texts is not None, "feedback": options.uses_feedback(view)}
        makers: dict[str, type[Plugin]] = {"text": TextEncoder, "feedback": LightGCN}
        return [maker for name, maker in makers.items() if needed[name] and name not in view.features]

    @classmethod
    def prepare(cls, options: TowerOptions, view: View, context: Context) -> Mapping[str, Array]:
        features, uses = {}, cls.uses(options, view)
        if TextEncoder in uses:
            features["text"] = embed_texts(view.texts or ())
        if LightGCN in uses:
            features["feedback"] = feedback_features(view, context)
        return features

    @classmethod
    def taps(cls, options: TowerOptions, view: View) -> Mapping[str, int]:
        content = ("query_content", "candidate_content") if options.uses_content(view) else ()
        return dict.fromkeys(("queries", "candidates", *content), options.width)

    def tap_content(self, side: Side, content: Tensor, items: Tensor | None) -> Tensor:
        return self.tap(f"{side}_content", content, items)

    def views(self, side: Side, items: Tensor | None) -> list[Tensor]:
        tower: Tower = getattr(self, side)
        content = self.tap_content(side, tower.content(self.features, items), items) if tower.mlps else None
        return tower.views(self.features, items, content)

    def item_vectors(self, side: Side, items: Tensor | None = None) -> Tensor:
        """c + N(v) + N(u)."""
        first, *others = self.views(side, items)
        return self.scaled(layer_sum([first if self.features.modalities else normalise(first), *others]))

    def scaled(self, items: Tensor) -> Tensor:
        return items if self.options.scale == 1 else self.options.scale * items

    def candidates(self, items: Tensor | None = None) -> Tensor:
        return self.tap("candidates", self.item_vectors("candidate", items), items)

    def reconstruction(self, queries: Tensor, targets: Sets) -> Tensor:
        """L_rec: the negative log-likelihood of the bundles' items."""
        queries, count = self.tap("queries", queries), self.options.sampled_candidates
        if count is None:
            return reconstruction(queries, self.candidates(), targets)
        own = torch.bincount(targets.distinct.ids, minlength=len(self.features.has_feedback)) > 0
        others = (~own).nonzero().flatten()
        drawn = others[torch.randperm(len(others), device=self.device)[:count]]
        items = own.index_fill(0, drawn, True).nonzero().flatten()
        # Each drawn item stands for its share of all the others, through one more coordinate.
        correction = ~own[items, None] * math.log(max(1, len(others) / count))
        candidates = torch.cat([self.candidates(items), correction], 1)
        return reconstruction(
            pad(queries, (0, 1), value=1), candidates, Sets(places(items, targets.members), targets.real)
        )

    @abstractmethod
    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        """A vector for each set of rows of `items`."""

    def loss(self, batch: Bundles) -> Tensor:
        queries = self.encode(self.item_vectors("query", batch.inputs.distinct.ids), batch.inputs.local)
        return self.reconstruction(queries, batch.targets)

    def scorer(self, view: View) -> Scorer:
        items, candidates = self.item_vectors("query"), self.candidates()

        def score(queries: Queries) -> Tensor:
            sets = padded(queries.known, self.device, LONGEST_INPUT)
            vectors = self.encode(take(items, sets.distinct.ids), sets.local)
            return self.tap("queries", vectors) @ candidates.T

        return score
