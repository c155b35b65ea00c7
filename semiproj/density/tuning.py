"""The constants of the automatic estimates. `tests/benchmarks/accuracy.py --sweep` shows what each is worth."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Tuning:
    penalty: float = 2.6  # on each coefficient's variance; 2 would be unbiased
    temperature: float = 3.0  # of the exponential weights, in units of a typical coefficient's variance
    padding: float = 0.5  # beyond the data at a soft end, in standard deviations
    edge_height: float = 0.3  # the density at an end, relative to its typical height, that suggests a jump
    edge_cost: float = 2.0  # for placing a jump, in coefficients
    asinh_unit: float = 1.5
    roughness_order: float = 4.0  # the log-series penalty is sum j ** order * c_j ** 2
    stiff_prior: float = 1.0  # log-odds in favour of the parametric start alone
    jump_prior: float = 2.0  # log-odds against each jump
    evidence_power: float = 1.0
    pooling_margin: float = 1.5
    pooling_power: float = 2.0
    smallest_own: int = 8  # a sample smaller than this cannot contradict the model


TUNING = Tuning()
