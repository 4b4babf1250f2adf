"""The local learning coefficient (Lau et al. 2023), estimated along chains of SGLD."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float

from lit_grok.errors import InputError, Undefined
from lit_grok.instruments.context import Context
from lit_grok.instruments.landscape import Landscape, Point, landscape_of
from lit_grok.instruments.pooling import POSITIVE, Title
from lit_grok.instruments.registry import instrument
from lit_grok.instruments.result import NOT_FINITE, Result
from lit_grok.instruments.view import Lines, View
from lit_grok.models import Network
from lit_grok.threads import denormals_flushed, side_by_side

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A free weight strays by 1/√γ. One layer of ReLU neurons hardly feels what would wreck a deeper
# or a squaring network, so it is held more loosely.
LOOSE_GAMMA, TIGHT_GAMMA = 30.0, 200.0
PULL = 0.01  # ε·γ: a free weight's variance then settles in 100 steps
STRETCH = 20  # steps over which the loss is averaged, to be drawn and to be compared with the start

TOO_FAR = (
    "a chain's loss reached that of guessing, so it is not local; raise gamma or lower epsilon"
)
NO_MINIMUM = "the chains' loss fell below that at the start, so the weights are at no minimum"
UNTRAINED = "its training loss is no better than that of guessing"

Gradient = Callable[[Point, torch.Generator], tuple[float, Point]]
"""The loss and its gradient at a point. It may draw a minibatch from the generator."""


@dataclass(frozen=True)
class Sampler:
    """w ← w − (ε/2)(nβ ∇L + γ(w − w₀)) + √ε·noise, for `burn_in` steps and then `draws` more."""

    epsilon: float
    nbeta: float
    gamma: float
    burn_in: int
    draws: int

    def losses(
        self, gradient: Gradient, origin: Point, seed: int, ceiling: float
    ) -> Float[np.ndarray, "step"]:
        """One chain's loss at each step. It ends early at the first that is not below `ceiling`."""
        generator = torch.Generator().manual_seed(seed)
        offset, noise, found = torch.zeros_like(origin), torch.empty_like(origin), []
        for _ in range(self.burn_in + self.draws):
            loss, slope = gradient(origin + offset, generator)
            found.append(loss)
            if not loss < ceiling:
                break
            offset.mul_(1 - self.epsilon * self.gamma / 2)
            offset.add_(slope, alpha=-self.epsilon * self.nbeta / 2)
            offset.add_(noise.normal_(generator=generator), alpha=math.sqrt(self.epsilon))
        return np.array(found)

    def __str__(self) -> str:
        return f"epsilon={self.epsilon:.3g}, nbeta={self.nbeta:g}, gamma={self.gamma:g}"


@dataclass(frozen=True)
class Chain:
    """`rise` is nβ·(loss − loss at w₀), averaged over each STRETCH of steps from the first."""

    rise: list[float]


@dataclass(frozen=True)
class LearningCoefficient(Result):
    """The mean of the chains' estimates, and their standard deviation. `sampler` is in words."""

    coefficient: float | None
    spread: float | None
    sampler: str
    chains: list[Chain]


def estimate(
    sampler: Sampler, losses: list[Float[np.ndarray, "step"]], start: float, chance: float
) -> LearningCoefficient:
    """The coefficient from some chains' losses, if they stayed between `start` and `chance`."""
    rises = [sampler.nbeta * (chain[np.isfinite(chain)] - start) for chain in losses]
    smooth = [[float(x[i : i + STRETCH].mean()) for i in range(0, len(x), STRETCH)] for x in rises]
    known = {"sampler": str(sampler), "chains": [*map(Chain, smooth)]}
    if not all(chain[-1] < chance for chain in losses):
        return LearningCoefficient.lacking(TOO_FAR, **known)
    # Clearly below: by one weight's worth, and by more than minibatches would explain.
    if np.mean(smooth, axis=0).min() < -(0.5 + 0.01 * sampler.nbeta * abs(start)):
        return LearningCoefficient.lacking(NO_MINIMUM, **known)
    each = [rise[sampler.burn_in :].mean() for rise in rises]
    return LearningCoefficient(float(np.mean(each)), float(np.std(each, ddof=1)), **known)  # type: ignore[arg-type]


