"""The constants of the automatic estimates. `tests/benchmarks/accuracy.py --sweep` shows what each is worth."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Tuning:
    # One series
    penalty: float = 2.6  # on each coefficient's variance; 2 would be unbiased

    # The average of series. Costs are added to the unbiased risk, in units of a typical coefficient's variance.
    temperature: float = 4.0
    term_cost: float = 0.4  # times k
    length_cost: float = 2.5  # times log k
    placing_cost: float = 0.5  # for each location, scale or shift fitted to the data
    mode_cost: float = 4.0  # for each peak
    jump_cost: float = 1.0

    # The log-series
    roughness_order: float = 5.0  # the penalty is sum j ** order * c_j ** 2
    stiff_prior: float = 0.5  # log-odds in favour of a parametric start alone
    jump_prior: float = 2.5  # log-odds against each jump or shift

    # The ends and scales of both
    padding: float = 0.4  # beyond the data at a soft end, in standard deviations
    edge_height: float = 0.3  # the density at an end, relative to its typical height, that suggests a jump
    asinh_unit: float = 1.5  # in standard deviations

    # Adaptive pooling: a sample's own share is 1 - (margin * (df + 2) / chi-square) ** power
    pooling_margin: float = 1.5
    pooling_power: float = 2.0


TUNING = Tuning()
