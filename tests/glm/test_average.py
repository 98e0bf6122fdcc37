"""Average effects, against statsmodels' margins, closed forms and posterior draws."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sk_tempered import (
    GibbsVBClassifier,
    HurdleRegressor,
    TemperedVBGammaRegressor,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBNegativeBinomialRegressor,
    TemperedVBPoissonRegressor,
    average_effect,
)

N = 3000
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "arm": rng.choice(["a", "b", "c"], N),
        "age": rng.normal(50, 10, N),
        "male": rng.random(N) < 0.4,
    }
)
DESIGN = np.column_stack([np.ones(N), X.arm == "b", X.arm == "c", X.age, X.male])
PREDICTOR = DESIGN @ [-2.5, 0.5, -0.6, 0.04, 0.7]
EVENT = rng.random(N) < expit(PREDICTOR)
COUNT = rng.poisson(np.exp(PREDICTOR) * rng.gamma(3, 1 / 3, N))
HALF_EVENTS = 2.5 / EVENT.sum()  # the share that Firth's term adds for five parameters


@pytest.fixture(scope="module")
def logistic():
    return TemperedVBLogisticRegression().fit(X, EVENT)


def assert_same(one, other, rtol=1e-5):
    for name in "mean", "std", "lower", "upper":
        assert_allclose(one[name], other[name], rtol=rtol)


@pytest.mark.parametrize("kind", ["logistic", "poisson", "softmax"])
def test_slopes_and_differences_are_statsmodels_margins(kind):
    three = EVENT + 1 * (COUNT > 1)
    ours, theirs, y = {
        "logistic": (TemperedVBLogisticRegression, sm.Logit, EVENT),
        "poisson": (TemperedVBPoissonRegressor, sm.Poisson, COUNT),
        "softmax": (TemperedVBLogisticRegression, sm.MNLogit, three),
    }[kind]
    model, peer = ours().fit(X, y), theirs(y, DESIGN).fit(disp=0)
    margins = peer.get_margeff(dummy=kind != "softmax")
    for row, column in [(2, "age"), (3, "male")][: 1 if kind == "softmax" else 2]:
        found = average_effect(model, X, column, robust=False)
        error = margins.margeff_se[row]
        assert (abs(found["mean"] - margins.margeff[row]) < 0.1 * error).all()
        assert_allclose(found["std"], error, rtol=0.02)
    if kind == "softmax":
        assert found.names == ["0: age", "1: age", "2: age"]


def test_a_linear_model_gives_its_own_table():
    y = PREDICTOR + np.random.default_rng(1).normal(size=N) * X.age / 50
    model = TemperedVBLinearRegression().fit(X, y, clusters=np.arange(N) % 12)
    table = model.summary(0.8).to_frame()
    for column in X:
        found = average_effect(model, X, column, level=0.8)
        assert_same(found, table[table.index.str.startswith(column)])


@pytest.mark.parametrize(
    "cls", [TemperedVBPoissonRegressor, TemperedVBNegativeBinomialRegressor]
)
def test_ratios_under_a_log_link_are_the_rate_ratios(cls):
    years = np.random.default_rng(1).uniform(1, 2, N)
    model = cls(exposure_column="years").fit(timed := X.assign(years=years), COUNT)
    table = model.summary(exponentiate=True).to_frame()
    for column in "arm", "age":
        found = average_effect(model, timed, column, scale="ratio")
        assert found.is_ratio
        assert_allclose(found["mean"], table.loc[found.names, "mean"], rtol=1e-5)
        assert_same(found, table.loc[found.names], HALF_EVENTS)
    apart = cls().fit(X, COUNT, exposure=years)
    assert_same(
        average_effect(apart, X, "arm", "male", exposure=years),
        average_effect(model, timed, "arm", "male"),
    )


def test_subgroups_and_weights_are_averages_over_those_rows(logistic):
    found = average_effect(logistic, X, "arm", by="male").to_frame()
    men = found.loc[["arm[b] | male=True", "arm[c] | male=True"]]
    alone = average_effect(logistic, X[X.male], "arm")
    assert_same(alone, average_effect(logistic, X, "arm", sample_weight=X.male))
    assert_same(men, alone, HALF_EVENTS)
    both = average_effect(logistic, X, "age", by=["male", "arm"]).to_frame()
    cell = X[X.male & (X.arm == "b")]
    own = both.loc[["age | male=True, arm=b"]]
    assert_same(own, average_effect(logistic, cell, 1), HALF_EVENTS)


def test_the_treated_alone_are_compared_with_the_other_levels(logistic):
    assert average_effect(logistic, X[X.arm == "b"], "arm").names == [
        "arm[b]",
        "arm[c]",
    ]
    assert average_effect(logistic, X[X.male], "male").names == ["male[True]"]


def test_means_at_given_values_are_the_averaged_predictions(logistic):
    coef = logistic.summary()["mean"]
    means = average_effect(logistic, X, "age", scale="mean", values=[40, 60])
    peer = sm.Logit(EVENT, np.delete(DESIGN, 3, axis=1), offset=coef[3] * X.age)
    others = peer.exog @ peer.fit(np.delete(coef, 3), disp=0).params  # given age's
    for age, mean in zip([40, 60], means["mean"], strict=True):
        assert mean == pytest.approx(expit(others + age * coef[3]).mean(), rel=1e-5)
    ratio = average_effect(logistic, X, "age", scale="ratio", values=[40, 60])
    assert ratio["mean"] == pytest.approx(means["mean"][1] / means["mean"][0])


def test_a_search_of_a_pipeline_is_changed_in_its_raw_columns(logistic):
    encode = make_column_transformer(
        (OneHotEncoder(drop="first"), ["arm"]), remainder=StandardScaler()
    )
    pipeline = make_pipeline(encode, TemperedVBLogisticRegression())
    search = GridSearchCV(pipeline, {}, cv=2).fit(X, EVENT)
    for column in X:
        found = average_effect(search, X, column, "male")
        assert_same(found, average_effect(logistic, X, column, "male"), rtol=5e-3)


def test_tables_of_other_kinds_agree(logistic):
    expected = average_effect(logistic, X, "age")
    assert_same(average_effect(logistic, pl.from_pandas(X), "age"), expected)
    rows = sparse.csr_array(DESIGN[:, 1:])
    model = TemperedVBLogisticRegression().fit(rows, EVENT)
    assert_same(average_effect(model, rows, 2), expected, rtol=5e-3)
    dated = X.assign(age=pd.Timestamp("2020") + pd.to_timedelta(X.age, "D"))
    model = TemperedVBLogisticRegression().fit(dated, EVENT)
    assert_same(average_effect(model, dated, "age"), expected, rtol=5e-3)


def test_rows_that_the_table_leaves_out_are_left_out():
    holed = X.assign(age=X.age.mask(np.arange(N) < 500))
    found = average_effect(
        TemperedVBLogisticRegression().fit(holed, EVENT), holed, "arm"
    )
    complete = TemperedVBLogisticRegression().fit(X[500:], EVENT[500:])
    assert_same(found, average_effect(complete, X[500:], "arm"), rtol=2e-3)
    assert "over 2,500 of 3,000 rows" in found.notes[0]


def test_random_effects_are_integrated_out_with_their_variance_uncertain():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"id": np.arange(1200) // 8, "dose": rng.integers(0, 2, 1200)})
    y = rng.random(1200) < expit(2 * rows.dose - 1 + rng.normal(0, 2, 150)[rows.id])
    model = TemperedVBLogisticRegression(random_effects=["id"]).fit(rows, y)
    draws = model.sample_joint(4000, random_state=0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    effects = np.outer(draws.spreads["sd(intercept | id)"], nodes)
    intercept, slope = np.hsplit(draws.parameters, 2)
    rise = expit(intercept + slope + effects) - expit(intercept + effects)
    rise = rise @ weights / weights.sum()
    found = average_effect(model, rows, "dose", shrunk=True)
    assert found["mean"] == pytest.approx(rise.mean(), abs=0.15 * rise.std())
    assert found["std"] == pytest.approx(rise.std(), rel=0.05)
    with pytest.raises(ValueError, match="don't move with 'id'"):
        average_effect(model, rows, "id", values=[0, 1])


def test_an_effect_that_the_rows_do_not_determine_is_marked():
    twice = X.assign(copy=X.age)
    model = TemperedVBLogisticRegression().fit(twice, EVENT)
    assert np.isnan(average_effect(model, twice, "age")["mean"]).all()
    assert np.isfinite(average_effect(model, twice, "arm")["std"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "sex"}, "column is the column 'sex'"),
        ({"column": "arm", "by": "sex"}, "by is the column 'sex'"),
        ({"column": "arm", "by": "age"}, "3,000 averages"),
        ({"column": "arm", "scale": "odds"}, "scale"),
        ({"column": "arm", "values": ["a", "z"]}, "'z'"),
        ({"column": "arm", "values": ["a"]}, "2 or more"),
        ({"column": "age", "scale": "mean"}, "needs its values"),
    ],
)
def test_bad_arguments_are_named(logistic, options, message):
    with pytest.raises(ValueError, match=message):
        average_effect(logistic, X, **options)


def test_what_has_no_answer_is_refused():
    with pytest.raises(TypeError, match="no likelihood"):
        average_effect(GibbsVBClassifier().fit(X[:200], EVENT[:200]), X, "arm")
    ages = X[["age"]].round()
    step = FunctionTransformer(lambda rows: rows > 50)
    stepped = make_pipeline(step, TemperedVBLogisticRegression()).fit(ages, EVENT)
    with pytest.raises(ValueError, match="jump"):
        average_effect(stepped, ages, "age")
    centred = TemperedVBLinearRegression().fit(X, PREDICTOR + COUNT - 9)
    with pytest.raises(ValueError, match="positive"):
        average_effect(centred, X, "arm", scale="ratio")


def test_a_cell_near_zero_leaves_the_slope_as_it_is():
    x = np.arange(-1, 1.01, 0.1).repeat(10)
    assert 0 < abs(x).min() < 1e-15
    model = TemperedVBLinearRegression().fit(x[:, None], 5 + 2 * x + np.sin(99 * x))
    found = average_effect(model, x[:, None], 0)
    assert_allclose(found["mean"], model.summary()["mean"][1], 1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rare_events_gain_no_half_event_for_each_parameter(n_classes):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(2000) % 2, rng.normal(size=(2000, 14))]
    y = np.where(np.arange(2000) < 40, 0, 1 + np.arange(2000) // 2 % (n_classes - 1))
    model = TemperedVBLogisticRegression().fit(X, y)
    shares = average_effect(model, X, 0, scale="mean")["mean"][:2].mean()
    # Firth's fitted total would be about 48.
    assert 2000 * min(shares, 1 - shares) == pytest.approx(40, abs=2)


@pytest.mark.parametrize("events", [0, 2, 6])
@pytest.mark.parametrize(
    "cls", [TemperedVBLogisticRegression, TemperedVBPoissonRegressor]
)
def test_a_level_of_few_events_leaves_the_others_means_alone(cls, events):
    X = pd.DataFrame({"arm": np.repeat(["a", "b"], 1000), "site": ["x", "y"] * 1000})
    y = 1 * np.r_[np.arange(1000) < events, np.arange(1000) < 500]
    for formula in "arm", "arm + site", "arm * site":
        model = cls(formula=formula).fit(X, y)
        for rows in X, X[:1000], X[1000:1001]:
            found = average_effect(model, rows, "arm", scale="mean")["mean"]
            assert_allclose(1000 * found, [events, 500], atol=1.5)


@pytest.mark.parametrize(
    "cls", [TemperedVBLogisticRegression, TemperedVBPoissonRegressor]
)
def test_levels_without_events_add_none_to_the_averages(cls):
    row = np.arange(1200)
    X = pd.DataFrame({"arm": row % 2, "site": pd.Categorical(row // 20)})
    y = 1 * (np.isin(row % 20, [0, 1, 3]) & (row < 200))
    found = average_effect(cls().fit(X, y), X, "arm", scale="mean")
    # Firth's fitted total would be 60.
    assert 600 * found["mean"].sum() == pytest.approx(30, abs=0.1)
    assert_allclose(600 * found["std"], np.sqrt([10, 20]), rtol=0.25)


@pytest.mark.parametrize("kind", ["counts", "two classes", "three classes"])
def test_the_rows_of_a_level_without_events_can_be_averaged_alone(kind):
    row = np.arange(240)
    X = pd.DataFrame({"site": np.repeat(list("abc"), [100, 100, 40]), "arm": row % 2})
    y = 1 * ((row % 5 == 0) & (row < 200))
    y = np.where(y, 2, row // 2 % 2) if kind == "three classes" else y
    cls = (
        TemperedVBPoissonRegressor if kind == "counts" else TemperedVBLogisticRegression
    )
    model = cls().fit(X, y)
    alone = average_effect(model, X[200:], "arm", scale="mean").to_frame()
    within = average_effect(model, X, "arm", "site", "mean").to_frame()
    assert_same(alone, within.filter(like="site=c", axis=0), 0.1)
    if kind == "three classes":
        assert alone["mean"].sum() == pytest.approx(2.0)
    one, copies = (X.iloc[[0] * n] for n in (1, 50))
    assert_same(
        *(average_effect(model, x, "site", scale="ratio") for x in (one, copies))
    )


def test_a_hurdles_means_are_the_groups_however_long_its_tail():
    rng, X = np.random.default_rng(0), np.arange(4000)[:, None] % 2
    y = rng.negative_binomial(0.05, 0.05 / (0.05 + 0.5 + 0.3 * X[:, 0]))
    model = HurdleRegressor(TemperedVBNegativeBinomialRegressor()).fit(X, y)
    found = average_effect(model, X, 0, scale="mean")
    assert_allclose(found["mean"], [y[::2].mean(), y[1::2].mean()], rtol=0.03)


@pytest.mark.parametrize("is_hurdle", [False, True])
@pytest.mark.parametrize("shape", [0.2, 0.5])
def test_a_lone_row_of_dispersed_counts_spoils_no_other_level(shape, is_hurdle):
    X = pd.DataFrame({"site": np.repeat(["a", "b", "lone"], [2000, 400, 1])})
    y = np.append(np.random.default_rng(0).negative_binomial(shape, 0.1, 2400), 5)
    model = TemperedVBNegativeBinomialRegressor()
    model = (HurdleRegressor(model) if is_hurdle else model).fit(X, y)
    found = average_effect(model, X, "site", scale="mean")
    assert not any("converge" in note for note in found.notes)
    assert found["mean"][0] == pytest.approx(y[:2000].mean(), rel=0.01)
    assert found["std"][0] == pytest.approx(y[:2000].std() / 2000**0.5, rel=0.25)
    assert 3 < found["mean"][2] < 5 * (1.5 + 0.6 / shape)


def test_a_hurdle_averages_over_a_level_whose_y_is_always_zero():
    y = (X.arm != "c") * EVENT * (1.0 + COUNT)
    model = HurdleRegressor(TemperedVBGammaRegressor()).fit(X, y)
    found = average_effect(model, X, "male", scale="mean")["mean"]
    expected = [model.predict(X.assign(male=each)).mean() for each in (False, True)]
    assert_allclose(found, expected, 0.08)


def test_a_hurdles_error_allows_for_clusters_that_move_both_parts():
    rng, cluster = np.random.default_rng(0), np.arange(200).repeat(25)
    shared, arm = rng.normal(size=200)[cluster], cluster[:, None] % 2
    y = (rng.logistic(shared) > 0.5) * rng.gamma(5, np.exp(shared / 2) / 5)
    model = HurdleRegressor(TemperedVBGammaRegressor()).fit(arm, y, clusters=cluster)
    means = y.reshape(100, 2, 25).mean(axis=2)
    error = (means.var(axis=0, ddof=1).sum() / 100) ** 0.5
    assert 0.97 < average_effect(model, arm, 0)["std"][0] / error < 1.3
