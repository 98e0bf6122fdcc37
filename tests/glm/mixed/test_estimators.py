"""Models with random effects as users call them."""

import pickle
import pickletools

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

from sk_tempered import lpd_scorer, to_arviz
from tests.glm.mixed.problems import CROSSED, ESTIMATORS, fit, outputs, simulate

each_kind = pytest.mark.parametrize("kind", ESTIMATORS)
X, y = simulate()
BY_POSITION = {0: [1], -2: []}


@pytest.fixture(scope="module")
def model():
    return fit(X, y)


def test_the_attributes_and_the_summary_agree_with_predictions(model):
    clinics, nurses = model.random_effects_.values()
    assert list(model.random_effects_) == ["clinic", "nurse"]
    assert (clinics.names, nurses.levels.tolist()) == (
        ["intercept", "dose"],
        [*range(5)],
    )
    own = clinics.mean[X["clinic"]]
    expected = model.intercept_ + X[["dose", "age"]] @ model.coef_
    expected += own[:, 0] + own[:, 1] * X["dose"] + nurses.mean[X["nurse"], 0]
    assert_allclose(model.predict(X), expected)
    table = model.summary().to_frame()
    assert list(table.index) == [
        *("intercept", "dose", "age", "sd(intercept | clinic)", "sd(dose | clinic)"),
        *("corr(intercept, dose | clinic)", "sd(intercept | nurse)", "sd(noise)"),
    ]
    assert np.isfinite(table).all(axis=None)
    second_moments = (table["mean"] ** 2 + table["std"] ** 2).iloc[3:5]
    assert_allclose(second_moments, clinics.covariance.diagonal())
    assert model.summary(contrasts={"d": {"dose": 1, "age": -1}}).names == ["d"]
    assert_allclose(model.summary(exponentiate=True)["mean"][3:], table["mean"][3:])


def test_joint_draws_have_the_reported_moments(model):
    rows, n = X[:4].assign(clinic=[0, 1, -1, -1], dose=0.0), 20_000
    draws, table = model.sample_joint(n, rows, 0), model.summary().to_frame()
    clinics, (mean, std) = model.random_effects_["clinic"], outputs(model, rows).T
    for drawn, expected, sd in [
        (draws.parameters, model.posterior_.mean, model.posterior_.std),
        (draws.random_effects["clinic"], clinics.mean, clinics.std),
        (np.transpose([*draws.spreads.values()]), table["mean"][3:], table["std"][3:]),
        (draws.predictor, mean, np.sqrt(std**2 - model.noise_variance_)),
    ]:
        assert_allclose((drawn.mean(axis=0) - expected) / sd, 0.0, atol=5 / n**0.5)
        assert_allclose(drawn.std(axis=0), sd, 0.06)  # sds have a kurtosis near 10
    assert np.cov(draws.predictor.T)[2, 3] > 0.9 * clinics.covariance[0, 0]
    assert list(draws.spreads) == list(table.index[3:])


def test_a_new_level_has_the_spread_between_levels(model):
    new = X[:1].assign(clinic=-1, nurse=-1)
    (mean,), (std,) = model.predict(new, return_std=True)
    (fixed,), (fixed_std,) = model.posterior_.linear_predictor(new[["dose", "age"]])
    clinic, nurse = (effects.covariance for effects in model.random_effects_.values())
    z = np.array([1.0, new["dose"][0]])
    variance = fixed_std**2 + z @ clinic @ z + nurse[0, 0] + model.noise_variance_
    assert_allclose([mean, std**2], [fixed, variance])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.to_numpy,
        lambda frame: np.asfortranarray(frame, np.float32),
        lambda frame: frame.to_numpy().astype(str),
        lambda frame: frame.astype({"clinic": str}).to_numpy().tolist(),
        lambda frame: sparse.coo_matrix(frame.to_numpy()),
        lambda frame: sparse.csc_array(frame.to_numpy()),
        lambda frame: pl.from_pandas(frame.astype({"nurse": str})),
        lambda frame: pa.table(frame.assign(clinic=frame["clinic"] + 2**60)),
        lambda frame: frame.assign(clinic=frame["clinic"] + 2**60),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.assign(nurse=pd.Categorical(frame["nurse"], range(9))),
        lambda frame: frame.assign(nurse=pd.to_datetime(frame["nurse"], unit="D")),
        lambda frame: frame.assign(
            nurse=frame["nurse"].map([1, "1", 2.5, (), b""].__getitem__)
        ),
        lambda frame: frame.assign(
            dose=2e9 + 1e3 * frame["dose"], age=1e-9 * frame["age"]
        ),
    ],
)
def test_any_form_of_the_table_gives_the_same_fit(model, convert):
    other = fit(convert(X), y, random_effects=BY_POSITION)
    assert_allclose(outputs(other, convert(X[:9])), outputs(model, X[:9]), atol=1e-4)


