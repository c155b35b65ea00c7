"""Which effects the penalised model has, on which functions of the response, under which priors.

A *part* is one effect by one set of functions, such as the curve of age by the location. Its
coefficients share one variance. A `Layout` lays its parts out as the `Terms` of a table.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from ...blocks import Array
from ..table.penalty import FIXED, Prior
from ..table.terms import Columns, Term, Terms
from .covariates import Effect, Factor, columns_of

VAGUE = 1e-8  # the precision that keeps free parameters finite under separation


@dataclass(frozen=True, eq=False)
class Part:
    """With `functions` as levels x width, a factor's levels are blocks and not columns."""

    effect: Effect
    name: str  # "location", "spread", "shape", "tilt" or "ties"
    functions: Array
    typical: float  # its variance in real data; infinite if it is free
    floor: float = 0.0

    @property
    def is_block(self) -> bool:
        return self.functions.ndim == 2

    @property
    def shared_size(self) -> int:
        return 0 if self.is_block else self.effect.width * len(self.functions)


def _function_key(part: Part) -> list[int]:
    return part.functions.tolist()


@dataclass(frozen=True, eq=False)
class Layout:
    parts: tuple[Part, ...]  # whose blocks all belong to one factor

    @cached_property
    def _dense(self) -> list[Part]:
        """Those with the same functions are together, and make one term."""
        return sorted((part for part in self.parts if not part.is_block), key=_function_key)

    @cached_property
    def _blocks(self) -> list[Part]:
        return [part for part in self.parts if part.is_block]

    @property
    def block_factor(self) -> Factor | None:
        effect = self._blocks[0].effect if self._blocks else None
        return effect if isinstance(effect, Factor) else None

    @cached_property
    def _columns_of(self) -> dict[Effect, Array]:
        """The positions of each effect among the dense columns."""
        effects = list(dict.fromkeys(part.effect for part in self._dense))
        ends = np.cumsum([0] + [effect.width for effect in effects])
        return dict(zip(effects, map(np.arange, ends[:-1], ends[1:], strict=True), strict=True))

    def code(self, rows: Array) -> Columns:
        """From rows of the standardised design."""
        dense = np.empty((sum(effect.width for effect in self._columns_of), len(rows)))
        each = columns_of(self._columns_of, rows)
        for positions, columns in zip(self._columns_of.values(), each, strict=True):
            dense[positions] = columns
        factor = self.block_factor
        return Columns.of(dense) if factor is None else Columns(dense, *factor.levels(rows))

    def terms(self, functions: Array) -> Terms:
        """Without a baseline. `functions` is functions x nodes."""
        shared = []
        for key, parts in groupby(self._dense, _function_key):
            columns = np.concatenate([self._columns_of[part.effect] for part in parts])
            shared.append(Term(columns, np.array(key)))
        own = [part.functions for part in self._blocks] or [np.zeros((0, 0), int)]
        return Terms(functions, shared, 0, np.hstack(own))

    @cached_property
    def positions(self) -> dict[Part, Array]:
        """Of each part's coefficients among those after the baseline: columns x functions."""
        positions = {}
        start = 0
        for part in self._dense:
            positions[part] = start + np.arange(part.shared_size).reshape(part.effect.width, -1)
            start += part.shared_size
        widths = [part.functions.shape[1] for part in self._blocks]
        for part, first in zip(self._blocks, np.cumsum([0, *widths]), strict=False):
            level, function = np.indices(part.functions.shape)
            positions[part] = start + level * sum(widths) + first + function
        return positions

    @property
    def size(self) -> int:
        of_blocks = sum(part.functions.size for part in self._blocks)
        return of_blocks + sum(part.shared_size for part in self._dense)

    @property
    def learnt(self) -> list[Part]:
        """The parts that have a variance, in the order of the prior's groups."""
        return [part for part in self.parts if np.isfinite(part.typical)]

    def prior(self, baseline: int, inflation: float) -> Prior:
        group = np.full(baseline + self.size, FIXED)
        for number, part in enumerate(self.learnt):
            group[baseline + self.positions[part]] = number
        typical = np.array([part.typical for part in self.learnt])
        floor = np.array([part.floor for part in self.learnt])
        return Prior(group, typical, VAGUE, floor, inflation)
