"""Centred, orthonormal coordinates, in which units, origin and outliers cannot matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ...blocks import Array, chunks, in_parallel

PROBE = 2048  # rows enough to fix the coordinates, which need only be roughly orthonormal
BULK_EDGE = 8  # robust deviations. A farther row counts as one at this distance
OUTLIER = 100  # a standardised term beyond this is sheared out of the others
CLEAR_OF_ROUNDING = 1e-11  # what is left of a column must stand five digits above its rounding
LARGE_OFFSET = 1e4  # deviations from zero, beyond which a lost column is blamed on rounding


class DependentColumn(Exception):
    """A column adds nothing to the constant and the columns before it. The caller names it."""

    def __init__(self, index: int, by_rounding: bool = False) -> None:
        super().__init__(index, by_rounding)
        self.index = index
        self.by_rounding = by_rounding


def whitening(columns: Array) -> tuple[Array, Array]:
    """A centre and a lower-triangular rotation that make the bulk of `columns` orthonormal.

    Each variable is one row of `columns`.
    """
    if columns.shape[1] > 2 * PROBE:
        try:
            return _whitening(columns[:, :: columns.shape[1] // PROBE])
        except DependentColumn:
            pass  # a rare value may be all that sets the column apart
    return _whitening(columns)


def _whitening(columns: Array) -> tuple[Array, Array]:
    """By the QR of the robustly scaled columns, with each far row pulled in to `BULK_EDGE`."""
    d, n = columns.shape
    median = np.sort(columns)[:, n // 2]
    centred = columns - median[:, None]

    # The scale is the median distance among the values that do not tie with the median.
    distance = np.sort(np.abs(centred))
    rounding = 1e-14 * (np.abs(median) + distance[:, 3 * n // 4])
    ties = (distance <= rounding[:, None]).sum(1)
    if ties.max() == n:
        raise DependentColumn(int(ties.argmax()))
    scale = distance[np.arange(d), (n - 1 + ties) // 2]

    block = np.ones((d + 1, n))
    np.divide(centred, scale[:, None], out=block[1:])
    block *= BULK_EDGE / np.maximum(np.abs(block).max(0), BULK_EDGE)
    triangle = np.zeros((d + 1, d + 1))
    triangle[:n] = lapack.dgeqrf(block.T)[0][: d + 1] / np.sqrt(n)

    offset = np.abs(median) / scale
    lost = np.abs(triangle.diagonal()[1:]) < CLEAR_OF_ROUNDING * (offset + 10)
    if lost.any():
        raise DependentColumn(int(lost.argmax()), bool(offset[lost.argmax()] > LARGE_OFFSET))
    centre = median + scale * triangle[0, 1:] / triangle[0, 0]
    rotation = np.tril(lapack.dtrtri(triangle[1:, 1:])[0].T) / scale
    return centre, rotation


@dataclass(frozen=True)
class Coordinates:
    """The affine maps from the tilt's terms and the design's rows to their standardised forms."""

    centre: Array
    rotation: Array
    origin: Array
    design_map: Array

    def terms(self, raw: Array) -> Array:
        return _with_constant(raw, self.centre, self.rotation)

    def design(self, rows: Array) -> Array:
        """Any further columns are the numbers of sites, and stay as they are."""
        fixed, sites = np.hsplit(rows, [len(self.origin)])
        standard = (fixed - self.origin) @ self.design_map
        return np.hstack([standard, sites]) if sites.size else standard

    def user_rows(self, rows: Array) -> Array:
        """The inverse of `design`, without the sites."""
        return rows[:, : len(self.origin)] @ np.linalg.inv(self.design_map) + self.origin

    def to_params(self, linear: Array) -> Array:
        """The matrix from slopes to the coefficients of h, where the raw terms are `linear @ h`."""
        of_terms = (self.rotation @ linear).T
        size = len(of_terms) * len(self.design_map)
        kronecker = self.design_map[:, None, :, None] * of_terms[:, None]
        return kronecker.reshape(size, size)


def _with_constant(raw: Array, centre: Array, rotation: Array) -> Array:
    """(1 + terms) x rows: a row of ones, and then rotation @ (raw - centre)."""
    terms = np.empty((len(raw) + 1, raw.shape[1]))

    def fill(parts: Sequence[slice]) -> None:
        for part in parts:
            terms[0, part] = 1
            centred = raw[:, part] - centre[:, None]
            np.matmul(rotation, centred, out=terms[1:, part])

    list(in_parallel(fill, chunks(raw.shape[1], 2 * len(terms))))
    return terms


def standardise(raw: Array, design: Array, sample: Array) -> tuple[Coordinates, Array, int]:
    """The coordinates, each row's standardised terms, and the anchor.

    The anchor is the sample that owns the farthest row. That row's huge terms then stay out of the
    score, and the bounds that it puts on the other samples lie along coordinate axes, where they
    cost no precision.
    """
    centre, rotation = whitening(raw)
    terms = _with_constant(raw, centre, rotation)
    entries = terms[1:].ravel()
    highest = entries.argmax()
    lowest = entries.argmin()
    farthest = highest if entries[highest] > -entries[lowest] else lowest
    pivot, row = divmod(int(farthest), len(sample))
    anchor = int(sample[row])

    far = terms[1:, row]
    if abs(far[pivot]) > OUTLIER and len(far) > 1:
        # Shear the terms, so that only one of them is large at the outlier.
        shear = far / far[pivot]
        shear[pivot] = 0
        rotation = rotation - np.outer(shear, rotation[pivot])
        terms = _with_constant(raw, centre, rotation)

    if not design.size:
        design_map = np.eye(0)
    elif design.shape[1] == len(design) - 1:  # saturated: indicators of all samples but the anchor
        design_map = np.linalg.inv(design[np.arange(len(design)) != anchor] - design[anchor])
    else:
        design_map = whitening(design.T)[1].T
    return Coordinates(centre, rotation, design[anchor], design_map), terms, anchor
