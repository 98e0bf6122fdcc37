"""Ordered classes, amounts and hurdles, against densities written out with SciPy."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, cross_val_score
from statsmodels.miscmodels.ordinal_model import OrderedModel

import sk_tempered as sk
from sk_tempered import HurdleRegressor, average_effect, lpd_scorer, to_arviz
from sk_tempered.glm._inference.response import Response
from sk_tempered.glm._likelihoods import ordinal

Ordinal, Gamma = sk.TemperedVBOrdinalRegression, sk.TemperedVBGammaRegressor
Poisson = sk.TemperedVBPoissonRegressor
NegativeBinomial = sk.TemperedVBNegativeBinomialRegressor


class Grades(NamedTuple):
    """Proportional odds, with the methods of a frozen distribution."""

    predictor: np.ndarray
    cuts: np.ndarray

    def cdf(self, y):
        return expit(np.r_[-np.inf, self.cuts, np.inf][y + 1] - self.predictor)

    def logpdf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))

    def ppf(self, u):
        return np.digitize(self.predictor + logit(u), self.cuts)


class Hurdle(NamedTuple):
    """Zeros, and otherwise a distribution's part above zero."""

    chance: np.ndarray
    size: object

    def logpdf(self, y):
        log_p = (getattr(self.size, "logpmf", None) or self.size.logpdf)(y + (y == 0))
        above = np.log(self.chance) + log_p - self.size.logsf(0)
        return np.where(y > 0, above, np.log1p(-self.chance))

    def ppf(self, u):
        tail = np.minimum((1 - u) / self.chance, 1) * self.size.sf(0)
        return np.where(1 - u < self.chance, self.size.isf(tail), 0)

    def mean(self):
        return self.chance * self.size.mean() / self.size.sf(0)


def gamma(t, a):
    return stats.gamma(a, scale=np.exp(t) / a)


def negative_binomial(t, r):
    return stats.nbinom(r, r / (r + np.exp(t)))


def line(x, b):
    return b[0] + x @ b[1:3]


def hurdle(size):
    return lambda x, u, b: Hurdle(
        expit(line(x, b) + u), size(line(x, b[3:]) + u, *b[6:])
    )


