import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj.tilts import Weight
from tests.helpers import fit

MODELS = {
    "one way": ("y ~ C(group)", "normal"),
    "covariate": ("y ~ C(group) + x", "linear"),
    "weight": ("y ~ C(group)", Weight(lambda y, t: 1 + np.exp(t[0] * (y - 5)), [0.1])),
    "multipliers": (
        "y ~ C(group)",
        Weight(lambda y, t: np.exp(t[0] * (y - 5) - t[0] ** 2 / 2), [0.5], normalize=False),
    ),
}


def estimates(res, l):
    return [
        res.cdf(l, 5.5),
        res.mean(l) / res.expect(l, np.sqrt),
        res.ratio(l, 6.0),
        res.delta_method(lambda b: b.iloc[0] ** 2),
    ]


@pytest.mark.parametrize(("formula", "tilt"), MODELS.values(), ids=MODELS)
def test_influence_is_the_effect_of_nudging_one_case_weight(data, formula, tilt):
    l, step = ("b", 0.3) if "x" in formula else "b", 1e-3
    fitted = estimates(fit(data, formula, tilt=tilt), l)
    rows = fitted[0]._influence.fit.rows
    for row in (3, 70, 140):
        nudged = [
            estimates(fit(data, formula, tilt=tilt, weights=1 + s * (data.index == row)), l) for s in (step, -step)
        ]
        numeric = [(up.value - down.value) / (2 * step) for up, down in zip(*nudged, strict=True)]
        exact = [each._influence.at_rows(rows.sample[[row]], rows.atom[[row]]).item() for each in fitted]
        assert_allclose(exact, numeric, rtol=2e-3, atol=1e-7)


def test_sandwiches_of_a_mean_are_the_textbook_ones(data):
    """The fitted mean of a term of the tilt is the sample's own mean."""
    own = data[data.group == "b"]
    deviations = (own.y - own.y.mean()) / 50
    assert_allclose(fit(data, cov_type="HC0").mean("b").se, np.linalg.norm(deviations))
    clusters = own.school.nunique()
    clustered = fit(data, cov_type="cluster", cov_kwds={"groups": "school"})
    assert_allclose(
        clustered.mean("b").se,
        np.linalg.norm(deviations.groupby(own.school).sum()) * np.sqrt(clusters / (clusters - 1)),
    )
    assert_allclose(fit(data).mean("b").se, np.linalg.norm(deviations))


def test_copies_within_a_cluster_add_no_information(data):
    once, thrice = (
        fit(data.loc[data.index.repeat(k)], cov_type="cluster", cov_kwds={"groups": "school"}) for k in (1, 3)
    )
    assert_allclose(thrice.bse, once.bse, rtol=1e-6)
    assert_allclose(thrice.llr_pvalue, once.llr_pvalue, rtol=1e-6)
    assert_allclose(thrice.mise("b", "cosine", 8).table, once.mise("b", "cosine", 8).table, rtol=1e-5, atol=1e-12)
