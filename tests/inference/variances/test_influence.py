import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj.tilts import Weight
from tests.helpers import fit

SHIFT = Weight(lambda y, t: np.exp(t[0] * (y - 5) - t[0] ** 2 / 2), [0.5], normalize=False)
MODELS = {
    "one way": ("y ~ C(group)", "normal", "b"),
    "covariate": ("y ~ C(group) + x", "linear", ("b", 0.3)),
    "averaged over a covariate": ("y ~ C(group) + x", "linear", {"group": "b"}),
    "averaged over a factor": ("y ~ C(group) + C(sex)", "linear", {"group": "b"}),
    "weight": ("y ~ C(group)", Weight(lambda y, t: 1 + np.exp(t[0] * (y - 5)), [0.1]), "b"),
    "multipliers": ("y ~ C(group)", SHIFT, "b"),
    "censored": ("Surv(y, seen) ~ C(group)", "linear", "b"),
}


def estimates(res, l):
    """Each with the factor by which small samples scale its influence."""
    full = {"pooling": "full"}
    found = [
        (res.cdf(l, 5.5, **full), True),
        (res.mean(l, **full) / res.expect(l, np.sqrt, **full), True),
        (res.gini(l, **full), True),
        (res.std(l, **full), True),
        (res.delta_method(lambda b: b.iloc[0] ** 2), False),
    ]
    if not isinstance(l, dict):
        found.append((res.ratio(l, 6.0, **full), False))
    factor = found[0][0]._influence.parts[0].correction().factor
    return [(estimate, np.sqrt(factor) if scaled else 1) for estimate, scaled in found]


@pytest.mark.parametrize(("formula", "tilt", "l"), MODELS.values(), ids=MODELS)
def test_influence_is_the_effect_of_nudging_one_case_weight(data, formula, tilt, l):
    step = 1e-3
    data["seen"] = (data.index % 4 > 0) | (data.y == data.y.max())
    res = fit(data, formula, tilt=tilt)
    for row in (3, 72, 141):
        nudged = [
            fit(data, formula, tilt=tilt, weights=1 + s * (data.index == row))
            for s in (step, -step)
        ]
        pairs = zip(*(estimates(each, l) for each in nudged), strict=True)
        numeric = [(up.value - down.value) / (2 * step) for (up, _), (down, _) in pairs]
        one = np.array([row])
        exact = [
            each._influence.at_observations(one).item() / scale for each, scale in estimates(res, l)
        ]
        assert_allclose(exact, numeric, rtol=2e-3, atol=1e-7)


def test_sandwiches_of_a_mean_are_the_textbook_ones(data):
    """The fitted mean of a term of the tilt is the sample's own mean."""
    data["ward"] = data.index // 5
    own = data[data.group == "b"]
    for how in ({}, {"cov_type": "HC0"}):
        assert_allclose(fit(data, **how).mean("b").se, own.y.sem(), rtol=1e-6)
    clustered = fit(data, cov_type="cluster", cov_kwds={"groups": "ward"}).mean("b")
    assert_allclose(
        [clustered.se, clustered.df], [own.groupby("ward").y.mean().sem(), 9], rtol=1e-6
    )


def test_copies_within_a_cluster_add_no_information(data):
    once, thrice = (
        fit(data.loc[data.index.repeat(k)], cov_type="cluster", cov_kwds={"groups": "school"})
        for k in (1, 3)
    )
    assert_allclose(thrice.bse, once.bse, rtol=1e-6)
    assert_allclose(thrice.llr_pvalue, once.llr_pvalue, rtol=1e-6)
    variances = (res.mise("b", "cosine", 8).table.variance for res in (thrice, once))
    assert_allclose(*variances, rtol=1e-5, atol=1e-12)
    assert_allclose(thrice.cdf("b", 5).se, once.cdf("b", 5).se, rtol=0.03)


def test_kept_scores_give_the_errors_of_fresh_ones(data, monkeypatch):
    def errors():
        res = fit(data, "y ~ C(group) + x", weights="w")
        return res.quantile({"group": "b"}, [0.3, 0.6]).se

    kept = errors()
    monkeypatch.setattr("semiproj.likelihood.table.table.MAX_KEPT_SCORES", 0)
    assert_allclose(kept, errors())
