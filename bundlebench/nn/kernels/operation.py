from typing import Any

import torch
from torch import Tensor


class Operation(torch.autograd.Function):
    """An operation with a hand-written backward pass."""

    @classmethod
    def of(cls, *inputs: Any) -> Tensor:
        return cls.apply(*inputs)  # type: ignore[no-any-return]