def test_effects_come_back_in_the_columns_own_units(model):
    moved = fit(X.assign(dose=10 * X["dose"] + 30), 1e9 + 100 * y)
    change = 100 * np.array([[1.0, -3.0], [0.0, 0.1]])
    ours, theirs = (m.random_effects_["clinic"] for m in (model, moved))
    assert_allclose(theirs.mean, ours.mean @ change.T, atol=1e-2)
    assert_allclose(theirs.covariance, change @ ours.covariance @ change.T, 1e-3)
    assert_allclose(
        (moved.predict(X * [1, 10, 1, 1] + [0, 30, 0, 0]) - 1e9) / 100,
        model.predict(X),
        atol=1e-4,
    )


def test_a_tuple_of_columns_is_their_combinations():
    nested = fit(X, y, random_effects=["nurse", ("nurse", "clinic")])
    joined = X.assign(clinic=10 * X["nurse"] + X["clinic"])
    expected = outputs(fit(joined, y, random_effects=["nurse", "clinic"]), joined)
    assert_allclose(outputs(nested, X), expected)
    assert nested.random_effects_["nurse", "clinic"].levels[0] == min(
        zip(X["nurse"], X["clinic"], strict=True)
    )
    assert "sd(intercept | nurse:clinic)" in nested.summary().names
    with pytest.warns(UserWarning, match="type int.*type str"):
        nested.predict(X.astype({"clinic": str}))


def test_ids_match_by_value_and_another_type_is_named(model):
    assert_array_equal(model.predict(X.astype(float)), model.predict(X))
    with pytest.warns(UserWarning, match="'nurse'.*type int.*type str"):
        model.predict(X.astype({"nurse": str}))


@each_kind
def test_weights_count_rows_and_the_fit_pickles(kind, normal_noise):
    X, y = simulate(kind)
    counts = np.random.default_rng(0).integers(3, size=len(y)) * (X["clinic"] != 9)
    rows = np.repeat(np.arange(len(y)), counts)
    weighted, repeated = (
        fit(X, y, kind, weights=counts),
        fit(X.iloc[rows], y[rows], kind),
    )
    assert_allclose(outputs(weighted, X), outputs(repeated, X), 1e-3, 1e-3)
    assert_allclose(weighted.loo_lpd_[rows], repeated.loo_lpd_, atol=1e-3)
    stored = pickle.dumps(weighted)
    names = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    assert not [name for name in names if name.startswith("sk_tempered.glm._")]
    assert_array_equal(outputs(pickle.loads(stored), X), outputs(weighted, X))
    assert repr(pickle.loads(stored).summary()) == repr(weighted.summary())


@pytest.mark.parametrize(
    "prior_scale", ["auto", "shared", 0.1, [0.1, 1] * 3, {1: "weak"}]
)
def test_each_prior_is_the_plain_models_when_levels_are_alike(prior_scale):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(400, 6))
    y = columns[:, 0] + rng.normal(size=400)
    plain = fit(columns, y, random_effects=None, prior_scale=prior_scale)
    # Both levels have the same rows.
    doubled = np.c_[np.tile(columns, (2, 1)), np.repeat([0, 1], 400)]
    grouped = fit(
        doubled, np.tile(y, 2), "linear", [6], alpha=0.5, prior_scale=prior_scale
    )
    assert_allclose(grouped.prior_std_, plain.prior_std_, 0.01)
    assert_allclose(grouped.coef_, plain.coef_, atol=1e-3)


@pytest.mark.parametrize("kind", ["poisson", "negative_binomial"])
def test_the_exposure_may_be_a_column_or_an_argument(kind):
    X, y = simulate(kind)
    years = 1.0 + X.index % 3
    inside = fit(X.assign(years=years), y, kind, exposure_column="years")
    outside = ESTIMATORS[kind](prior_scale="weak", random_effects=CROSSED)
    outside.fit(X, y, exposure=years)
    assert_allclose(
        inside.predict(X.assign(years=6.0)), 3 * outside.predict(X, exposure=2)
    )
    lower, upper = inside.predict_interval(X.assign(years=years)).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.8


def test_alpha_is_chosen_from_the_dispersion_within_levels():
    X, y = simulate("poisson", 1500)
    assert fit(X, y, "poisson", alpha="auto").alpha_ > 0.85
    tempered = fit(X, 4 * y, "poisson", alpha="auto")
    assert_allclose([tempered.alpha_, tempered.dispersion_], [0.25, 4.0], 0.2)


