import copy
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semiproj
from semiproj import InputError
from semiproj.tilts import Weight
from tests.helpers import fit

MODELS = {
    "plain": {},
    "formula tilt": {"tilt": "bs(y, df=3) + np.log(y)", "freq_weights": "count"},
    "covariate": {"formula": "y ~ C(group) + center(x)", "weights": "w"},
    "clusters": {"tilt": np.sqrt, "cov_type": "cluster", "cov_kwds": {"groups": "school"}},
    "known weight": {"tilt": Weight(np.sqrt)},
    "firth": {"penalty": "firth"},
    "censored": {"formula": "Surv(y, (y < 7) & (z < 1)) ~ C(group)"},
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_round_trip(data, model, tmp_path):
    res = fit(data.set_index(["sex", "z"], drop=False).astype({"group": "category"}), **model)
    res.save(tmp_path / "res.pkl")
    l = {"group": "b", "x": 0.5}
    for twin in (
        semiproj.load(tmp_path / "res.pkl"),
        pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(res)))),
        copy.deepcopy(res),
    ):
        assert str(twin.summary()) == str(res.summary())
        pd.testing.assert_frame_equal(twin.masses, res.masses)
        assert_allclose(
            [twin.density(l)(5.0), twin.ratio(l, 5.0).se],
            [res.density(l)(5.0), res.ratio(l, 5.0).se],
        )


def test_models_and_estimates_pickle(data):
    res = fit(data, tilt="y + np.log(y)")
    assert_allclose(pickle.loads(pickle.dumps(res.model)).fit().params, res.params)
    densities = [
        res.density("a", method=method) for method in ("projection", "log-series", "kernel")
    ]
    for each in [
        *densities,
        res.mise("a"),
        res.roc("c", "a"),
        res.quantile(None, 0.5) / res.mean("a"),
    ]:
        assert repr(pickle.loads(pickle.dumps(each))) == repr(each)


DAYS = pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"])
LABELS = {
    "text": list("abc"),
    "dates": DAYS,
    "zoned dates": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("M"),
    "durations": DAYS - DAYS[0],
    "intervals": pd.interval_range(0, 3),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_file_names_nothing_but_restore_and_numpy(data, labels):
    data["group"] = pd.Index(labels)[pd.factorize(data.group)[0]]
    res = fit(data.set_index("group", drop=False))
    content = pickle.dumps(res)
    texts = [arg for _, arg, _ in pickletools.genops(content) if isinstance(arg, str)]
    packages = ("semiproj", "patsy", "statsmodels", "pandas", "scipy")
    assert [text for text in texts if text.startswith(packages)] == ["semiproj.storage"]
    twin = pickle.loads(content)
    assert twin.samples == res.samples and twin.masses.index.equals(res.masses.index)
    assert_allclose(twin.predict(data), res.predict(data))


def test_saves_after_importing_from_patsy(data):
    from patsy import bs as spline  # noqa: F401

    res = fit(data, tilt="spline(y, df=4)")
    assert pickle.loads(pickle.dumps(res)).ratio("b", 5.0).value == res.ratio("b", 5.0).value


def test_remove_data(res, data):
    light, other = copy.deepcopy(res), res.model.fit()
    light.remove_data()
    assert (
        str(light.summary()) == str(res.summary())
        and light.wald_test_terms().statistic == res.wald_test_terms().statistic
    )
    assert (
        data.y.to_numpy()[:2].tobytes() not in pickle.dumps(light)
        and other.mean("a").value == res.mean("a").value
    )
    with pytest.raises(InputError, match="remove_data"):
        light.density("a")


def test_lambda_is_refused_and_the_old_file_survives(data, tmp_path):
    res, path = fit(data, tilt=lambda y: y), tmp_path / "res.pkl"
    path.write_text("old")
    with pytest.raises(InputError, match="lambda"):
        res.save(path)
    assert path.read_text() == "old" and copy.deepcopy(res).llr == res.llr
    res.save(path, remove_data=True)
    assert semiproj.load(path).llr == res.llr


def test_users_function_is_not_needed_in_a_new_process(tmp_path):
    saving = (
        "import semiproj\ndef root(v): return v ** 0.5\n"
        "data = semiproj.datasets.load_penguins()\n"
        "formula = 'root(body_mass_g) ~ C(sex)'\n"
        "res = semiproj.DensityRatio.from_formula(formula, data, tilt='root(y)').fit()\n"
        "res.save('res.pkl')\n"
    )
    report = "print(res.summary(), res.density('male')(65.0), res.quantile('male', 0.5))"
    scripts = saving, "import semiproj\nres = semiproj.load('res.pkl')\n"
    first, second = (
        subprocess.check_output([sys.executable, "-c", s + report], cwd=tmp_path) for s in scripts
    )
    assert first == second
    with pytest.raises(InputError, match="'root'"):
        semiproj.load(tmp_path / "res.pkl").ratio("male", 65.0)


SAVED = Path(__file__).parent / "reference" / "saved"


def test_format_1_still_loads():
    res = semiproj.load(SAVED / "format_1.pkl")
    fresh = fit(
        semiproj.datasets.load_penguins(),
        "body_mass_g ~ C(sex) + C(island)",
        tilt="y + np.log(y)",
        cov_type="nonrobust",
    )
    assert_allclose([res.params, res.bse], [fresh.params, fresh.bse], rtol=1e-6)
    assert_allclose(res.masses, fresh.masses, rtol=1e-6)
    ratios = (each.ratio({"sex": "male", "island": "Dream"}, 4000).value for each in (res, fresh))
    assert_allclose(*ratios, rtol=1e-6)
    assert_allclose(res.effects("sex"), fresh.effects("sex"), rtol=1e-5)
    assert str(res.summary()) == str(fresh.summary())


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_each_kind_of_saved_result_opens_with_the_figures_it_was_saved_with(version):
    for name, case in pickle.loads((SAVED / f"kinds_{version}.pkl").read_bytes()).items():
        for res in (case["results"], pickle.loads(pickle.dumps(case["results"]))):
            assert "Homogeneity" in str(res.summary())
            assert_allclose(res.params, case["params"], err_msg=name)
            assert_allclose(res.bse, case["bse"], err_msg=name)
            assert_allclose(res.theta, case["theta"], err_msg=name)
            if "cdf" in case:
                cdf = res.cdf(case["l"], case["y"], pooling="full").value
                assert_allclose(cdf, case["cdf"], rtol=1e-6, err_msg=name)
            if "se" in case:
                se = res.cdf(case["l"], case["y"], pooling="full").se
                assert_allclose(se, case["se"], rtol=1e-6, err_msg=name)
            # Sites have no log-likelihood, and an empty tail has no coefficient.
            if "cdf" in case and "sites" not in name and name != "delayed entry":
                assert_allclose(res.model.loglike(res.params), res.llf, rtol=1e-8, err_msg=name)
