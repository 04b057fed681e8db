"""A tiny network that reorders a shortlist."""

import torch
from torch import Tensor, nn

LISTS_PER_STEP = 64


class Combiner(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.layers = nn.Sequential(
            nn.Linear(features, width), nn.ReLU(True), nn.Linear(width, 1, bias=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers((features - self.mean) / self.spread)[..., 0]  # type: ignore[no-any-return]

    def fit(self, features: Tensor, labels: Tensor, padding: Tensor, epochs: int) -> None:
        """Cross-entropy over each list. `labels` is 1/(the query's positives) at each positive."""
        spread, self.mean = torch.std_mean(features.flatten(0, 1), 0, correction=0)
        self.spread = torch.where(spread > 1e-6, spread, 1)
        batches = [part for _ in range(epochs) for part in torch.randperm(len(labels)).split(LISTS_PER_STEP)]
        optimiser = torch.optim.AdamW(self.parameters(), 0.01, weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(batches))
        for lists in batches:
            logits = self(features[lists]).masked_fill(padding[lists], -1e9)
            (-(labels[lists] * logits.log_softmax(1)).sum(1).mean()).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
