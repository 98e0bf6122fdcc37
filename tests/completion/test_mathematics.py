"""The kernels and the solver against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from sk_tempered import VBMatrixCompletion, VBMatrixImputer
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.half_sweep import half_sweep
from sk_tempered.completion._solver.moments import FAMILIES
from sk_tempered.completion._solver.prior import Hyperprior, Prior
from sk_tempered.completion._solver.products import product
from sk_tempered.completion._solver.rotation import best_basis
from sk_tempered.completion._solver.spectral import truncated_svd
from tests.completion import oracle
from tests.completion.data import holed_table, simulate

unconverged = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)


def random_cells(rng, shape, n):
    rows, columns = (rng.integers(size, size=n) for size in shape)
    observations = rows, columns, rng.normal(size=n), rng.uniform(0.5, 2, size=n)
    return observations, Cells.collect(*observations, shape)


@pytest.mark.parametrize("width", [1, 7, 8, 32, 45])
@pytest.mark.parametrize("shape", [(1, 1), (13, 5), (50, 5000)])
def test_blocked_product_equals_the_dense_one(shape, width):
    rng = np.random.default_rng(0)
    (rows, columns, _, weights), cells = random_cells(rng, shape, 300)
    dense, table = np.zeros(shape), rng.normal(size=(shape[1], width))
    np.add.at(dense, (rows, columns), weights)
    assert_allclose(product(cells, cells.weight, table, Workers()), dense @ table)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("rank", [0, 1, 2, 3, 10])
def test_half_sweep_is_each_rows_regression(family, has_bias, rank):
    rng = np.random.default_rng(rank)
    n, width, noise = 19, rank + 2, 0.3
    (rows, columns, values, weights), cells = random_cells(rng, (n, 6), 60)
    other = FAMILIES[family].independent(
        rng.normal(size=(6, width)), rng.uniform(size=(6, width))
    )
    other = other.transformed(rng.normal(size=(width, width)))
    variance = rng.uniform(0.5, 2, size=width) * [has_bias, 0, *[1] * rank]
    x, coefficients = rng.normal(size=(n, 3)), rng.normal(size=(3, width))

    update = half_sweep(
        cells, other, x, Prior(coefficients, variance), noise, Workers()
    )

    (v, B), free, entropy = oracle.gaussians(other), variance > 0, 0.0
    block = np.ix_(free, free)
    for i, found in enumerate(zip(*oracle.gaussians(update.moments), strict=True)):
        j, y, w = columns[rows == i], values[rows == i], weights[rows == i]
        gram, linear = (
            np.einsum("n,nab->ab", w, B[j]) + (v[j].T * w) @ v[j],
            (w * y) @ v[j],
        )
        precision = gram[block] / noise + np.diag(1 / variance[free])
        mean, covariance = x[i] @ coefficients, np.zeros((width, width))
        mean[free] += np.linalg.solve(precision, (linear - gram @ mean)[free] / noise)
        kept = precision if family == "full" else np.diag(np.diag(precision))
        covariance[block] = np.linalg.inv(kept)
        assert_allclose(found[0], mean, atol=1e-10)
        assert_allclose(found[1], covariance, atol=1e-10)
        misfit = mean @ gram @ mean + np.sum(gram * covariance) - 2 * mean @ linear
        assert update.misfit[i] == pytest.approx(misfit, abs=1e-9)
        entropy += np.linalg.slogdet(np.e * covariance[block]).logabsdet / 2
    assert update.entropy == pytest.approx(entropy)


@unconverged
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"family": "diagonal"},
        {"alpha": 0.5, "prior_shape": 3.0, "prior_rate": 2.0},
        {"fit_bias": False, "use_pattern": False, "noise_variance": 0.3},
        {"fit_bias": False, "use_pattern": False, "family": "diagonal"},
        {"likelihood": "robust"},
        {"likelihood": "robust", "family": "diagonal", "alpha": 0.5},
        {"likelihood": "robust", "tails": 3},
        {"likelihood": "ordinal"},
    ],
    ids=str,
)
def test_elbo_written_out_separately_rises_at_every_sweep(settings):
    ratings = simulate((110, 100), 2, 3600, bias=1.0, preference=1.0)
    # The fit reads an id's quartiles with spikes cut down, so none may be a quartile.
    kept = np.all([np.bincount(ids)[ids] > 13 for ids in ratings.X.T], axis=0)
    X, y = ratings.X[kept], ratings.y[kept]
    X, y = np.vstack([X, X[:50]]), np.append(y, y[:50] + 1)  # some cells come twice
    weights = np.random.default_rng(0).uniform(0.5, 2, size=len(y))
    settings, path = {"likelihood": "normal", **settings}, []
    if settings["likelihood"] != "normal":  # some rows are noisier
        noise = np.random.default_rng(1).standard_t(settings.pop("tails", 99), len(y))
        y += X[:, 0] % 3 * noise / 2
    if settings["likelihood"] == "ordinal":
        y = np.digitize(y, [0, 1, 3])
    for sweeps in range(1, 13):
        model = VBMatrixCompletion(max_rank=6, max_iter=sweeps, tol=0, **settings)
        path.append(oracle.elbo(model.fit(X, y, weights), X, y, weights))
    assert model.pattern_used_ == model.use_pattern
    # In the first two sweeps, spikes keep their starting weights: a looser bound.
    held = 2 * (model.likelihood == "robust")
    assert_allclose(model.elbo_path_[held:], path[held:], rtol=1e-8)
    assert (model.elbo_path_[:held] < np.add(path[:held], 1e-5)).all()
    assert (np.diff([path, model.elbo_path_]) > 0).all()


@unconverged
def test_imputer_elbo_never_falls():
    imputer = VBMatrixImputer(tol=0, max_iter=60).fit(holed_table()[1])
    assert imputer.n_iter_ > 20
    assert np.diff(imputer.elbo_path_).min() > -1e-8


def test_plain_model_reaches_the_textbook_fixed_point(ratings):
    X, y, alpha = ratings.X, ratings.y, 0.7
    model = VBMatrixCompletion(
        likelihood="normal",
        alpha=alpha,
        fit_bias=False,
        use_pattern=False,
        tol=1e-11,
        max_iter=2000,
    ).fit(X, y)
    fitted, factors = model._model, slice(2, None)
    (u, A), (v, B) = (
        (mean[:-1, factors], covariance[:-1, factors, factors])
        for mean, covariance in (
            oracle.gaussians(t.moments) for t in oracle.tables(model)
        )
    )
    squares = (u**2).sum(0) + (v**2).sum(0) + np.diag(A.sum(0) + B.sum(0))
    precision = (1 + (len(u) + len(v)) / 2) / (0.01 + squares / 2)
    t = alpha / fitted.distribution.variance
    for i, row_id in enumerate(model.row_ids_):
        own = X[:, 0] == row_id
        j = np.searchsorted(model.column_ids_, X[own, 1])
        expected = np.linalg.inv(t * (B[j].sum(0) + v[j].T @ v[j]) + np.diag(precision))
        assert_allclose(A[i], expected, atol=1e-4)
        assert_allclose(
            u[i], t * expected @ v[j].T @ y[own] / fitted.distribution.scale, atol=1e-4
        )
    mean, variance = oracle.cell_moments(model, X)
    assert model.noise_variance_ == pytest.approx(np.mean((y - mean) ** 2 + variance))


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_change_of_basis_keeps_the_cells_and_cannot_be_bettered(shape):
    rng, hyperprior = np.random.default_rng(0), Hyperprior(2.0, 5.0)
    scatters = [root.T @ root for root in rng.normal(size=(2, 20, 5))]

    def objective(T):
        inverse = np.linalg.inv(T).T
        total = (
            T.T @ scatters[0][2:, 2:] @ T + inverse.T @ scatters[1][2:, 2:] @ inverse
        )
        entropy = (shape[0] - shape[1]) * np.linalg.slogdet(T).logabsdet
        return entropy - (2.0 + sum(shape) / 2) * np.log(5.0 + np.diag(total) / 2).sum()

    rows, columns = best_basis(scatters, shape, (True, True), hyperprior)
    assert_allclose(rows @ columns.T, np.eye(5), atol=1e-12)
    best = rows[2:, 2:]
    for nudge in 1e-3 * rng.normal(size=(50, 3, 3)):
        assert objective(best + nudge) < objective(best)


def test_truncated_svd_finds_the_leading_singular_triplets():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(70, 3)) @ rng.normal(size=(3, 40)) + rng.random((70, 40))
    rows, columns = np.indices(dense.shape).reshape(2, -1)
    cells = Cells.collect(
        rows, columns, dense.ravel(), np.ones(dense.size), dense.shape
    )
    both, scales = (cells, cells.transposed()), [rng.uniform(1, 2, n) for n in (70, 40)]
    values, (left, right) = truncated_svd(
        both, [side.total for side in both], scales, 3, rng, Workers()
    )
    u, s, vt = np.linalg.svd(dense * np.outer(*scales))
    assert_allclose((left * values) @ right.T, (u[:, :3] * s[:3]) @ vt[:3], atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_predictive_distribution(ratings, family):
    model = VBMatrixCompletion(likelihood="normal", family=family, clip=False).fit(
        ratings.X, ratings.y
    )
    X = np.vstack([ratings.X_test, [[-1, 0], [0, -1], [-1, -1]]])
    y = np.append(ratings.y_test, [0.0, 1.0, 2.0])
    mean, variance = oracle.cell_moments(model, X)
    predictive = norm(mean, np.sqrt(variance + model.noise_variance_))
    assert_allclose(model.predict(X, return_std=True), [mean, predictive.std()])
    assert_allclose(model.predict_interval(X, 0.8).T, predictive.interval(0.8))
    assert_allclose(model.log_predictive_density(X, y), predictive.logpdf(y))


def test_repeated_rows_at_half_the_power_equal_the_original(ratings, model):
    twice = VBMatrixCompletion(alpha=0.5)
    twice.fit(np.tile(ratings.X, (2, 1)), np.tile(ratings.y, 2))
    assert twice.elbo_ == pytest.approx(model.elbo_)
    assert_allclose(
        twice.predict(ratings.X_test, return_std=True),
        model.predict(ratings.X_test, return_std=True),
        atol=1e-6,
    )


@pytest.mark.filterwarnings("ignore:.*repeat the cell and the value")
def test_weights_count_as_repeats(ratings):
    counts = np.random.default_rng(0).integers(3, size=len(ratings.y))
    weighted = VBMatrixCompletion(max_rank=4).fit(ratings.X, ratings.y, counts)
    repeated = VBMatrixCompletion(max_rank=4).fit(
        ratings.X.repeat(counts, 0), ratings.y.repeat(counts)
    )
    assert_allclose(
        weighted.predict(ratings.X_test, return_std=True),
        repeated.predict(ratings.X_test, return_std=True),
        atol=1e-6,
    )
