"""Tables as they come, and tables that could mislead a fit in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from sk_tempered import lpd_scorer
from tests.saem.nonlinear.studies import decay, decay_by_position, make, simulate

pytestmark = pytest.mark.filterwarnings("error")

X, y = simulate()
ONE_SUBJECT = X["id"] == 11
CODED = X.assign(weight=X["weight"].mask(ONE_SUBJECT, 99999))


def test_rows_without_a_response_are_not_scored():
    extra = X[::4].assign(time=np.nan, id=lambda t: t["id"] + 10)  # some ids are new
    table, values = pd.concat([extra, X]), np.r_[np.full(len(extra), np.nan), y]
    model, plain = make().fit(table, pd.array(values, "Float64")), make().fit(X, y)
    assert str(model.summary()) == str(plain.summary())
    assert lpd_scorer(model, table, values) == pytest.approx(lpd_scorer(plain, X, y))
    assert model.score(table, values) == pytest.approx(r2_score(y, plain.predict(X)))


def test_but_they_reach_a_curve_that_looks_back_at_them():
    def since_dose(X, top, rate):
        ids, time, is_dose = X.T
        given = np.zeros(20)
        given[ids[is_dose == 1].astype(int)] = time[is_dose == 1]
        return top * np.exp(-rate * (time - given[ids.astype(int)]))

    doses = np.c_[range(20), range(20), np.ones(20)]
    table = np.r_[doses, np.c_[X["id"], X["time"] + X["id"], 0 * y]]
    values = np.r_[np.full(20, np.nan), y]
    model, plain = make(since_dose, group=0).fit(table, values), make().fit(X, y)
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.05)
    assert_allclose(model.predict(table)[20:], plain.predict(X), atol=0.05)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda t: pa.Table.from_pandas(
            t.astype({"site": "category"}), preserve_index=False
        ),
    ],
)
def test_a_covariate_of_labels_has_an_effect_for_each_later_level(convert):
    table = X.assign(site=np.array(["b", "a", "c"])[X["id"] % 3])
    coded, values = pd.get_dummies(table, dtype=float), y * (1 + X["id"] % 3)
    model = make(covariates={"top": "site"}).fit(convert(table), values)
    by_hand = make(covariates={"top": ["site_b", "site_c"]}).fit(coded, values)
    assert list(model.parameters_) == ["top", "rate", "top:site[b]", "top:site[c]"]
    assert model.summary().kinds == ["intercept"] * 2 + ["effect"] * 2 + ["scale"] * 2
    assert_allclose(model.summary()["mean"], by_hand.summary()["mean"], rtol=1e-6)
    only_c = table["site"] == "c"
    assert_allclose(
        model.predict(convert(table[only_c])), by_hand.predict(coded[only_c])
    )

    # A new level, or none, stands for any of the fitted ones.
    first = table.assign(time=0.0)
    tops = model.predict_typical(convert(first))
    mean, std = model.predict(convert(first[:2].assign(site=["d", None])), True)
    assert_allclose(mean, tops.mean(), rtol=0.02)
    assert_allclose(std, np.hypot(tops.std(), model.noise_std_["constant"]), rtol=0.05)


def rise_and_fall(X, top, rate, lag=0.0):
    time = np.maximum(X["time"].to_numpy() - lag, 0)
    return top * time * np.exp(-rate * time)


@pytest.mark.parametrize("noise", ["constant", "proportional", "combined"])
def test_zeros_before_the_dose_change_nothing(noise):
    values = y * X["time"].to_numpy()
    table = pd.concat([X, X.drop_duplicates("id").assign(time=0.0)])
    padded = np.r_[values, np.zeros(20)]
    model = make(rise_and_fall, noise=noise).fit(table, padded)
    plain = make(rise_and_fall, noise=noise).fit(X, values)
    assert model.aic_ == pytest.approx(plain.aic_)
    assert "20 rows that are zero at any parameters" in str(model.summary())
    assert not model.log_predictive_density(table, padded)[len(y) :].any()


def test_a_lag_time_with_proportional_noise():
    rng, ids = np.random.default_rng(0), np.arange(16).repeat(6)
    table = pd.DataFrame({"id": ids, "time": [0.5, 0.8, 1.2, 2, 4, 7] * 16})

    def fit(lag, **settings):
        means = rise_and_fall(table, 10, 0.5, lag * rng.lognormal(0, 0.3, 16)[ids])
        start = {"top": 5, "rate": 1, "lag": 0.7}
        model = make(rise_and_fall, start, random=["lag"], positive=list(start))
        model.set_params(noise="proportional", **settings)
        return model.fit(table, rng.normal(means, 0.1 * means))

    for lag, settings in (0.2, {}), (0.5, {"censored_below": 0.2}):
        model = fit(lag, **settings)
        assert abs(model.parameters_["lag"] - lag) < 4 * model.standard_errors_["lag"]
        assert np.isfinite(model.predict_interval(table)).all()
    with pytest.raises(ValueError, match=r"exactly zero.*censored_below"):
        fit(0.5)


def test_a_new_subject_of_a_growing_curve_gets_a_mean_within_its_interval():
    def growth(X, top, rate):
        return decay(X, top, -rate)

    rng = np.random.default_rng(0)
    values = rng.normal(growth(X, 10, rng.lognormal(-2, 0.7, 20)[X["id"]]), 0.3)
    model = make(growth, {"top": 5, "rate": 0.1}).fit(X, values)
    new = X[:3].assign(id=-1, time=[2, 10, 30])
    (mean, std), (lower, upper) = (
        model.predict(new, True),
        model.predict_interval(new).T,
    )
    assert ((lower < mean) & (mean < upper) & (std < 30 * upper)).all()


def test_powers_of_a_year_fit_as_when_centred():
    def fit(year):
        table = X.assign(first=year, second=year**2, third=year**3)
        return make(covariates={"rate": ["first", "second", "third"]}).fit(table, y)

    centred = fit(X["weight"] - 70)
    with pytest.warns(UserWarning, match="rate would leave float64. Centre"):
        raw = fit(X["weight"] + 1930)
    assert raw.log_likelihood_ == pytest.approx(centred.log_likelihood_, abs=0.05)
    error = centred.standard_errors_["rate:third"]
    assert raw.standard_errors_["rate:third"] == pytest.approx(error, rel=0.05)
    gap = raw.parameters_["rate:third"] - centred.parameters_["rate:third"]
    assert abs(gap) < 0.2 * error


def test_the_rounding_noise_of_components_in_float32_is_constant():
    orthonormal = np.linalg.qr(np.random.default_rng(0).normal(size=(len(y), 3)))[0]
    components = (orthonormal * [2, 1, 1e-8]).astype(np.float32)
    table = X.assign(**dict(zip("abc", components.T, strict=True)))
    with pytest.warns(ConvergenceWarning, match="don't determine rate:c:"):
        model = make(covariates={"rate": list("abc")}).fit(table, y)
    assert model.parameters_["rate:c"] == 0


def test_far_cells_that_agree_give_the_fit_without_them():
    # At any positive slope this subject has nothing left, as its readings say.
    model = make(covariates={"rate": "weight"})
    clean = model.fit(X[~ONE_SUBJECT], y[~ONE_SUBJECT]).summary()
    # Unequal readings, of a size that leaves the noise as it is.
    reading = -model.noise_std_["constant"] * np.linspace(0.999, 1.001, len(y))
    far = model.fit(CODED, np.where(ONE_SUBJECT, reading, y)).summary()
    assert np.isfinite(model.subject_std_["rate"]).all()
    assert (abs(far["mean"] - clean["mean"]) < 0.2 * clean["std"])[:4].all()
    assert_allclose(far["std"][:4], clean["std"][:4], rtol=0.1)


def test_far_cells_that_silence_a_covariate_are_named():
    with pytest.warns(UserWarning, match="far cells fix rate:weight"):
        model = make(covariates={"rate": "weight"}).fit(CODED, y)
    assert abs(model.parameters_["rate:weight"]) < 1e-4


def test_a_far_cell_that_sends_a_prediction_to_infinity_is_refused():
    model = make(positive=["top", "rate"], covariates={"top": "weight"}).fit(X, y)
    far = X.assign(weight=1e9 * np.sign(model.parameters_["top:weight"]))
    for predict in model.predict, model.predict_typical:
        with pytest.raises(ValueError, match="infinity for subject 0, with top="):
            predict(far)


def test_the_copies_of_a_bootstrap_are_named():
    rows = np.random.default_rng(0).integers(len(y), size=len(y))
    with pytest.warns(UserWarning, match="of the 66 rows repeat.*join or a bootstrap"):
        make().fit(X.iloc[rows], y[rows])


def test_but_not_replicates_that_agree_by_rounding():
    table = X.loc[X.index.repeat(3)]
    rounded = np.random.default_rng(0).normal(decay(table, 10, 0.5), 0.4).round()
    assert table.assign(y=rounded).duplicated().mean() > 0.3
    assert make().fit(table, rounded).converged_  # and any warning is an error


def test_a_fit_through_every_row_is_not_taken_for_a_precise_one():
    table = pd.DataFrame({"id": [0, 1, 1], "time": [2.0, 1.0, 3.0]})
    with pytest.warns(ConvergenceWarning, match="pass through every distinct row"):
        make().fit(table, [2.0, 7.0, 3.5])


def test_ids_that_floats_have_merged_are_named():
    table = X.assign(id=2**53 + X["id"]).to_numpy()
    with pytest.warns(UserWarning, match="several subjects may have become one"):
        make(decay_by_position, group=0).fit(table, y)


def test_a_null_among_a_pyarrow_dictionary_of_ids_is_no_subject():
    ids = pd.Categorical(X["id"].mask(ONE_SUBJECT))
    with pytest.raises(ValueError, match="missing id"):
        make().fit(pa.Table.from_pandas(X.assign(id=ids)), y)


def test_a_new_subject_of_few_has_students_interval_and_the_plain_mean():
    rng, table = np.random.default_rng(0), pd.DataFrame({"id": np.arange(5).repeat(6)})
    logs = np.array([-1.2, -0.3, 0.1, 0.4, 1.0])
    values = rng.normal(np.exp(logs), 0.01, (6, 5)).T.ravel()
    settings = {"random": ["top"], "positive": ["top"]}
    model = make(lambda X, top: top, {"top": 1}, **settings).fit(table, values)
    new, exact = table[:1].assign(id=-1), stats.t(4, 0, logs.std(ddof=1) * 1.2**0.5)
    assert_allclose(
        np.log(model.predict_interval(new)[0]), exact.interval(0.9), rtol=0.08
    )
    assert model.predict(new)[0] == pytest.approx(np.exp(logs.var() / 2), rel=0.05)
