"""The default likelihood: scales, tails, outliers and skew."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import quad

from sk_tempered import VBMatrixCompletion
from sk_tempered.completion._solver import student
from tests.completion.data import simulate

CLEAN = simulate((150, 100), 2, 5000, noise=0.0, bias=0.5)
N = len(CLEAN.y)


def fit(y, X=CLEAN.X, weights=None, **settings):
    return VBMatrixCompletion(max_rank=6, **settings).fit(X, y, weights)


def inside(model, X, y, level=0.9):
    lower, upper = model.predict_interval(X, level).T
    return (lower <= y) & (y <= upper)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def noisy():
    return CLEAN.y + 0.5 * np.random.default_rng(1).normal(size=N)


@pytest.mark.parametrize(("rank", "tail"), [(0, 0.0), (3, 0.0), (8, 0.7)])
def test_costs_nothing_under_constant_normal_noise(rank, tail):
    data = simulate((200, 150), rank, 9000, bias=0.5, tail=tail)
    robust, normal = (
        VBMatrixCompletion(likelihood=name).fit(data.X, data.y)
        for name in ("robust", "normal")
    )
    assert robust.rank_ == normal.rank_ == rank
    assert data.rmse(robust) == pytest.approx(data.rmse(normal), rel=0.01)
    assert len(robust.outliers_) == 0


def test_a_numeric_noise_variance_implies_normal_noise(noisy):
    implied = fit(noisy, noise_variance=0.3)
    normal = fit(noisy, noise_variance=0.3, likelihood="normal")
    assert_array_equal(implied.predict(CLEAN.X, True), normal.predict(CLEAN.X, True))


@pytest.mark.parametrize("side", [0, 1])
def test_intervals_follow_each_ids_noise(rng, side):
    std = np.where(np.arange(150) % 2, 1.0, 0.3)
    y = rng.normal(CLEAN.y, std[CLEAN.X[:, side]])
    y_test = rng.normal(CLEAN.y_test, std[CLEAN.X_test[:, side]])
    model = fit(y)
    assert CLEAN.rmse(model) < 0.9 * CLEAN.rmse(fit(y, likelihood="normal"))
    covered, is_noisy = inside(model, CLEAN.X_test, y_test), CLEAN.X_test[:, side] % 2
    for group in (0, 1):  # 600 cells each, so 0.05 is four standard errors
        assert covered[is_noisy == group].mean() == pytest.approx(0.9, abs=0.05)


def test_heavy_tails_are_learned(rng):
    y = CLEAN.y + 0.5 * rng.standard_t(2, N)
    model = fit(y)
    assert model.rank_ == 2
    assert CLEAN.rmse(model) < 0.6 * CLEAN.rmse(fit(y, likelihood="normal"))
    law = stats.t(2, CLEAN.y_test[:, None], 0.5)
    # Exact coverage, which is 0.882 (sd 0.004) and 0.976 (sd 0.001) over data sets.
    for level, shortfall in (0.9, 0.035), (0.99, 0.018):
        covered = np.diff(law.cdf(model.predict_interval(CLEAN.X_test, level)))
        assert covered.mean() == pytest.approx(level, abs=shortfall)
    cell, ((lower, upper),) = CLEAN.X[:1], model.predict_interval(CLEAN.X[:1], 0.8)
    mass, _ = quad(
        lambda v: np.exp(model.log_predictive_density(cell, [v])[0]), lower, upper
    )
    assert mass == pytest.approx(0.8)


@pytest.mark.parametrize("dof", [1.5, 4, 10])
def test_tails_are_the_maximum_likelihood_ones(rng, dof):
    values = 3 * rng.standard_t(dof, 50_000)
    found, square = student.fit_tails(values**2, np.ones(len(values)))
    assert found == dof
    assert square**0.5 == pytest.approx(
        stats.t.fit(values, f0=dof, floc=0)[2], rel=0.01
    )


@pytest.mark.parametrize(
    ("count", "spoil"),
    [
        (1, lambda y: y + 660),
        (3, lambda y: 0 * y + 1e200),
        (3, lambda y: y - 12),
        (100, lambda y: y + 10),
        (250, lambda y: 0 * y - 999),
    ],
    ids=["typo", "huge", "few and near", "many and near", "codes"],
)
def test_outliers_are_listed_and_harmless(noisy, count, spoil):
    y, weights = noisy.copy(), np.ones(N)
    y[7 : 7 + count], weights[:2] = spoil(y[7 : 7 + count]), 0.0
    model, clean = fit(y, weights=weights), fit(noisy)
    assert sorted(model.outliers_) == list(range(7, 7 + count))
    assert model.rank_ == 2
    assert CLEAN.rmse(model) < 1.06 * CLEAN.rmse(clean)
    widths = [np.ptp(m.predict_interval(CLEAN.X_test), axis=1) for m in (model, clean)]
    assert widths[0].mean() == pytest.approx(widths[1].mean(), rel=0.05)
    assert np.isfinite(model.log_predictive_density(CLEAN.X, y)).all()


def test_an_outlier_spares_the_other_value_of_its_cell(noisy):
    model = fit(np.r_[noisy, 999, 999], np.vstack([CLEAN.X, CLEAN.X[[0, 0]]]))
    assert model.outliers_.tolist() == [N, N + 1]
    assert_allclose(model.predict(CLEAN.X), fit(noisy).predict(CLEAN.X), atol=0.1)


def test_a_row_of_large_values_is_no_outlier(noisy):
    offset, offset_test = (1000.0 * (X[:, 0] == 3) for X in (CLEAN.X, CLEAN.X_test))
    model = fit(noisy + offset)
    assert len(model.outliers_) == 0
    assert np.abs(model.predict(CLEAN.X_test) - CLEAN.y_test - offset_test).max() < 2


@pytest.mark.parametrize("side", [0, 1])
def test_ids_that_dwarf_the_rest_keep_their_signal(rng, side):
    """Three ids are in units a hundred times smaller. The last is folded in."""
    data = simulate((150, 100), 2, 10_000, noise=0.0)
    (X, X_test), (signal, truth) = np.split(data.X, 2), np.split(data.y, 2)
    ids, new, y = X[:, side], X_test[:, side], rng.normal(signal, 0.3)
    y, late = np.where(ids < 3, 100, 1) * y, ids == 2
    model = fit(y[~late], X[~late], clip=False).fold_in(X[late], y[late])
    for chosen in new < 2, new == 2:
        errors = model.predict(X_test[chosen]) / 100 - truth[chosen]
        assert np.sqrt(np.mean(errors**2)) < 0.3  # the noise of one observation


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, f: f + rng.exponential(2, N),
        lambda rng, f: f + rng.lognormal(0, 1.3, N),
        lambda rng, f: rng.lognormal(0.3 * f, 1),
        lambda rng, f: rng.poisson(np.exp(0.4 * f - 2)),
        lambda rng, f: (rng.random(N) < 0.1) * rng.lognormal(size=N),
        lambda rng, f: rng.random(N) < 0.03,
        lambda rng, f: rng.choice([1, 0.5, 2 / 3], N, p=[0.993, 0.005, 0.002]),
    ],
    ids=["exponential", "log-normal", "product", "counts", "claims", "rare", "equal"],
)
def test_skewed_values_are_predicted_by_their_mean(rng, draw):
    y, again = (draw(rng, CLEAN.y).astype(float) for _ in range(2))
    predicted = fit(y).predict(CLEAN.X)
    assert predicted.mean() == pytest.approx(y.mean(), abs=2.5 * y.std() / N**0.5)
    assert np.sqrt(np.mean((predicted - again) ** 2)) < 1.02 * again.std()


@pytest.mark.parametrize("likelihood", ["robust", "normal"])
@pytest.mark.parametrize("sizes", [(300, 0), (0, 300), (30, 1e4)])
def test_large_offsets_leave_the_factors_alone(rng, likelihood, sizes):
    offsets = rng.normal(size=(150, 1)) * sizes[0] + rng.normal(size=100) * sizes[1]
    y = rng.normal(CLEAN.y, 0.1)
    plain, model = (
        fit(values, likelihood=likelihood, clip=False)
        for values in (y, y + offsets[*CLEAN.X.T])
    )
    shifted = CLEAN._replace(y_test=CLEAN.y_test + offsets[*CLEAN.X_test.T])
    assert model.rank_ == 2
    assert shifted.rmse(model) < 1.05 * CLEAN.rmse(plain)


@pytest.mark.parametrize("kind", ["join", "bootstrap"])
def test_duplicated_observations_warn(rng, noisy, kind):
    rows = np.tile(np.arange(N), 2) if kind == "join" else rng.integers(N, size=N)
    with pytest.warns(UserWarning, match="Drop the duplicates"):
        fit(noisy[rows], CLEAN.X[rows])


@pytest.mark.filterwarnings("error")
def test_independent_repeats_do_not_warn(rng):
    X = rng.integers(12, size=(2000, 2))
    assert fit(rng.integers(2, size=2000), X).rank_ == 0


@pytest.mark.parametrize("wild", [20.0, 999.0, -1e200])
def test_fold_in_discounts_an_outlier(noisy, wild):
    late = CLEAN.X[:, 0] == 0
    model, cells = fit(noisy[~late], CLEAN.X[~late]), CLEAN.X[late]
    clean = copy.deepcopy(model).fold_in(cells[1:], noisy[late][1:])
    model.fold_in(cells, np.r_[wild, noisy[late][1:]])
    found, (mean, std) = model.predict(cells, True), clean.predict(cells, True)
    assert (np.abs(np.subtract(found, [mean, std])) < std / 3).all()


def test_fold_in_learns_the_ids_noise(rng):
    std = np.exp(rng.normal(-1, 0.5, 150))
    std[:2] = 0.15, 1.5
    y, late = rng.normal(CLEAN.y, std[CLEAN.X[:, 0]]), CLEAN.X[:, 0] < 2
    folded = fit(y[~late], CLEAN.X[~late]).fold_in(CLEAN.X[late], y[late])
    found, expected = (m.predict([[0, 5], [1, 5]], True)[1] for m in (folded, fit(y)))
    assert found[1] > 3 * found[0]
    # An sd from 33 cells has a standard error of 12%, and the priors on it differ.
    assert_allclose(found, expected, rtol=0.36)


@pytest.mark.parametrize("first", ["robust", "normal", "ordinal"])
def test_a_warm_start_meets_new_outliers(noisy, first):
    y = noisy.clip(-4, 4).round()
    model = fit(y, likelihood=first, warm_start=True).set_params(likelihood="robust")
    model.fit(CLEAN.X, np.r_[999, y[1:]])
    assert model.outliers_[0] == 0
    assert CLEAN.rmse(model) < 1.03 * CLEAN.rmse(fit(y))


def test_fold_in_believes_an_id_whose_values_are_all_large(noisy):
    model = fit(noisy, clip=False).fold_in(
        [[999, j] for j in range(60)], np.full(60, 1e3)
    )
    assert model.predict([[999, 70]]) == pytest.approx(1000, rel=0.05)


def test_the_bound_touches_the_t_density(rng):
    values, weights = rng.standard_t(2, 50), rng.uniform(size=50)
    best, exact = 5 / (4 + values**2), weights @ stats.t(4).logpdf(values)
    tight, loose = (
        student.bound(weights @ (trust * values**2), trust, weights, 4.0)
        for trust in (best, np.minimum(best, 1))
    )
    assert loose < tight == pytest.approx(exact)
