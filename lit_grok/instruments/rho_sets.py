"""ρ-sets (Wu et al. 2025): neurons that compute bᵀρ(x)a + aᵀρ(y)c, and write bᵀρ(z)c.

This joins the irrep and the coset accounts: the stabiliser of b is the subgroup on whose cosets the
neuron's input from x is constant. A function Re tr(B*ρ(x)A) has the Fourier coefficient B A*, so
the best rank-one form is the top of an SVD. A "vector" here is a line over ℝ, ℂ or ℍ: a matrix with
one orthonormal column, or for ℍ two. No result depends on the basis of ρ, or of a line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from jaxtyping import Complex, Float

from lit_grok.errors import Undefined
from lit_grok.groups import Block, Group, TooManySubgroups
from lit_grok.instruments import needs
from lit_grok.instruments.context import Context
from lit_grok.instruments.neuron_inputs import NeuronInputs
from lit_grok.instruments.neurons import measure_neurons
from lit_grok.instruments.registry import instrument
from lit_grok.instruments.result import NOT_FINITE, Json, Result, because

IN_ONE_IRREP = 0.95  # of a neuron's input
FIXED = 0.95  # of a vector's square, that a subgroup must leave in place to stabilise it
ALIKE = 0.9  # the squared cosine from which two lines count as one

Lines = Complex[np.ndarray, "neuron row column"]
Matrices = Complex[np.ndarray, "element row column"]


@dataclass(frozen=True)
class NeuronFit:
    """Each R² is of the whole function. `b` and `c` index `group.lattice.subgroups`.

    `same_a`, `same_b` and `same_c` are the squared cosines between two fits' versions of a vector.
    """

    neuron: int
    block: str
    left_r2: float
    right_r2: float
    output_r2: float
    same_a: float
    same_b: float
    same_c: float
    b: int
    c: int


@dataclass(frozen=True)
class BlockFit:
    """`shared_a` is the mean squared cosine of its neurons' a with the line nearest to them all.

    Many unrelated lines give `chance`. Where that is 1, the irrep has only one line.
    """

    name: str
    neurons: int
    left_r2: float
    right_r2: float
    output_r2: float
    shared_a: float
    chance: float


@dataclass(frozen=True)
class Orbit:
    """`size` is the index of the stabiliser. `b` and `c` count the vectors on its lines."""

    block: str
    size: int
    stabiliser: str
    stabiliser_order: int
    b: int
    c: int


@dataclass(frozen=True)
class RhoSets(Result):
    """Means are over the fitted neurons. `agreement` is the share of their b and c whose stabiliser
    is the very subgroup that `neurons` finds for that input.
    """

    fitted_share: float | None
    left_r2: float | None
    right_r2: float | None
    output_r2: float | None
    shared_a: float | None
    agreement: float | None
    blocks: list[BlockFit]
    orbits: list[Orbit]
    each: list[NeuronFit]


@instrument(
    needs=[needs.one_layer, needs.product],
    place=60,
    titles={
        "fitted_share": "share of live neurons with over 95% of their input in one irrep",
        "left_r2": "their input from x explained by bᵀρ(x)a",
        "right_r2": "their input from y explained by aᵀρ(y)c",
        "output_r2": "their output explained by bᵀρ(z)c",
        "shared_a": "how far the neurons of one irrep share a",
        "agreement": "share of b and c whose stabiliser is the neuron's own subgroup",
    },
)
def rho_sets(c: Context) -> RhoSets:
    """Rank-one forms in each neuron's irrep, and the orbits that their vectors lie in."""
    if (inputs := c.neuron_inputs) is None:
        return RhoSets.lacking(NOT_FINITE, blocks=[], orbits=[], each=[])
    try:
        found = [_fit_block(c.group, block, inputs) for block in c.group.blocks]
    except TooManySubgroups as error:
        raise Undefined(str(error)) from None
    blocks, each = [b for b, _, _ in found if b], [fit for _, _, fits in found for fit in fits]
    share = len(each) / len(inputs.indices) if len(inputs.indices) else because("no neuron is live")
    if not each:
        reason = "no neuron has its input in one irrep"
        return RhoSets.lacking(reason, fitted_share=share, blocks=[], orbits=[], each=[])

    own = {neuron.neuron: neuron for neuron in measure_neurons(c).each or []}
    agree = [fit.b == own[fit.neuron].left.subgroup_number for fit in each]
    agree += [fit.c == own[fit.neuron].right.subgroup_number for fit in each]
    free = [block for block in blocks if block.chance < 1]
    shared = because("each irrep that has neurons has only one line")
    if free:
        shared = fmean([block.shared_a for block in free], [block.neurons for block in free])
    return RhoSets(
        fitted_share=share,
        **_mean_r2(each),
        shared_a=shared,
        agreement=fmean(agree),
        blocks=blocks,
        orbits=[orbit for _, orbits, _ in found for orbit in orbits],
        each=each,
    )


