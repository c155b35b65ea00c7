"""Several tilts or formulas on the same data, side by side."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from .blocks import Array, progress
from .data import reading
from .data.coder import FormulaCoder
from .data.formula import parse_model
from .data.frame import Frame
from .data.model_data import ModelData
from .data.namespace import Namespace, capture
from .data.survey import read_sampling
from .exceptions import ExtrapolationWarning, InputError, SeparationWarning, check_count, listing
from .inference.estimates.scores import FOLLOWED, Scorer, scorer_of
from .inference.parameters.resampling import Seed
from .likelihood.problem.known import shortest
from .model import DensityRatio
from .results import DensityRatioResults
from .tilts import TiltLike, bind
from .tilts.base import function_name
from .tilts.ends import FollowUp

DEFAULT_TILTS = ("linear", "normal", "gamma", "lognormal")
COLUMNS = ["tilt", "df_model", "llf", "aic", "bic", "fit_statistic", "fit_pvalue", "note"]


@dataclass(frozen=True)
class _Candidate:
    """A model yet to be fitted, with the caller's names. The fields are `from_formula`'s."""

    formula: str
    data: Any
    namespace: Namespace
    cov_type: str | None
    cov_kwds: Mapping[str, Any] | None
    tilt: TiltLike = "normal"
    subset: Any = None
    missing: str = "drop"
    freq_weights: Any = None
    weights: Any = None

    def rows(self) -> ModelData:
        frame = Frame(self.data, subset=self.subset)
        options = self.missing, self.freq_weights, self.weights
        return reading.from_formula(self.formula, frame, self.namespace, *options)

    def model(self) -> DensityRatio:
        rows = self.rows()
        return DensityRatio(rows.y.T, rows.sample, tilt=bind(self.tilt, rows, self.namespace))

    def fit(self, model: DensityRatio) -> DensityRatioResults:
        with warnings.catch_warnings(action="ignore", category=SeparationWarning):
            return model.fit(cov_type=self.cov_type, cov_kwds=self.cov_kwds)


def compare_tilts(
    formula: str,
    data: Any,
    tilts: Sequence[TiltLike] | Mapping[str, TiltLike] | None = None,
    *,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each tilt, and tabulate AIC, BIC and the score test of fit.

    Parameters
    ----------
    formula, data
        As in `DensityRatio.from_formula`.
    tilts : sequence or dict, optional
        The keys of a dict name the rows. By default "linear", "normal", "gamma" and "lognormal",
        and "two-part" if the response has zeros and no negative values.
    cov_type, cov_kwds
        As in `DensityRatio.fit`.
    **options
        For `DensityRatio.from_formula`.

    Returns
    -------
    DataFrame
        Lowest AIC first. A tilt that the data rule out, such as a log of zero, has its error in
        ``note``.

    Examples
    --------
    >>> from semiproj import compare_tilts, datasets
    >>> penguins = datasets.load_penguins()
    >>> compare_tilts("body_mass_g ~ C(sex)", penguins, ["linear", "bs(y, df=5)"]).index.tolist()
    ['bs(y, df=5)', 'linear']
    """
    base = _Candidate(formula, data, capture(formula, 1), cov_type, cov_kwds, **options)
    if tilts is None:
        y = replace(base, tilt="linear").model().endog
        tilts = [*DEFAULT_TILTS, "two-part"] if y.min() == 0 and y.ndim == 1 else DEFAULT_TILTS
    if isinstance(tilts, str) or not tilts:
        raise InputError("tilts must be a list of tilts, such as ['linear', 'normal'].")
    if isinstance(tilts, Mapping):
        named = list(tilts.items())
    else:
        named = [(tilt if isinstance(tilt, str) else function_name(tilt), tilt) for tilt in tilts]
    rows = []
    errors = []
    for name, tilt in named:
        candidate = replace(base, tilt=tilt, namespace=base.namespace | capture(tilt, 1))
        try:
            model = candidate.model()
        except InputError as error:
            errors.append(error)
            rows.append({"tilt": name, "note": str(error)})
            continue
        rows.append({"tilt": name} | _figures(candidate.fit(model)))
    if len(errors) == len(rows):
        raise errors[0]
    table = pd.DataFrame(rows, columns=COLUMNS).set_index("tilt").sort_values("aic", kind="stable")
    return table if table.note.any() else table.drop(columns="note")


