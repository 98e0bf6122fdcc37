"""Tests of whole terms, against statsmodels and in repeated trials."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm

from sk_tempered import TemperedVBLinearRegression, TemperedVBLogisticRegression


def frame(n=150, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(50, 9, n), "arm": rng.choice(list("abcd"), n)})
    return X, 0.02 * X.x + 0.4 * (X.arm == "c") + rng.normal(size=n), rng


def joint(model, **options):
    return model.summary(joint=True, **options).to_frame()


@pytest.mark.parametrize("prior_scale", ["auto", "weak"])
def test_plain_terms_get_the_analysis_of_variance(prior_scale):
    X, y, _ = frame()
    model = TemperedVBLinearRegression(
        prior_scale=prior_scale, interactions=[("arm", "x")]
    ).fit(X, y)
    peer = smf.ols("y ~ x + arm + arm:x", X.assign(y=y)).fit()
    expected = anova_lm(peer, typ=3).loc[["x", "arm", "arm:x"]]
    found = joint(model, robust=False)
    assert list(found.index) == list(expected.index)
    assert_allclose(found[["dof", "statistic", "p_value"]], expected.iloc[:, 1:], 1e-5)
    table = model.summary(robust=False).to_frame()
    assert_allclose(table["mean"]["arm[c]:x"], peer.params["arm[T.c]:x"], 1e-5)
    assert_allclose(table["std"]["arm[c]"], peer.bse["arm[T.c]"], 1e-5)


def test_a_line_is_tested_as_in_the_table_of_effects():
    X, y, rng = frame()
    model = TemperedVBLinearRegression().fit(X, y, clusters=rng.integers(8, size=150))
    sign = model.summary(robust=True).to_frame().sign_probability["x"]
    assert_allclose(joint(model, robust=True).p_value["x"], 2 * (1 - sign))


def test_softmax_terms_are_tested_over_all_the_classes():
    X, y, _ = frame(3000)
    labels = np.digitize(y, [0.7, 1.5])
    found = joint(TemperedVBLogisticRegression().fit(X, labels), robust=False)
    peer = smf.mnlogit("y ~ arm + x", X.assign(y=labels)).fit(disp=0)
    at = [1, 2, 3, 6, 7, 8]
    mean, covariance = np.ravel(peer.params.T)[at], np.array(peer.cov_params())
    wald = mean @ np.linalg.solve(covariance[np.ix_(at, at)], mean)
    assert_allclose(found.dof, [2, 6])
    assert_allclose(found.statistic["arm"], wald / 6, rtol=0.02)


def test_only_what_the_rows_determine_is_tested():
    X, y, _ = frame()
    X = X.assign(twice=2 * X.x, early=X.arm.isin(["a", "b"]))
    summary = TemperedVBLinearRegression().fit(X, y).summary(joint=True, robust=False)
    assert_allclose(summary["dof"], [0, 2, 0, 0])
    assert np.isnan(summary["p_value"]).tolist() == [True, False, True, True]
    assert "can't determine x, twice, early" in repr(summary)
    fits = (
        smf.ols(f"y ~ x + {each}", X.assign(y=y)).fit() for each in ["early", "arm"]
    )
    assert_allclose(summary["statistic"][1], anova_lm(*fits).F[1], 1e-5)


def test_idle_curves_and_surfaces_have_uniform_p_values():
    p_values, of_the_wave = [], []
    for seed in range(60):
        X, _, rng = frame(seed=seed)
        X["z"] = X.x + rng.gamma(2, 6, len(X))
        model = TemperedVBLinearRegression(smooth=True, interactions=[("z", "arm")])
        found = joint(model.fit(X, np.sin(X.x / 5) + rng.normal(size=len(X))))
        of_the_wave.append(found.p_value["s(x)"])
        p_values += found.p_value[["s(z)", "z:arm"]].tolist()
    assert np.quantile(of_the_wave, 0.9) < 0.001
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3


def test_joint_tests_have_no_effects_to_transform():
    model = TemperedVBLinearRegression().fit(*frame()[:2])
    with pytest.raises(ValueError, match="no effects to exponentiate"):
        model.summary(joint=True, exponentiate=True)
