"""Awkward inputs to VBMatrixCompletion, and to the helper that prepares them."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from sk_tempered import VBMatrixCompletion, lpd_scorer, matrix_to_observations


def frame(X):
    return pd.DataFrame(X, columns=["user", "item"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


ID_FORMS = {
    "strings": lambda X: X.astype(str),
    "string objects": lambda X: X.astype(str).astype(object),
    "negative": lambda X: -X,
    "above 2**53": lambda X: X + 2**60,
    "unsigned": lambda X: X.astype(np.uint64) + np.uint64(2**63),
    "above 2**64": lambda X: X.astype(object) + 2**70,
    "far apart": lambda X: X * 10**12,
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "lists of two types": lambda X: [[i + 2**60, j + 0.5] for i, j in X.tolist()],
    "tuples as ids": lambda X: [((i, "a"), frozenset([j])) for i, j in X.tolist()],
    "mixed in a column": lambda X: [
        [i // 2 if i % 2 else str(i // 2), j] for i, j in X.tolist()
    ],
    "dates": lambda X: [[date(2020, 1, 1) + timedelta(i), j] for i, j in X.tolist()],
    "timestamps": lambda X: frame(X).assign(user=pd.to_datetime(X[:, 0], unit="D")),
    "categoricals": lambda X: frame(X).astype(str).astype("category"),
    "nullable": lambda X: frame(X + 2**60).astype("Int64"),
    "huge beside float": lambda X: frame(X + 2**60).assign(item=X[:, 1] / 2),
    "polars": lambda X: pl.DataFrame({"user": X[:, 0] + 2**60, "item": X[:, 1] / 2}),
    "pyarrow": lambda X: pa.table({"user": X[:, 0] + 2**60, "item": X[:, 1] / 2}),
    "polars categoricals": lambda X: pl.DataFrame(X.astype(str)).cast(pl.Categorical),
}


@pytest.mark.parametrize("form", ID_FORMS.values(), ids=ID_FORMS)
def test_ids_of_any_form(ratings, model, form):
    other = VBMatrixCompletion().fit(form(ratings.X), read_only(ratings.y))
    assert len(other.row_ids_) == len(model.row_ids_)
    assert_allclose(
        other.predict(form(ratings.X_test), return_std=True),
        model.predict(ratings.X_test, return_std=True),
        atol=1e-6,
    )
    assert other.recommend(other.row_ids_[:1], 1)[0][0, 0] in other.column_ids_.tolist()


VALUE_FORMS = {
    "0 to 660": (lambda y: 60 * y + 300, 60, 300),
    "around 1e-6": (lambda y: 1e-6 * y, 1e-6, 0),
    "around 1e150": (lambda y: 1e150 * y, 1e150, 0),
    "near 1e9": (lambda y: y + 1e9, 1, 1e9),
    "decimals": (lambda y: [Decimal(value) for value in y], 1, 0),
    "float32": (lambda y: y.astype(np.float32), 1, 0),
    "nullable": (lambda y: pd.Series(y, dtype="Float64"), 1, 0),
    "polars": (pl.Series, 1, 0),
}


@pytest.mark.parametrize(
    ("form", "scale", "shift"), VALUE_FORMS.values(), ids=VALUE_FORMS
)
def test_values_of_any_form(ratings, model, form, scale, shift):
    other = VBMatrixCompletion().fit(ratings.X, form(ratings.y))
    mean, std = other.predict(ratings.X_test, return_std=True)
    expected = model.predict(ratings.X_test, return_std=True)
    assert_allclose([(mean - shift) / scale, std / scale], expected, atol=1e-3)


def test_a_whole_float_is_the_same_id(ratings, model):
    assert_array_equal(model.predict(ratings.X * 1.0), model.predict(ratings.X))


def test_ids_of_another_type_warn(ratings, model):
    with pytest.warns(UserWarning, match="type int.*type str") as caught:
        model.predict(ratings.X.astype(str))
    assert len(caught) == 2


@pytest.mark.filterwarnings("error")
def test_folding_in_warns_only_of_a_known_id_in_another_type(model):
    model.fold_in([["guest", 0]], [1.0])
    with pytest.warns(UserWarning, match="type int.*type str"):
        model.fold_in([["1", 0]], [1.0])


def test_folding_in_duplicates_warns(ratings, model):
    with pytest.warns(UserWarning, match="Drop the duplicates"):
        model.fold_in(np.tile(ratings.X[:50], (2, 1)), np.tile(ratings.y[:50], 2))


def test_answers_beyond_memory_are_refused(model):
    with pytest.raises(ValueError, match=r"lists of .* GB"):
        model.recommend([0, 1], 10**13)
    with pytest.raises(ValueError, match=r"draws of .* GB"):
        model.sample_means([[0, 1]], 10**13)


@pytest.mark.parametrize(("scale", "shift"), [(1e160, 0), (1e-170, 0), (1, 1e9)])
def test_levels_in_any_units(scale, shift):
    X = np.indices((6, 5)).reshape(2, -1).T
    y, model = X.sum(axis=1) % 3, VBMatrixCompletion(likelihood="ordinal", max_rank=0)
    expected = model.fit(X, y).predict(X, return_std=True)
    mean, std = model.fit(X, scale * y + shift).predict(X, return_std=True)
    assert_allclose([(mean - shift) / scale, std / scale], expected, atol=1e-5)
    with pytest.raises(ValueError, match="not among the fitted levels"):
        model.fold_in(X[:1], [scale * 77 + shift])


@pytest.mark.parametrize("cell", [[999, 0], [0, 999], [999, 999]])
def test_unknown_ids(model, cell):
    (mean, _), (wide, known) = model.predict([cell, [0, 0]], return_std=True)
    assert np.isfinite(mean)
    assert wide > known
    with pytest.raises(ValueError, match=r"Unknown ids .* \[999\]"):
        model.set_params(handle_unknown="error").predict([cell])


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([[0, 0], [None, 1]], [1, 2], None, "Column 0 .* missing id"),
        ([[0, 0], [1, np.nan]], [1, 2], None, "Column 1 .* missing id"),
        (np.array([[0, 0], [1, np.inf]]), [1, 2], None, "Column 1 .* missing id"),
        (frame([[0, "a"], [1, None]]), [1, 2], None, "'item' .* missing id"),
        (frame([[0, 0], [None, 1]]).astype("Int64"), [1, 2], None, "'user' .* missing"),
        (
            frame([[0, "a"], [1, pd.NA]]).astype(object),
            [1, 2],
            None,
            "'item' .* missing",
        ),
        (pl.DataFrame({"u": ["a", None], "i": [0, 1]}), [1, 2], None, "'u' .* missing"),
        (frame([[0, 0]]).assign(rating=4), [4], None, "third being column 'rating'"),
        ([[0], [1]], [1, 2], None, "two columns"),
        ([0, 1], [1, 2], None, "Expected 2D array"),
        ([[0, 0], [1, 1]], [1, np.nan], None, "y contains NaN"),
        ([[0, 0], [1, 1]], [1, pd.NA], None, "y contains NaN"),
        ([[0, 0], [1, 1]], [1, np.inf], None, "y contains infinity"),
        ([[0, 0], [1, 1]], [1], None, "2 rows but y has 1"),
        ([[0, 0], [1, 1]], [1, 2], [0, 0], "all zero"),
        ([[0, 0], [1, 1]], [1, 2], [1, -1], "negative"),
        (np.empty((0, 2)), [], None, "no rows"),
    ],
)
def test_bad_data_are_refused_and_change_nothing(
    ratings, model, X, y, weights, message
):
    fresh, before = VBMatrixCompletion(), model.predict(ratings.X_test)
    for estimator in (fresh, model):
        with pytest.raises(ValueError, match=message):
            estimator.fit(X, y, weights)
    assert_array_equal(model.predict(ratings.X_test), before)
    with pytest.raises(NotFittedError):
        fresh.predict([[0, 0]])


def test_swapped_id_columns_are_refused(ratings):
    model = VBMatrixCompletion().fit(frame(ratings.X), ratings.y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame(ratings.X)[["item", "user"]])


def test_a_sparse_matrix_points_to_the_helper():
    with pytest.raises(TypeError, match="matrix_to_observations"):
        VBMatrixCompletion().fit(sparse.eye(2), [1, 2])


def test_a_cell_rated_twice_is_two_observations():
    model = VBMatrixCompletion(clip=False).fit([[0, 0]] * 200, [4, 5] * 100)
    assert model.predict([[0, 0]]) == pytest.approx(4.5)
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.02)


@pytest.mark.parametrize("constant", [0.0, 3.5, 0.1, -1e9])
def test_constant_values(ratings, constant):
    y = np.full(len(ratings.y), constant)
    model = VBMatrixCompletion(clip=False).fit(ratings.X, y)
    mean, std = model.predict(ratings.X, return_std=True)
    assert_array_equal(mean, y)
    assert ((std > 0) & (std < 0.01 * max(abs(constant), 1))).all()
    assert np.isfinite(lpd_scorer(model, ratings.X, y))


@pytest.mark.parametrize(
    "settings", [{}, {"family": "diagonal"}, {"fit_bias": False}], ids=str
)
@pytest.mark.parametrize(
    "X",
    [
        [[0, 0]],
        [[0, j] for j in range(9)],
        [[i, 0] for i in range(9)],
        [[i, i] for i in range(9)],
        [[i, j] for i in range(3) for j in range(2)],
    ],
    ids=["one cell", "one row", "one column", "diagonal", "tiny"],
)
def test_degenerate_matrices_give_a_finite_fit(X, settings):
    y = np.random.default_rng(0).normal(3, size=len(X))
    model = VBMatrixCompletion(max_rank=50, **settings).fit(X, y)
    mean, std = model.predict([*X, [99, 99]], return_std=True)
    assert np.isfinite([*mean, *np.log(std), model.elbo_]).all()
    assert np.isfinite(model.recommend([99], 1, rank_by="draw")[1]).all()


class TestMatrixToObservations:
    dense = np.array([[1.0, np.nan, 0.0], [np.nan, 4.0, np.nan]])
    expected = ([[0, 0], [0, 2], [1, 1]], [1.0, 0.0, 4.0])

    @pytest.mark.parametrize(
        "form",
        [
            np.asfortranarray,
            np.ndarray.tolist,
            lambda a: np.ma.array(np.nan_to_num(a), mask=np.isnan(a), dtype=int),
            lambda a: np.where(np.isnan(a), pd.NA, a),
            lambda a: pd.DataFrame(a).astype("Float64"),
            lambda a: pl.DataFrame(a, orient="row").fill_nan(None),
        ],
    )
    def test_dense(self, form):
        X, y = matrix_to_observations(form(self.dense))
        assert (X.tolist(), y.tolist()) == self.expected

    @pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
    @pytest.mark.parametrize("container", ["array", "matrix"])
    @pytest.mark.parametrize("dtype", [np.int32, np.int64])
    def test_sparse_keeps_explicit_zeros(self, kind, container, dtype):
        rows, columns = np.array([[1, 0, 0], [1, 2, 0]], dtype)
        build = getattr(sparse, f"{kind}_{container}")
        matrix = build(([4.0, 0.0, 1.0], (rows, columns)), shape=(10**5, 10**5))
        X, y = matrix_to_observations(matrix)
        order = np.lexsort(X.T[::-1])
        assert (X[order].tolist(), y[order].tolist()) == self.expected

    def test_repeated_entries_stay_apart(self):
        _, y = matrix_to_observations(sparse.coo_array(([4, 5], ([0, 0], [0, 0]))))
        assert y.tolist() == [4, 5]

    def test_a_frame_gives_its_labels(self):
        X, _ = matrix_to_observations(pd.DataFrame(self.dense, [7, 2**60], list("abc")))
        assert X.tolist() == [[7, "a"], [7, "c"], [2**60, "b"]]


DAYS = pd.Series(pd.date_range("2020-01-01", periods=3))
NOT_NUMBERS = {
    "dates": (DAYS, "dates"),
    "an array of dates": (DAYS.to_numpy(), "dates"),
    "dates in a zone": (DAYS.dt.tz_localize("UTC"), "dates"),
    "date objects": (list(DAYS.dt.date), "dates"),
    "categorical dates": (DAYS.astype("category"), "dates"),
    "polars dates": (pl.Series(list(DAYS.dt.date)), "dates"),
    "durations with a gap": (DAYS.diff(), "durations"),
    "labels": (pd.Series(["agree", "disagree", "agree"], dtype="category"), "text"),
}


@pytest.mark.parametrize(("values", "kind"), NOT_NUMBERS.values(), ids=NOT_NUMBERS)
class TestWhatIsNotANumberIsRefusedByName:
    X = np.array([[0, 0], [1, 1], [2, 2]])

    def test_as_y(self, model, values, kind):
        for method in model.fit, model.fold_in, model.log_predictive_density:
            with pytest.raises(ValueError, match=f"y must hold numbers, not .*{kind}"):
                method(self.X, values)

    def test_in_a_matrix(self, values, kind):
        with pytest.raises(ValueError, match=f"'odd' .*{kind}"):
            matrix_to_observations(pd.DataFrame({"odd": list(values)}))


def test_no_cells_get_no_predictions(model):
    for X in [], np.empty((0, 2)):
        assert model.predict(X).shape == (0,)


def test_a_day_is_one_id_in_every_library(ratings):
    days = pd.to_datetime(ratings.X[:, 0], unit="D").tz_localize("Europe/Paris")
    X = frame(ratings.X).assign(user=days)
    model = VBMatrixCompletion(handle_unknown="error").fit(X, ratings.y)
    for other in pl.from_pandas(X), pa.table(X), X.assign(user=days.tz_convert("UTC")):
        assert_array_equal(model.predict(other), model.predict(X))


def test_lists_keep_each_columns_type():
    model = VBMatrixCompletion().fit(zip([0.5, 1.5], [1, 2], strict=True), [1, 2])
    assert model.column_ids_.dtype == np.int64


def test_durations_are_no_weights():
    with pytest.raises(ValueError, match="sample_weight must hold numbers, not dates"):
        VBMatrixCompletion().fit([[0, 0]] * 3, [1, 2, 3], DAYS - DAYS[0])


def test_a_masked_id_is_missing(ratings):
    X = np.ma.array(ratings.X)
    X[3, 1] = np.ma.masked
    with pytest.raises(ValueError, match=r"column ids.*missing"):
        VBMatrixCompletion().fit(X, ratings.y)
