import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio, InputError, UnknownSampleError
from tests.helpers import fit

BLANK = pd.DataFrame({"y": [np.nan, 2.0], "group": ["b", None]})
SAME = {
    "missing, repeated index": lambda d: pd.concat([BLANK, d]),
    "nullable": lambda d: pd.concat([BLANK, d]).convert_dtypes(),
    "arrow": lambda d: pd.concat([BLANK, d]).convert_dtypes(dtype_backend="pyarrow"),
    "object response": lambda d: d.astype({"y": object}),
    "numbers as text": lambda d: d.assign(y=d.y.map(repr)),
    "unused level": lambda d: d.assign(group=pd.Categorical(d.group, ["none", "a", "b", "c"])),
    "integer groups": lambda d: d.assign(
        group=d.group.map({"a": -1, "b": 7, "c": 10**12}).astype("Int64")
    ),
    "dates": lambda d: d.assign(
        group=pd.to_datetime(d.group.map({"a": 0, "b": 1, "c": 2}), unit="D")
    ),
    "intervals": lambda d: d.assign(group=pd.cut(d.group.map({"a": 0, "b": 1, "c": 2}), 3)),
    "columns named C and I": lambda d: d.assign(C=1, I=2),
    "dict": lambda d: d.to_dict("list"),
    "polars": lambda d: pl.from_pandas(pd.concat([BLANK, d[["y", "group"]]])),
}


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_frames_as_people_have_them(res, data, change):
    other = fit(change(data))
    assert_allclose(other.params, res.params, rtol=1e-8)
    assert other.density(other.samples[1])(5.0) == pytest.approx(res.density("b")(5.0))


def test_data_are_untouched_and_later_edits_do_not_reach_the_fit(data):
    before, res = data.copy(), fit(data, "y ~ C(group) + x", weights="w")
    mean = res.mean({"group": "a", "x": 0}).value
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, ["y", "x", "w"]] = 1.0
    assert res.mean({"group": "a", "x": 0}).value == mean


def test_clusters_are_those_of_the_frame_as_it_was(data):
    model, how = (
        DensityRatio.from_formula("y ~ C(group)", data),
        {"cov_type": "cluster", "cov_kwds": {"groups": "school"}},
    )
    before = model.fit(**how).bse
    data["school"] = data.school.to_numpy()[::-1]
    assert_allclose(model.fit(**how).bse, before)


def test_one_mask_serves_weights_clusters_and_masses(data):
    data.index = data.index[::-1]
    data.loc[[3, 70], "y"] = np.nan
    keep = (data.sex == "f") & data.y.notna()
    clean = fit(data[keep], weights="w", cov_type="cluster", cov_kwds={"groups": "school"})
    for subset in (data.sex == "f", data.index[data.sex == "f"]):
        res = fit(
            data,
            subset=subset,
            weights=data.w.sort_index(),
            cov_type="cluster",
            cov_kwds={"groups": data.school.to_numpy()},
        )
        assert_allclose(res.bse, clean.bse)
        assert res.masses.index.equals(data.index[keep])


def test_dropped_rows_are_counted_or_refused(data):
    gappy = pd.concat([BLANK, data])
    assert "Rows dropped (missing):,2" in fit(gappy).summary().as_csv()
    with pytest.raises(InputError, match="'y' is missing in 1 row"):
        fit(gappy, missing="raise")


def test_callers_names_and_odd_columns(res, data):
    def halve(v):
        return v / 2

    labels = data.group.to_numpy()
    assert_allclose(DensityRatio.from_formula("halve(y) ~ C(labels)", data).fit().llr, res.llr)
    assert_allclose(
        fit(data.rename(columns={"y": "pain score", "group": "C"}), "Q('pain score') ~ C(C)").llr,
        res.llr,
    )
    assert fit(data.assign(group=labels == "a")).samples == [False, True]


