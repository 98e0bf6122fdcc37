"""Awkward tables, curves and settings."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold

from sk_tempered import lpd_scorer
from sk_tempered._utils import validation
from sk_tempered._utils.memory import Allowance
from sk_tempered.saem._nonlinear.structure import Structure
from tests.saem.nonlinear.studies import decay, decay_by_position, make, simulate

X, y = simulate()


@pytest.fixture(scope="module")
def plain():
    return make().fit(X, y)


def assert_same_fit(model, plain, factors=1.0):
    """Allow for Monte Carlo error, which the default tol bounds."""
    ours, theirs = model.summary(), plain.summary()
    assert (abs(ours["mean"] / factors - theirs["mean"]) < 0.2 * theirs["std"]).all()
    assert_allclose(ours["std"] / factors, theirs["std"], rtol=0.05)


def read_only(array):
    array.flags.writeable = False
    return array


BIG = 2**53 + X["id"]
TABLES = {
    "strings": X.assign(id="s" + X["id"].astype(str)),
    "categories": X.assign(id=pd.Categorical(-X["id"], range(-30, 5))),
    "dates": X.assign(id=pd.to_datetime(X["id"], unit="D")),
    "huge ids": X.assign(id=BIG),
    "nullable": X.assign(id=BIG).convert_dtypes(),
    "float32": X.astype(np.float32),
    "unused columns": X.assign(note="text", gap=np.nan).set_axis([7] * len(X)),
    "polars": pl.from_pandas(X.assign(id=BIG)),
    "pyarrow": pa.Table.from_pandas(X.assign(id=BIG)),
    "array": read_only(np.asfortranarray(X)),
    "lists": X.to_numpy().tolist(),
}


@pytest.mark.parametrize("kind", TABLES)
def test_any_table_gives_the_same_fit(kind, plain):
    table, by_position = TABLES[kind], kind in ("array", "lists")
    model = make(decay_by_position, group=0) if by_position else make()
    model.fit(table, read_only(y.copy()))
    assert len(model.subjects_) == 20
    assert_same_fit(model, plain)
    assert_allclose(model.predict(table), plain.predict(X), atol=0.05)


def test_rows_may_come_in_any_order(plain):
    order = np.random.default_rng(0).permutation(len(y))
    model = make().fit(X.iloc[order], y[order])
    assert_same_fit(model, plain)
    assert_array_equal(model.subjects_, range(20))
    assert_allclose(model.predict(X), plain.predict(X), atol=0.05)
    assert_allclose(plain.predict(X.iloc[order]), plain.predict(X)[order])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_make_no_difference(unit, plain):
    model = make(start={"top": 5 * unit, "rate": unit})
    model.fit(X.assign(time=X["time"] / unit), y * unit)
    assert_same_fit(model, plain, np.array([unit, unit, 1, unit]))


def test_nor_do_origins():
    def fit(origin):
        def curve(X, top, rate, base):
            return base + decay(X, top, rate)

        start = {"top": 5, "rate": 1, "base": origin}
        table = X.assign(weight=X["weight"] + origin)
        model = make(curve, start, positive=[], covariates={"rate": ["weight"]})
        return model.fit(table, y + origin).predict(table, return_std=True)

    (mean, std), (far_mean, far_std) = fit(0.0), fit(1e9)
    assert (abs(far_mean - 1e9 - mean) < 0.1 * std).all()
    assert_allclose(far_std, std, rtol=0.05)


def test_a_baseline_may_be_guessed_at_zero():
    def fit(origin):
        def curve(X, top, rate, base):
            return base + decay(X, top, rate)

        model = make(curve, {"top": 5, "rate": 1, "base": 0})
        return model.fit(X, y + origin).predict(X) - origin

    assert_allclose(fit(1e6), fit(0.0), atol=0.05)


def test_a_curve_may_round_as_a_solver_does(plain):
    model = make(lambda X, top, rate: decay(X, top, rate).round(4)).fit(X, y)
    assert_same_fit(model, plain)


def test_a_curve_may_use_arrays_of_its_own(plain):
    time = X["time"].to_numpy()
    model = make(lambda X, top, rate: top * np.exp(-rate * time)).fit(X, y)
    assert_same_fit(model, plain)
    mixed = X.assign(id=X["id"].where(X["id"] < 10, -1))
    assert_allclose(model.predict(mixed), plain.predict(mixed), atol=0.1)


def test_or_a_subjects_other_rows(plain):
    def curve(X, top, rate):
        _, first, codes = np.unique(X["id"], return_index=True, return_inverse=True)
        return decay(X, top, rate[first][codes])

    assert_same_fit(make(curve).fit(X, y), plain)


def test_such_a_curve_sees_whole_subjects_when_it_predicts():
    def since_first_visit(X, top, rate):
        ids, time = X.T[:2]
        first = np.full(20, np.inf)
        np.minimum.at(first, ids.astype(int), time)
        return top * np.exp(-rate * (time - first[ids.astype(int)]))

    table = X.to_numpy()
    target = np.random.default_rng(0).normal(since_first_visit(table, 10, 0.5), 0.1)
    model = make(since_first_visit, group=0).fit(table, target)
    assert_allclose(model.predict(table.repeat(9, 0)), model.predict(table).repeat(9))


def test_constant_y():
    model = make(lambda X, level: level, {"level": 1}, random=None, positive=[])
    mean, std = model.fit(X, np.full(len(y), 3.0)).predict(X, return_std=True)
    assert_allclose(mean, 3)
    assert 0 < std.min() <= std.max() < 1e-3
    assert np.isfinite(lpd_scorer(model, X, np.full(len(y), 3.0)))


def test_data_without_noise():
    rates = np.random.default_rng(0).lognormal(-0.7, 0.3, 20)
    model = make().fit(X, decay(X, 10, rates[X["id"]]))
    assert_allclose(model.subject_parameters_["rate"], rates, rtol=2e-3)
    assert model.random_std_["rate"] == pytest.approx(np.log(rates).std(), rel=0.02)


@pytest.mark.parametrize(
    ("settings", "loose"),
    [
        ({"curve": lambda X, top, rate: decay(X, 10, rate)}, "top"),
        ({"covariates": {"rate": ["ones"]}}, "rate, rate:ones"),
        ({"covariates": {"rate": ["site"]}}, "rate, rate:site[A]"),
        ({"covariates": {"rate": ["rounded"]}}, "rate, rate:rounded"),
        ({"covariates": {"top": ["weight", "twin"]}}, "top:weight, top:twin"),
    ],
)
def test_what_the_data_leave_open_is_named(settings, loose):
    table = X.assign(ones=1.0, site="A", twin=X["weight"], rounded=0.1 * y / y)
    with pytest.warns(ConvergenceWarning, match=re.escape(f"determine {loose}:")):
        model = make(**settings).fit(table, y)
    infinite = [name for name, e in model.standard_errors_.items() if e == np.inf]
    assert ", ".join(infinite) == loose
    assert not np.isnan([*model.summary().columns.values()]).any()
    assert model.score(table, y) > 0.9
    assert np.isfinite(model.predict_interval(table)).all()


def test_a_positive_parameter_that_would_be_negative_is_named():
    def curve(X, top, rate, base):
        return base + decay(X, top, rate)

    model = make(curve, {"top": 5, "rate": 1, "base": 1}, positive=["rate", "base"])
    with pytest.warns(ConvergenceWarning, match="don't tell base from zero"):
        model.fit(X, y - 2)


def test_but_not_one_whose_covariate_is_far_from_zero():
    model = make(covariates={"rate": ["weight"]})
    model.fit(X.assign(weight=X["weight"] + 1000), y)
    assert model.standard_errors_["rate"] > 3 * model.parameters_["rate"]


def test_single_rows_cannot_split_a_level_from_the_noise():
    model = make(lambda X, level: level, {"level": 1}, random=None, positive=[])
    with pytest.warns(ConvergenceWarning, match=r"sd\(level\), sd\(constant noise\)"):
        model.fit(X.assign(id=range(len(y))), y)
    total = model.random_std_["level"] ** 2 + model.noise_std_["constant"] ** 2
    assert total == pytest.approx(y.var(), rel=0.01)


def halves_the_times(X, top, rate):
    X["time"] = X["time"] / 2
    return decay(X, top, rate)


def nan_where(condition):
    return lambda X, top, rate: np.where(
        condition(X, rate), np.nan, decay(X, top, rate)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"curve": nan_where(lambda X, rate: X["id"] == 7)},
            "NaN for subject 7, with top=5, rate=1",
        ),
        (
            {"curve": nan_where(lambda X, rate: rate < 0.3)},
            r"NaN for subject \d+, with top=.*, rate=0.[012]",
        ),
        ({"curve": lambda X, top, rate: top / 0}, "infinity for subject 0"),
        ({"curve": lambda X, top, rate: 1.0}, r"shape \(\).*subject 0, with top=5"),
        ({"curve": lambda X, top, rate: top[:, None]}, r"the shape \(66, 1\)"),
        ({"curve": lambda X, top, rate: 0 * top, "noise": "proportional"}, "combined"),
        ({"curve": halves_the_times}, "two results.*not change the values in X"),
        ({"curve": "decay"}, "curve must be a function"),
        ({"start": [5, 1]}, "start must be a dict"),
        ({"start": {"top": np.nan, "rate": 1}}, "finite numbers; got 'top'"),
        ({"start": {"top": 5, "rate": 0}}, "'rate' is positive, but starts at 0"),
        ({"group": "who"}, "group is the column 'who'.*'id', 'time'"),
        ({"random": ["Rate"]}, "random must be one of 'top', 'rate'"),
        ({"random": []}, "at least one"),
        ({"positive": ["k"]}, "positive must be one of"),
        ({"covariates": ["weight"]}, "covariates must be a dict"),
        ({"covariates": {"k": ["weight"]}}, "covariates must be one of"),
        ({"covariates": {"rate": ["age"]}}, "column 'age'"),
        ({"noise": "both"}, "'constant', 'proportional', 'combined'"),
        ({"noise": "bernoulli"}, "y must be 0 or 1; got"),
        ({"noise": "poisson"}, "y must be a whole number"),
        ({"noise": "poisson", "censored_below": 1}, "apply to normal noise"),
        ({"censored_below": 50}, "Every value of y is censored"),
        ({"censored_below": 3, "censored_above": 2}, "must be less than"),
        ({"censored_below": "limit"}, "censored_below is the column 'limit'"),
        ({"censored_above": [1, 2]}, "finite number or a column's name"),
        ({"correlated": "yes"}, "True or False"),
        ({"alpha": 0}, "alpha must"),
        ({"alpha": np.nan}, "alpha must"),
        ({"kernel": "nuts"}, "'ula', 'mala'"),
        ({"step_size": -1}, "step_size must"),
        ({"kernel": "ula", "step_size": 50}, "Try step_size="),
        ({"n_chains": 1}, "n_chains must"),
        ({"n_chains": 10**12}, "GB of memory.*fewer chains"),
        ({"n_starts": 0}, "n_starts must"),
        ({"max_iter": 0}, "max_iter must"),
    ],
)
def test_bad_settings_and_curves_are_named(settings, message):
    model = make(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


GAP = X.index != 3


@pytest.mark.parametrize(
    ("table", "target", "message"),
    [
        (X.assign(id=X["id"].where(GAP)), y, "'id', has a missing id"),
        (TABLES["nullable"].assign(id=lambda t: t["id"].where(GAP)), y, "missing id"),
        (X.assign(id=0), y, "at least two subjects"),
        (X.assign(time=X["time"].where(GAP)), y, r"subject 2.*columns \['time'\]"),
        (X.assign(weight=X["weight"].where(GAP)), y, "'weight', contains NaN"),
        (X.assign(weight=np.where(GAP, X["weight"].astype(str), "n/a")), y, "'n/a'"),
        (X.assign(weight=pd.Categorical(X.index)), y, "'weight', has 66 categories"),
        (X, y > 3, "only 0 and 1.*noise='bernoulli'"),
        (X, np.nan * y, "missing in every row"),
        (X.assign(weight=X["weight"] * 1e200), y, "'weight' has values.*Rescale"),
        (X, y * 1e-200, "y has values.*Rescale"),
        (X, np.where(GAP, y, np.inf), "y contains infinity"),
        (X, y[1:], "inconsistent numbers"),
        (X[:0], y[:0], "no rows"),
        (y, y, "rows and columns"),
        (sparse.csr_array(X), y, "sparse"),
        (da.from_array(X.to_numpy()), y, "Dask"),
    ],
)
def test_bad_data_are_named(table, target, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(covariates={"rate": ["weight"]}).fit(table, target)


def test_zeros_cannot_have_proportional_noise():
    with pytest.raises(ValueError, match="y is zero in every row"):
        make(noise="proportional").fit(X, 0 * y)


def test_a_curve_that_fails_on_durations_or_text_gets_the_cause():
    durations = X.assign(time=pd.to_timedelta(X["time"], unit="h"))
    with pytest.raises(TypeError, match=r"columns \['time'\] hold no numbers"):
        make(lambda X, top, rate: top * np.exp(-rate * X["time"])).fit(durations, y)
    with pytest.raises(TypeError, match=r"dtype object\. Pass X as a data frame"):
        make(decay_by_position, group=0).fit(TABLES["strings"].to_numpy(), y)


def test_many_covariates_are_refused_before_they_are_decomposed(monkeypatch):
    monkeypatch.setattr(
        validation, "least_allowance", lambda: Allowance(1e8, "a test leaves")
    )
    monkeypatch.delattr(Structure, "orthonormal")
    table = np.c_[X, np.random.default_rng(0).normal(size=(len(y), 500))]
    model = make(decay_by_position, group=0, covariates={"top": range(3, 503)})
    with pytest.raises(ValueError, match=r"502 coefficients need.*a test leaves"):
        model.fit(table, y)


def test_a_wide_table_is_not_copied_many_times():
    sizes = []

    def curve(X, top, rate):
        sizes.append(X.size)
        return decay_by_position(X, top, rate)

    make(curve, group=0).fit(np.c_[X, np.zeros((len(y), 200))], y)
    assert 8 * max(sizes) < 5e6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_iter": 5}, "Raise max_iter"),
        ({"step_size": 500, "max_iter": 60}, "MALA accepted.*set it to 'auto'"),
        ({"step_size": 1e-9, "max_iter": 60}, "hardly mixed.*set it to 'auto'"),
    ],
)
def test_a_poor_run_is_not_called_converged(settings, message):
    with pytest.warns(ConvergenceWarning, match=message) as caught:
        model = make(**settings).fit(X, y)
    assert not model.converged_
    assert "not converged" in str(model.summary())
    assert caught[0].filename == __file__


def test_the_bias_of_a_long_ula_step_is_removed(plain):
    model = make(kernel="ula", step_size=1.2).fit(X, y)
    assert model.converged_
    assert_same_fit(model, plain)


def test_ids_match_by_value_and_not_by_their_text(plain):
    assert_array_equal(plain.predict(X.astype(float)), plain.predict(X))
    with pytest.warns(UserWarning, match="of type int.*of type str"):
        as_text = plain.predict(X.astype({"id": str}))
    assert_array_equal(as_text, plain.predict(X.assign(id=-1)))


def test_new_rows_are_checked(plain):
    with pytest.raises(ValueError, match="feature names"):
        plain.predict(X.drop(columns="weight"))
    for predict in plain.predict, plain.predict_typical, plain.sample_y:
        with pytest.raises(ValueError, match=r"NaN for subject 2.*\['time'\]"):
            predict(X.assign(time=X["time"].where(GAP)))
    assert np.isfinite(plain.log_predictive_density(X, y + 1e4)).all()


def test_a_search_over_held_out_subjects_finds_what_varies():
    table, target = simulate(60)
    search = GridSearchCV(
        make(noise="combined"),
        {"random": [["top"], ["rate"]]},
        scoring=lpd_scorer,
        cv=GroupKFold(2),
        refit=False,
    ).fit(table, target, groups=table["id"])
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_["random"] == ["rate"]


def test_a_seed_fixes_the_fit_in_any_thread_and_through_a_pickle(plain, capsys):
    with ThreadPoolExecutor(2) as pool:
        fits = list(pool.map(lambda _: clone(plain).fit(X, y), range(2)))
    assert capsys.readouterr().err == ""
    stored = pickle.dumps(plain)
    assert b"sk_tempered.saem._" not in stored
    for model in *fits, pickle.loads(stored), make(verbose=1).fit(X, y):
        assert_array_equal(model.predict_interval(X), plain.predict_interval(X))
        assert str(model.summary()) == str(plain.summary())
    assert "SAEM" in capsys.readouterr().err
