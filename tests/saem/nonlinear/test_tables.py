"""Tables that could mislead a fit in silence."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from tests.saem.nonlinear.studies import decay, decay_by_position, make, simulate

pytestmark = pytest.mark.filterwarnings("error")

X, y = simulate()
ONE_SUBJECT = X["id"] == 11
CODED = X.assign(weight=X["weight"].mask(ONE_SUBJECT, 99999))


def test_powers_of_a_year_fit_as_when_centred():
    def fit(year):
        table = X.assign(first=year, second=year**2, third=year**3)
        return make(covariates={"rate": ["first", "second", "third"]}).fit(table, y)

    centred = fit(X["weight"] - 70)
    with pytest.warns(UserWarning, match="rate would leave float64. Centre"):
        raw = fit(X["weight"] + 1930)
    assert raw.log_likelihood_ == pytest.approx(centred.log_likelihood_, abs=0.05)
    error = centred.standard_errors_["rate:third"]
    assert raw.standard_errors_["rate:third"] == pytest.approx(error, rel=0.05)
    gap = raw.parameters_["rate:third"] - centred.parameters_["rate:third"]
    assert abs(gap) < 0.2 * error


def test_the_rounding_noise_of_components_in_float32_is_constant():
    orthonormal = np.linalg.qr(np.random.default_rng(0).normal(size=(len(y), 3)))[0]
    components = (orthonormal * [2, 1, 1e-8]).astype(np.float32)
    table = X.assign(**dict(zip("abc", components.T, strict=True)))
    with pytest.warns(ConvergenceWarning, match="don't determine rate:c:"):
        model = make(covariates={"rate": list("abc")}).fit(table, y)
    assert model.parameters_["rate:c"] == 0


def test_far_cells_that_agree_give_the_fit_without_them():
    # At any positive slope this subject has nothing left, as its readings say.
    model = make(covariates={"rate": "weight"})
    far = model.fit(CODED, np.where(ONE_SUBJECT, -0.7, y)).summary()
    assert np.isfinite(model.subject_std_["rate"]).all()
    clean = model.fit(X[~ONE_SUBJECT], y[~ONE_SUBJECT]).summary()
    assert (abs(far["mean"] - clean["mean"]) < 0.2 * clean["std"])[:4].all()
    assert_allclose(far["std"][:4], clean["std"][:4], rtol=0.1)


def test_far_cells_that_silence_a_covariate_are_named():
    with pytest.warns(UserWarning, match="far cells fix rate:weight"):
        model = make(covariates={"rate": "weight"}).fit(CODED, y)
    assert abs(model.parameters_["rate:weight"]) < 1e-4


def test_a_far_cell_that_sends_a_prediction_to_infinity_is_refused():
    model = make(positive=["top", "rate"], covariates={"top": "weight"}).fit(X, y)
    far = X.assign(weight=1e9 * np.sign(model.parameters_["top:weight"]))
    for predict in model.predict, model.predict_typical:
        with pytest.raises(ValueError, match="infinity for subject 0, with top="):
            predict(far)


def test_the_copies_of_a_bootstrap_are_named():
    rows = np.random.default_rng(0).integers(len(y), size=len(y))
    with pytest.warns(UserWarning, match="of the 66 rows repeat.*join or a bootstrap"):
        model = make().fit(X.iloc[rows], y[rows])
    assert "bootstrap" in str(model.summary())


def test_but_not_replicates_that_agree_by_rounding():
    table = X.loc[X.index.repeat(3)]
    rounded = np.random.default_rng(0).normal(decay(table, 10, 0.5), 0.4).round()
    assert table.assign(y=rounded).duplicated().mean() > 0.3
    assert "bootstrap" not in str(make().fit(table, rounded).summary())


def test_a_fit_through_every_row_is_not_taken_for_a_precise_one():
    with pytest.warns(ConvergenceWarning, match="pass through every distinct row"):
        make().fit(X[:3], y[:3])


def test_ids_that_floats_have_merged_are_named():
    table = X.assign(id=2**53 + X["id"]).to_numpy()
    with pytest.warns(UserWarning, match="several subjects may have become one"):
        make(decay_by_position, group=0).fit(table, y)


def test_a_null_among_a_pyarrow_dictionary_of_ids_is_no_subject():
    ids = pd.Categorical(X["id"].mask(ONE_SUBJECT))
    with pytest.raises(ValueError, match="missing id"):
        make().fit(pa.Table.from_pandas(X.assign(id=ids)), y)