def _figures(res: DensityRatioResults) -> dict[str, Any]:
    test = res.test_fit()
    note = "" if res.converged else "not converged"
    figures = res.df_model, res.llf, res.aic, res.bic, test.statistic, test.pvalue
    return dict(zip(COLUMNS[1:], [*figures, "separated" if res.separated else note], strict=True))


def _whole_units(
    datas: list[ModelData], common: Array, cov_type: str | None, cov_kwds: Any
) -> Array:
    """For each of the `common` rows, the unit that must stay whole: its cluster, site or itself.

    Of each formula's random terms the first counts, since crossed ones would link every row.
    """
    labellings = []
    for data in datas:
        assert data.frame is not None
        in_use = common[data.frame.kept]
        if (cluster := read_sampling(data, cov_type, cov_kwds).cluster) is not None:
            labellings.append(cluster[in_use])
        if data.design.site_codes is not None:
            labellings.append(data.design.site_codes[data.sample[in_use], 0])
    if not labellings:
        return np.arange(common.sum())
    links = sparse.hstack(
        [sparse.eye_array(each.max() + 1, format="csr")[each] for each in labellings]
    )
    graph = sparse.block_array([[None, links], [links.T, None]])
    return sparse.csgraph.connected_components(graph)[1][: common.sum()]


def _left_out(
    candidate: _Candidate, new: dict[Any, pd.Series], scorer: Scorer, pooling: str
) -> Array:
    """The forecasts for the `new` rows. One with a level that the fit never saw gets none."""
    res = candidate.fit(candidate.model())
    if not res.converged:
        raise InputError(f"{candidate.formula!r} did not converge in one fold. Simplify it.")
    for name, levels in res._data.design.levels.items():
        new[name] = new[name].where(new[name].isin(levels))
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        return scorer.forecast(res.get_distribution(new, pooling=pooling)._table)


def _shortest_follow_up(data: ModelData) -> float:
    if data.bounds is None:
        return np.inf
    return shortest(FollowUp(data, data.bounds).at(data.design.matrix), data.sizes)[1]


def _scorer(data: ModelData, in_use: Array, upto: float | None, limit: float) -> Scorer:
    """For the responses and weights of some of the data's rows."""
    if len(data.responses) > 1 or data.entry is not None:
        raise InputError("compare_models takes one response, without delayed entry.")
    bounds = data.y[[0, 0]] if data.bounds is None else data.bounds
    # A fold may lose a level's last rows, so the horizon stays short of the shortest follow-up.
    limit = FOLLOWED * limit if upto is None else limit
    weights = np.prod([each for each in (data.freq, data.weight) if each is not None], axis=0)
    weights = np.broadcast_to(weights, len(in_use))
    return scorer_of(bounds[:, in_use], weights[in_use], limit, upto, bool(data.censored))


def _paired_table(crps: Array, weights: Array, unit: Array, names: list[str]) -> pd.DataFrame:
    """From formulas x rows. The error of each excess is that of a mean over independent units."""
    shares = weights / weights.sum()
    means = crps @ shares
    gaps = crps - crps[means.argmin()]
    excess = gaps @ shares
    sums = np.array([np.bincount(unit, each) for each in (gaps - excess[:, None]) * shares])
    count = len(np.unique(unit))
    errors = np.sqrt((sums**2).sum(1) * count / (count - 1))
    table = pd.DataFrame({"crps": means, "excess": excess, "excess_se": errors}, names)
    return table.assign(rows=len(unit)).rename_axis("formula").sort_values("crps", kind="stable")


