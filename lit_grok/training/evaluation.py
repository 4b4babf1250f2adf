"""The one evaluation: from an engine's losses and guesses to a row of metrics.csv."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional.classification import multiclass_accuracy

from lit_grok.events import Evaluation
from lit_grok.tasks.data import GroupData, Scores


def evaluate(epoch: int, model: nn.Module, data: GroupData, scores: Scores) -> Evaluation:
    assert data.split is not None
    weights = (weight.detach().cpu() for weight in model.parameters())
    order = data.task.group.order

    def accuracy(pairs: Tensor) -> Any:
        if not len(pairs):
            return None
        guess, label = (x.index_select(0, pairs) for x in (scores.guesses, data.all_pairs.label))
        # "micro" weighs pairs equally, as the study does; the default weighs classes equally.
        share = multiclass_accuracy(guess, label, order, "micro", validate_args=False)
        return round(share.item() * len(pairs)) / len(pairs)  # without float32's rounding

    return Evaluation(
        epoch=epoch,
        train_loss=scores.train_loss,
        test_loss=scores.test_loss,
        **{name: accuracy(pairs) for name, pairs in data.accuracy_sets.items()},
        weight_norm=math.sqrt(sum(map(_squares, weights))),
    )


def _squares(weight: Tensor) -> float:
    real = weight if weight.dtype == torch.float32 else weight.abs().double()
    return float(np.square(real.numpy(), dtype=np.float64).sum())
