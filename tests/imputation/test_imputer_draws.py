"""Draws against exact laws, and the inference that is pooled from them."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from sk_tempered import VBMatrixImputer, pool
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._chain import Chain, Node
from sk_tempered.imputation._links import Bend, Curve, Link
from sk_tempered.imputation._normal import Normal, run_em
from sk_tempered.imputation._ties import Ties
from tests.completion.data import holed_table


def test_conditional_moments_and_residuals_equal_the_dense_formulas():
    rng = np.random.default_rng(0)
    covariance, mean = np.cov(rng.normal(size=(7, 12))), rng.normal(size=7)
    rows = np.where(rng.random((30, 7)) < 0.4, np.nan, rng.normal(size=(30, 7)))
    rows[0] = np.nan
    normal = Normal(mean, covariance, covariance, 0.0, np.full(7, 1e12))

    def given(row):
        seen = ~np.isnan(row)
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
        return mean + (row - mean)[seen] @ slopes, covariance - covariance[
            :, seen
        ] @ slopes

    means, covariances = map(np.array, zip(*map(given, rows), strict=True))
    filled, variance = normal.predict(rows, 0, Workers())
    assert_allclose(filled, means)
    assert_allclose(variance, np.einsum("ijj->ij", covariances), atol=1e-8)
    expected = np.cov(means.T, bias=True) + covariances.mean(axis=0)
    assert_allclose(normal.expected_moments(rows, Workers())[1], expected)
    residuals = normal.residuals(rows, Workers())
    for i, j in np.argwhere(~np.isnan(rows)):
        centre, spread = given(np.where(np.arange(7) == j, np.nan, rows[i]))
        z = (rows[i, j] - centre[j]) / np.sqrt(spread[j, j])
        assert residuals[i, j] == pytest.approx(z)


def test_em_without_a_prior_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 2)) @ [[1, 0.7], [0, 0.7]]
    rows[:15, 0] = rows[15:35, 1] = np.nan

    def loss(p):
        mean, root = p[:2], np.array([[p[2], 0], [p[3], p[4]]])
        std = np.linalg.norm(root, axis=1)
        both = stats.multivariate_normal(mean, root @ root.T).logpdf(rows[35:])
        return -both.sum() - np.nansum(stats.norm(mean, std).logpdf(rows[:35]))

    best = minimize(loss, [0, 0, 1, 0.5, 1]).x
    start = Normal(np.zeros(2), np.eye(2), np.eye(2), 0.0, np.ones(2))
    normal, _ = run_em(start, rows, 1.0, 500, 1e-9, Workers())
    root = np.linalg.cholesky(normal.covariance)
    assert_allclose([*normal.mean, *root[np.tril_indices(2)]], best, atol=1e-4)


@pytest.mark.parametrize("noise", [0.5, 0.01])
def test_moves_of_cells_reach_the_law_found_by_quadrature(noise):
    """A log-normal part and a bounded normal one, of a total that is known to be 4."""
    n, rng, grid = 3000, np.random.default_rng(0), np.linspace(-6, 4, 801)
    everywhere, curve = np.arange(n), Curve(bend=Bend(np.exp(grid), grid))
    nodes = [
        Node(curve, np.full(n, 3.0), everywhere[1:]),
        Node(Link(bounds=(-0.5, 5.0)), np.ones(n), everywhere[1:], [0]),
        Node(Link(), np.full(n, 4.0), everywhere[:0], [0, 1]),
    ]
    chain = Chain(nodes, n, n, 1.0, rng)
    model, ties = chain.model, Ties(chain)
    model.slopes[:], model.variance[:] = [0, 0, 0, 0.3, 0, 1, 0, 1], [1, 1, noise**2]
    slopes = csr_array((model.slopes, model.parents, model.starts))
    chain.residuals[:] = chain.responses - slopes @ chain.terms[:4]
    for _ in range(200):
        chain.draw_holes()
        ties.step()

    b, total = np.meshgrid(
        np.linspace(-0.5, 5, 1201)[1::2], 4 + noise * np.linspace(-5, 5, 61)
    )
    part = np.maximum(total - b, 1e-9)
    a = np.log(part)
    density = (
        np.exp(-(a**2 + (b - 0.3 * a) ** 2 + ((total - 4) / noise) ** 2) / 2) / part
    )
    for drawn, exact in zip(chain.responses[:2, 1:], (a, b), strict=True):
        mean = np.average(exact, weights=density)
        for f in (lambda x: x), (lambda x, mean=mean: (x - mean) ** 2):
            error = f(drawn).mean() - np.average(f(exact), weights=density)
            assert abs(error) < 4.5 * stats.sem(f(drawn))


def test_twins_that_are_both_missing_vary_together():
    x = np.random.default_rng(0).normal(size=200)
    table = np.column_stack([x, 2 * x])
    table[:20, 0] = table[10:30, 1] = np.nan
    table = np.column_stack([table, np.arange(200) % 2])
    drawn = VBMatrixImputer().fit(table).sample(table, 20, 0)[:, 10:20]
    assert_allclose(drawn[..., 1], 2 * drawn[..., 0], atol=1e-2)
    assert 0.7 < drawn[..., 0].std(axis=0).mean() < 1.3


def test_a_wide_table_keeps_a_direct_effect():
    rng, n = np.random.default_rng(0), 500
    table = rng.normal(size=(n, 3)) @ rng.normal(size=(3, 210)) / 2 + rng.normal(
        size=(n, 210)
    )
    table[:, 100] = table[:, [0, 1, -1]].sum(axis=1) + rng.normal(size=n)
    table[:, [0, -1]] += np.where(rng.random((n, 2)) < 0.4, np.nan, 0)
    imputer = VBMatrixImputer(max_rank=5).fit(table)
    fits = [regress(t[:, [0, 1, -1]], t[:, 100]) for t in imputer.sample(table, 4, 0)]
    assert imputer.covariance_ == "low_rank"
    # The factors alone give 0.6, and the standard error is 0.06.
    assert_allclose(np.mean(fits, axis=0)[0], 1, atol=0.22)


def test_draws_carry_the_uncertainty_of_the_parameters():
    """With k of n cells seen, the posterior variance of the n's mean is known."""
    n, k, m = 200, 40, 300
    column = np.where(np.arange(n) < k, np.random.default_rng(0).normal(size=n), np.nan)
    table = column[:, None]
    means = VBMatrixImputer().fit(table).sample(table, m, 0).mean(axis=(1, 2))
    exact = np.nanvar(column, ddof=1) * (1 / k - 1 / n) * (k - 1) / (k - 3)
    # Fixed parameters would give a fifth of this.
    assert abs(means.var(ddof=1) / exact - 1) < 4.5 * np.sqrt(2 / m)