WRONG = {
    "one sample": (lambda d: fit(d.assign(group="a")), "one sample, 'a'"),
    "no rows": (lambda d: fit(d, subset=d.y > 99), "No rows"),
    "constant": (lambda d: fit(d.assign(y=3)), "'y' is constant"),
    "text": (lambda d: fit(d.assign(y="1,5")), "150 rows, such as '1,5'"),
    "dates": (lambda d: fit(d.assign(y=pd.Timestamp(0))), "total_seconds"),
    "infinite": (lambda d: fit(d.assign(y=d.y.where(d.index > 1, np.inf))), "2 rows, such as inf"),
    "log of zero": (
        lambda d: fit(d.assign(y=d.y.where(d.index > 0, 0)), tilt="gamma"),
        "log.*1 row, such as 0.0",
    ),
    "missing code": (
        lambda d: fit(d.assign(y=d.y.where(d.index > 0, 9.9e36))),
        "code for a missing",
    ),
    "collinear tilt": (lambda d: fit(d, tilt="y + I(2 * y + 1)"), r"I\(2 \* y \+ 1\)"),
    "lost digits": (lambda d: fit(d.assign(y=d.y + 1e9), tilt="y + I(y**2)"), "lost its digits"),
    "bare power": (lambda d: fit(d, tilt="y + y**2"), r"I\(y\*\*2\)"),
    "misspelt tilt": (lambda d: fit(d, tilt="normall"), "'normal'"),
    "covariate in tilt": (lambda d: fit(d, tilt="y + x"), "no function of the response"),
    "collinear design": (
        lambda d: fit(d.assign(v=2 * d.x), "y ~ x + v"),
        "'v' is constant or collinear",
    ),
    "no such column": (lambda d: fit(d, "y ~ C(grp)"), "grp.*'group'"),
    "no such reference": (lambda d: fit(d, "y ~ C(group, Treatment('q'))"), "'q'"),
    "no response": (lambda d: fit(d, "C(group)"), "response on its left"),
    "ID as group": (lambda d: fit(d.assign(group=d.index)), "ID column"),
    "many IDs": (
        lambda d: fit({"y": np.arange(1e5), "group": np.arange(10**5) // 2}),
        "limit is 2,000",
    ),
    "fractional counts": (lambda d: fit(d, freq_weights="w"), "sampling weights go in"),
    "negative weights": (lambda d: fit(d, weights="x"), "zero or more"),
    "difference of responses": (lambda d: fit(d, "y - z ~ C(group)"), r"I\(post - pre\)"),
    "unfrozen design": (
        lambda d: fit(d, "y ~ I(x - x.mean())").predict(d[:2]),
        "all the rows at once",
    ),
    "unfrozen tilt": (
        lambda d: fit(d, tilt=lambda y: y / y.std()).ratio("b", [4, 5]),
        "all the rows at once",
    ),
    "sample in one cluster": (
        lambda d: fit(d, cov_type="cluster", cov_kwds={"groups": "group"}),
        "single cluster",
    ),
    "zeros and ones as subset": (lambda d: fit(d, subset=(d.x > 0) * 1), "boolean mask"),
    "unequal lengths": (lambda d: DensityRatio([1, 2, 3], [0, 1]), "equally long"),
}


@pytest.mark.parametrize(("call", "message"), WRONG.values(), ids=WRONG)
def test_impossible_models_name_the_cause(data, call, message):
    with pytest.raises(InputError, match=message):
        call(data)


@pytest.mark.parametrize("label", ["d", 0, ("a", "b"), None, ["a"]])
def test_unknown_label_lists_the_labels(res, label):
    with pytest.raises(UnknownSampleError, match="'a', 'b', 'c'"):
        res.density(label)


def test_ordered_numbers_keep_their_declared_order(data):
    codes = (data.y - 3).astype(int).clip(0, 3)
    fits = (
        fit(data.assign(y=pd.Categorical.from_codes(codes, labels, ordered=True)))
        for labels in ([4, 3, 2, 99], list("dcbz"))
    )
    assert_allclose(*(res.params for res in fits))


def test_a_polars_enum_keeps_its_order(data):
    import polars as pl

    frame = pl.DataFrame({"y": data.y.to_numpy(), "group": data.group.tolist()})
    res = fit(frame.with_columns(pl.col("group").cast(pl.Enum(["c", "a", "b"]))))
    assert res.samples == ["c", "a", "b"]


def test_decimals_and_single_precision_are_the_numbers_typed(data):
    from decimal import Decimal

    data = data.round({"y": 1, "x": 2})
    typed = data.assign(y=data.y.astype("float32"), x=[Decimal(str(each)) for each in data.x])
    clean, res = (fit(each, "y ~ x") for each in (data, typed))
    assert_allclose(res.params, clean.params, rtol=1e-10)
    assert res.cdf(0.0, 5.3).value == pytest.approx(clean.cdf(0.0, 5.3).value)


def test_a_natural_spline_needs_no_constraint(data):
    typed, centred = (
        fit(data, f"y ~ cr(x, {args})") for args in ("df=4", "df=3, constraints='center'")
    )
    assert typed.df_model == 6 and typed.llr == pytest.approx(centred.llr)
    assert typed.predict({"x": [0.1]}).notna().all()
