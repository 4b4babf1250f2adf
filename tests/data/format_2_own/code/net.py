from stored_helper import act
from torch import nn


class Net(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.left, self.right = nn.Embedding(order, 8), nn.Embedding(order, 8)
        self.out = nn.Linear(8, order)

    def forward(self, a, b):
        return self.out(act(self.left(a) + self.right(b)))
