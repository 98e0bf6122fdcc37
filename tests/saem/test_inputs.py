"""Awkward inputs, for both estimators."""

import signal
import threading
import tracemalloc

import dask.array
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_expit, logsumexp
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression

from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression, lpd_scorer
from tests.saem.oracles import assert_same_posterior, assert_same_predictions, simulate

X, y = simulate()
X = np.round(2 * X) * (np.abs(X) > [0.2, 0.9, 0.9])  # exact in any type, and sparse
X.flags.writeable = y.flags.writeable = False
# Shrinking three coefficients costs about a nat each at most, over 80 rows.
GOOD_FIT = lpd_scorer(LogisticRegression(C=1e6).fit(X, y), X, y) - 3 / 80

both_kernels = pytest.mark.parametrize("kernel", ["ula", "mala"])


@pytest.fixture(scope="module")
def fitted(make):
    return make().fit(X, y)


@both_kernels
def test_separable_classes_with_twin_columns(make, kernel):
    X = np.column_stack([[-2.0, -1, 1, 2], np.ones(4), np.ones(4)])
    model = make(kernel=kernel).fit(X, [0, 0, 1, 1])
    proba = model.predict_proba(X)
    assert ((proba > 0) & (proba < 1)).all()
    assert model.predict(X).tolist() == [0, 0, 1, 1]
    table = model.summary()
    error = 4.5 * np.sqrt(2 / table["ess"][2:].min())
    assert abs(np.diff(table["mean"][2:])) < error * table["std"][2]
    assert abs(np.diff(np.log(table["std"][2:]))) < error


def test_unseen_directions_keep_the_prior_variance(make):
    X, y = simulate(10, coef=np.ones(20))
    model = make().fit(X, y)
    root = np.sqrt(getattr(model, "precision_", np.ones(20)))
    unseen = np.linalg.svd(X / root)[2][10:]
    whitened = (model.posterior_.draws[..., 1:] * root) @ unseen.T
    n_effective = 10 * np.median(model.posterior_.effective_sample_size)
    assert np.mean(whitened**2) == pytest.approx(1, abs=4.5 * np.sqrt(2 / n_effective))


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("origin", [2000.0, 1e9])
def test_years_and_timestamps(make, fitted, origin, container):
    shifted = container(np.add(X, [0, origin, 0]))
    model = make().fit(shifted, y)
    assert_allclose(model.predict_proba(shifted), fitted.predict_proba(X), atol=1e-5)
    assert_allclose(model.coef_std_, fitted.coef_std_, rtol=1e-5)


@both_kernels
@pytest.mark.parametrize("preconditioner", ["curvature", "diagonal"])
def test_scales_that_differ_by_a_million(make, kernel, preconditioner):
    scaled = X * [1e6, 1, 1e-3]
    model = make(kernel=kernel, preconditioner=preconditioner).fit(scaled, y)
    assert model.posterior_.r_hat.max() < 1.1
    assert lpd_scorer(model, scaled, y) > GOOD_FIT


def test_such_scales_without_a_preconditioner_warn():
    model = LangevinLogisticRegression(preconditioner=None, n_draws=50, random_state=0)
    with pytest.warns(ConvergenceWarning, match="chains disagree"):
        model.fit(X * [1e6, 1, 1], y)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.filterwarnings("error")
def test_far_cells_that_agree_give_the_fit_without_them(make, container):
    X, y = simulate(400, coef=(3, 1.5, 0))
    far = np.array([[99999, 0, 0], [-1e12, 0, 0], [0, 99999, 0]])
    model = make().fit(container(np.r_[far, X]), np.r_[1, 0, 1, y])
    clean = make(random_state=1).fit(X, y)
    assert_same_posterior(model.posterior_, clean.posterior_)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.filterwarnings("error")
def test_a_far_cell_in_an_idle_column_only_cuts_off_one_sign(make, label):
    X, y = simulate(400, coef=(3, 1.5, 0))
    model = make(n_draws=1000).fit(np.r_[[[0, 0, 99999]], X], np.r_[label, y])
    assert model.posterior_.effective_sample_size[3] > 200  # it leaves the wall
    clean = make(n_draws=2000, random_state=1).fit(X, y).posterior_.draws[..., 3]
    kept = clean[(clean > 0) == label]
    n_effective = min(model.posterior_.effective_sample_size[3], len(kept) / 2)
    error = 4.5 * kept.std() * np.sqrt(2 / n_effective)
    assert model.coef_[0, 2] == pytest.approx(kept.mean(), abs=error)


