"""Attention over a bundle's items, as CLHE, the Transformer and DieT use it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from bundlebench.interfaces import Sets
from bundlebench.nn import SetAttention, self_attention, take


class Pool(nn.Module):
    """With H = LN(rows), the row mean of softmax(H W_Q (H W_K)ᵀ/√d) H. Deeper layers share the matrices."""

    def __init__(self, width: int, depth: int = 1) -> None:
        super().__init__()
        self.depth = depth
        self.query, self.key = (
            nn.Parameter(torch.empty(width, width).uniform_(-1, 1) / width**0.5) for _ in range(2)
        )

    def forward(self, items: Tensor, sets: Sets) -> Tensor:
        """`sets` holds rows of `items`."""
        mixer = self.query @ self.key.T / len(self.key) ** 0.5
        items = layer_norm(items, items.shape[1:], eps=1e-9)
        for _ in range(self.depth - 1):
            rows = take(items, sets.members)
            items = (self_attention(rows, mixer, sets.real) @ rows).flatten(0, 1)
            sets = Sets(torch.arange(len(items), device=items.device).view_as(sets.members), sets.real)
        return SetAttention(sets)(items @ mixer, items)
