"""The Fourier transform on a group, along any one axis of an array."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Complex
from numpy.typing import ArrayLike

from lit_grok.groups.group import Group
from lit_grok.groups.irreps import Irrep


def fourier(
    group: Group, f: ArrayLike, axis: int = 0
) -> tuple[Complex[np.ndarray, "... row column"], ...]:
    """f̂(ρ) = Σ f(g)·ρ(g) for each of `group.irreps`; the other axes of f come first.

    Parseval's law is Σ |f(g)|² = (1/n) Σ d·‖f̂(ρ)‖².
    """
    signal = np.moveaxis(np.asarray(f), axis, -1).astype(np.complex128, order="C")
    if signal.shape[-1] != group.order:
        raise ValueError(f"axis {axis} must have length {group.order}, not {signal.shape[-1]}")
    return tuple(np.tensordot(signal, irrep.matrices, 1) for irrep in group.irreps)


def inverse_fourier(
    group: Group, spectrum: Sequence[Complex[np.ndarray, "... row column"]], axis: int = 0
) -> Complex[np.ndarray, "..."]:
    """f(g) = (1/n) Σ d·tr(f̂(ρ)·ρ(g⁻¹)), with the group's axis put back at `axis`."""
    pairs = zip(group.irreps, spectrum, strict=True)
    return np.asarray(sum(_term(irrep, coefficient, axis) for irrep, coefficient in pairs))


def irrep_parts(group: Group, f: ArrayLike, axis: int = 0) -> Complex[np.ndarray, "irrep ..."]:
    """The inverse's sum left open: each element's part in each irrep. They add up to f."""
    pairs = zip(group.irreps, fourier(group, f, axis), strict=True)
    return np.stack([_term(irrep, coefficient, axis) for irrep, coefficient in pairs])


def _term(
    irrep: Irrep, coefficient: Complex[np.ndarray, "... row column"], axis: int
) -> Complex[np.ndarray, "..."]:
    # ρ(g⁻¹) = ρ(g)*, so the trace is a sum over matching entries.
    traces = np.tensordot(coefficient, irrep.matrices.conj(), ((-2, -1), (1, 2)))
    return np.moveaxis(traces, -1, axis) * (irrep.dim / len(irrep.matrices))