def regress(X, y):
    X = np.column_stack([X, np.ones(len(X))])
    inverse = np.linalg.inv(X.T @ X)
    slopes = inverse @ X.T @ y
    return slopes[:-1], np.sqrt(np.var(y - X @ slopes) * np.diag(inverse)[:-1])


@pytest.mark.parametrize("design", ["normal", "skewed", "logarithm", "categories"])
def test_pooled_slopes_are_unbiased_when_holes_follow_the_response(design):
    rng, n = np.random.default_rng(0), 8000
    X = np.sqrt(0.5) * (rng.normal(size=(n, 1)) + rng.normal(size=(n, 5)))
    if design != "normal":
        X[:, 0], X[:, 1] = X[:, 0] > 0.5, np.exp(X[:, 1])
    if design == "categories":
        X[:, 2] = np.argmax(X[:, 2:3] * [0, 1, -1] + rng.gumbel(size=(n, 3)), axis=1)

    def features(X):
        second = np.log(X[:, 1]) if design == "logarithm" else X[:, 1]
        third = X[:, 2:3] == [1, 2] if design == "categories" else X[:, 2]
        return np.column_stack([X[:, 0], second, third, X[:, 3:5]])

    slopes = np.resize([1.0, -1.0], features(X).shape[1])
    y = features(X) @ slopes + rng.normal(size=n)
    table = np.column_stack([X, y])
    table[:, :3][rng.random((n, 3)) < expit(y / y.std() - 1)[:, None]] = np.nan
    types = {2: "categorical"} if design == "categories" else None
    tables = VBMatrixImputer(column_types=types).fit(table).sample(table, 8, 0)
    pooled = pool(
        *zip(*(regress(features(t), y) for t in tables), strict=True), level=0.9999
    )
    assert ((pooled["lower"] < slopes) & (slopes < pooled["upper"])).all()
    assert pooled["std"].max() < 0.07