LINE, ODDS = [0.5, 0.6, -0.4], [0.8, -0.5, 0.7]
#: An estimator, y's distribution, and its parameters in the order of the summary.
CASES = {
    "ordinal": (
        Ordinal(),
        lambda x, u, b: Grades(x @ b[:2] + u, b[2:]),
        [0.9, -0.6, -1.5, 0.0, 0.4, 2.0],
    ),
    "gamma": (Gamma(), lambda x, u, b: gamma(line(x, b) + u, b[3]), [*LINE, 1.5]),
    "hurdle_gamma": (HurdleRegressor(Gamma()), hurdle(gamma), [*ODDS, *LINE, 0.7]),
    "hurdle_poisson": (
        HurdleRegressor(Poisson()),
        hurdle(lambda t: stats.poisson(np.exp(t))),
        [*ODDS, *LINE],
    ),
    "hurdle_negative_binomial": (
        HurdleRegressor(NegativeBinomial()),
        hurdle(negative_binomial),
        [*ODDS, 1.5, 0.6, -0.4, 0.8],
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def simulate(name, n, sd=0.0, seed=0):
    """Return a frame of a number, a label and a site, its design, y and y's source."""
    rng, (_, distribution, truth) = np.random.default_rng(seed), CASES[name]
    x = np.c_[rng.normal(0.5, 1, n), rng.random(n) < 0.4]
    site = np.arange(n) % 50
    X = pd.DataFrame({"x": x[:, 0], "arm": np.where(x[:, 1], "b", "a"), "site": site})
    source = distribution(x, rng.normal(0, sd, 50)[site], np.array(truth))
    return X if sd else X[["x", "arm"]], x, source.ppf(rng.random(n)), source


def configured(name, **settings):
    model = clone(CASES[name][0])
    getattr(model, "regressor", model).set_params(**settings)
    return model


@each_case
@pytest.mark.parametrize("sd", [0.0, 0.7], ids=["plain", "grouped"])
def test_a_fit_finds_the_truth_and_predicts_as_it_does(name, sd):
    X, _, y, source = simulate(name, 3000, sd)
    model = configured(name, random_effects=["site"] if sd else None)
    model = pickle.loads(pickle.dumps(model.fit(X[:1500], y[:1500])))

    table = model.summary().to_frame()
    is_sd = table.index.str.contains("sd(", regex=False)
    assert is_sd.any() == bool(sd)
    for rows, truth in (table[~is_sd], CASES[name][2]), (table[is_sd], sd):
        assert (abs(rows["mean"] - truth) < 4.5 * rows["std"]).all()
    lost = source.logpdf(y) - model.log_predictive_density(X, y)
    assert abs(lost[1500:].mean()) < (0.09 if sd else 0.02)
    assert_allclose(
        model.loo_lpd_.mean(), (source.logpdf(y) - lost)[:1500].mean(), 0.05
    )
    if is_classifier(model):
        assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-8)
        low, high = logit(model.predict_proba_interval(X[:100], 0.6827).T)
        truth = np.exp([source.logpdf(np.full(3000, k))[:100] for k in range(5)])
        errors = (2 * logit(truth) - low - high) / (high - low)  # in sds
        assert np.mean(abs(errors) < 4.5) > 0.95
    else:
        mean, std = model.predict(X, return_std=True)
        assert np.median(abs(mean / source.mean() - 1)) < (0.3 if sd else 0.15)
        assert 0.8 < np.std((y - mean) / std) < 1.25
        low, high = model.predict_interval(X[1500:], 0.8).T
        assert np.mean((low <= y[1500:]) & (y[1500:] <= high)) > 0.75
        assert np.mean((low < y[1500:]) & (y[1500:] < high)) < 0.85


@each_case
def test_with_many_rows_the_table_is_maximum_likelihood(name):
    _, distribution, truth = CASES[name]
    X, x, y, _ = simulate(name, 2000)

    def scores(b):
        steps = 1e-5 * np.eye(len(b))
        ends = [
            [distribution(x, 0, b + s * h).logpdf(y) for h in steps] for s in (1, -1)
        ]
        return np.subtract(*ends) / 2e-5

    table = configured(name).fit(X, y).summary(robust=False)
    information = -optimize.approx_fprime(
        table["mean"], lambda b: scores(b).sum(1), 1e-4
    )
    covariance = np.linalg.inv(information)
    std = np.sqrt(covariance.diagonal())
    assert len(table) == len(truth)
    assert (abs(covariance @ scores(table["mean"]).sum(axis=1)) < 0.25 * std).all()
    assert_allclose(table["std"], std, rtol=0.1)


@each_case
def test_weights_count_rows_and_alpha_tempers_them(name):
    X, _, y, _ = simulate(name, 150)
    counts = np.arange(150) % 3
    rows = np.arange(150).repeat(counts)
    weighted = configured(name).fit(X, y, counts).summary()
    repeated = configured(name).fit(X.iloc[rows], y[rows]).summary()
    assert_allclose(weighted.to_frame(), repeated.to_frame(), atol=1e-3)
    tempered = configured(name, alpha=0.25).fit(X, y, counts).summary(robust=False)
    whole = configured(name).fit(X, y, counts).summary(robust=False)
    assert_allclose(tempered["std"], 2 * whole["std"], rtol=1e-2)


@each_case
def test_average_effects_and_the_export_follow_the_model(name, monkeypatch):
    pytest.importorskip("arviz")
    # The oracle is the plain mean at the estimate. test_average has the bias's.
    monkeypatch.setattr(Response, "correction", lambda *_: None)
    X, x, y, _ = simulate(name, 400)
    model = configured(name).fit(X, y)
    estimate = model.summary()["mean"]
    a, b = (CASES[name][1](x * [1, 0] + [0, k], 0, estimate) for k in (0, 1))
    if is_classifier(model):
        each = np.arange(5)[:, None]
        expected = (np.exp(b.logpdf(each)) - np.exp(a.logpdf(each))).mean(axis=1)
    else:
        expected = [(b.mean() - a.mean()).mean()]
    assert_allclose(average_effect(model, X, "arm")["mean"], expected, rtol=1e-5)

    data = to_arviz(model, X, y, n_draws=250, random_state=0)
    exported = data.log_likelihood["y"].values.reshape(1000, -1)
    loo = -np.log(np.exp(-exported).mean(axis=0))
    assert_allclose(loo.sum(), model.loo_lpd_.sum(), atol=1.5)
    if is_classifier(model):
        cutpoints = data.posterior["cutpoints"].values.reshape(1000, 4)
        cutpoints = cutpoints - data.posterior["coef"].values.reshape(1000, 3)[:, 1:2]
        expected = model.cutpoints_ - model.coef_[0, 1]  # in the first arm
        assert_allclose(cutpoints.mean(axis=0), expected, atol=0.05)
        assert_allclose(cutpoints.std(axis=0), model.summary()["std"][2:], rtol=0.25)


@pytest.mark.parametrize("name", [name for name in CASES if name != "ordinal"])
@pytest.mark.parametrize("sd", [0.0, 1.5], ids=["narrow", "wide"])
def test_intervals_and_moments_are_those_of_the_density(name, sd):
    X, _, y, _ = simulate(name, 300, sd / 2)
    model = configured(name, random_effects=["site"] if sd else None).fit(X, y)
    row = X[:1].assign(x=0.0, **({"site": -1} if sd else {}))
    values, widths = np.arange(3000.0), np.ones(3000)
    if "gamma" in name:
        values = np.geomspace(1e-12, 1e4, 3000)
        widths = values * np.log(values[1] / values[0])
    if name == "hurdle_gamma":
        values[0], widths[0] = 0.0, 1.0
    mass = widths * np.exp(model.log_predictive_density(row.iloc[[0] * 3000], values))
    assert_allclose(mass.sum(), 1, rtol=1e-4)
    for level in 0.2, 0.9:
        ends = values[mass.cumsum().searchsorted([0.5 - level / 2, 0.5 + level / 2])]
        assert_allclose(model.predict_interval(row, level)[0], ends, rtol=0.015)
    mean = mass @ values
    expected = mean, np.sqrt(mass @ (values - mean) ** 2)
    assert_allclose(np.ravel(model.predict(row, True)), expected, 0.1 if sd else 1e-3)


def test_amounts_with_a_long_tail_get_pearsons_dispersion():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 2)), rng.lognormal(0, 1.2, 400)
    table, Z = Gamma().fit(X, y).summary(robust=False), np.c_[np.ones(400), X]
    squares = (y * np.exp(-Z @ table["mean"][:3]) - 1) ** 2
    variances = squares.sum() / 397 * np.linalg.inv(Z.T @ Z).diagonal()
    assert_allclose(table["std"][:3] ** 2, variances, rtol=0.01)
    kurtosis = np.mean(squares**2) / squares.mean() ** 2
    assert_allclose(table.dof[:3], 397 * 2 / (kurtosis - 1), rtol=0.01)