@pytest.mark.parametrize("labels", [[0], [0, 1, 1]])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_far_cells_that_silence_a_column_are_named(make, labels):
    X, y = simulate(400, coef=(3, 1.5, 0))
    frame = pd.DataFrame(X, columns=["dose", "age", "noise"])
    frame.loc[: len(labels) - 1, "dose"], y[: len(labels)] = 99999, labels
    with pytest.warns(UserWarning, match=r"outliers .* \['dose'\]"):
        make().fit(frame, y)


@pytest.mark.filterwarnings("error")
def test_skewed_columns_that_do_not_matter_are_not_named(make):
    X, y = simulate(1000, coef=(1, 0, 0))
    X[:, 1:] = np.exp(2 * X[:, 1:])
    assert make().fit(X, y).score(X, y) > 0.6


def test_draws_beyond_memory_are_refused_before_any_work(make):
    with pytest.raises(ValueError, match="Lower n_draws"):
        make(n_draws=10**12, burn_in=10**9).fit(X, y)


def test_ard_takes_tiny_units_until_precisions_would_overflow():
    model = ARDLogisticSAEM(max_iter=200, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(1e-60 * X, y).predict_proba(1e-60 * X), expected, 1e-6)
    for unit in 1e-100, 1e100:
        with pytest.raises(ValueError, match="Rescale X"):
            model.fit(unit * X, y)


def test_a_prior_may_be_as_wide_as_a_float(make, fitted):
    flat = make(intercept_scale=1e300).fit(X, y).posterior_
    assert np.isfinite(flat.log_joint).all()
    assert_same_posterior(flat, fitted.posterior_)


def test_columns_of_rounding_noise_count_as_constant(make):
    noise = 1e-16 * np.random.default_rng(0).normal(size=(80, 7))
    model = make().fit(np.c_[X, noise], y)
    zeros = make().fit(np.c_[X, 0 * noise], y)
    later = np.c_[X, 1e9 * noise]  # as when float32 rows go through the same PCA
    assert_allclose(model.predict_proba(later), zeros.predict_proba(later), atol=1e-6)


def test_a_large_constant_leaves_ard_s_intercept_sharp():
    plain, wider = (
        ARDLogisticSAEM(random_state=0).fit(np.c_[X, np.full(80, value)], y)
        for value in (0, 1e18)
    )
    assert_allclose(wider.posterior_.std[0], plain.posterior_.std[0], rtol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "column",
    [["a", "b"] * 40, np.arange(80).astype("M8[ms]"), np.arange(80).astype("m8[ms]")],
    ids=["text", "date", "duration"],
)
def test_text_and_dates_are_refused_where_numbers_were_fitted(make, frame, column):
    numbers = {"x": X[:, 0], "z": X[:, 1], "visit": X[:, 0] ** 2}
    model = make().fit(frame(numbers), y)
    with pytest.raises(ValueError, match="'visit'"):
        model.predict(frame(numbers | {"visit": column}))


DEGENERATE = {
    "constant": np.column_stack([X, np.full(80, 0.1)]),
    "duplicate": np.column_stack([X, X]),
    "zero": np.column_stack([X, np.zeros(80)]),
    "rank one": np.outer(X[:, 0], np.arange(1, 13)),
    "all constant": np.ones((80, 2)),
    "all zero": np.zeros((80, 2)),
}


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_columns(make, name, container):
    columns = DEGENERATE[name]
    model = make().fit(container(columns), y)
    assert model.coef_.shape == model.coef_std_.shape == (1, columns.shape[1])
    assert all(np.isfinite(column).all() for column in model.summary().columns.values())
    assert lpd_scorer(model, columns, y) > -0.7
    if hasattr(model, "feature_importances_"):
        assert_array_equal(model.feature_importances_ > 0, np.ptp(columns, axis=0) > 0)


@both_kernels
def test_pure_noise_leaves_the_intercept_only_model(kernel):
    X, y = simulate(400, coef=np.zeros(20))
    model = ARDLogisticSAEM(kernel=kernel, random_state=0).fit(X, y)
    unshrunk = LogisticRegression(C=1e6).fit(X, y).predict_proba(X)[:, 1].std()
    # By chance noise can look like a weak signal, of which James and Stein keep this.
    kept = max(0, 1 - 20 / (400 * unshrunk**2 / y.var()))
    assert model.predict_proba(X)[:, 1].std() < (kept + 0.25) * unshrunk


