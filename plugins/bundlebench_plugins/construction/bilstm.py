import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from bundlebench.interfaces import Sets, View
from bundlebench.nn import linear, take
from bundlebench_plugins.construction.base import TwoTowers
from bundlebench_plugins.construction.tower import TowerOptions
from bundlebench_plugins.sources import diet_tables


class BiLSTM(TwoTowers):
    """A bundle is what a two-layer bidirectional LSTM gives at its last item, in the order of their ids."""

    name, revision = "bilstm", 1
    paper = "Han et al., 2017, as adapted to bundles for CLHE"
    published = diet_tables((0.3141, 0.1972), (0.0121, 0.0055))

    def __init__(self, options: TowerOptions, view: View) -> None:
        super().__init__(options, view)
        self.lstm = nn.LSTM(options.width, options.width, num_layers=2, bidirectional=True)
        self.output = linear(2 * options.width, options.width)

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        sizes = sets.sizes.clamp_min(1)
        members = pack_padded_sequence(sets.members, sizes.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(members._replace(data=take(items, members.data)))[0])
        last = (sizes - 1) * len(sizes) + torch.arange(len(sizes), device=self.device)
        return self.output(take(states.flatten(0, 1), last))  # type: ignore[no-any-return]
