"""The one linear probe: multinomial logistic regression, scored on examples it has not seen."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize
from torch import Tensor

TRAIN_SHARE = 0.8
L2 = 1e-3
MAX_ITERATIONS = 100
# Added to each feature's deviation, as in the study, so that a dead neuron's remains stay small.
DEVIATION_FLOOR = 1e-6


def probe_accuracy(
    features: Float[Tensor, "row width"],
    labels: Int[np.ndarray, " row"],
    seed: int = 0,
    rows: Int[np.ndarray, " example"] | None = None,
) -> float:
    """Held-out accuracy after minimising cross-entropy + L2·(‖W‖² + ‖bias‖²) from zero.

    The split is stratified, and features are standardised on its training part. With `rows`, the
    examples are `features[rows]` and `labels[rows]`; repeats are fitted once, with their weight.
    """
    rows = np.arange(len(labels)) if rows is None else rows
    training = stratified_split(labels[rows], seed)
    train_counts = np.bincount(rows[training], minlength=len(labels))
    test_counts = np.bincount(rows[~training], minlength=len(labels))
    train, test = np.flatnonzero(train_counts), np.flatnonzero(test_counts)

    share = torch.from_numpy(train_counts[train] / train_counts.sum())
    x = features[train].double()
    mean = share @ x
    deviation = (share @ (x - mean) ** 2).sqrt()
    varies = deviation > 1e-3 * DEVIATION_FLOOR  # the rest would cost time and change nothing

    def design(part: Tensor) -> Float[Tensor, "feature row"]:
        standard = ((part - mean) / (deviation + DEVIATION_FLOOR))[:, varies].float()
        return torch.cat([standard.T, torch.ones(1, len(part))])

    weight = _fit(design(x), torch.from_numpy(labels[train]), share, int(labels.max()) + 1)
    predicted = (weight @ design(features[test].double())).argmax(0).numpy()
    return float(np.average(predicted == labels[test], weights=test_counts[test]))


def stratified_split(labels: Int[np.ndarray, " example"], seed: int) -> np.ndarray:
    """True for the examples to train on: 80% of each label's, rounded down."""
    rng = np.random.default_rng(seed)
    training = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        training[members[: max(1, int(TRAIN_SHARE * len(members)))]] = True
    return training


def _fit(
    x: Float[Tensor, "feature row"], y: Int[Tensor, "row"], share: Float[Tensor, "row"], k: int
) -> Float[Tensor, "label feature"]:
    each, weighted = torch.arange(len(y)), (x * share.float()).T.contiguous()

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = (torch.tensor(flat, dtype=torch.float32).view(k, -1) @ x).log_softmax(0)
        loss = -float(log_p[y, each].double() @ share)
        error = log_p.clamp_(min=-50).exp_()  # clamped, because subnormal numbers are slow
        error[y, each] -= 1
        gradient = (error @ weighted).double().numpy().ravel()
        return loss + L2 * float(flat @ flat), gradient + 2 * L2 * flat

    # The loss is computed in float32, so a smaller step than `ftol` would be chasing rounding.
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-8}
    found = minimize(objective, np.zeros(k * len(x)), jac=True, method="L-BFGS-B", options=options)
    return torch.tensor(found.x, dtype=torch.float32).view(k, -1)
