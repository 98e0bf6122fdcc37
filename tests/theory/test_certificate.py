"""The certificate: its value, its coverage, and the leaks it pays for or refuses."""

import math
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sk_tempered import (
    GibbsVBClassifier,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
)
from sk_tempered.datasets import make_sparse_logistic
from sk_tempered.theory import (
    MultivariateNormal,
    kl_divergence,
    pac_bayes_bound,
    randomized_error,
    renyi_risk,
    risk_certificate,
)

CLASSIFIERS = [GibbsVBClassifier, TemperedVBLogisticRegression]


def simulate(n_samples=300, n_features=4, seed=0):
    return make_sparse_logistic(
        n_samples, n_features, n_informative=3, signal=4, intercept=1, random_state=seed
    )


@pytest.fixture(scope="module")
def rows():
    return simulate()[:2]


def charged(estimator, X, y, delta=0.05):
    """Recover, from a certificate, the nats that it charged for the posterior."""
    e, p = randomized_error(estimator, X, y), risk_certificate(estimator, X, y, delta)
    assert e < p < 1
    coins = stats.entropy([e, 1 - e], [p, 1 - p])
    return len(y) * coins - math.log(2 * math.sqrt(len(y)) / delta)


def kl_to(scales, model):
    """Return the KL to a centred prior, from the posterior's public, dense form."""
    q = model.posterior_
    prior = MultivariateNormal(0 * q.mean, np.eye(len(q.mean)) * np.square(scales))
    return kl_divergence(MultivariateNormal(q.mean, q.covariance()), prior)


def grid(size):
    """Return the documented scales for `size` parameters, with the price of each."""
    edges = (np.arange(-600, 600) + 0.5) / math.sqrt(size)
    prices = -np.log(np.diff(stats.cauchy.cdf(edges)))
    return np.exp((edges[1:] + edges[:-1]) / 2), prices


def nearest(scales, model, index):
    squares = (model.posterior_.mean**2 + model.posterior_.std**2)[index]
    return abs(np.log(scales / np.sqrt(np.mean(squares)))).argmin()


def test_pac_bayes_bound_by_hand():
    # With no errors, kl(0, p) is -log(1 - p). Here 2 sqrt(n) / delta is 400.
    value = pac_bayes_bound(0.0, kl=4.0, n_samples=100)
    assert value == pytest.approx(1 - math.exp(-0.04) * 400**-0.01)
    # kl(0.1, 0.2) = 0.1 log(1/2) + 0.9 log(9/8) = 0.036690014.
    kl = 366.90014 - math.log(20_000)
    assert pac_bayes_bound(0.1, kl=kl, n_samples=10_000, delta=0.01) == pytest.approx(
        0.2
    )
    assert pac_bayes_bound(1.0, kl=0.0, n_samples=100) == 1
    assert pac_bayes_bound(0.3, kl=1e6, n_samples=100) == 1


@pytest.mark.parametrize("make", CLASSIFIERS)
def test_randomized_error_is_that_of_posterior_draws(make):
    X, y, _ = simulate(40)
    model = make().fit(X, y)
    scores = model.posterior_.sample(20_000, 0) @ np.column_stack([np.ones(40), X]).T
    errors = ((scores > 0) != y).mean(axis=1)
    expected = pytest.approx(errors.mean(), abs=5 * stats.sem(errors))
    assert randomized_error(model, X, y) == expected


def test_a_tie_is_a_coin_toss(rows):
    model = GibbsVBClassifier(fit_intercept=False).fit(*rows)
    assert randomized_error(model, np.zeros((1, 4)), [1]) == 0.5


@pytest.mark.parametrize("make", CLASSIFIERS)
@pytest.mark.parametrize("family", ["full", "diagonal", "isotropic"])
@pytest.mark.parametrize("shape", [(300, 4), (40, 60)])
def test_a_prior_fixed_in_advance_costs_its_kl(make, family, shape):
    X, y, _ = simulate(*shape)
    model = make(0.5, family=family, prior_scale=0.3, fit_intercept=False).fit(X, y)
    assert charged(model, X, y, delta=0.01) == pytest.approx(kl_to(0.3, model))


@pytest.mark.parametrize("make", CLASSIFIERS)
@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize("shape", [(300, 4), (40, 60)])
def test_a_learned_scale_and_the_centring_are_paid_for(make, family, shape):
    X, y, _ = simulate(*shape)
    X += 7
    model = make(0.5, family=family).fit(X, y)
    (intercepts, first), (slopes, second) = grid(1), grid(shape[1])
    i, j = nearest(intercepts, model, 0), nearest(slopes, model, slice(1, None))
    kl = kl_to([intercepts[i]] + [slopes[j]] * shape[1], model)
    assert charged(model, X, y) == pytest.approx(kl + first[i] + second[j])