@pytest.mark.parametrize("model", [sm.Logit, sm.Poisson, sm.MNLogit])
def test_discrete_responses_follow_a_skewed_predictors_plain_value(model):
    """Draws that followed its logarithm alone would give a tenth less."""
    rng, n = np.random.default_rng(0), 8000
    X = np.sqrt(0.5) * (rng.normal(size=(n, 1)) + rng.normal(size=(n, 2)))
    X[:, 0], X[:, 1] = np.exp(X[:, 0]), X[:, 1] > 0
    eta = X @ [-0.7, 0.5] + 1
    y = {
        sm.Logit: rng.random(n) < expit(eta),
        sm.Poisson: rng.poisson(np.exp(eta)),
        sm.MNLogit: np.argmax(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3)), 1),
    }[model]
    table = np.column_stack([X, y])

    def slope(table):
        fit = model(table[:, 2], sm.add_constant(table[:, :2])).fit(disp=False)
        return np.ravel(fit.params[1])[-1]

    holed = np.where(rng.random(table.shape) < [0.3, 0.1, 0.1], np.nan, table)
    imputer = VBMatrixImputer(
        column_types={2: "categorical"} if model is sm.MNLogit else None
    )
    slopes = [slope(t) for t in imputer.fit(holed).sample(holed, 3, 0)]
    # Over repeated tables, this ratio has a standard deviation of about 0.02.
    assert np.mean(slopes) / slope(table) == pytest.approx(1, abs=0.06)


def bimodal(rng, n):
    x = rng.choice([-1.0, 1.0], n) + 0.35 * rng.normal(size=n)
    return x, 3 * x, rng.random(n) < 0.5, np.asarray


def heaped_with_rare_events(rng, n):
    group = rng.random(n) < 0.4
    x = (1 + group + rng.normal(size=n)).clip(0)
    return x, 2.5 * x - 9 - group, group, np.asarray


def brackets(rng, n):
    x = 3.0 ** rng.integers(6, size=n)
    return x, 0.6 * np.log(x) - 1.5, rng.random(n) < 0.5, np.log


@pytest.mark.parametrize("shape", [bimodal, heaped_with_rare_events, brackets])
def test_a_predictor_far_from_normal_keeps_its_odds_ratio(shape):
    rng, n = np.random.default_rng(0), 20_000
    x, eta, group, scale = shape(rng, n)
    table = np.column_stack([x, group, rng.random(n) < expit(eta)])

    def fit(table):
        design = np.column_stack([scale(table[:, 0]), table[:, 1], np.ones(n)])
        return sm.Logit(table[:, 2], design).fit(disp=False)

    holed = np.where(rng.random(table.shape) < [0.4, 0, 0], np.nan, table)
    drawn = VBMatrixImputer().fit(holed).sample(holed, 4, 0)
    slope, whole = np.mean([fit(t).params[0] for t in drawn]), fit(table)
    # The lost cells and four tables add a variance of (0.4 / 0.6) (1 + 1 / 4) se².
    assert abs(slope - whole.params[0]) < 3 * 0.92 * whole.bse[0]


def test_bimodal_draws_leave_the_gap_empty():
    rng, n = np.random.default_rng(0), 1000
    x = rng.choice([-3.0, 3.0], n) + rng.uniform(-1, 1, n)
    table = np.column_stack([np.where(np.arange(n) < 300, np.nan, x), rng.random(n)])
    drawn = VBMatrixImputer(max_value=3.5).fit(table).sample(table, 2, 0)[:, :300, 0]
    assert abs(drawn).min() >= 2
    assert drawn.max() <= 3.5


