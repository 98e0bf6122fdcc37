import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import gmean

from sk_tempered import TemperedVBLogisticRegression, average_effect, pool
from sk_tempered.posterior import Summary

ESTIMATES, STD = np.array([1.0, 1.4, 0.7, 1.2]), np.array([0.3, 0.35, 0.28, 0.4])


@pytest.mark.parametrize("unit", [1, 1e-170, 1e170])
def test_equals_mice(unit):
    """The figures are those of pool.scalar(ESTIMATES, STD^2, n = 31, k = 1) in R."""
    pooled = pool(ESTIMATES * unit, STD * unit, df=30, level=0.95)
    found = [pooled[name][0] / unit for name in ("mean", "std", "upper")]
    found += [
        pooled[name][0] for name in ("df", "missing_information", "sign_probability")
    ]
    assert_allclose(
        found, [1.075, 0.47348, 2.21086, 6.537515, 0.6026165, 0.9699703], rtol=1e-6
    )


def test_tables_that_agree_give_their_own_interval():
    pooled = pool([[2.0, 5.0]] * 3, [[1.0, 0.0]] * 3, level=0.95)
    assert_allclose(pooled["lower"], [2 - 1.959964, 5], atol=1e-6)
    assert_allclose(pooled["missing_information"], 0)
    assert_allclose(pooled["std"], [1, 0])


def test_names_come_from_pandas():
    rows = [pd.Series({"a": value, "b": 1.0}) for value in ESTIMATES]
    assert pool(rows, rows).names == pool(pd.DataFrame(rows), rows).names == ["a", "b"]
    assert "Pooled from 4" in repr(pool(rows, rows))
    with pytest.raises(ValueError, match="different parameters"):
        pool([rows[0], rows[1][::-1]], rows[:2])
    with pytest.raises(ValueError, match="different parameters"):
        pool(rows, [row[::-1] for row in rows])


@pytest.mark.parametrize(
    ("estimates", "std", "options", "message"),
    [
        ([1.0], [1.0], {}, "at least 2 tables"),
        (ESTIMATES, STD[:3], {}, "shape"),
        (ESTIMATES, -STD, {}, "negative"),
        ([1.0, np.nan], [1.0, 1.0], {}, "estimates contains NaN"),
        (ESTIMATES, STD, {"df": 0}, "df must be"),
        (ESTIMATES, STD, {"level": 95}, "level must be"),
        (ESTIMATES, STD, {"names": ["a", "b"]}, "names must list the 1"),
    ],
)
def test_bad_input(estimates, std, options, message):
    with pytest.raises(ValueError, match=message):
        pool(estimates, std, **options)


def summary(k, **options):
    columns = {"mean": ESTIMATES[k] * np.array([1, 1, 0.5]), "std": np.full(3, STD[k])}
    kinds = ["effect", "scale", "correlation"]
    return Summary(list("abc"), columns, 0.9, ("A note.",), kinds=kinds, **options)


@pytest.mark.parametrize("is_ratio", [False, True])
def test_each_row_is_pooled_on_its_own_scale(is_ratio):
    pooled = pool([summary(k, is_ratio=is_ratio, dof=np.full(3, 30)) for k in range(4)])
    plain, logs = (
        pool(ESTIMATES, STD, df=30),
        pool(np.log(ESTIMATES), STD / ESTIMATES, df=30),
    )
    z = pool(np.arctanh(ESTIMATES / 2), STD / (1 - ESTIMATES**2 / 4), df=30)
    for name in "mean", "lower", "upper":
        first = np.exp(logs[name]) if is_ratio else plain[name]
        assert_allclose(pooled[name], [*first, *np.exp(logs[name]), *np.tanh(z[name])])
    assert pooled.is_ratio == is_ratio
    assert pooled.notes.count("A note.") == 1


def test_fitted_models_and_statsmodels_results():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    targets = X["a"].to_numpy() + rng.normal(size=(3, 40))
    results = [sm.OLS(y, X).fit() for y in targets]
    expected = pool([r.params for r in results], [r.bse for r in results], df=38)
    assert pool(results).to_frame().equals(expected.to_frame())
    models = [TemperedVBLogisticRegression().fit(X, y > 0) for y in targets]
    ratios = pool([model.summary(exponentiate=True) for model in models])
    assert_allclose(pool(models, exponentiate=True).to_frame(), ratios.to_frame())
    assert_allclose(ratios["upper"], np.exp(pool(models)["upper"]))
    with pytest.raises(ValueError, match="Some of the fits hold ratios"):
        pool([models[0], models[1].summary(exponentiate=True)])
    with pytest.raises(ValueError, match=r"differ in \['intercept'\]"):
        pool([models[0], results[0]])
    with pytest.raises(TypeError, match="together with std"):
        pool(ESTIMATES)
    with pytest.raises(ValueError, match="joint tests"):
        pool([model.summary(joint=True) for model in models])


def test_average_effects_that_are_ratios_are_pooled_by_their_logarithms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": ["a", "b"] * 50})
    models = [
        TemperedVBLogisticRegression().fit(X, y) for y in rng.random((3, 100)) < 0.5
    ]
    effects = [average_effect(model, X, "arm", scale="ratio") for model in models]
    assert_allclose(pool(effects)["mean"], gmean([e["mean"] for e in effects]))


def test_a_dispersion_from_statsmodels_is_not_exponentiated():
    rng = np.random.default_rng(0)
    X, counts = sm.add_constant(rng.normal(size=200)), rng.geometric(0.3, (3, 200)) - 1
    results = [sm.NegativeBinomial(y, X).fit(disp=False) for y in counts]
    pooled, params = (
        pool(results, exponentiate=True),
        np.array([r.params for r in results]),
    )
    assert pooled.names == ["const", "x1", "alpha"]
    assert_allclose(
        pooled["mean"], [*np.exp(params[:, :2].mean(0)), gmean(params[:, 2])]
    )


def test_a_mixed_models_variance_is_pooled_in_its_own_units():
    rng, group = np.random.default_rng(0), np.arange(200) // 10
    y = rng.normal(0, 10, 20)[group] + rng.normal(0, 5, 200)
    fit = sm.MixedLM(y, np.ones((200, 1)), group).fit()
    assert_allclose(pool([fit, fit])["mean"][-1], fit.cov_re[0, 0])