def test_two_grades_are_logistic_regression():
    X, _, y, _ = simulate("ordinal", 60)
    grades = Ordinal().fit(X, y > 1)
    logistic = sk.TemperedVBLogisticRegression().fit(X, y > 1)
    assert_allclose(grades.predict_proba(X), logistic.predict_proba(X), atol=1e-4)
    assert_allclose(grades.cutpoints_, -logistic.intercept_, atol=1e-3)
    expected = np.roll(logistic.summary()["mean"], -1) * [1, 1, -1]
    assert_allclose(grades.summary()["mean"], expected, atol=1e-4)


def test_the_adjustment_gives_empirical_logits():
    """Without effects, it adds half a row to each of the two end classes."""
    counts = np.array([3, 10, 20, 2])
    cuts = logit((counts.cumsum()[:-1] + 0.5) / (counts.sum() + 1))
    likelihood = ordinal.Ordinal.of_totals(counts).at(np.log(np.diff(cuts)))
    y, at = np.arange(4), np.full((1, 4), likelihood.cuts()[0] - cuts[0])
    _, score, information = likelihood.scores(y, at)
    expected = 35 * information @ np.exp(likelihood.log_density(y, at[0]))
    covariance = np.dstack([np.linalg.inv(expected)] * 4)
    adjusted = score + likelihood.bias_adjustment(y, at, covariance)
    assert_allclose(adjusted @ counts, 0, atol=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_grades_keep_their_order_and_levels_that_are_rare_or_absent(library):
    X, _, y, _ = simulate("ordinal", 200)
    order = ["none", "slight", "mild", "fair", "marked", "grave", "acute", "fatal"]
    codes = np.array([1, 2, 4, 5, 5])[y]
    codes[np.argmax(X["x"])] = 6
    grades = pd.Series(pd.Categorical.from_codes(codes, order, ordered=True))
    if library == "polars":
        polars = pytest.importorskip("polars")
        grades = polars.Series(list(grades), dtype=polars.Enum(order))
    model, plain = Ordinal().fit(X, grades), Ordinal().fit(X, codes)
    assert model.classes_.tolist() == order
    assert_allclose(model.coef_, plain.coef_, atol=0.03)
    assert_allclose(
        model.predict_proba(X)[:, plain.classes_], plain.predict_proba(X), atol=0.03
    )
    table = model.summary()
    assert np.isfinite(table["std"]).all()
    assert (np.diff(table["mean"][2:]) > 0).all()
    scores = cross_val_score(Ordinal(), X, grades, cv=KFold(4), scoring=lpd_scorer)
    assert scores.min() > -1.7


def test_half_stars_are_grades_and_batches_add_up():
    X, _, y, _ = simulate("ordinal", 900)
    whole, batched = Ordinal().fit(X, y / 2), Ordinal()
    for rows in np.split(np.arange(900), 3):
        batched.partial_fit(X.iloc[rows], y[rows] / 2, classes=np.arange(5) / 2)
    assert_array_equal(whole.classes_, [0, 0.5, 1, 1.5, 2])
    assert whole.score(X, y / 2) == np.mean(whole.predict(X) == y / 2)
    widths = np.ptp(whole.predict_proba_interval(X), axis=2)
    assert (abs(batched.predict_proba(X) - whole.predict_proba(X)) < widths / 2).all()
    assert_allclose(batched.summary()["std"], whole.summary()["std"], rtol=0.25)


def test_a_lone_row_has_an_estimate_at_a_small_shape():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=300), np.arange(300) == 0], rng.gamma(0.25, 4, 300)
    table = Gamma().fit(X, y).summary()
    assert "converge" not in " ".join(table.notes)
    at_row = table["mean"][:3] @ [1, *X[0]]
    assert_allclose(at_row, np.log(y[0]) + 0.5 / table["mean"][3], atol=1e-3)