@pytest.mark.parametrize(
    "settings",
    [
        {"prior_scale": "weak"},
        {"prior_scale": "shared"},
        {"prior_scale": [0.01, 5.0, 0.3, 100.0]},
        {"prior_scale": {0: "weak", 1: 2.0}},
        {"alpha": "auto"},
    ],
    ids=str,
)
def test_no_prior_by_column_is_taken_on_trust(rows, settings):
    X, y = rows[0] * [100, 1, 1, 0.1], rows[1]
    model = TemperedVBLogisticRegression(fit_intercept=False, **settings).fit(X, y)
    scales, prices = grid(4)
    j = nearest(scales, model, slice(None))
    assert charged(model, X, y) == pytest.approx(kl_to(scales[j], model) + prices[j])


def test_weights_and_batches_leave_one_count_per_row(rows):
    X, y = rows
    settings = {
        "prior_scale": 2.0,
        "fit_intercept": False,
        "class_weight": {0: 9, 1: 1},
    }
    weighted = GibbsVBClassifier(**settings).fit(X, y, np.arange(300.0))
    online = TemperedVBLogisticRegression(**settings)
    for batch in np.split(np.arange(300), [3, 100]):
        online.partial_fit(X[batch], y[batch], classes=[0, 1])
    for model in weighted, online:
        assert charged(model, X, y) == pytest.approx(kl_to(2.0, model))


def true_error(model, truth, X):
    """Average the exact chance of error over many rows."""
    Z, q = np.column_stack([np.ones(len(X)), X]), model.posterior_
    votes = stats.norm.cdf(Z @ q.mean / np.sqrt((Z @ q.covariance() * Z).sum(axis=1)))
    p = expit(X @ truth.coef + truth.intercept)
    return np.mean(votes * (1 - p) + (1 - votes) * p)


@pytest.mark.parametrize("make", CLASSIFIERS)
def test_coverage_over_200_data_sets(make):
    population = np.random.default_rng(999).normal(size=(3000, 4))
    certificates, errors, training = np.zeros((3, 200))
    for seed in range(200):
        X, y, truth = simulate(150, seed=seed)
        model = make(tol=1e-2).fit(X, y)
        certificates[seed] = risk_certificate(model, X, y, delta=0.05)
        errors[seed] = true_error(model, truth, population)
        training[seed] = randomized_error(model, X, y)
    assert np.mean(certificates < errors) <= 0.05
    assert np.mean(training < errors) > 0.4  # so the bound's margin is what covers
    assert certificates.mean() < 0.45


@pytest.mark.parametrize("make", CLASSIFIERS)
def test_memorised_noise_is_not_certified(make):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 200)), rng.integers(2, size=60)
    model = make(prior_scale=1.0).fit(X, y)
    assert model.score(X, y) == 1
    assert risk_certificate(model, X, y) > 0.5


@pytest.mark.parametrize("make", [*CLASSIFIERS, TemperedVBLogisticRegressionCV])
def test_breast_cancer_scaled_on_other_rows(make):
    X, y = load_breast_cancer(return_X_y=True)
    X, aside, y, _ = train_test_split(X, y, test_size=0.2, random_state=0)
    scaler = StandardScaler().fit(aside)
    pipeline = make_pipeline(FrozenEstimator(scaler), make()).fit(X, y)
    certificate = risk_certificate(pipeline, X, y)
    assert type(certificate) is float
    assert certificate == risk_certificate(pipeline[-1], scaler.transform(X), y) < 0.25


def test_a_step_that_learned_from_the_rows_is_refused(rows):
    flat = make_pipeline(StandardScaler(), GibbsVBClassifier())
    nested = make_pipeline(make_pipeline(StandardScaler()), GibbsVBClassifier())
    search = GridSearchCV(flat, {"gibbsvbclassifier__alpha": [1.0]}, cv=2)
    for estimator in flat, nested, search, FrozenEstimator(flat):
        estimator.fit(*rows)
        assert randomized_error(estimator, *rows) < 0.2
        with pytest.raises(ValueError, match=r"'standardscaler'.*FrozenEstimator"):
            risk_certificate(estimator, *rows)


