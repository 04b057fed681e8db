"""The item tower that every construction backbone has twice: for a query's items, and for candidates."""

from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bundlebench.interfaces import View, column_counts
from bundlebench.nn import TrainingOptions, linear, normalise, table, take

MODALITIES = "media", "text"
MOST_ROWS_KEPT, BLOCK = 2**17, 2**13


class TowerOptions(TrainingOptions):
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 1e-5
    validate_every: PositiveInt = 2
    content: bool = True
    """Use the items' text and media, if there are any."""
    id: bool = True
    """Use a free vector for each item."""
    feedback: bool = True
    """Use LightGCN vectors from the user-item graph, if there is one."""
    scale: PositiveFloat = 1
    """Multiplies every item vector. The released models have none."""
    bfloat16: bool = False
    """Inexact: train the content MLPs in bfloat16. Quicker only on hardware that has it."""
    sampled_candidates: PositiveInt | None = None
    """Inexact: train against the batch's items and so many random others, not the whole catalogue."""

    @model_validator(mode="after")
    def _some_view(self) -> Self:
        if not (self.content or self.id or self.feedback):
            raise ValueError("content, id and feedback cannot all be off")
        return self

    def uses_content(self, view: View) -> bool:
        return self.content and (view.texts is not None or any(name in view.features for name in MODALITIES))

    def uses_feedback(self, view: View) -> bool:
        return self.feedback and view.user_item.nnz > 0


class ItemFeatures(nn.Module):
    """The frozen inputs, held once for both towers."""

    has_feedback: Tensor

    def __init__(self, options: TowerOptions, view: View) -> None:
        super().__init__()
        self.modalities = [name for name in MODALITIES if options.content and name in view.features]
        for name in self.modalities:
            self.register_buffer(name, normalise(torch.as_tensor(view.features[name])), persistent=False)
        if options.uses_feedback(view):
            self.register_buffer("feedback", torch.as_tensor(view.features["feedback"]), persistent=False)
        self.register_buffer(
            "has_feedback", torch.tensor(column_counts(view.user_item) > 0)[:, None], persistent=False
        )

    def forward(self, name: str, items: Tensor | None) -> Tensor:
        return take(self.get_buffer(name), items)


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        linear(inputs, inputs), nn.ReLU(True), linear(inputs, 256), nn.ReLU(True), linear(256, outputs)
    )


class Tower(nn.Module):
    def __init__(self, options: TowerOptions, view: View, features: ItemFeatures, width: int) -> None:
        super().__init__()
        self.half_precision = options.bfloat16
        self.mlps = nn.ModuleDict(
            {name: _mlp(view.features[name].shape[1], width) for name in features.modalities}
        )
        self.table = table(view.items, width, uniform=True) if options.id else None
        self.feedback = (
            linear(view.features["feedback"].shape[1], width) if options.uses_feedback(view) else None
        )

    def content(self, features: ItemFeatures, items: Tensor | None) -> Tensor:
        """The mean over modalities of N(MLP(N(x)))."""
        if items is None and len(features.has_feedback) > MOST_ROWS_KEPT:
            # The hidden layers of a huge catalogue take gigabytes, so the backward pass computes them again.
            blocks = torch.arange(len(features.has_feedback), device=features.has_feedback.device).split(
                BLOCK
            )
            return torch.cat([checkpoint(self.content, features, ids, use_reentrant=False) for ids in blocks])
        mean = None
        for name, mlp in self.mlps.items():
            inputs = features(name, items)
            with torch.autocast(inputs.device.type, torch.bfloat16, self.half_precision and self.training):
                mapped = mlp(inputs)
            mean = normalise(mapped.float(), 1 / len(self.mlps), plus=mean)
        assert mean is not None
        return mean

    def views(self, features: ItemFeatures, items: Tensor | None, content: Tensor | None) -> list[Tensor]:
        """c, v and u, or those that there are. An item without feedback has c as its u, or else zeros."""
        views = [] if content is None else [content * len(self.mlps)]
        stand_in = views[0] if views else 0
        if self.table is not None:
            views.append(take(self.table, items))
        if self.feedback is not None:
            views.append(
                torch.where(
                    features("has_feedback", items), self.feedback(features("feedback", items)), stand_in
                )
            )
        return views
