"""Linear combinations of linearised quantities, which is what arithmetic on estimates makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ...blocks import Array
from ...likelihood.optimize.fit import Fit
from .linearisation import Linearisation


def identity(size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(size), np.arange(size), np.arange(size + 1)), (size, size))


@dataclass(frozen=True, eq=False)
class Combination:
    """The quantities `mix @ (those of the parts, end to end)`."""

    fit: Fit
    parts: tuple[Linearisation, ...]
    mix: sparse.csr_array = field(repr=False)

    @classmethod
    def of(cls, fit: Fit, part: Linearisation) -> Self:
        return cls(fit, (part,), identity(part.size))

    @classmethod
    def constant(cls, fit: Fit, size: int) -> Self:
        return cls(fit, (), sparse.csr_array((size, 0)))

    @classmethod
    def stack(cls, influences: Sequence[Self]) -> Self:
        """Their quantities end to end. A part that several share is kept once."""
        starts: dict[Linearisation, int] = {}
        width = 0
        columns = []
        for influence in influences:
            for part in influence.parts:
                if part not in starts:
                    starts[part] = width
                    width += part.size
            own = [starts[part] + np.arange(part.size) for part in influence.parts]
            columns.append(np.concatenate([np.zeros(0, int), *own])[influence.mix.indices])
        entries = np.concatenate([each.mix.data for each in influences])
        row_lengths = np.concatenate([np.diff(each.mix.indptr) for each in influences])
        pointers = np.append(0, row_lengths.cumsum())
        shape = (len(row_lengths), width)
        mix = sparse.csr_array((entries, np.concatenate(columns), pointers), shape)
        return cls(influences[0].fit, tuple(starts), mix)

    @property
    def size(self) -> int:
        return self.mix.shape[0]

    def map(self, matrix: Array | sparse.sparray) -> Self:
        """Linear combinations of the quantities. Parts that they do not use are dropped."""
        mix = sparse.csr_array(matrix) @ self.mix
        if len(self.parts) < 2:
            return type(self)(self.fit, self.parts, mix)
        used = np.bincount(self._part_of[mix.indices], minlength=len(self.parts)) > 0
        parts = tuple(part for part, is_used in zip(self.parts, used, strict=True) if is_used)
        return type(self)(self.fit, parts, mix if used.all() else mix[:, used[self._part_of]])

    def __getitem__(self, positions: Array) -> Self:
        return self.map(identity(self.size)[positions])

    def scale(self, factors: Array | float) -> Self:
        mix = self.mix.copy()
        mix.data *= np.repeat(np.broadcast_to(factors, self.size), np.diff(mix.indptr))
        return type(self)(self.fit, self.parts, mix)

    def __add__(self, other: Self) -> Self:
        both = self.stack([self, other])
        return type(self)(self.fit, both.parts, both.mix[: self.size] + both.mix[self.size :])

    def __sub__(self, other: Self) -> Self:
        return self + other.scale(-1)

    def with_slack(self, slack: Array) -> Self:
        if not slack.any():
            return self
        return self + self.of(self.fit, Linearisation(self.size, slack=slack))

    @cached_property
    def slack(self) -> Array:
        """Quantities x 2. A negative multiple changes the sides."""
        if not self._has("slack"):
            return np.zeros((self.size, 2))
        by_part = [np.zeros((p.size, 2)) if p.slack is None else p.slack for p in self.parts]
        sides = np.vstack(by_part)
        half_width = abs(self.mix) @ sides.mean(1)
        shift = self.mix @ (sides[:, 1] - sides[:, 0]) / 2
        return np.column_stack([half_width - shift, half_width + shift]).clip(0)

    @cached_property
    def _part_of(self) -> Array:
        return np.repeat(np.arange(len(self.parts)), [part.size for part in self.parts])

    def _has(self, name: str) -> bool:
        return any(getattr(part, name) is not None for part in self.parts)

    @cached_property
    def _squares(self) -> sparse.csr_array:
        squares = self.mix.power(2)
        squares.data = np.nan_to_num(squares.data, nan=1) + 1e-100  # a df may outlive its error
        return squares