def test_a_search_over_groupings_finds_the_real_one():
    X, y = simulate("poisson", 300)
    X["noise"] = np.random.default_rng(0).integers(6, size=len(y))
    grid = {"random_effects": [[], ["noise"], ["clinic"]]}
    search = GridSearchCV(ESTIMATORS["poisson"](), grid, scoring=lpd_scorer, cv=2)
    assert search.fit(X, y).best_params_ == {"random_effects": ["clinic"]}
    search.set_params(cv=GroupKFold(2)).fit(X, y, groups=X["clinic"])
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_a_refit_without_groupings_forgets_them(model):
    plain = pickle.loads(pickle.dumps(model))
    plain.set_params(random_effects=None, warm_start=True)
    assert_array_equal(plain.predict(X), model.predict(X))
    assert_allclose(plain.fit(X, y).predict(X), clone(plain).fit(X, y).predict(X))
    assert not hasattr(plain, "random_effects_")


@pytest.mark.parametrize(
    ("target", "sd"),
    [
        (0 * y + 7.0, 1e-3),
        (X["clinic"] ** 2 + 3.0 * X["nurse"] + X["dose"], 1e-2),
        (X["clinic"] ** 2 + 3.0 * X["nurse"] + 1e-5 * y, 1e-4),
    ],
    ids=["constant", "exact", "faint noise"],
)
def test_a_target_that_the_effects_explain_is_predicted(target, sd):
    model = fit(X, target, random_effects=["clinic", "nurse"])
    mean, std = model.predict(X, return_std=True)
    assert ((np.abs(mean - target) < 5 * std) & (std < sd)).all()


def test_levels_whose_outcomes_are_all_alike_give_a_finite_fit():
    model = fit(X, X["clinic"] < 5, "logistic", ["clinic"])
    assert (model.predict(X) == (X["clinic"] < 5)).all()
    assert model.predict_proba(X[:1].assign(clinic=-1))[0, 0] == pytest.approx(
        0.5, abs=0.1
    )
    counts = fit(X, (X["clinic"] < 5) * (10**7 + X.index), "poisson", ["clinic"])
    assert_allclose(counts.predict(X)[X["clinic"] < 5], 1e7, 1e-3)


def test_odd_columns_give_a_finite_fit():
    odd = X.assign(dose=3.0, twin=X["age"], zero=0.0)
    wide = odd.join(pd.DataFrame(np.eye(len(X))).add_prefix("row"))
    for table in odd, wide:
        model = fit(table, y, prior_scale="auto")
        assert model.coef_[1] == pytest.approx(model.coef_[2], abs=1e-6)
        assert np.isfinite(model.summary(shrunk=True).to_frame()).all(axis=None)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (X.assign(nurse=X["nurse"].shift()), {}, "'nurse' has a missing id"),
        (X.assign(nurse=[None, *"ab" * 59, "a"]), {}, "'nurse' has a missing id"),
        (X.assign(nurse="Jo"), {}, "'nurse' has only one level, 'Jo'"),
        (X, {"weights": X["nurse"] == 2}, "'nurse' has only one level, 2"),
        (X.assign(nurse=X.index), {}, "'nurse' has one row per level"),
        (X[:9], {}, "inconsistent"),
        (X[:0], {}, "no rows"),
        (X.to_numpy(), {}, "without names"),
        (X, {"random_effects": ["ward"]}, "'ward', but X has the columns"),
        (X, {"random_effects": {"nurse": ["sex"]}}, "'sex', but X has the columns"),
        (X, {"random_effects": ["nurse", 2]}, "twice"),
        (X, {"random_effects": {"nurse": ["nurse"]}}, "distinct columns"),
        (X, {"random_effects": {"nurse": [0], 0: []}}, "'clinic' can't be a slope"),
        (X, {"random_effects": ("nurse", "clinic")}, "ambiguous"),
        (X, {"random_effects": [["nurse", "clinic"]]}, "tuple"),
        (X, {"prior_scale": {"nurse": 1.0}}, "'nurse', which has no coefficient"),
        (X, {"family": "diagonal"}, 'family="diagonal"'),
        (X, {"solver": "sgd"}, 'solver="sgd"'),
        (
            X[["nurse"]],
            {"random_effects": "nurse", "fit_intercept": False},
            "no predictors",
        ),
    ],
)
def test_bad_input_is_named(table, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(table, y, **settings)


def test_what_does_not_work_is_refused_by_name(model):
    with pytest.raises(TypeError, match=r"random_effects.*Dask"):
        fit(da.from_array(X.to_numpy()), y, random_effects=[0])
    with pytest.raises(ValueError, match="softmax"):
        fit(X, X.index % 3, "logistic")
    with pytest.raises(ValueError, match="also a grouping"):
        fit(X, X["clinic"], "poisson", exposure_column="nurse")
    before, fresh = model.predict(X), clone(model)
    for name, call in {
        "partial_fit": lambda: model.partial_fit(X, y),
        "feature names": lambda: model.predict(X[X.columns[::-1]]),
        "overflow": lambda: model.predict(X.assign(dose=1e200)),
    }.items():
        with pytest.raises(ValueError, match=name):
            call()
    assert_array_equal(model.predict(X), before)
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_doubtful_fits_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(X, y, max_iter=2)
    with pytest.warns(UserWarning, match="'clinic' and 'nurse' split the rows alike"):
        fit(X.assign(nurse=-X["clinic"]), y)
    with pytest.warns(UserWarning, match="'nurse' has one binary outcome per level"):
        fit(X.assign(nurse=X.index), y > 0, "logistic", ["nurse"])


def test_the_summary_says_when_settings_distort_the_sds():
    assert "alpha tempers the rows within" in repr(fit(X, y, alpha=0.5).summary())
    assert "alpha tempers" not in repr(fit(X, y, alpha="auto").summary())
    balanced = fit(X, y > 1.5, "logistic", class_weight="balanced")
    assert "class_weight counts some rows" in repr(balanced.summary())


@pytest.mark.filterwarnings("error")
def test_an_integer_is_a_label_first_and_then_a_position(model):
    shifted = fit(X.set_axis([5, 2, 3, 4], axis=1), y, "linear", {0: [2], 3: []})
    assert_allclose(shifted.coef_, model.coef_)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 2**24), ("float64", 2**53)])