class CoefficientView(View[LearningCoefficient]):
    def summary(self) -> Lines:
        found = self.found
        if found.coefficient is None:
            why = found.undefined["coefficient"]
            yield f"There is no learning coefficient, since {why} ({found.sampler})."
            return
        yield (
            f"Its local learning coefficient is {found.coefficient:.3g}, and its "
            f"{len(found.chains)} chains differ by {found.spread:.2g}. Lower is simpler. Compare "
            f"it only with others at {found.sampler}."
        )

    def details(self) -> Lines:
        return self.summary()

    def draw(self, figure: "Figure") -> None:
        if not self.found.chains:
            raise Undefined(self.found.undefined["coefficient"])
        axes = figure.subplots()
        for chain in self.found.chains:
            axes.plot(STRETCH * (np.arange(len(chain.rise)) + 0.5), chain.rise, linewidth=1)
        if self.found.coefficient is not None:
            axes.axhline(self.found.coefficient, color="black", linestyle=":", label="the estimate")
            axes.legend()
        axes.set(xlabel="step of the chain", ylabel="nβ × rise of the training loss")
        axes.set_title(f"Each chain should level off\n{self.found.sampler}")


def default_gamma(network: Network) -> float:
    is_shallow = network.tables is not None and network.activation != "square"
    return LOOSE_GAMMA if is_shallow else TIGHT_GAMMA


@instrument(
    titles={
        "coefficient": Title("local learning coefficient", headline=True),
        "spread": Title("standard deviation of its chains", POSITIVE),
    },
    view=CoefficientView,
)
def llc(
    c: Context,
    gamma: float | None = None,
    nbeta: float = 500.0,
    epsilon: float | None = None,
    chains: int = 4,
    burn_in: int = 300,
    draws: int = 300,
    batch_size: int = 8192,
    seed: int = 0,
) -> LearningCoefficient:
    """The local learning coefficient: how many of its weights the training loss pins down."""
    gamma = default_gamma(c.weights) if gamma is None else gamma
    _check_numbers(gamma=gamma, nbeta=nbeta, epsilon=1 if epsilon is None else epsilon)
    _check_counts(chains=(chains, 2), burn_in=(burn_in, 0), draws=(draws, 1))
    _check_counts(batch_size=(batch_size, 1), seed=(seed, 0))
    sampler = Sampler(epsilon or PULL / gamma, nbeta, gamma, burn_in, draws)
    seeds = [int(x) for x in np.random.SeedSequence(seed).generate_state(chains)]
    try:
        with landscape_of(c) as landscape:
            return _sampled(landscape, sampler, seeds, batch_size)
    except Undefined as error:
        return LearningCoefficient.lacking(str(error), sampler=str(sampler), chains=[])


def _sampled(
    landscape: Landscape, sampler: Sampler, seeds: list[int], batch_size: int
) -> LearningCoefficient:
    start, chance = landscape.value(landscape.origin), landscape.chance
    if not start < chance:
        raise Undefined(UNTRAINED if math.isfinite(start) else NOT_FINITE)

    def walk(seed: int) -> Float[np.ndarray, "step"]:
        own = Landscape(landscape.c)
        with denormals_flushed():  # it is a setting of each thread
            return sampler.losses(_on_batches(own, batch_size), own.origin, seed, chance)

    # A user's code may draw from the global generators, so only kernels go side by side.
    losses = side_by_side(walk, seeds) if landscape.has_kernel else [*map(walk, seeds)]
    return estimate(sampler, losses, start, chance)


def _on_batches(landscape: Landscape, size: int) -> Gradient:
    """The gradient on all training pairs, or on `size` of them, drawn afresh at each step."""
    examples = landscape.examples

    def gradient(point: Point, generator: torch.Generator) -> tuple[float, Point]:
        if len(examples.a) <= size:
            return landscape.gradient(point)
        rows = torch.randint(len(examples.a), (size,), generator=generator)
        return landscape.gradient(point, examples.take(rows))

    return gradient


def _check_numbers(**given: object) -> None:
    for name, value in given.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise InputError(f"instrument `llc`: `{name}` is {value!r}, but should be above 0")


def _check_counts(**given: tuple[object, int]) -> None:
    for name, (value, least) in given.items():
        if not (isinstance(value, int) and value >= least):
            raise InputError(
                f"instrument `llc`: `{name}` is {value!r}, but should be a whole number "
                f"from {least} up"
            )