def _fit_block(
    group: Group, block: Block, inputs: NeuronInputs
) -> tuple[BlockFit | None, list[Orbit], list[NeuronFit]]:
    sides = inputs.left, inputs.right, inputs.output - inputs.output.mean(0)
    squares = [(side**2).sum(0) for side in sides]
    inside = [((block.basis.T @ side) ** 2).sum(0) for side in sides]
    is_own = inside[0] + inside[1] > IN_ONE_IRREP * (squares[0] + squares[1])
    chosen = np.flatnonzero(is_own & (inside[0] > 0) & (inside[1] > 0))
    if not len(chosen):
        return None, [], []

    rho, width = group.irreps[block.irrep_indices[0]].matrices, 2 if block.indicator < 0 else 1
    r2, ends = [], []
    for side, part, whole in zip(sides, inside, squares, strict=True):
        u, values, v = np.linalg.svd(np.tensordot(side[:, chosen].T, rho, 1))
        top = _ratio((values[:, :width] ** 2).sum(1), (values**2).sum(1))
        r2.append(top * _ratio(part[chosen], whole[chosen]))
        ends.append((u[..., :width], v.conj().swapaxes(1, 2)[..., :width]))
    (b, a), (right_a, c), (output_b, output_c) = ends

    both, count = np.concatenate([b, c]), len(chosen)
    fixing = _stabilisers(group, rho, both)
    columns = *r2, _overlap(a, right_a), _overlap(b, output_b), _overlap(c, output_c)
    rows = zip(*(x.tolist() for x in (inputs.indices[chosen], *columns)), strict=True)
    fits = [
        NeuronFit(neuron, block.name, *numbers, fixing[i], fixing[count + i])  # type: ignore[call-arg]
        for i, (neuron, *numbers) in enumerate(rows)
    ]
    spread = np.linalg.eigvalsh(np.einsum("nrk,nsk->rs", a, a.conj()) / count)
    shared = {"shared_a": float(spread[-width:].mean()), "chance": width / block.irrep_dim}
    whole_block = BlockFit(block.name, count, **_mean_r2(fits), **shared)
    return whole_block, _orbits(group, block, rho, both, fixing), fits


def _mean_r2(fits: Sequence[NeuronFit]) -> Json:
    names = "left_r2", "right_r2", "output_r2"
    return {name: fmean(getattr(fit, name) for fit in fits) for name in names}


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 for a function that is 0."""
    return part / np.where(whole > 0, whole, 1)


def _overlap(first: Lines, second: Lines) -> Float[np.ndarray, "..."]:
    return (np.abs(first.conj().swapaxes(-1, -2) @ second) ** 2).sum((-1, -2)) / first.shape[-1]


def _stabilisers(group: Group, rho: Matrices, lines: Lines) -> list[int]:
    """For each, the largest subgroup whose average leaves it nearly in place."""
    projectors = lines @ lines.conj().swapaxes(1, 2) / lines.shape[-1]
    cosines = np.einsum("grs,nsr->gn", rho, projectors, optimize=True).real
    subgroups = group.lattice.subgroups
    fixed = np.array([cosines[h.elements].mean(0) for h in subgroups])
    orders = np.array([h.order for h in subgroups])[:, None]
    # Orders are whole, so `fixed` only breaks ties.
    return np.where(fixed > FIXED, orders + fixed / 2, 0).argmax(0).tolist()


def _orbits(
    group: Group, block: Block, rho: Matrices, lines: Lines, fixing: Sequence[int]
) -> list[Orbit]:
    """The first half of `lines` are the b, and the second the c."""
    classes = np.array([group.lattice.subgroups[number].class_index for number in fixing])
    orbits, left = [], np.arange(len(lines))
    while len(left):
        alike = left[classes[left] == classes[left[0]]]
        near = _overlap((rho @ lines[left[0]])[:, None], lines[alike]).max(0) > ALIKE
        members, h = alike[near], group.lattice.classes[classes[left[0]]]
        b = int((members < len(lines) // 2).sum())
        orbits.append(Orbit(block.name, h.index, h.name, h.order, b, len(members) - b))
        left = np.setdiff1d(left, members)
    return sorted(orbits, key=lambda orbit: -orbit.b - orbit.c)
