import torch
from torch import Tensor, nn

from bundlebench.interfaces import Sets, View
from bundlebench.nn import by_size, linear, take
from bundlebench_plugins.construction.parts.base import CONTENT, TwoTowers
from bundlebench_plugins.construction.parts.tower import TowerOptions
from bundlebench_plugins.papers import cited


@cited
class BiLSTM(TwoTowers):
    """A bundle is what a two-layer bidirectional LSTM gives at its last item, in the order of their ids."""

    name, revision = "bilstm", 1
    reads = CONTENT
    content_scale = 16

    def __init__(self, options: TowerOptions, view: View) -> None:
        super().__init__(options, view)
        width = options.width
        # One LSTM for each layer and direction: packed sequences would take a far slower kernel.
        self.rightward, self.leftward = (
            nn.ModuleList(nn.LSTM(inputs, width, batch_first=True) for inputs in (width, 2 * width))
            for _ in range(2)
        )
        self.output = linear(2 * width, width)

    def last_states(self, items: Tensor, sets: Sets) -> Tensor:
        """Padding ends each row, so no real item's state depends on it."""
        count, length = sets.members.shape
        starts = length * torch.arange(count, device=self.device)[:, None]
        mirror = starts + (sets.sizes[:, None] - 1 - torch.arange(length, device=self.device)).clamp_min(0)

        def reverse(rows: Tensor) -> Tensor:
            return take(rows.flatten(0, 1), mirror)

        def last(rows: Tensor) -> Tensor:
            return take(rows.flatten(0, 1), mirror[:, :1])

        rows = take(items, sets.members)
        first = torch.cat([self.rightward[0](rows)[0], reverse(self.leftward[0](reverse(rows))[0])], -1)
        # At the last item, the leftward direction has read that item alone.
        return torch.cat([last(self.rightward[1](first)[0]), self.leftward[1](last(first))[0]], -1)[:, 0]

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        order, groups = by_size(sets, 2**11)
        states = items.new_zeros(len(sets.members), self.output.in_features)
        if groups:
            states[order] = torch.cat([self.last_states(items, group) for group in groups])
        return self.output(states)  # type: ignore[no-any-return]
