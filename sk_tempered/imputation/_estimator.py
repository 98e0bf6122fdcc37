"""Imputation of tables with columns of mixed types."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.impute import MissingIndicator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._table import Table
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.threads import threads
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_option,
    make_generator,
)
from sk_tempered.completion._base import LowRankEstimator
from sk_tempered.completion._solver.moments import FullMoments
from sk_tempered.completion._solver.noise import ColumnNoise
from sk_tempered.imputation._reading import (
    code_table,
    find_ids,
    learn_table,
    read_bound,
    read_source,
    wanted_types,
)
from sk_tempered.imputation._sampling import draw_tables
from sk_tempered.imputation._training import train
from sk_tempered.imputation._variables import TEMPORAL, Variable
from sk_tempered.imputation._writing import as_floats, as_objects, as_sources, marked

_FEWEST_CELLS = 5


class VBMatrixImputer(OneToOneFeatureMixin, TransformerMixin, LowRankEstimator):
    """Fill in the missing cells of a table, once or for multiple imputation.

    Bayesian factor analysis gives a first covariance of the columns, and EM goes on to
    a full one. :meth:`transform` solves each row in closed form, independently of the
    others. :meth:`sample` draws whole tables, with values that suit each column's type.
    Observed cells pass through unchanged, and no column is ever dropped.

    Parameters
    ----------
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: smaller means more
        cautious, with wider posteriors and fewer components.
    max_rank : int, default=20
        Number of components to start from. Those that the data do not support are
        dropped. The low-rank form takes at most a third of a column's observed cells.
    prior_shape, prior_rate : float, default=1.0 and 0.01
        The Gamma prior on the precision of each component, for standardised columns.
    covariance : {"auto", "full", "low_rank"}, default="auto"
        Whether to go on to a full covariance. ``"auto"`` does for up to 200 features,
        where up to ten labels count as one less. The imputer keeps a copy of its table
        for the draws, except with ``"low_rank"``: that draws from the table given.
    column_types : mapping or None, default=None
        Types for some columns, by name or position: ``"continuous"``, ``"positive"``,
        ``"count"``, ``"binary"``, ``"ordered"`` or ``"categorical"``. The others' types
        are read from their dtypes and their values.
    random_effects : list or None, default=None
        Columns of ids, by name or position, that put the rows in groups. Each gives
        every other column a random intercept. A text or categorical column of over ten
        labels that repeat does so anyway.
    missing_values : float, str or None, default=np.nan
        A value that marks a missing cell. NaN, None and ``pd.NA`` always do.
    min_value, max_value : float, array-like or mapping, default=-inf, inf
        Bounds on imputed numbers: one for all columns, one for each, or a mapping or
        pandas Series that names some. Means are clipped, and draws are truncated.
    sample_posterior : bool, default=False
        Whether ``transform`` fills in a draw, seeded by ``random_state``, rather than
        the mean.
    add_indicator : bool, default=False
        Whether to append a 0/1 column for each feature that had missing cells in
        ``fit``.
    max_iter : int, default=200
        Most sweeps of the low-rank fit, and most steps of EM.
    tol : float, default=0.03
        Stop once a sweep gains less ELBO than this many nats per row and column, or
        a tenth of that while the squared error is still falling. EM stops once the
        covariance changes by less than this, relative to itself.
    n_jobs : int or None, default=None
        Number of threads; -1 uses all cores. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the truncated SVD at the start of a fit, and ``sample_posterior``.
    verbose : int, default=0
        If positive, show a progress bar.

    Attributes
    ----------
    column_types_ : list of str
        The type of each column, which may also be ``"date"`` or ``"duration"``.
    categories_ : list of list or None
        Each column's labels, in their order, or None if it holds plain numbers.
    covariance_ : {"full", "low_rank"}
        The form that was fitted.
    outliers_ : ndarray of shape (n_outliers, 2)
        Row and column positions of the outliers, which the fit left out.
    n_components_ : int
        Number of components kept. It is no estimate of the rank: in a narrow table,
        spare components stand in for single columns' noise, at no cost in accuracy.
    noise_variance_ : ndarray of shape (n_features,)
        The variance of each column that all the others together leave unexplained, in
        its own squared units. For categories, the sum over their indicators.
    indicator_ : sklearn.impute.MissingIndicator or None
        What ``add_indicator`` appends.
    elbo_ : float
        The evidence lower bound of the low-rank fit, over the columns that vary.
    elbo_path_ : ndarray of shape (n_sweeps,)
        Its value after each sweep, which never falls.
    n_iter_ : int
        Number of sweeps that it made.
    n_features_in_ : int
        Number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had names that are strings.

    See Also
    --------
    pool : Rubin's rules, for the analyses of the tables from :meth:`sample`.
    VBMatrixCompletion : The low-rank model for observations listed by id.

    Notes
    -----
    A column that was constant in ``fit`` is filled with that constant. One with fewer
    than two observed cells has no scale to learn: it is filled with its one value, or
    0, with a standard deviation of 1.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import VBMatrixImputer
    >>> height = np.linspace(150, 190, 41)
    >>> imputer = VBMatrixImputer().fit(np.column_stack([height, height / 2.54]))
    >>> imputer.transform([[np.nan, 70.0]]).round()
    array([[178.,  70.]])
    >>> imputer.sample([[np.nan, 70.0]], n=5, random_state=0).shape
    (5, 1, 2)
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        max_rank: int = 20,
        prior_shape: float = 1.0,
        prior_rate: float = 0.01,
        covariance: str = "auto",
        column_types: Mapping[Any, str] | None = None,
        random_effects: Sequence[Any] | None = None,
        missing_values: Any = np.nan,
        min_value: ArrayLike | Mapping[Any, float] = -np.inf,
        max_value: ArrayLike | Mapping[Any, float] = np.inf,
        sample_posterior: bool = False,
        add_indicator: bool = False,
        max_iter: int = 200,
        tol: float = 0.03,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.max_rank = max_rank
        self.prior_shape = prior_shape
        self.prior_rate = prior_rate
        self.covariance = covariance
        self.column_types = column_types
        self.random_effects = random_effects
        self.missing_values = missing_values
        self.min_value = min_value
        self.max_value = max_value
        self.sample_posterior = sample_posterior
        self.add_indicator = add_indicator
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Learn the columns' types, means and covariance.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            A table, which may have missing cells.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted imputer.
        """
        settings = self._settings(FullMoments, ColumnNoise())
        for name in ("sample_posterior", "add_indicator"):
            check_flag(name, getattr(self, name))
        check_option("covariance", self.covariance, ("auto", "full", "low_rank"))
        rng = make_generator(self.random_state)
        source = read_source(self, X, reset=True)
        ids = find_ids(self.random_effects, source.header)
        types = wanted_types(self.column_types, source.header)
        table, columns = learn_table(source, self.missing_values, types, ids)
        self._header = source.header
        self._bounds(columns)
        options = self.covariance, self.alpha, self.max_rank, settings
        with threads(self.n_jobs) as workers:
            self._model, solution, outliers = train(
                table, columns, ids, *options, rng, workers
            )
        self.column_types_ = [column.type for column in columns]
        self.covariance_ = "low_rank" if self._model.normal is None else "full"
        self.outliers_ = np.argwhere(outliers)
        self.noise_variance_ = self._model.unexplained_variance()
        self.n_components_ = self._model.factors.rank
        self._marked = None
        if self.add_indicator:
            self._marked = np.flatnonzero(np.isnan(table).any(axis=0))
        self._returns_floats = not any(c.labels or c.type in TEMPORAL for c in columns)
        self._store_path(solution)
        return self

    @property
    def categories_(self) -> list[list[Any] | None]:
        """Each column's labels, in their order, or None if it holds plain numbers."""
        check_is_fitted(self)
        return [c.labels and list(c.labels) for c in self._model.columns]

    @property
    def indicator_(self) -> MissingIndicator | None:
        """What ``add_indicator`` appends."""
        check_is_fitted(self)
        if self._marked is None:
            return None
        row = np.zeros((1, self.n_features_in_))
        row[0, self._marked] = np.nan
        indicator = MissingIndicator(error_on_new=False)
        return indicator.set_output(transform="default").fit(row)

    def transform(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Fill in the missing cells.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows to complete, seen in ``fit`` or not.
        return_std : bool, default=False
            Whether to return standard deviations too.

        Returns
        -------
        filled : ndarray or DataFrame of shape (n_samples, n_features_out)
            ``X`` with posterior means in its missing cells, or the likeliest labels,
            then any indicators. If a column holds labels or dates, it is a frame with
            the dtypes of ``X``, so that means of integers and booleans are rounded.
        std : ndarray of shape (n_samples, n_features)
            Standard deviations of the missing values, noise included, and 0 for the
            observed ones. Ordered labels count in levels. An unordered one has
            ``sqrt(p * (1 - p))``, where p is its chance of being right. Only returned
            if ``return_std``.
        """
        check_is_fitted(self)
        model = self._model
        columns = model.columns
        source, bounds = read_source(self, X, reset=False), self._bounds(columns)
        table = code_table(source, self.missing_values, columns)
        holes = np.isnan(table)
        with threads(self.n_jobs) as workers:
            values, std = model.predict(table, return_std, workers)
        values = np.where(holes, values.clip(*bounds), table)
        if self.sample_posterior:
            _, [values], columns = self._draw(source, table, 1, None, self.random_state)
        is_array = source.header.labels is None
        if self._returns_floats or (is_array and all(map(_is_number, columns))):
            filled = as_floats(source, values, columns)
        else:
            [filled] = as_sources(source, holes, values[None], columns)
        if self._marked is not None:
            names = self.get_feature_names_out()[len(columns) :]
            filled = marked(filled, names, holes[:, self._marked].astype(float))
        return (filled, std) if return_std else filled

    def sample(
        self,
        X: MatrixLike,
        n: int = 1,
        random_state: RandomStateLike = None,
        *,
        as_frame: bool = False,
        n_steps: int | None = None,
    ) -> Any:
        """Draw completed tables from the posterior, for multiple imputation.

        Each table has its own draw of the parameters. Analyse each, and combine the
        results with :func:`~sk_tempered.pool`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows to complete, usually those given to ``fit``.
        n : int, default=1
            Number of tables.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.
        as_frame : bool, default=False
            Whether to return frames like ``X``, with its index, names and dtypes.
        n_steps : int or None, default=None
            Steps of the Markov chain between two tables. By default they are from 5 to
            100, by how much information is missing.

        Returns
        -------
        ndarray of shape (n, n_samples, n_features), or list of DataFrame
            The tables. The array holds floats, or objects if a column holds text.
        """
        check_flag("as_frame", as_frame)
        check_is_fitted(self)
        check_count("n", n)
        check_count("n_steps", n_steps, also=[None])
        source = read_source(self, X, reset=False)
        if as_frame and source.header.labels is None:
            raise ValueError("as_frame=True needs X to be a data frame.")
        table = code_table(source, self.missing_values, self._model.columns)
        table, draws, columns = self._draw(source, table, n, n_steps, random_state)
        if not as_frame and all(map(_is_number, columns)):
            return as_floats(source, draws, columns)
        frames = as_sources(source, np.isnan(table), draws, columns)
        return frames if as_frame else np.array(list(map(as_objects, frames)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns that :meth:`transform` gives.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Names of the input columns, by default those seen in ``fit``.

        Returns
        -------
        ndarray of str objects
            The input names, then those of any indicators.
        """
        names = super().get_feature_names_out(input_features)
        if self._marked is None:
            return names
        return np.append(names, "missingindicator_" + names[self._marked])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _draw(
        self,
        source: Table,
        table: Array,
        n: int,
        n_steps: int | None,
        seed: RandomStateLike,
    ) -> tuple[Array, Array, list[Variable]]:
        """Return a table, ``n`` draws of it, and the columns that both are coded by."""
        model = self._model
        if model.table is None:  # so the draws must learn from the rows at hand
            counts = np.sum(~np.isnan(table), axis=0)[model.owners]
            if (counts < _FEWEST_CELLS).any():
                raise ValueError(
                    "This imputer kept no table, so it draws from the one that it is "
                    f"given, which needs {_FEWEST_CELLS} cells in each column. "
                    'Fit it again with covariance="auto".'
                )
            model = clone(self).set_params(covariance="auto").fit(source)._model
            table = code_table(source, self.missing_values, model.columns)
        bounds, rng = self._bounds(model.columns), make_generator(seed)
        with threads(self.n_jobs) as workers:
            draws = draw_tables(model, table, n, n_steps, bounds, rng, workers)
        return table, draws, model.columns

    def _bounds(self, columns: list[Variable]) -> Array:
        """Return a row of lower bounds and a row of upper ones."""
        lower = read_bound("min_value", self.min_value, self._header, -np.inf)
        upper = read_bound("max_value", self.max_value, self._header, np.inf)
        if not np.all(lower < upper):
            raise ValueError("min_value must be below max_value for every feature.")
        numeric = [c.is_numeric and c.type != "date" for c in columns]
        return np.where(numeric, [lower, upper], [[-np.inf], [np.inf]])


def _is_number(variable: Variable) -> bool:
    labels = variable.labels or ()
    return variable.type not in TEMPORAL and all(isinstance(x, Real) for x in labels)
