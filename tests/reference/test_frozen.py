import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semiproj import InputError, SeparationWarning
from tests.helpers import fit


def cases(folder):
    path = Path(__file__).parent / folder
    listed = json.loads((path / "expected.json").read_text())
    return [
        pytest.param(case, pd.read_csv(path / f"{case['name']}.csv"), id=case["name"])
        for case in listed
    ]


@pytest.mark.parametrize(("case", "table"), cases("real"))
def test_agrees_with_drmdel(case, table):
    res, se = fit(table, tilt=case["tilt"]), np.array(case["se"])
    assert_allclose((res.theta.to_numpy().ravel() - case["theta"]) / se, 0, atol=1e-4)
    assert_allclose(np.sqrt(np.diag(res.cov_theta())), se, rtol=1e-4)
    assert_allclose(res.llr, case["llr"], atol=1e-5)
    assert_allclose(
        res.density(case["last"], "cosine", 8, support=tuple(case["support"])).coef,
        case["cosine"],
        atol=1e-5,
    )
    assert_allclose(
        res.quantile(case["last"], [0.3, 0.5, 0.9], pooling="full").value, case["quantiles"]
    )


@pytest.mark.parametrize(("case", "table"), cases("hard"))
def test_agrees_with_high_precision(case, table):
    if "error_mentions" in case:
        with pytest.raises(InputError, match=case["error_mentions"]):
            fit(table, tilt=case["tilt"])
        return
    if "separated" in case:
        with pytest.warns(SeparationWarning, match=case["separated"]) as caught:
            res = fit(table, tilt=case["tilt"])
        assert len(caught) == 1 and res.params.isna().any()
    else:
        res = fit(table, tilt=case["tilt"])
        assert (
            res.wald_test(np.eye(case["df"])).df_denom == case["df"] and np.isfinite(res.bse).all()
        )
    assert_allclose(res.llr, case["llr"], atol=1e-5)