def spoil(array, value):
    spoilt = array.astype(float)
    spoilt.flat[3] = value
    return spoilt


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, np.ones(80)), "one class"),
        ((X, y, 1.0 * y), "one class"),
        ((X, y, np.zeros(80)), "all zero"),
        ((X, y, spoil(np.ones(80), -1)), "negative"),
        ((spoil(X, np.inf), y), "X contains infinity"),
        ((spoil(X, 1e200), y), "too large"),
        ((X, spoil(y, np.nan)), "y contains NaN"),
        ((X, spoil(y, np.inf)), "y contains infinity"),
        ((X[:0], y[:0]), "0 sample"),
        ((X[:, :2], y[1:]), "inconsistent numbers"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(make, fitted, arguments, message):
    fresh, before = make(), dict(vars(fitted))
    for model in (fresh, fitted):
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert all(value is before[name] for name, value in vars(fitted).items())


BAD_SETTINGS = [
    ("alpha", 0, "> 0"),
    ("alpha", -1.0, "> 0"),
    ("alpha", np.nan, "> 0"),
    ("kernel", "hmc", "'ula', 'mala'"),
    ("preconditioner", "dense", "'curvature', 'diagonal', 'prior', None"),
    ("step_size", 0.0, "'auto' or"),
    ("step_size", "large", "'auto' or"),
    ("intercept_scale", np.inf, "finite"),
    ("fit_intercept", "yes", "True or False"),
    ("burn_in", -1, ">= 0"),
    ("n_chains", 0, ">= 1"),
    ("n_draws", 3, ">= 8"),
    ("thin", 0.5, "integer"),
    ("n_jobs", 0, "non-zero"),
    ("random_state", "seed", "integer"),
]


@pytest.mark.parametrize(("name", "value", "allowed"), BAD_SETTINGS)
def test_bad_settings_list_what_is_allowed(make, name, value, allowed):
    with pytest.raises(ValueError, match=f"{name} must be .*{allowed}"):
        make(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "name", "value"),
    [
        (ARDLogisticSAEM, "prior_df", -1),
        (ARDLogisticSAEM, "gain", 1.5),
        (ARDLogisticSAEM, "gain", lambda k: 0),
        (ARDLogisticSAEM, "max_iter", 0),
        (ARDLogisticSAEM, "n_transitions", 0),
        (ARDLogisticSAEM, "tol", -1),
        (LangevinLogisticRegression, "prior_scale", "auto"),
    ],
)
def test_bad_settings_of_one_estimator(estimator, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        estimator(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"])[y],
        y.astype(bool),
        2 * y - 1,
        pd.Series(pd.Categorical.from_codes(y, ["no", "yes"])),
        pd.Series(y, dtype="Int64"),
        pd.Series(y == 1, dtype="boolean"),
        pd.Series(np.array(["no", "yes"])[y], dtype="string"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_label_types(make, fitted, labels):
    model = make().fit(X, labels)
    assert_array_equal(
        model.log_predictive_density(X, labels), fitted.log_predictive_density(X, y)
    )
    assert_array_equal(model.predict(X) == np.asarray(labels), fitted.predict(X) == y)


def test_folds_that_lack_a_class_or_bring_a_new_one(fitted):
    expected = np.log(fitted.predict_proba(X[y == 1])[:, 1]).mean()
    assert lpd_scorer(fitted, X[y == 1], y[y == 1]) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="not trained on"):
        assert lpd_scorer(fitted, X[:1], [7]) == pytest.approx(-36.04, abs=0.01)


@pytest.mark.parametrize("distance", [0.0, 5.0, 800.0, 1e5])
def test_log_density_is_accurate_far_into_the_tail(fitted, distance):
    draws = np.concatenate(fitted.posterior_.draws)
    logits = draws[:, 0] + distance * draws[:, 1]
    expected = logsumexp(log_expit(-logits)) - np.log(len(draws))
    density = fitted.log_predictive_density([[distance, 0, 0]], [0])
    assert_allclose(density, expected, rtol=1e-10)


def unsorted_with_repeats(X):
    """Each entry is stored as two halves, in falling order of column."""
    rows, columns = (index.repeat(2) for index in np.nonzero(X[:, ::-1]))
    starts = np.searchsorted(rows, np.arange(len(X) + 1))
    matrix = sparse.csr_array((X[rows, 2 - columns] / 2, 2 - columns, starts), X.shape)
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def wide_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        matrix.indices.astype("i8"),
        matrix.indptr.astype("i8"),
    )
    return matrix


@pytest.mark.parametrize(
    "convert",
    [
        np.int8,
        np.asfortranarray,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_matrix,
        unsorted_with_repeats,
        wide_indices,
    ],
)
def test_containers_give_the_dense_result(make, fitted, convert):
    model = make().fit(convert(X), y)
    assert_allclose(model.predict_proba(convert(X)), fitted.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_float32(make, fitted, container):
    single = container(X.astype(np.float32))
    # Rounding may tip one Metropolis test, after which the chains part for a while.
    assert_same_posterior(make().fit(single, y).posterior_, fitted.posterior_)


def test_read_only_memmaps_as_data_and_as_fitted_state(make, fitted, tmp_path):
    joblib.dump((X, y, fitted), tmp_path / "stored")
    X_mapped, y_mapped, loaded = joblib.load(tmp_path / "stored", mmap_mode="r")
    assert isinstance(loaded.posterior_.draws, np.memmap)
    assert_array_equal(loaded.predict_proba(X_mapped), fitted.predict_proba(X))
    assert repr(loaded.summary()) == repr(fitted.summary())
    assert_array_equal(make().fit(X_mapped, y_mapped).coef_, fitted.coef_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_wide_sparse_data_is_never_densified(make):
    make().fit(sparse.csr_array(X), y)  # compiles
    rng = np.random.default_rng(0)
    cells = rng.integers(5000, size=(2, 20_000))
    wide = sparse.coo_array((np.ones(20_000), cells), shape=(5000, 5000))
    model = make(burn_in=8, n_draws=8, thin=1)
    model.set_params(**{name: 5 for name in model.get_params() if name == "max_iter"})
    tracemalloc.start()
    model.fit(wide, rng.integers(2, size=5000)).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 5000  # an eighth of the dense matrix, or of a dense Hessian


def test_weights_repeat_rows(make):
    counts = np.random.default_rng(1).integers(4, size=80)
    weighted = make().fit(X, y, sample_weight=counts)
    repeated = make(random_state=1).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_posterior(weighted.posterior_, repeated.posterior_)
    assert_same_predictions(weighted, repeated, X[:10])


def test_doubled_rows_at_half_alpha(make, fitted):
    doubled = make(alpha=0.5).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert_allclose(doubled.posterior_.draws, fitted.posterior_.draws, atol=1e-8)


def test_class_weights_are_sample_weights(make):
    by_class = make(class_weight={0: 1, 1: 3}).fit(X, y)
    assert_array_equal(by_class.coef_, make().fit(X, y, 1 + 2 * y).coef_)


@pytest.mark.parametrize("preconditioner", ["curvature", "diagonal", "prior", None])
@pytest.mark.parametrize("step_size", [3.0, 1e200])
def test_a_divergent_step_is_refused_with_one_that_works(
    make, preconditioner, step_size
):
    model = make(kernel="ula", step_size=step_size, preconditioner=preconditioner)
    with pytest.raises(
        ValueError, match=r"diverges at step_size=.*Try step_size="
    ) as error:
        model.fit(X, y)
    suggested = float(str(error.value).split("Try step_size=")[1].split()[0])
    model.set_params(step_size=suggested, n_draws=500)
    assert lpd_scorer(model.fit(X, y), X, y) > GOOD_FIT


@pytest.mark.parametrize("step_size", [1e3, 1e300])
def test_mala_that_accepts_nothing_warns(make, step_size):
    with pytest.warns(ConvergenceWarning, match="Lower step_size"):
        model = make(kernel="mala", step_size=step_size).fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()
    assert not any(
        np.isnan(column).any() for column in model.summary().columns.values()
    )


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = ARDLogisticSAEM(max_iter=3, random_state=0).fit(X, y)
    assert (model.n_iter_, model.converged_) == (3, False)


def test_dask_collections_are_refused(make, fitted):
    lazy_X, lazy_y = dask.array.from_array(X), dask.array.from_array(y)
    for call in [
        lambda: make().fit(lazy_X, y),
        lambda: make().fit(X, lazy_y),
        lambda: make().fit(X, y, lazy_y),
        lambda: fitted.predict(lazy_X),
    ]:
        with pytest.raises(TypeError, match=r"Dask collection.*compute"):
            call()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_fit_that_would_take_days(make, fitted, n_jobs):
    model = make(thin=10**9, n_jobs=n_jobs)
    n_threads = threading.active_count()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            model.fit(X, y)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "classes_")
    assert threading.active_count() == n_threads
