"""Matrix completion as a scikit-learn regressor on pairs of ids."""

import threading
from typing import Any, ClassVar, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._table import read_features
from sk_tempered._table.inputs import check_same_length, read_ids, read_numbers
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.threads import threads
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_fraction,
    check_memory,
    check_option,
    check_positive,
    make_generator,
)
from sk_tempered.completion._base import LowRankEstimator
from sk_tempered.completion._data.features import Features
from sk_tempered.completion._data.observations import (
    Observations,
    id_pairs,
    read_id_table,
)
from sk_tempered.completion._recommender import ranking
from sk_tempered.completion._recommender.distributions import OrdinalDistribution
from sk_tempered.completion._recommender.folding import folded, newcomers
from sk_tempered.completion._recommender.lookup import SIDES, Lookup
from sk_tempered.completion._recommender.model import Model, Query
from sk_tempered.completion._recommender.training import LIKELIHOODS, Structure, train
from sk_tempered.completion._solver.moments import FAMILIES
from sk_tempered.completion._solver.noise import CommonNoise

#: A lock for each estimator that is being updated. Out here, none is pickled or copied.
_WRITERS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()


class VBMatrixCompletion(RegressorMixin, LowRankEstimator):
    """Bayesian low-rank matrix completion, with error bars and no penalty to tune.

    Each row of ``X`` names a cell by its row id and column id, and ``y`` holds the
    values, so that cross-validation splits the observations. A cell is an intercept,
    plus a row bias and a column bias, plus the dot product of a row's and a column's
    factors. A value is its cell plus noise. Variational Bayes learns all of these, the
    noise, the strength of each prior and the rank.

    Parameters
    ----------
    likelihood : {"robust", "normal", "ordinal"}, default="robust"
        ``"robust"`` learns a noise scale for each row and column and tails as heavy as
        the data need, and discounts outliers. ``"normal"`` has one variance for all
        cells. ``"ordinal"`` is for 2 to 30 ordered levels, such as stars or 0 and 1.
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: smaller means more
        cautious, with wider posteriors and fewer components. Above 1 it overfits.
    max_rank : int, default=20
        Number of components to start from. Those that the data do not support are
        dropped. Time grows with its square; 0 fits biases alone.
    family : {"full", "diagonal"}, default="full"
        Covariance of each row's and column's posterior. ``"diagonal"`` needs memory in
        proportion to the rank rather than its square, and its intervals can be too
        narrow when ids have few observations.
    noise_variance : "auto" or float, default="auto"
        Variance of an observation about its cell, in the squared units of ``y``. A
        number implies ``likelihood="normal"``.
    prior_shape, prior_rate : float, default=1.0 and 0.01
        The Gamma prior on the precision of each component and of each side's biases,
        for ``y`` scaled to unit variance.
    fit_bias : bool, default=True
        Whether to fit the intercept and the row and column biases.
    use_pattern : bool, default=True
        Whether prior means depend on which cells were observed. What people choose to
        rate says much about their tastes.
    clip : bool, default=True
        Whether to clip point predictions to the range of the values in ``fit`` and
        ``fold_in``, outliers aside.
    handle_unknown : {"prior", "error"}, default="prior"
        Whether an unknown id is predicted from the prior or raises a ValueError.
    max_iter : int, default=200
        Most sweeps over the rows and columns.
    tol : float, default=0.03
        Stop once a sweep gains less ELBO than this many nats per row and column, or
        a tenth of that while the squared error is still falling.
    warm_start : bool, default=False
        Whether ``fit`` starts from the previous fit's posteriors, matched by id.
    n_jobs : int or None, default=None
        Number of threads; -1 uses all cores. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the truncated SVDs at the start of a fit.
    verbose : int, default=0
        If positive, show a progress bar.

    Attributes
    ----------
    row_ids_, column_ids_ : ndarray of shape (n_rows,) and (n_columns,)
        The known ids: those observed in ``fit``, sorted if they can be, then those
        that only have features or were folded in.
    row_factors_, column_factors_ : ndarray of shape (n_ids, n_components)
        Posterior means of the factors, in the order of the ids. Under
        ``"ordinal"``, they and the biases are on the latent scale.
    row_biases_, column_biases_ : ndarray of shape (n_rows,) and (n_columns,)
        Posterior means of the biases.
    intercept_ : float
        About the weighted mean of ``y``; 0 without ``fit_bias`` or under ``"ordinal"``.
    rank_ : int
        Number of components that stand clear of the noise, biases aside. They come
        first. Fainter ones may follow, since together they improve predictions.
    max_rank_reached_ : bool
        Whether ``rank_`` equals ``max_rank``, so that a higher limit may fit better.
    component_strengths_ : ndarray of shape (n_components,)
        Root mean square of what each component adds to the biases, in the units of
        ``y``, with rows and columns weighted by their observations in ``fit``.
    noise_variance_ : float
        The noise variance, learned or given, on average over the observations. Under
        ``"ordinal"`` it is on the latent scale.
    outliers_ : ndarray of shape (n_outliers,)
        Positions in the ``X`` of ``fit`` of the observations that got less than half
        their weight, the most discounted first. Empty unless ``"robust"``.
    levels_ : ndarray of shape (n_levels,)
        The distinct values of ``y``, in rising order. Only under ``"ordinal"``.
    classes_ : ndarray of shape (n_levels,)
        The same under scikit-learn's name, as integers if they are whole.
    pattern_used_ : bool
        Whether the observation pattern was found to predict the values. If not, the
        fit is the one that ``use_pattern=False`` gives.
    elbo_ : float
        The evidence lower bound at the end of ``fit``.
    elbo_path_ : ndarray of shape (n_sweeps,)
        Its value after each sweep. It never falls, except that the Newton steps of an
        ordinal fit can overshoot.
    n_iter_ : int
        Number of sweeps made.
    n_features_in_ : int
        Always 2.
    feature_names_in_ : ndarray of shape (2,)
        The names of the id columns, if ``X`` had names that are strings.

    See Also
    --------
    VBMatrixImputer : The same model as a transformer of tables with NaN.
    matrix_to_observations : Turns a sparse or holed matrix into ``X`` and ``y``.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import VBMatrixCompletion, matrix_to_observations
    >>> rng = np.random.default_rng(0)
    >>> matrix = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 40))
    >>> matrix += rng.normal(scale=0.3, size=matrix.shape)
    >>> matrix[rng.random(matrix.shape) < 0.5] = np.nan
    >>> model = VBMatrixCompletion().fit(*matrix_to_observations(matrix))
    >>> model.rank_, round(model.noise_variance_**0.5, 1)
    (2, 0.3)
    >>> mean, std = model.predict([[0, 1], [5, 7]], return_std=True)
    >>> columns, scores = model.recommend([0, 5], n=3)
    >>> columns.shape
    (2, 3)
    """

    __metadata_request__predict: ClassVar = {"return_std": True}

    def __init__(
        self,
        *,
        likelihood: str = "robust",
        alpha: float = 1.0,
        max_rank: int = 20,
        family: str = "full",
        noise_variance: float | str = "auto",
        prior_shape: float = 1.0,
        prior_rate: float = 0.01,
        fit_bias: bool = True,
        use_pattern: bool = True,
        clip: bool = True,
        handle_unknown: str = "prior",
        max_iter: int = 200,
        tol: float = 0.03,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 0,
    ) -> None:
        self.likelihood = likelihood
        self.alpha = alpha
        self.max_rank = max_rank
        self.family = family
        self.noise_variance = noise_variance
        self.prior_shape = prior_shape
        self.prior_rate = prior_rate
        self.fit_bias = fit_bias
        self.use_pattern = use_pattern
        self.clip = clip
        self.handle_unknown = handle_unknown
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    @paired
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_features: Any = None,
        column_features: Any = None,
    ) -> Self:
        """Learn the posterior from observed cells.

        Parameters
        ----------
        X : array-like of shape (n_observations, 2)
            Row and column ids, of any hashable type. A cell may appear repeatedly.
        y : array-like of shape (n_observations,)
            The observed values.
        sample_weight : array-like of shape (n_observations,), default=None
            Multiplies each log-likelihood, so that 2 counts as two observations.
            Weights above 1 overfit unless they are counts: scale those that express
            relative trust so that the largest is 1.
        row_features, column_features : DataFrame, mapping or tuple, default=None
            Numbers, categories or dates that inform the prior means: a pandas DataFrame
            indexed by id, a mapping from id to features, or a pair ``(ids, table)``.
            Ids that are not in ``X`` are predicted from their features alone. Missing
            cells, and ids that are not listed, take the typical features.

        Returns
        -------
        self
            The fitted estimator.
        """
        structure = self._structure()
        settings = self._settings(FAMILIES[self.family], CommonNoise())
        rng = make_generator(self.random_state)
        data = self._read_observations(X, y, sample_weight, reset=True)
        features = _side_features(row_features, column_features)
        previous = getattr(self, "_model", None) if self.warm_start else None
        with threads(self.n_jobs) as workers:
            self._model, solution, self.noise_variance_, self.outliers_ = train(
                data, features, structure, settings, previous, rng, workers
            )
        self.intercept_ = self._model.distribution.intercept
        self.pattern_used_ = self._model.sides[0].prior.pattern is not None
        self.rank_ = solution.rank
        self.max_rank_reached_ = bool(solution.rank == self.max_rank)
        self.component_strengths_ = self._model.distribution.scale * solution.strengths
        self._store_path(solution)
        return self

    @paired
    def fold_in(
        self,
        X: MatrixLike = None,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        side: str = "auto",
        row_features: Any = None,
        column_features: Any = None,
    ) -> Self:
        """Add or update rows or columns without a refit, with the other side fixed.

        An id keeps its earlier observations, except that values given here replace
        earlier ones of the same cell. Ids that are new on the other side are added too.
        Any threads may call this, and predict or recommend meanwhile.

        Parameters
        ----------
        X : array-like of shape (n_observations, 2), default=None
            Row and column ids. Leave out ``X`` and ``y`` to add ids by features alone.
        y : array-like of shape (n_observations,), default=None
            The observed values.
        sample_weight : array-like of shape (n_observations,), default=None
            As in :meth:`fit`.
        side : {"auto", "rows", "columns"}, default="auto"
            The side whose ids in ``X`` are updated. ``"auto"`` means the columns if
            ``X`` has only known rows and only unobserved columns, and else the rows.
        row_features, column_features : DataFrame, mapping or tuple, default=None
            New or changed features, with the columns that they had in :meth:`fit`.

        Returns
        -------
        self
            The estimator, which now knows these ids.
        """
        self._check_fitted()
        check_option("side", side, ["auto", *SIDES])
        features = _side_features(row_features, column_features)
        if X is None and y is None and any(features):
            data = Observations.none()
        else:
            data = self._read_observations(X, y, sample_weight, reset=False)
        with self._writing(), threads(self.n_jobs) as workers:
            model, lookup = self._model, self._lookup()
            axis = newcomers(model, data) if side == "auto" else SIDES.index(side)
            lookup.check_type(1 - axis, data.ids[1 - axis])
            lookup.check_newcomers(axis, data.ids[axis])
            if not any(features):
                lookup.check_connected(data.ids)
            for s, given in enumerate(features):
                if given:
                    lookup.check_newcomers(s, given.ids)
            self._model = folded(model, data, features, axis, workers)
        return self

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict cells by their posterior mean.

        Parameters
        ----------
        X : array-like of shape (n_cells, 2)
            Row and column ids.
        return_std : bool, default=False
            Whether to return standard deviations too.

        Returns
        -------
        mean : ndarray of shape (n_cells,)
            Expected values, within the training range if ``clip``.
        std : ndarray of shape (n_cells,)
            Standard deviations of new observations, noise included. Only returned if
            ``return_std``.
        """
        model, query = self._locate(X)
        mean = model.mean(query)
        if self.clip and not isinstance(model.distribution, OrdinalDistribution):
            mean = mean.clip(*model.distribution.value_range)
        return (mean, model.distribution.std(query.forecast())) if return_std else mean

    @available_if(lambda self: self._has_levels())
    def predict_proba(self, X: MatrixLike) -> Array:
        """Return the probability of each level. Only under ``likelihood="ordinal"``.

        Parameters
        ----------
        X : array-like of shape (n_cells, 2)
            Row and column ids.

        Returns
        -------
        ndarray of shape (n_cells, n_levels)
            Probabilities, in the order of ``levels_``.
        """
        model, query = self._locate(X)
        return np.exp(
            cast(OrdinalDistribution, model.distribution).log_proba(query.forecast())
        )

    def predict_interval(self, X: MatrixLike, level: float = 0.9) -> Array:
        """Return intervals for new observations of cells.

        Parameters
        ----------
        X : array-like of shape (n_cells, 2)
            Row and column ids.
        level : float, default=0.9
            Probability inside each interval.

        Returns
        -------
        ndarray of shape (n_cells, 2)
            Lower and upper ends, which are never clipped. Under ``"ordinal"`` they are
            levels, and the interval with both ends holds at least ``level``.
        """
        model, query = self._locate(X)
        return model.distribution.interval(query.forecast(), level)

    @paired
    def log_predictive_density(self, X: MatrixLike, y: ArrayLike) -> Array:
        """Return the log-density of each value under its predictive distribution.

        Parameters
        ----------
        X : array-like of shape (n_cells, 2)
            Row and column ids.
        y : array-like of shape (n_cells,)
            The values to score.

        Returns
        -------
        ndarray of shape (n_cells,)
            Log-densities. Under ``"ordinal"`` they are log-probabilities, and a value
            that is no level scores ``log(2**-52)``, with a warning.
        """
        refuse_dask(self, y)
        model, query = self._locate(X)
        values = read_numbers(y)
        check_same_length(len(query.codes[0]), len(values))
        return model.distribution.log_density(query.forecast(), values)

    def sample_means(
        self, X: MatrixLike, n: int = 1, random_state: RandomStateLike = None
    ) -> Array:
        """Draw the cells' expected values from the posterior, without the noise.

        Parameters
        ----------
        X : array-like of shape (n_cells, 2)
            Row and column ids.
        n : int, default=1
            Number of matrices to draw.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        ndarray of shape (n, n_cells)
            The cells of each matrix, unclipped.
        """
        check_count("n", n)
        (model, query), rng = self._locate(X), make_generator(random_state)
        size = len(query.codes[0])
        check_memory(f"{n:,} draws of {size:,} cells", 16 * n * size, "Draw fewer.")
        return np.array([model.draw(query, rng) for _ in range(n)])

    def recommend(
        self,
        row_ids: ArrayLike,
        n: int = 10,
        *,
        candidates: ArrayLike | None = None,
        exclude_seen: bool = True,
        rank_by: str = "relevance",
        quantile: float = 0.1,
        random_state: RandomStateLike = None,
    ) -> tuple[Array, Array]:
        """Return the best columns for each row, best first.

        Parameters
        ----------
        row_ids : array-like of shape (n_rows,)
            The rows to recommend for.
        n : int, default=10
            Number of columns for each row.
        candidates : array-like of shape (n_candidates,), default=None
            The column ids to choose from, by default all known ones.
        exclude_seen : bool, default=True
            Whether to leave out the cells observed in :meth:`fit` or :meth:`fold_in`.
        rank_by : {"relevance", "mean", "quantile", "draw"}, default="relevance"
            ``"relevance"`` makes the best lists: it is the chance that the row takes
            the column, times the chance that it then gives more than its own mean. The
            others go by the value alone: its unclipped posterior mean, a quantile of
            its posterior (without the noise), or one draw of the matrix from the
            posterior, as in Thompson sampling.
        quantile : float, default=0.1
            For ``rank_by="quantile"``. Low values favour safe choices, high ones
            explore.
        random_state : int, RandomState, Generator or None, default=None
            For ``rank_by="draw"``.

        Returns
        -------
        column_ids : ndarray of shape (n_rows, n)
            The recommended ids. A row with fewer than ``n`` to choose from is filled
            up with None.
        scores : ndarray of shape (n_rows, n)
            What they were ranked by, which is between 0 and 1 for relevance and
            otherwise in the units of ``y``; ``-inf`` beside None.
        """
        self._check_fitted()
        refuse_dask(self, row_ids, candidates)
        check_count("n", n)
        check_flag("exclude_seen", exclude_seen)
        check_option("rank_by", rank_by, ["mean", "quantile", "draw", "relevance"])
        check_fraction("quantile", quantile)
        with threads(self.n_jobs) as workers:
            model = (lookup := self._lookup()).model
            table, rows = lookup.select(0, read_ids(row_ids, "row_ids"))
            ids, columns = lookup.candidates(candidates)
            rule = ranking.named(rank_by, model, columns, quantile, random_state)
            best, scores = ranking.top_columns(
                model, table, rows, columns, rule, n, exclude_seen, workers
            )
        if np.isinf(scores).any():
            return np.where(np.isinf(scores), np.array(None), ids[best]), scores
        return np.asarray(ids[best]), scores

    @property
    def row_ids_(self) -> Array:
        """The known ids of the rows."""
        return self._model.sides[0].means[0]

    @property
    def column_ids_(self) -> Array:
        """The known ids of the columns."""
        return self._model.sides[1].means[0]

    @property
    def row_factors_(self) -> Array:
        """The mean factors of the rows."""
        return self._model.factors(0)

    @property
    def column_factors_(self) -> Array:
        """The mean factors of the columns."""
        return self._model.factors(1)

    @property
    def row_biases_(self) -> Array:
        """The mean biases of the rows."""
        return self._model.biases(0)

    @property
    def column_biases_(self) -> Array:
        """The mean biases of the columns."""
        return self._model.biases(1)

    @property
    def levels_(self) -> Array:
        """The levels of an ordinal fit."""
        if not isinstance(
            distribution := self._model.distribution, OrdinalDistribution
        ):
            raise AttributeError('Only likelihood="ordinal" has levels_.')
        return distribution.levels

    @property
    def classes_(self) -> Array:
        """The levels, by which ``cross_val_predict`` orders probabilities."""
        levels = self.levels_
        is_whole = (levels % 1 == 0).all() and np.abs(levels).max() < 2**53
        return levels.astype(np.int64) if is_whole else levels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.regressor_tags.poor_score = True  # when continuous features pose as ids
        return tags

    def _structure(self) -> Structure:
        for name in ("fit_bias", "use_pattern", "clip", "warm_start"):
            check_flag(name, getattr(self, name))
        check_option("family", self.family, FAMILIES)
        check_option("handle_unknown", self.handle_unknown, ["prior", "error"])
        check_positive("noise_variance", self.noise_variance, also=["auto"])
        known = None if isinstance(self.noise_variance, str) else self.noise_variance
        check_option("likelihood", self.likelihood, LIKELIHOODS)
        if known is not None and self.likelihood == "ordinal":
            raise ValueError('noise_variance must be "auto" if likelihood="ordinal".')
        likelihood = self.likelihood if known is None else "normal"
        return Structure(
            likelihood,
            self.alpha,
            self.max_rank,
            self.fit_bias,
            self.use_pattern,
            known,
        )

    def _check_fitted(self) -> None:
        if not hasattr(self, "_model"):  # the full check is slow for serving
            check_is_fitted(self)

    def _has_levels(self) -> bool:
        if hasattr(self, "_model"):
            return isinstance(self._model.distribution, OrdinalDistribution)
        return self.likelihood == "ordinal"

    def _writing(self) -> threading.Lock:
        """Return the lock of those who replace the model. Readers need none."""
        return _WRITERS.setdefault(self, threading.Lock())

    def _read_ids(self, X: MatrixLike, reset: bool) -> tuple[Array, Array]:
        refuse_dask(self, X)
        table = read_id_table(X)
        ids = id_pairs(table)
        read_features(self, table, reset=reset)
        return ids

    def _read_observations(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, reset: bool
    ) -> Observations:
        refuse_dask(self, y, sample_weight)
        return Observations.read(self._read_ids(X, reset), y, sample_weight)

    def _lookup(self) -> Lookup:
        return Lookup(self._model, self.handle_unknown)

    def _locate(self, X: MatrixLike) -> tuple[Model, Query]:
        """Return the model as it is now, and the cells in it."""
        self._check_fitted()
        lookup = self._lookup()
        return lookup.model, lookup.cells(self._read_ids(X, reset=False))


def _side_features(rows: Any, columns: Any) -> list[Features | None]:
    return [
        Features.read(rows, "row_features"),
        Features.read(columns, "column_features"),
    ]