def compare_models(
    formulas: Sequence[str],
    data: Any,
    *,
    folds: int = 10,
    rng: Seed = None,
    n_jobs: int | None = None,
    upto: float | None = None,
    pooling: str = "adaptive",
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validate several formulas for one response, on the same rows and the same folds.

    Parameters
    ----------
    formulas : sequence of str
        With the same left side.
    data : DataFrame or dict
        Only the rows that are complete for every formula are used.
    folds : int
        Clusters stay whole, and so do the sites of each formula's first random term. So a formula
        with sites is judged on new ones.
    rng : int or Generator, optional
    n_jobs : int, optional
        joblib's workers, which do not affect the result.
    upto : float, optional
        Under censoring, the horizon, as in `DensityRatioResults.evaluate`.
    pooling : {"adaptive", "full", "none"}
        "full" compares the formulas as they are written, with no curves or interactions added.
    cov_type, cov_kwds
        As in `DensityRatio.fit`. They name any clusters.
    **options
        For `DensityRatio.from_formula`.

    Returns
    -------
    DataFrame
        Best first: ``crps``, its ``excess`` over the best, the paired error ``excess_se`` of that,
        and the number of ``rows`` that every formula could predict.

    Notes
    -----
    The error is that of scoring these fits on other rows. It leaves out how the fits would change.

    Examples
    --------
    >>> from semiproj import compare_models, datasets
    >>> formulas = ["body_mass_g ~ C(sex)", "body_mass_g ~ C(sex) + C(species)"]
    >>> compare_models(formulas, datasets.load_penguins(), folds=3, rng=0).index[0]
    'body_mass_g ~ C(sex) + C(species)'
    """
    names = [] if isinstance(formulas, str) else list(dict.fromkeys(formulas))
    sides = {tuple(parse_model(name)[0]) for name in names}
    if len(sides) != 1:
        raise InputError(
            "formulas must be a list of formulas with the same left side, since scores are in its "
            f"units. Their left sides are {listing(sorted(sides)) or 'missing'}."
        )
    namespace = capture(" ".join([*names, str(options.get("tilt"))]), 1)
    candidates = [
        _Candidate(name, data, namespace, cov_type, cov_kwds, **options) for name in names
    ]
    datas = [candidate.rows() for candidate in candidates]
    frames = [each.frame for each in datas if each.frame is not None]
    common = np.logical_and.reduce([frame.kept for frame in frames])
    limit = min(map(_shortest_follow_up, datas))
    scorer = _scorer(datas[0], common[frames[0].kept], upto, limit)

    unit = _whole_units(datas, common, cov_type, cov_kwds)
    if check_count("folds", folds, 10**6) < 2 or folds > unit.max() + 1:
        raise InputError(
            f"folds must be from 2 to the {unit.max() + 1:,} rows, clusters or sites that stay "
            f"whole, not {folds}."
        )
    fold = np.full(len(common), -1)
    fold[common] = (np.random.default_rng(rng).permutation(unit.max() + 1) % folds)[unit]

    jobs = []
    for candidate, rows in zip(candidates, datas, strict=True):
        assert isinstance(rows.coder, FormulaCoder)
        columns = rows.coder.columns or {"": pd.Series(common)}
        for k in range(folds):
            training = replace(candidate, subset=frames[0].mask_of(common & (fold != k)))
            new = {name: column[fold == k] for name, column in columns.items()}
            jobs.append(joblib.delayed(_left_out)(training, new, scorer, pooling))
    found = joblib.Parallel(n_jobs, return_as="generator")(jobs)
    forecasts = list(progress(found, "fit", total=len(jobs)))

    in_order = fold[common].argsort(kind="stable").argsort()
    by_formula = [
        np.hstack(forecasts[j : j + folds])[:, in_order] for j in range(0, len(jobs), folds)
    ]
    is_known = scorer.is_known(by_formula)
    if is_known.mean() < 0.5:
        raise InputError(
            "Most rows got no prediction from the other folds. If follow-up differs between "
            "levels, pass a smaller upto; if many are rare, write them as (1 | level)."
        )
    crps = np.array([scorer.crps(forecast)[is_known] for forecast in by_formula])
    return _paired_table(crps, scorer.weights[is_known], unit[is_known], names)
