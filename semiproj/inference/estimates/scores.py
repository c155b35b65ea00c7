"""How well the distributions of some rows foretold their responses.

The continuous ranked probability score is the integral over t of {F(t) - 1(y <= t)}^2, which is
also twice the pinball loss averaged over all levels. It is in the response's units, and is least
on average for the true distribution.
"""

import numpy as np

from ...blocks import Array, chunks
from ...exceptions import InputError
from .rows import RowTable

LEVELS = np.arange(1, 200) / 200
PINBALL_LEVELS = slice(9, None, 10)  # of those: 5%, 10%, ..., 95%
INTERVALS = {"50%": 49, "90%": 9, "95%": 4}  # the position there of each one's lower end
TIMES = 100  # at which a censored response is scored
FOLLOWED = 0.9  # the share who have left by the default horizon; later, weights would be huge
MAX_EVENTS = 2000  # that concordance compares with all other rows


class Scorer:
    """Of responses that are seen. `weights` count the rows."""

    def __init__(self, y: Array, weights: Array) -> None:
        self.y = y
        self.weights = weights

    def forecast(self, rows: RowTable) -> Array:
        """Points x rows: all that the scores need of the distributions."""
        return rows.quantile(np.broadcast_to(LEVELS[:, None], (len(LEVELS), len(rows.place))))

    def is_known(self, forecasts: list[Array]) -> Array:
        """Whether every one of the forecasts answers each row."""
        return ~np.isnan(np.vstack(forecasts)).any(0)

    def _pinball(self, forecast: Array) -> Array:
        errors = self.y - forecast
        return errors * (LEVELS[:, None] - (errors < 0))

    def crps(self, forecast: Array) -> Array:
        """Of each row, by the trapezoid rule. The loss is zero at the levels 0 and 1."""
        return 2 * self._pinball(forecast).sum(0) / (len(LEVELS) + 1)

    def _others(self, forecast: Array, shares: Array) -> dict[str, float]:
        scores = {"pinball": self._pinball(forecast)[PINBALL_LEVELS].mean(0) @ shares}
        for name, lower in INTERVALS.items():
            is_inside = (forecast[lower] <= self.y) & (self.y <= forecast[-1 - lower])
            scores[f"coverage {name}"] = is_inside @ shares
        return scores

    def scores(self, forecast: Array) -> dict[str, float]:
        """Averaged over the rows that have a forecast."""
        is_known = self.is_known([forecast])
        if not is_known.any():
            raise InputError("No new row has a prediction. They may all lie far beyond the data.")
        shares = self.weights * is_known / (self.weights @ is_known)
        forecast = np.nan_to_num(forecast)
        others = self._others(forecast, shares)
        return {"crps": self.crps(forecast) @ shares, **others, "rows": is_known.sum()}


class CensoredScorer(Scorer):
    """Of right-censored times, up to a horizon.

    A row counts at each time when it is known whether it has ended, weighted by one over the chance
    of still being followed then. That chance is Kaplan and Meier's, from these rows.
    """

    def __init__(self, y: Array, is_event: Array, weights: Array, horizon: float) -> None:
        super().__init__(y, weights)
        self.is_event = is_event
        self.horizon = horizon
        start = min(0.0, y.min())
        self._step = (horizon - start) / TIMES
        self.times = start + self._step * (np.arange(TIMES) + 0.5)

    def forecast(self, rows: RowTable) -> Array:
        return rows.cdf(np.broadcast_to(self.times[:, None], (TIMES, len(rows.place))))

    def _followed(self, times: Array) -> Array:
        """The chance of not being censored before each time. At a tie, events come first."""
        distinct, position = np.unique(self.y, return_inverse=True)
        censored = np.bincount(position, self.weights * ~self.is_event)
        later = self.weights.sum() - np.bincount(position, self.weights).cumsum()
        staying = np.maximum(later, 0) / np.maximum(later + censored, 1e-300)
        return np.append(1, staying.cumprod())[distinct.searchsorted(times)].clip(1e-12)

    def _brier(self, forecast: Array) -> Array:
        """Times x rows."""
        times = self.times[:, None]
        ended = (self.y <= times) * self.is_event / self._followed(self.y)
        going_on = (self.y > times) / self._followed(np.nextafter(times, np.inf))
        return ended * (1 - forecast) ** 2 + going_on * forecast**2

    def crps(self, forecast: Array) -> Array:
        return self._step * self._brier(forecast).sum(0)

    def _concordance(self, risk: Array, shares: Array) -> float:
        """Harrell's: of the pairs whose order is known, the share where the riskier ends first."""
        events = np.flatnonzero(self.is_event & (self.y <= self.horizon))
        events = events[self.y[events].argsort(kind="stable")][:: len(events) // MAX_EVENTS + 1]
        agreeing = total = 0.0
        for part in chunks(len(events), len(risk), least=1):
            first = events[part, None]
            outlives = (self.y > self.y[first]) | ((self.y == self.y[first]) & ~self.is_event)
            pairs = shares[first] * shares * outlives
            agreeing += (pairs * (1 + np.sign(risk[first] - risk)) / 2).sum()
            total += pairs.sum()
        return agreeing / total if total else np.nan

    def _others(self, forecast: Array, shares: Array) -> dict[str, float]:
        return {
            "brier": self._brier(forecast).mean(0) @ shares,
            "concordance": self._concordance(forecast.mean(0), shares),
            "upto": self.horizon,
        }


def scorer_of(
    bounds: Array, weights: Array, limit: float, upto: float | None, is_censored: bool
) -> Scorer:
    """`bounds` is 2 x rows: the ends of each response's interval. `limit` ends the follow-up."""
    low, high = bounds
    is_event = low == high
    if not (is_event | (np.isfinite(low) & np.isinf(high))).all():
        raise InputError("Scores are for responses that are seen or right-censored, and no others.")
    if is_event.all() and not is_censored and upto is None:
        return Scorer(low, weights)
    if upto is None:
        upto = min(float(np.quantile(low, FOLLOWED, weights=weights, method="inverted_cdf")), limit)
    if not min(0, low.min()) < upto <= min(limit, low.max()):
        raise InputError(f"upto must lie within the follow-up, to {min(limit, low.max()):.6g}.")
    return CensoredScorer(low, is_event, weights, upto)
