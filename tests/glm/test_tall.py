"""Tall data, which take their own route to the optimum, in blocks and on threads."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from sk_tempered._table import medians
from sk_tempered.glm._data import blocks, coordinates, rows
from sk_tempered.glm._engines.dense import search
from sk_tempered.glm._inference import estimate
from tests.glm import oracles
from tests.glm.problems import MODELS

N_ROWS, WIDTH = 9000, 8
DESIGNS = ["plain", "null", "strong", "correlated", "rare", "year"]


def simulate(kind, design="plain"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, WIDTH))
    if design == "correlated":
        X = 0.1 * X + rng.normal(size=(N_ROWS, 1))
    if design == "rare":
        X[:, :3] = np.arange(N_ROWS)[:, None] % [2000, 500, 100] == [1, 2, 4]
    size = {"null": 0.0, "strong": 2.0}.get(design, 0.5)
    predictor = size * X @ rng.normal(size=WIDTH)
    if design == "year":
        X[:, 0] = np.round(2000 + 8 * X[:, 0])
        X[:, 1] = X[:, 0] ** 2
    if kind == "logistic":
        return X, 1 * (predictor > rng.logistic(size=N_ROWS))
    if kind == "poisson":
        return X, rng.poisson(np.exp(predictor / 3))
    return X, rng.normal(predictor)


@pytest.fixture(autouse=True)
def these_are_tall(monkeypatch):
    monkeypatch.setattr(search, "_TALL", N_ROWS)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(coordinates, "_DENSE_ENTRIES", 2**14)
    monkeypatch.setattr(coordinates, "_STREAMED_ENTRIES", 2**14)
    monkeypatch.setattr(blocks, "_SLAB_ENTRIES", 2**13)
    monkeypatch.setattr(rows, "CACHED_ENTRIES", 0)
    monkeypatch.setattr(medians, "_BLOCK_CELLS", 3 * N_ROWS)


@pytest.mark.parametrize("streamed", [False, True])  # and then in float32, if safe
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_the_step_left_is_within_the_tolerance(kind, design, streamed, request):
    if streamed:
        request.getfixturevalue("small_blocks")
    X, y = simulate(kind, design)
    model = MODELS[kind](prior_scale=1.0, intercept_scale=10.0).fit(X - X.mean(0), y)
    Z, mean, covariance = oracles.centred_view(model, X - X.mean(0))
    root, (nodes, weights) = np.linalg.cholesky(covariance), hermegauss(30)
    white = Z @ root
    predictors = (Z @ mean)[:, None] + np.outer(np.linalg.norm(white, axis=1), nodes)
    _, g, h = (
        oracles.derivatives(kind, y[:, None], predictors) @ weights / weights.sum()
    )

    prior = root.T * np.r_[0.01, np.ones(WIDTH)]
    of_mean = g @ white - prior @ mean
    of_precision = white.T * h @ white + prior @ root - np.eye(WIDTH + 1)
    squares = of_mean @ of_mean + 0.5 * np.sum(of_precision**2)
    assert squares**0.5 < 1.1 * model.tol * (WIDTH + 1) ** 0.5


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_a_plain_problem_needs_few_exact_evaluations(kind):
    assert MODELS[kind]().fit(*simulate(kind)).n_iter_ <= 2


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize("kind", ["logistic", "poisson", "linear"])
def test_threads_change_no_bit(kind, family):
    X, y = simulate(kind, "rare")
    weights = np.random.default_rng(1).poisson(2.0, N_ROWS)
    one, three = (
        MODELS[kind](family=family, n_jobs=n_jobs).fit(X, y, weights)
        for n_jobs in (None, 3)
    )
    for name in "coef_", "coef_std_", "intercept_", "elbo_path_", "loo_lpd_":
        assert_array_equal(getattr(one, name), getattr(three, name))
    assert_array_equal(*(m.summary(robust=True)["std"] for m in (one, three)))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("convert", [np.float32, np.asfortranarray, sparse.csr_array])
def test_the_container_changes_nothing(convert):
    X, y = simulate("logistic", "rare")
    X = X.astype(np.float32).astype(np.float64)
    plain, other = (MODELS["logistic"]().fit(each, y) for each in (X, convert(X)))
    rounding = 1e-5 if convert is sparse.csr_array else 1e-8  # it uses no float32
    assert_allclose(other.coef_, plain.coef_, atol=rounding)
    assert_allclose(other.coef_std_, plain.coef_std_, rtol=rounding)


@pytest.mark.parametrize("design", [*DESIGNS, "twins", "chain", "wild"])
def test_rough_products_keep_four_digits_in_every_direction(design):
    X, rng = simulate("linear", design)[0], np.random.default_rng(1)
    if design == "twins":
        X[:, 0] = X[:, 1] + 1e-3 * X[:, 0]
    if design == "chain":  # no column is near the span of those before it
        X[:, 1:] -= 2.5 * X[:, :-1]
    if design == "wild":
        X[-1, :2] = 1e5
    units = coordinates.Coordinates(X[:-1].mean(0), X[:-1].std(0), True)
    exact, weights = units.block(X, streamed=True), rng.exponential(size=N_ROWS)
    rough, gram = exact.roughly(), exact.gram(weights)
    assert_allclose(linalg.eigvalsh(rough.gram(weights), gram), 1, rtol=1e-4)
    inverse = np.linalg.inv(gram)
    assert_allclose(rough.quadratic(inverse), exact.quadratic(inverse), rtol=1e-4)
    assert (rough.gram(weights) != gram).any() or design != "plain"


@pytest.mark.parametrize("width", [1, 32, 33, 101])
def test_quadratic_forms_by_bands(width):
    Z, root = np.split(np.random.default_rng(0).normal(size=(20 + width, width)), [20])
    found = blocks.DenseBlock(Z).quadratic(root @ root.T)
    assert_allclose(found, np.sum((Z @ root) ** 2, 1))


@pytest.mark.parametrize(
    ("family", "fit_intercept"), [("full", True), ("full", False), ("diagonal", True)]
)
@pytest.mark.parametrize("kind", ["logistic", "linear", "softmax"])
def test_streamed_blocks_give_the_fit_of_kept_ones(
    kind, family, fit_intercept, request
):
    X, y = simulate("linear")
    y = {"logistic": y > 0, "linear": y, "softmax": np.digitize(y, [-1, 1])}[kind]
    X[:, 0] += 1e12 * fit_intercept
    model = MODELS[kind](family=family, fit_intercept=fit_intercept)

    def results():
        model.fit(X, y, clusters=np.arange(N_ROWS) % 50)
        return (
            model.coef_,
            model.coef_std_,
            model._state.table().sandwiches[0].coefficients.std[..., 1:],
        )

    kept = results()
    request.getfixturevalue("small_blocks")
    for found, expected in zip(results(), kept, strict=True):
        assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kind", ["logistic", "poisson", "linear"])
def test_the_light_table_is_the_exact_one(kind, design, weighted, monkeypatch):
    X, y = simulate(kind, design)
    weights = np.arange(N_ROWS) % 3 if weighted else None
    exact = MODELS[kind]().fit(X, y, weights).summary(robust=True)
    solve, found = estimate.solve_tall, []
    monkeypatch.setattr(estimate, "_TALL_ENTRIES", 0)
    monkeypatch.setattr(
        estimate, "solve_tall", lambda *a: found.append(solve(*a)) or found[-1]
    )
    light = MODELS[kind]().fit(X, y, weights).summary(robust=True)
    assert_allclose((light["mean"] - exact["mean"]) / exact["std"], 0, atol=0.05)
    assert_allclose(light["std"], exact["std"], 0.02)
    assert_allclose((light["upper"] - exact["upper"]) / exact["std"], 0, atol=0.08)
    assert any(found) or design != "null"


@pytest.mark.parametrize("kind", ["poisson", "linear"])
def test_the_light_table_takes_rows_of_high_leverage(kind, monkeypatch):
    rng, X = np.random.default_rng(0), simulate(kind)[0].clip(-3, 3)
    X[:3, 0] = 9.0, 10.0, 12.0
    X[:, 1] = np.arange(N_ROWS) == 3 if kind == "linear" else X[:, 1]
    y = rng.poisson(np.exp(X[:, 0])) if kind == "poisson" else rng.normal(X[:, 0])
    exact = MODELS[kind]().fit(X, y).summary(robust=True)
    monkeypatch.setattr(estimate, "_TALL_ENTRIES", 0)
    monkeypatch.setattr(estimate.Firth, "solve", None)
    light = MODELS[kind]().fit(X, y).summary(robust=True)
    assert_allclose((light["mean"] - exact["mean"]) / exact["std"], 0, atol=0.05)
    assert_allclose(light["std"], exact["std"], 0.02)


def test_the_light_table_is_not_that_of_a_shrunk_effect(monkeypatch):
    X = np.c_[np.arange(N_ROWS) < 300, simulate("logistic")[0]]
    y = np.arange(N_ROWS) % np.where(X[:, 0], 7, 10) == 0
    exact = MODELS["logistic"]().fit(X, y).summary()
    monkeypatch.setattr(estimate, "_TALL_ENTRIES", 0)
    light = MODELS["logistic"]().fit(X, y).summary()
    assert_allclose(light["std"], exact["std"], 0.02)
    assert_allclose(
        light["mean"] / exact["std"], exact["mean"] / exact["std"], atol=0.05
    )
