"""The density of a bracketed response: each bracket's fitted mass, spread as `Known` spreads it."""

from functools import partial

import numpy as np

from ..blocks import Array
from ..inference.distributions.marginal import NO_MASS
from ..likelihood.problem.known import Known
from .curves import Curve
from .masses import Masses


def _kernel(known: Known, y: Array, atoms: Array) -> Array:
    """Points x atoms: the density at each point of one unit of each atom's mass."""
    table = np.zeros((len(y), len(known.wide)))
    for atom in np.flatnonzero(known.wide):
        edges = known.points[atom, ::2]
        heights = 1 / np.diff(edges) / (len(edges) - 1)
        inside = (y > edges[0]) & (y <= edges[-1])
        table[inside, atom] = heights[edges.searchsorted(y[inside]) - 1]
    return table[:, known.extents[1].searchsorted(atoms)]


def _heights(known: Known, masses: Masses, y: Array) -> Array:
    return _kernel(known, y, masses.values) @ masses.masses


def bracket_curve(masses: Masses, known: Known) -> Curve:
    """Its band allows for the error of the brackets' masses, and not for the shape within them."""
    all_masses = masses.distribution.masses
    apart = ~known.wide & (all_masses > NO_MASS)
    return Curve(
        partial(_heights, known, masses),
        partial(masses.covariance, partial(_kernel, known)),
        np.unique(known.points[known.wide, ::2]),
        dict(zip(masses.values[apart].tolist(), all_masses[apart].tolist(), strict=True)),
        "the brackets' masses, interpolated within each",
        masses.pooling,
        size=masses.size,
    )
