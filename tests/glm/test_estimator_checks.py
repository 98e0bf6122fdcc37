from sklearn.base import clone, is_regressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from sk_tempered import (
    HurdleRegressor,
    TemperedVBGammaRegressor,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
    TemperedVBNegativeBinomialRegressor,
    TemperedVBOrdinalRegression,
    TemperedVBPoissonRegressor,
)


def expected_failures(estimator):
    if isinstance(estimator, TemperedVBOrdinalRegression):
        return {"check_classifiers_classes": "Fits text that has no order."}
    if not is_regressor(estimator) or isinstance(estimator, HurdleRegressor):
        return {}
    reason = "Sets alpha=0.01 as a penalty; here that leaves two rows' worth of data."
    return {"check_regressors_train": reason}


@parametrize_with_checks(
    [
        TemperedVBLogisticRegression(),
        TemperedVBLogisticRegression(family="diagonal"),
        TemperedVBLogisticRegressionCV([0.5, 1.0], cv=2),
        TemperedVBLinearRegression(),
        TemperedVBPoissonRegressor(),
        TemperedVBNegativeBinomialRegressor(),
        TemperedVBOrdinalRegression(),
        TemperedVBGammaRegressor(),
        HurdleRegressor(TemperedVBGammaRegressor()),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(clone(estimator))
