"""The network of Prieto et al. (2025): one-hot inputs, and two hidden layers with no biases."""

import torch
from torch import Tensor, nn


class OneHot(nn.Module):
    def __init__(self, order: int, width: int = 200) -> None:
        super().__init__()
        self.order = order
        self.layers = nn.Sequential(
            nn.Linear(2 * order, width, bias=False),
            nn.ReLU(),
            nn.Linear(width, width, bias=False),
            nn.ReLU(),
            nn.Linear(width, order, bias=False),
        )

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        both = nn.functional.one_hot(torch.stack([a, b], dim=1), self.order)
        return self.layers(both.flatten(1).float())