def test_a_heap_in_the_middle_keeps_its_share():
    rng, n = np.random.default_rng(0), 2000
    x = rng.normal(size=n)
    hours = np.where(rng.random(n) < 0.5, 40, np.round(40 + 8 * x + rng.normal(size=n)))
    table = np.column_stack([np.where(np.arange(n) < n / 2, np.nan, hours), x])
    drawn = VBMatrixImputer().fit(table).sample(table, 4, 0)[:, : n // 2, 0]
    seen = hours[n // 2 :] == 40
    assert abs(np.mean(drawn == 40) - seen.mean()) < 3 * stats.sem(seen)


def test_a_relation_that_levels_off_is_not_extrapolated():
    rng, n = np.random.default_rng(0), 10_000
    visits = rng.geometric(0.6, n).clip(max=10) - 1
    score = rng.binomial(12, 0.1 + 0.1 * visits.clip(max=2))
    holes = rng.random(n) < 0.5
    table = np.column_stack([np.where(holes, np.nan, score), visits])
    drawn = VBMatrixImputer().fit(table).sample(table, 10, 0)[..., 0]
    far = holes & (visits > 4)  # where the mean is 3.6
    line = np.polyval(np.polyfit(visits, score, 1), visits[far].mean())
    assert abs(drawn[:, far].mean() - 3.6) < 0.4 * (line - 3.6)


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_draws_for_an_empty_column_warn(covariance):
    table = np.random.default_rng(0).normal(size=(50, 3))
    table[:, 1] = np.nan
    with pytest.warns(UserWarning, match=r"position 1 .*draws mean nothing"):
        VBMatrixImputer(covariance=covariance).fit(table).sample(table, 1, 0)


def test_holes_may_lie_beyond_the_observed_range():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 1500)
    y = x + 0.7 * rng.normal(size=1500)
    table = np.column_stack([np.where(y > 7, np.nan, x), y])
    drawn = VBMatrixImputer().fit(table).sample(table, 5, 0)[..., 0]
    assert drawn.mean() == pytest.approx(x.mean(), abs=0.15)


def test_a_constant_column_before_a_count():
    rng = np.random.default_rng(0)
    table = np.column_stack([np.ones(300), rng.negative_binomial(0.2, 0.03, 300)])
    table[rng.random(table.shape) < 0.15] = np.nan
    [drawn] = VBMatrixImputer().fit(table).sample(table, 1, 0)
    assert (drawn[:, 0] == 1).all()
    assert set(drawn[:, 1]) <= set(table[:, 1])


def test_related_discrete_columns_keep_their_odds():
    rng, n = np.random.default_rng(0), 6000
    a = rng.random(n) < 0.1
    b = rng.random(n) < np.where(a, 0.6, 0.05)
    table = np.column_stack([a, np.where(np.arange(n) < n / 2, np.nan, b)])
    drawn = VBMatrixImputer().fit(table).sample(table, 5, 0)[:, : n // 2, 1]
    for group in a, ~a:
        seen = b[n // 2 :][group[n // 2 :]]
        assert abs(drawn[:, group[: n // 2]].mean() - seen.mean()) < 3 * stats.sem(seen)


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_bounds_truncate_draws_without_a_heap(covariance):
    truth, holed = holed_table()
    low, high = np.quantile(truth, [0.2, 0.9], axis=0)
    imputer = VBMatrixImputer(covariance=covariance, min_value=low, max_value=high)
    draws = imputer.fit(holed).sample(holed, 3, 0)
    assert ((low < draws) & (draws < high))[:, np.isnan(holed)].all()


def test_draws_follow_the_seed_and_not_the_threads():
    holed = holed_table()[1]
    holed[:, 0], holed[:, 1] = np.sign(holed[:, 0]), np.exp(5 * holed[:, 1])
    one, three = (
        VBMatrixImputer(n_jobs=k).fit(holed).sample(holed, 4, 7) for k in (1, 3)
    )
    assert_array_equal(one, three)
    assert (one[0] != one[1])[:, 1:][np.isnan(holed[:, 1:])].all()


def test_a_column_of_few_cells_gets_draws_on_its_own_scale():
    table = np.random.default_rng(0).normal(size=(200, 20))
    table[8:, 0] = np.nan
    draws = VBMatrixImputer().fit(table).sample(table, 10, 0, n_steps=30)[:, 8:, 0]
    assert 0.5 < np.median(draws.std(axis=1)) / table[:8, 0].std(ddof=1) < 3


def test_a_chain_that_cannot_mix_is_reported():
    table = np.random.default_rng(0).normal(size=(3000, 2))
    table[:1500, 0] = table[1500:, 1] = np.nan
    with pytest.warns(ConvergenceWarning, match="seldom observed together"):
        VBMatrixImputer().fit(table).sample(table, random_state=0)


def test_a_rare_level_whose_rows_lack_a_column_gets_sane_draws():
    table = np.random.default_rng(0).normal(size=(1000, 3))
    table[:, 0], table[0, 1] = np.arange(1000) == 0, np.nan
    draws = VBMatrixImputer().fit(table).sample(table, 30, 0)[:, 0, 1]
    assert 1 < draws.std() < 4  # the prior gives sqrt(5)


def test_a_rare_label_between_two_others_is_drawn_where_it_lies():
    rng, n = np.random.default_rng(0), 3000
    labels = rng.choice(3, n, p=[0.4, 0.2, 0.4])
    table = np.column_stack([labels, labels + 0.2 * rng.normal(size=n)])
    table[(hidden := rng.random(n) < 0.3), 0] = np.nan
    imputer = VBMatrixImputer(column_types={0: "categorical"}).fit(table)
    drawn = imputer.sample(table, 2, 0)[:, hidden & (labels == 1), 0]
    assert np.mean(drawn == 1) > 0.9  # the true model gives 0.97
