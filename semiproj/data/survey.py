"""From `cov_kwds` to the `Sampling` of the rows in use.

A survey's design is read from all the rows of the user's table. Those that `subset` or a missing
value leaves out were drawn all the same, so their units count.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..exceptions import InputError, listing
from ..likelihood.problem.sampling import Replicates, Sampling, Strata
from .columns import as_floats, labels, plain
from .frame import Frame
from .model_data import ModelData

DESIGN_KEYS = {"strata", "groups", "fpc"}
REPLICATE_KEYS = {"replicates", "scale"}
SCALES = (
    "For R replicates it is (R - 1) / R for the jackknife, 1 / R for BRR, 1 / (R (1 - rho)^2) for "
    "Fay's method, 4 / R for successive differences and 1 / (R - 1) for a bootstrap."
)
CALIBRATION = 0.05  # how far reweighting each replicate may move a row's mean weight
SAME_RATE = 0.05  # sampling fractions within this share of the largest need no weights
ROUNDING = 1e-9  # a relative size that counts as zero


def read_sampling(data: ModelData, cov_type: str | None, cov_kwds: Any) -> Sampling:
    keys = set(cov_kwds) if isinstance(cov_kwds, Mapping) else set()
    if cov_type == "survey":
        return _survey(data, {key: cov_kwds[key] for key in keys if cov_kwds[key] is not None})
    groups = cov_kwds["groups"] if "groups" in keys else None
    wanted = {"groups"} if cov_type == "cluster" else set()
    if keys != wanted or not isinstance(cov_kwds, Mapping | None):
        raise InputError(
            "cov_type='cluster' and cov_kwds={'groups': column} go together, and take nothing "
            "else. For strata or replicate weights, pass cov_type='survey'."
        )
    if cov_type != "cluster":
        return Sampling()
    frame = data.table
    codes = _coded(frame, groups, "groups", frame.kept)[0]
    return Sampling(np.unique(codes[frame.kept], return_inverse=True)[1])


def _survey(data: ModelData, given: dict[str, Any]) -> Sampling:
    keys = set(given)
    if "replicates" in keys and keys <= REPLICATE_KEYS:
        return _replicated(data, given["replicates"], given.get("scale"))
    if not keys or not keys <= DESIGN_KEYS:
        raise InputError(
            "cov_type='survey' takes cov_kwds with any of 'strata', 'groups' and 'fpc'; or else "
            f"with 'replicates' and 'scale'. It got {listing(sorted(keys, key=str)) or 'none'}. "
            "The sampling weights go in from_formula(..., weights=)."
        )
    if data.freq is not None and "groups" not in keys:
        raise InputError(
            "With freq_weights a row is several units. Name the units with 'groups', or repeat the "
            "rows. Sampling weights go in weights=."
        )
    return _stratified(data, given.get("strata"), given.get("groups"), given.get("fpc"))


def _coded(frame: Frame, values: Any, key: str, in_use: Array) -> tuple[Array, list[Any]]:
    """A number for each row of the frame, or -1 where it has none; and what the numbers name."""
    column = frame.aligned(values, key)
    is_known = column.notna().to_numpy()
    if gaps := np.count_nonzero(~is_known[in_use]):
        what = "stratum" if key == "strata" else "cluster"
        raise InputError(f"The {what} is missing in {gaps:,} rows. Fill them in, or drop them.")
    codes = np.full(len(column), -1)
    name = values if isinstance(values, str) else key
    codes[is_known], names = labels(plain(column[is_known]), name)
    return codes, names


def _stratified(data: ModelData, strata: Any, groups: Any, fpc: Any) -> Sampling:
    """Count each stratum's units in the whole table, and keep the strata that have rows in use."""
    frame, in_use = data.table.whole()
    stratum, names = np.zeros(frame.length, int), ["all"]
    if strata is not None:
        stratum, names = _coded(frame, strata, "strata", in_use)
    label = np.arange(frame.length)
    if groups is not None:
        label = _coded(frame, groups, "groups", in_use)[0]
    elif len(np.unique(in_use)) < len(in_use):
        raise InputError(
            "subset repeats some rows, which a survey's design cannot. Name each once."
        )

    # A unit is a label within a stratum, so labels may repeat between strata.
    unit = stratum * (label.max() + 1) + label
    units = np.unique(unit[(stratum >= 0) & (label >= 0)])
    drawn = np.bincount(units // (label.max() + 1), minlength=len(names))
    cluster = None if groups is None else np.unique(unit[in_use], return_inverse=True)[1]

    present, stratum = np.unique(stratum[in_use], return_inverse=True)
    drawn, names = drawn[present], [names[h] for h in present]
    fraction = np.zeros(len(drawn))
    if fpc is not None:
        column = frame.aligned(np.full(frame.length, fpc) if isinstance(fpc, Real) else fpc, "fpc")
        fraction = _fractions(as_floats(column, "fpc")[in_use], stratum, drawn, names)
    if lonely := [names[h] for h in np.flatnonzero((drawn == 1) & (fraction < 1))]:
        raise InputError(
            f"The stratum {listing(lonely)} has a single unit, which shows no variance. Merge it "
            "with a similar stratum; or if the unit was taken with certainty, give it an fpc of 1. "
            "To analyse a part of a survey, pass all its rows and use subset=."
        )
    if (fraction == 1).all():
        raise InputError("This fpc says that every unit was drawn, which leaves no sampling error.")
    if data.weight is None and np.ptp(fraction) > SAME_RATE * fraction.max():
        raise InputError(
            "The strata were sampled at different rates, so the rows need sampling weights. Pass "
            "weights= to the model: each stratum's population over the units drawn from it."
        )
    return Sampling(cluster, Strata(stratum, drawn, fraction))


def _fractions(fpc: Array, stratum: Array, drawn: Array, names: list[Any]) -> Array:
    """Each stratum's sampling fraction. As in R, numbers that are all at most one are fractions."""
    if not (fpc > 0).all():
        raise InputError(
            "fpc must be positive in every row: the units in the stratum's population, or the "
            f"sampling fraction. It is not in {np.count_nonzero(~(fpc > 0)):,} rows."
        )
    own = np.empty(len(drawn))
    own[stratum] = fpc
    if (varies := ~np.isclose(own[stratum], fpc)).any():
        name = names[stratum[varies.argmax()]]
        raise InputError(f"fpc varies within the stratum {name!r}. Give each stratum one number.")
    if own.max() <= 1:
        return own
    if (is_short := own < drawn).any():
        h = is_short.argmax()
        raise InputError(
            f"In the stratum {names[h]!r}, fpc is {own[h]:g}, but {drawn[h]:,} units were drawn. "
            "Give the units in each stratum's population, or else fractions for all of them. If "
            "the units are clusters, name them with 'groups'."
        )
    return drawn / own


def _replicate_weights(frame: Frame, replicates: Any) -> Array:
    """Rows in use x replicates, from the names of columns, a frame or an array."""
    if hasattr(replicates, "columns"):
        columns = [replicates[name] for name in replicates.columns]
    elif np.ndim(replicates) == 2:
        columns = list(np.transpose(replicates))
    else:
        columns = list(replicates) if np.ndim(replicates) == 1 else []
    if len(columns) < 2:
        raise InputError(
            "replicates must be two or more columns of weights: a list of their names, a frame "
            "such as data.filter(like='repwt'), or an array with a row for each of the data's."
        )
    weights = np.empty((np.count_nonzero(frame.kept), len(columns)), order="F")
    for number, column in enumerate(columns):
        aligned = frame.aligned(column, "replicates")
        weights[:, number] = as_floats(aligned, "replicates")[frame.kept]
        if gaps := np.count_nonzero(~np.isfinite(weights[:, number])):
            raise InputError(
                f"Replicate {number + 1} has no weight in {gaps:,} rows. A row that a replicate "
                "leaves out needs the weight zero."
            )
    return weights


def _shown_units(deviations: Array) -> Array | None:
    """Rows that the same replicates leave out or weigh down are one unit. None if few are."""
    is_down = deviations < deviations.min(1, keepdims=True) / 2
    patterns = np.ascontiguousarray(np.packbits(is_down, axis=1))
    unit = np.unique(patterns.view(f"V{patterns.shape[1]}")[:, 0], return_inverse=True)[1]
    return unit if 2 * unit.max() < len(unit) else None


def _replicated(data: ModelData, replicates: Any, scale: Any) -> Sampling:
    """Influences are linear in the weights, so a replicate needs no refit and may be negative."""
    weights = _replicate_weights(data.table, replicates)
    count = weights.shape[1]
    scales = pd.to_numeric(np.ravel(scale), errors="coerce")
    if len(scales) not in (1, count) or not (np.isfinite(scales) & (scales > 0)).all():
        raise InputError(f"scale must be a positive number, or one for each replicate. {SCALES}")

    # The weights' scale does not matter, so the replicates are brought to that of the rows' own.
    own = np.ones(len(weights)) if data.weight is None else data.weight
    deviations = weights  # in place: a replicate's weight over the row's own, less one
    deviations /= (own * weights.mean() / own.mean())[:, None]
    deviations -= 1
    means = own * (1 + deviations.mean(1))
    gap = np.abs(means - own).mean()
    noise = np.mean(own * deviations.std(1)) / np.sqrt(count)  # a bootstrap's replicates are random
    are_factors = 2 * np.abs(means - 1).mean() < gap - ROUNDING
    if are_factors or not gap < 2 * noise + CALIBRATION:
        raise InputError(
            "The replicates do not average to the model's weights. Pass the full sample's weights "
            "as weights=, and give the replicates as whole weights, not as factors on those."
        )
    rank = np.linalg.matrix_rank(deviations.T @ deviations, hermitian=True, rtol=ROUNDING)
    if not rank or np.abs(deviations).max() < ROUNDING:
        raise InputError("The replicates all equal the weights, so they show no variance.")
    found = Replicates(deviations, scales * np.ones(count), int(min(rank, count - 1)))
    return Sampling(_shown_units(deviations), replicates=found)


def design_facts(sampling: Sampling) -> str:
    """What a summary says of a survey's design."""
    if sampling.replicates is not None:
        return f"{len(sampling.replicates.scale)} replicates, {sampling.df} df"
    if (strata := sampling.strata) is None:
        return ""
    facts = f"{strata.drawn.sum():,} units"
    if len(strata.drawn) > 1:
        facts = f"{len(strata.drawn):,} strata, {facts}"
    return f"{facts}, fpc" if strata.fraction.any() else facts