def test_columns_chosen_by_the_rows_are_refused(rows):
    selector = RFE(TemperedVBLogisticRegression(), n_features_to_select=3)
    for estimator in selector, make_pipeline(selector), FrozenEstimator(selector):
        estimator.fit(*rows)
        assert randomized_error(estimator, *rows) < 0.2
        with pytest.raises(ValueError, match="RFE chose the columns"):
            risk_certificate(estimator, *rows)


def test_random_effects_are_refused_by_name(rows):
    X, y = np.c_[rows[0], np.arange(300) % 10], rows[1]
    model = TemperedVBLogisticRegression(0.5, random_effects=[4]).fit(X, y)
    for function in risk_certificate, randomized_error, renyi_risk:
        with pytest.raises(ValueError, match="random_effects"):
            function(model, X, y)


def test_clusters_are_noticed(rows):
    model = TemperedVBLogisticRegression().fit(*rows, clusters=np.arange(300) // 3)
    with pytest.warns(UserWarning, match="100 clusters"):
        risk_certificate(model, *rows)


def test_stateless_steps_are_accepted(rows):
    X, y = rows
    steps = FunctionTransformer(np.tanh), "passthrough", GibbsVBClassifier()
    pipeline = make_pipeline(*steps).fit(X, y)
    assert risk_certificate(pipeline, X, y) == risk_certificate(steps[2], np.tanh(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scaler_outside_a_pipeline_is_noticed(rows, dtype):
    X, y = StandardScaler().fit_transform(rows[0].astype(dtype)), rows[1]
    with pytest.warns(UserWarning, match="certificate is void"):
        risk_certificate(GibbsVBClassifier().fit(X, y), X, y)


@pytest.mark.parametrize(
    ("name", "price"), [("alpha", 0), ("prior_scale", math.log(3))]
)
@pytest.mark.filterwarnings("error")
def test_a_search_pays_for_its_priors_but_not_for_alpha(rows, name, price):
    model = GibbsVBClassifier(prior_scale=1.0)
    for estimator, prefix in (model, ""), (make_pipeline(model), "gibbsvbclassifier__"):
        search = GridSearchCV(estimator, {prefix + name: [0.3, 1, 3]}, cv=2).fit(*rows)
        extra = charged(search, *rows) - charged(search.best_estimator_, *rows)
        assert extra == pytest.approx(price, abs=1e-9)


def test_a_search_of_unknown_kind_is_refused(rows):
    adaptive = LogisticRegression().fit(*rows)
    adaptive.best_estimator_ = GibbsVBClassifier().fit(*rows)
    with pytest.raises(ValueError, match="may choose its candidates by the rows"):
        risk_certificate(adaptive, *rows)


@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_wide_sparse_fits_need_no_square_matrix(family):
    X, y, _ = simulate(30)
    X = sparse.hstack([X, sparse.csr_array((30, 20_000))], format="csr")
    settings = {"family": family, "prior_scale": 1.0, "tol": 1e-8}
    model, narrow = (GibbsVBClassifier(**settings).fit(A, y) for A in (X, X[:, :4]))
    tracemalloc.start()
    certificate = risk_certificate(model, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # the matrix would take 3200e6
    assert certificate == pytest.approx(risk_certificate(narrow, X[:, :4], y), abs=1e-4)


def test_label_names_do_not_matter(rows):
    X, y = rows
    labels = np.array(["yes", "no"])[y]
    plain, named = (
        risk_certificate(GibbsVBClassifier().fit(X, v), X, v) for v in (y, labels)
    )
    assert named == pytest.approx(plain)


@pytest.mark.parametrize("function", [risk_certificate, randomized_error])
def test_bad_input(function, rows):
    X, y = rows
    model, iris = GibbsVBClassifier().fit(X, y), load_iris(return_X_y=True)
    for error, message, arguments in [
        (NotFittedError, "not fitted", (GibbsVBClassifier(), X, y)),
        (TypeError, "got LogisticRegression", (LogisticRegression().fit(X, y), X, y)),
        (ValueError, "two classes", (TemperedVBLogisticRegression().fit(*iris), *iris)),
        (ValueError, "label 2", (model, X, y + 1)),
        (ValueError, "inconsistent numbers", (model, X, y[:-1])),
        (ValueError, "expecting 4 features", (model, X[:, :3], y)),
        (ValueError, "NaN", (model, X * np.nan, y)),
        (TypeError, "Dask collection", (model, da.from_array(X), y)),
        (TypeError, "Dask collection", (model, X, da.from_array(y))),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [("delta", 0), ("delta", 1), ("error", 1.1), ("kl", -1), ("n_samples", 0)],
)
def test_bad_numbers(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        pac_bayes_bound(**{"error": 0.1, "kl": 1.0, "n_samples": 10, name: value})