def test_an_exposure_scales_both_parts_of_a_hurdle():
    X, x, _, _ = simulate("hurdle_poisson", 1500)
    rng = np.random.default_rng(1)
    years = rng.uniform(0.1, 3, 1500)
    _, distribution, truth = CASES["hurdle_poisson"]
    y = distribution(x, np.log(years), np.array(truth)).ppf(rng.random(1500))
    given = HurdleRegressor(Poisson()).fit(X, y, exposure=years)
    inside = HurdleRegressor(Poisson(exposure_column="t")).fit(X.assign(t=years), y)
    assert_allclose(given.predict(X, exposure=years), inside.predict(X.assign(t=years)))
    assert_allclose(
        average_effect(given, X, "x", exposure=years)["mean"],
        average_effect(inside, X.assign(t=years), "x")["mean"],
    )
    assert (abs(given.summary()["mean"] - truth) < 4.5 * given.summary()["std"]).all()


def test_a_hurdle_takes_clusters_its_own_classifier_and_labels_seen_only_at_zero():
    X, _, y, _ = simulate("hurdle_gamma", 400, sd=1.0)
    named = HurdleRegressor(Gamma()).fit(X, y, clusters="site")
    X, site = X[["x", "arm"]], X["site"]
    given = HurdleRegressor(Gamma()).fit(X, y, clusters=site)
    assert_allclose(named.summary().to_frame(), given.summary().to_frame())
    X = X.assign(arm=X["arm"].mask((y == 0) & (site < 5), "c"))
    model = HurdleRegressor(Gamma(), sk.TemperedVBLogisticRegression(0.5)).fit(X, y)
    assert (model.classifier_.alpha_, model.regressor_.alpha_) == (0.5, 1.0)
    means = pd.Series(model.predict(X)).groupby(X["arm"]).mean()
    assert means.idxmin() == "c"


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Ordinal(), list("abcabc"), "no order.*ordered=True"),
        (Ordinal(), pd.Categorical(list("abcabc")), "no order"),
        (Ordinal(), pd.Categorical(list("aaaaaa"), list("abc"), True), "one class"),
        (Ordinal(), pd.Categorical(range(6), range(200), True), "200 levels"),
        (Ordinal(fit_intercept=False), [0, 1, 2] * 2, "cutpoints hold an intercept"),
        (Gamma(), [0, 1, 2] * 2, "zero in 2 of its rows.*HurdleRegressor"),
        (Gamma(), [-1, 1, 2] * 2, "negative amount"),
        (HurdleRegressor(Gamma()), [-1, 0, 2] * 2, "negative value"),
        (HurdleRegressor(Gamma()), [0] * 6, "zero in every row"),
        (HurdleRegressor(Poisson()), [0, 0.5, 2] * 2, "0.5.*whole numbers"),
        (HurdleRegressor(sk.TemperedVBLinearRegression()), range(6), "must be this"),
        (HurdleRegressor(Gamma(), Ordinal()), range(6), "classifier must be"),
    ],
)
def test_what_a_model_cannot_take_is_refused(model, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(np.arange(6.0)[:, None], y)


def test_intervals_of_grades_know_that_cutpoints_and_effects_grow_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = np.digitize(rng.logistic(X @ [3.0, -2.0]), [-4, 0, 1.5, 4.5])
    peer = OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)
    rows = np.array([[-1.0, 0.5], [0.0, 0.0], [0.5, 0.0], [1.0, -1.0]])
    thetas = rng.multivariate_normal(peer.params, peer.cov_params(), 4000)
    draws = [peer.model.predict(theta, rows) for theta in thetas]
    ends = Ordinal().fit(X, y).predict_proba_interval(rows)
    widths = np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0)
    assert_allclose(np.ptp(ends, axis=2), widths, rtol=0.1)


def test_intervals_of_grades_count_weights_and_batches_as_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.digitize(rng.logistic(X @ [3.0, -2.0]), [-4, 0, 4])
    counts = np.where(abs(X[:, 0]) < 0.3, 9, 1)
    rows, grades = X.repeat(counts, 0), y.repeat(counts)
    batched = Ordinal().partial_fit(rows[1:], grades[1:], classes=range(4))
    models = Ordinal().fit(rows, grades), Ordinal().fit(X, y, counts)
    written, weighted, last_alone = (
        np.ptp(model.predict_proba_interval(X[:20]), axis=2)
        for model in (*models, batched.partial_fit(rows[:1], grades[:1]))
    )
    assert_allclose(weighted, written, rtol=0.01)
    assert_allclose(last_alone, written, rtol=0.1)


def test_intervals_of_separated_grades_stay_sure():
    x = np.linspace(-3, 3, 300)[:, None]
    model = Ordinal().fit(x, np.digitize(x[:, 0], [-1, 1]))
    assert (
        model.predict_proba_interval([[-2], [0], [2]])[..., 0].diagonal() > 0.99
    ).all()