@pytest.mark.filterwarnings("error")
def test_ids_that_rounding_may_have_merged_warn(dtype, limit):
    fit(X.assign(clinic=X["clinic"] + limit - 10).astype(dtype), y)
    with pytest.warns(UserWarning, match=f"'clinic' has ids too large .* {dtype}"):
        fit(X.assign(clinic=X["clinic"] + limit).astype(dtype), y)


def test_a_masked_id_is_missing():
    table = np.ma.array(X.to_numpy())
    table[3, 0] = np.ma.masked
    with pytest.raises(ValueError, match="missing id"):
        fit(table, y, random_effects=BY_POSITION)


def test_a_missing_slope_column_widens_the_prediction(model):
    _, known = model.predict(X.assign(age=X["age"].mean()), return_std=True)
    assert (model.predict(X.assign(age=np.nan), return_std=True)[1] > known).all()
    assert model.feature_names_in_.tolist() == list(X)


@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson"])
def test_a_far_cell_that_overrules_the_other_rows_is_named(kind):
    X, y = simulate(kind, 2500)
    X["age"] += 0.5 * (y > y.mean())  # so that the other rows leave no doubt
    X.loc[y.argmin(), "age"] = 99999.0
    with pytest.warns(UserWarning, match=r"outliers in the columns \['age'\]"):
        fit(X, y, kind, ["clinic", "nurse"])


def test_the_export_to_arviz_scores_rows_as_leave_one_out_does(model):
    arviz = pytest.importorskip("arviz")
    loo = arviz.loo(to_arviz(model, X, y, random_state=0), pointwise=True)
    found = loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i
    # loo_lpd_ holds the five variance parameters still, which gains about a nat each.
    assert 0 < model.loo_lpd_.sum() - float(found.sum()) < 2 * 5


def test_known_noise_allows_one_row_per_level():
    studies = pd.DataFrame({"study": range(2000)})
    estimates = np.random.default_rng(0).normal(0.0, 5**0.5, len(studies))
    model = fit(studies, estimates, random_effects=["study"], noise_variance=1.0)
    assert_allclose(
        model.random_effects_["study"].covariance, estimates.var() - 1, 0.01
    )
    assert "sd(noise)" not in model.summary().names


@pytest.mark.filterwarnings("error")
def test_slopes_that_fit_every_level_exactly_warn():
    table = pd.DataFrame({"visit": [0, 1] * 60, "patient": np.arange(120) // 2})
    with pytest.warns(UserWarning, match="No level of 'patient' has more rows"):
        fit(table, y, random_effects={"patient": ["visit"]})
    fit(table, y, random_effects={"patient": ["visit"]}, noise_variance=0.1)
    fit(table, y, random_effects=["patient"])
