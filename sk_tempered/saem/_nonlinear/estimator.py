"""The nonlinear mixed model as a scikit-learn regressor."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import TemperedEstimator, atomic
from sk_tempered._table import Table, read_features
from sk_tempered._table.inputs import (
    check_no_overflow,
    check_same_length,
    check_sample_weight,
    read_numbers,
)
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import (
    check_count,
    check_memory,
    check_positive,
    make_generator,
)
from sk_tempered._utils.warnings import warn, warn_unconverged
from sk_tempered.posterior import Summary
from sk_tempered.saem._engine.schedule import Schedule, step_at
from sk_tempered.saem._engine.solver import Settings
from sk_tempered.saem._nonlinear import diagnostics
from sk_tempered.saem._nonlinear.covariates import check_magnitude
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.estimates import (
    coefficient_estimates,
    named_trace,
    variance_estimates,
    without_floors,
)
from sk_tempered.saem._nonlinear.fit import GAIN, Fit, automatic_chains, check_room, fit
from sk_tempered.saem._nonlinear.predictive import Predictive, subject_moments
from sk_tempered.saem._nonlinear.responses import (
    Observed,
    Response,
    choose_response,
)
from sk_tempered.saem._nonlinear.start import read_start, zeros_by_design
from sk_tempered.saem._nonlinear.structure import Structure
from sk_tempered.saem._nonlinear.subjects import Subjects, subject_ids


class NonlinearMixedSAEM(RegressorMixin, TemperedEstimator):
    """A curve whose parameters vary by subject, fitted by maximum likelihood.

    Each subject's parameters, or the logarithms of the positive ones, are normal in the
    population. The curve needs no gradient, and a subject may have a single row.

    Parameters
    ----------
    curve : callable
        ``curve(X, **parameters)`` returns each row's expected response, which for 0
        and 1 is a probability. ``X`` has the type and the columns that ``fit`` was
        given, and each parameter is an array with a value for each row. For speed,
        ``X`` holds several copies of the table, unless that changes the result. To
        pickle the model, define it in a module.
    start : dict of str to float
        The curve's parameters, with a guess at each for a typical subject.
    group : str or int
        The name or position of the column that says whose row it is.
    random : list of str, default=None
        The parameters that vary by subject. By default all do.
    positive : list of str, default=()
        The parameters that are above zero. Their effects and covariates act on the
        logarithm.
    correlated : bool, default=False
        Whether to estimate the correlations between a subject's effects.
    covariates : dict of str to list, default=None
        For some parameters, the columns on which they depend linearly. Text and
        categories get an effect for each level, against the first.
    noise : str, default="constant"
        Normal, with an sd of ``a`` ("constant"), of ``b * curve`` ("proportional"), of
        the root of their summed squares ("combined"), or of ``b * curve**c``
        ("power"). Or "bernoulli" for 0 and 1, or "poisson" for counts.
    censored_below, censored_above : float or str, default=None
        A limit of the measurements, or the name of a column with each row's limit, if
        it has one. A response at or beyond its limit only tells that the truth is too.
    alpha : float, default=1.0
        The power of each row's likelihood given its subject's parameters. Below 1,
        subjects are drawn more toward the population, and their sds are wider.
    kernel : {"mala", "ula"}, default="mala"
        MALA is exact. ULA is biased as far as a subject's conditional isn't normal, and
        a large bias is corrected at the end.
    step_size : "auto", float or callable, default="auto"
        The Langevin step, as a fraction of a subject's conditional covariance.
    n_starts : int, default=10
        One curve is fitted to all rows, from ``start`` and from random points around
        it. SAEM tries the best few distinct optima, and goes on with the most likely.
        Among optima that give the same curve, it takes the nearest to ``start``.
    n_chains : "auto" or int, default="auto"
        Chains for each subject, at least 2. "auto" makes about 100 subjects in all.
    max_iter : int, default=400
        Most iterations, after the starts have been tried.
    tol : float, default=0.05
        Stop once every estimate is known to be within this many standard errors of the
        maximum. A run that ends with a climb on the importance sample, as those of
        censored, binary and count responses do, also keeps an error of up to about 0.1.
    random_state : int, RandomState, Generator or None, default=None
        Source of all draws. Predictions draw nothing.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    parameters_ : dict of str to float
        A typical subject's parameters, in their own units, where all covariates are
        zero. Then the covariates' slopes, under names such as ``"CL:Wt"`` and
        ``"CL:Sex[Male]"``.
    standard_errors_ : dict of str to float
        Their standard errors. One that the data don't determine is infinite.
    random_std_ : dict of str to float
        The sd between subjects of each random parameter, or of its logarithm.
    random_covariance_ : ndarray of shape (n_random, n_random)
        The covariance of those effects, in the same order.
    noise_std_ : dict of str to float
        ``a`` under ``"constant"``, and ``b`` under ``"proportional"`` or ``"power"``,
        if in the model.
    noise_power_ : float or None
        ``c``, if in the model.
    subjects_ : ndarray of shape (n_subjects,)
        The distinct ids that have a response, sorted if they have an order.
    subject_parameters_, subject_std_ : dict of str to ndarray of shape (n_subjects,)
        Mean and sd of each subject's parameters given the data, in their own units.
    log_likelihood_, log_likelihood_std_ : float
        The log marginal likelihood, never tempered, and its Monte Carlo error.
    aic_, bic_ : float
        Information criteria; lower is better. BIC counts the subjects.
    converged_ : bool
        Whether the convergence test passed.
    n_iter_ : int
        Iterations made.
    acceptance_rate_, step_size_ : float
        Means over the subjects, late in the run.
    trace_ : Trace
        The course of the run.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import NonlinearMixedSAEM
    >>> rng = np.random.default_rng(0)
    >>> subject, time = np.divmod(np.arange(180), 6)
    >>> rates = rng.lognormal(np.log(0.5), 0.2, size=30)
    >>> y = rng.normal(10 * np.exp(-rates[subject] * time), 0.2)
    >>> def decay(X, top, rate):
    ...     return top * np.exp(-rate * X[:, 1])
    >>> model = NonlinearMixedSAEM(
    ...     decay, {"top": 5, "rate": 1}, group=0, random=["rate"], positive=["rate"]
    ... ).fit(np.c_[subject, time], y)
    >>> {name: round(value, 1) for name, value in model.parameters_.items()}
    {'top': 10.0, 'rate': 0.5}
    """

    def __init__(
        self,
        curve: Callable[..., ArrayLike],
        start: Mapping[str, float],
        *,
        group: str | int,
        random: Collection[str] | None = None,
        positive: Collection[str] = (),
        correlated: bool = False,
        covariates: Mapping[str, Any] | None = None,
        noise: str = "constant",
        censored_below: float | str | None = None,
        censored_above: float | str | None = None,
        alpha: float = 1.0,
        kernel: str = "mala",
        step_size: Schedule | str = "auto",
        n_starts: int = 10,
        n_chains: int | str = "auto",
        max_iter: int = 400,
        tol: float = 0.05,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.curve = curve
        self.start = start
        self.group = group
        self.random = random
        self.positive = positive
        self.correlated = correlated
        self.covariates = covariates
        self.noise = noise
        self.censored_below = censored_below
        self.censored_above = censored_above
        self.alpha = alpha
        self.kernel = kernel
        self.step_size = step_size
        self.n_starts = n_starts
        self.n_chains = n_chains
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    @paired
    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Estimate the population, and each subject's parameters.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            A row for each measurement, in any order. Columns other than ``group`` and
            the covariates are only passed to the curve, and may hold anything.
        y : array-like of shape (n_samples,)
            The measurements. A row where it is missing, such as a dose, reaches the
            curve and is not scored.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        ConvergenceWarning
            If the estimates have not settled, or the data don't determine some.
        UserWarning
            If the table looks faulty: repeated rows, rounded ids, or far covariates.
        """
        check_positive("alpha", self.alpha)
        check_count("n_starts", self.n_starts)
        refuse_dask(self, y)
        table = self._read(X, reset=True)
        response = choose_response(self.noise, self.censored_below, self.censored_above)
        rows, observed = _read_responses(response, table, y)
        check_magnitude("y", observed.values)
        structure = self._structure(table, response.for_fit(observed))
        n_subjects = self._count_subjects(subject_ids(table, self.group)[rows])
        settings = self._settings(n_subjects)
        check_room(structure, table, n_subjects, int(settings.n_chains), self.n_starts)
        rng = make_generator(self.random_state)
        with np.errstate(all="ignore"):
            curve = Curve(self.curve, structure.orthonormal(table), table).on(rows)
            point = read_start(curve, self.start)
            kept = np.flatnonzero(~zeros_by_design(curve, observed, point))
            curve, observed = curve.on(kept), observed.take(kept)
            result = fit(
                curve, observed, point, self.alpha, self.n_starts, settings, rng
            )
            self._store(result, len(rows) - len(kept), rng)
        return self

    def predict(
        self, X: MatrixLike, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """Predict the mean response, as it would be without censoring.

        A known subject's rows are predicted from its own data. Those of a new subject
        are averaged over the population, but for the rare subjects whose curves are
        far beyond both the others' and every fitted response.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            Rows to predict.
        return_std : bool, default=False
            Whether to return the sd of a new measurement too.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The predictive mean.
        std : ndarray of shape (n_samples,)
            From the noise, the subject's parameters and the population's. Only if
            ``return_std``.
        """
        curve = self._curve_on(X)
        if not return_std:
            return self._predictive.mean(curve)
        check_no_overflow(moments := self._predictive.moments(curve))
        return moments[0], moments[1]

    def predict_typical(self, X: MatrixLike) -> Array:
        """Return the curve of a subject with these covariates and no random effects.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            Rows to predict. Their ids make no difference.

        Returns
        -------
        ndarray of shape (n_samples,)
            The population's prediction.
        """
        curve = self._curve_on(X)
        phi = curve.phi(self._predictive.population.coefficients)
        with np.errstate(all="ignore"):
            curve.require_finite(phi, curves := curve(phi))
        return curves[0]

    def predict_interval(self, X: MatrixLike, level: float = 0.9) -> Array:
        """Return central intervals for new measurements, of known or new subjects.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            Predictive probability inside each interval.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends. They are quantiles, so they follow any skew. Those of
            counts are whole numbers, and hold at least ``level``.
        """
        curve = self._curve_on(X)
        return self._predictive.quantiles(curve, tail_levels(level)).T

    def log_predictive_density(self, X: MatrixLike, y: ArrayLike) -> Array:
        """Return the log-density of each row's response, one row at a time.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            Held-out rows, of known or new subjects.
        y : array-like of shape (n_samples,)
            Their responses.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. A censored response gets the probability of its tail, and a
            missing one NaN, which ``lpd_scorer`` leaves out.
        """
        curve = self._curve_on(X)
        rows, observed = _read_responses(curve.structure.response, curve.table, y)
        densities = np.full(curve.n_rows, np.nan)
        densities[rows] = self._predictive.log_density(curve.on(rows), observed)
        return densities

    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the R² of the predictions, over the rows that have a response.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            Rows to predict.
        y : array-like of shape (n_samples,)
            Their responses. Predictions are cut at the limits of any censoring.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for those of the mean of ``y``.
        """
        curve = self._curve_on(X)
        response = curve.structure.response
        rows, observed = _read_responses(response, curve.table, y)
        means = self._predictive.mean(curve.on(rows))
        means = means.clip(*(limit[rows] for limit in response.limits(curve.table)))
        weights = check_sample_weight(sample_weight, curve.n_rows)[rows]
        return float(r2_score(observed.values, means, sample_weight=weights))

    def sample_y(
        self, X: MatrixLike, n_samples: int = 1, random_state: RandomStateLike = None
    ) -> Array:
        """Simulate the study again, with new subjects from the fitted population.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_features)
            The design. Rows with one id share a simulated subject.
        n_samples : int, default=1
            Number of studies.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
            The simulated responses. One that would be censored holds its limit.
        """
        curve = self._curve_on(X)
        check_count("n_samples", n_samples)
        check_memory("The samples", 8.0 * curve.n_rows * n_samples, "Lower n_samples.")
        rng = make_generator(random_state)
        with np.errstate(all="ignore"):
            return self._predictive.simulate(curve, n_samples, rng).T

    def summary(self, level: float = 0.9) -> Summary:
        """Tabulate the parameters, the sds between subjects, and the noise.

        Parameters
        ----------
        level : float, default=0.9
            Probability inside each interval.

        Returns
        -------
        Summary
            ``mean`` is the estimate and ``std`` its standard error. The intervals allow
            for few subjects and heavy tails, and stay within each parameter's range.
        """
        check_is_fitted(self)
        rows = self._estimates
        lower, upper = np.transpose([row.interval(level) for row in rows])
        columns = {
            "mean": np.array([row.mean for row in rows]),
            "std": np.array([row.std for row in rows]),
            "lower": lower,
            "upper": upper,
            "sign_probability": np.array([row.sign_probability for row in rows]),
        }
        criteria = (
            f"log-likelihood {self.log_likelihood_:.2f} (Monte Carlo error "
            f"{self.log_likelihood_std_:.2g}), AIC {self.aic_:.1f}, BIC {self.bic_:.1f}"
        )
        names = [row.name for row in rows]
        unsettled = [] if self.converged_ else ["SAEM has not converged"]
        notes = criteria, *self._notes, *unsettled
        n_intercepts = len(self._predictive.structure.names)
        kinds = ["intercept"] * n_intercepts
        kinds += ["effect"] * (len(self.parameters_) - n_intercepts)
        for row in rows[len(kinds) :]:
            kinds.append("correlation" if row.scale == "correlation" else "scale")
        return Summary(names, columns, level, notes, kinds=kinds)

    def _structure(self, table: Table, response: Response) -> Structure:
        if not callable(self.curve):
            raise ValueError(f"curve must be a function; got {self.curve!r}.")
        return Structure.read(
            table,
            self.start,
            group=self.group,
            random=self.random,
            positive=self.positive,
            correlated=self.correlated,
            covariates=self.covariates,
            response=response,
        )

    def _count_subjects(self, ids: Array) -> int:
        if (count := len(Subjects(ids))) < 2:
            raise ValueError(
                f"A mixed model needs at least two subjects, but group, the column "
                f"{self.group!r}, has one id in its {len(ids)} sample(s)."
            )
        return count

    def _curve_on(self, X: MatrixLike) -> Curve:
        check_is_fitted(self)
        return self._predictive.curve(self.curve, self._read(X, reset=False))

    def _read(self, X: MatrixLike, reset: bool) -> Table:
        refuse_dask(self, X)
        if sparse.issparse(X):
            raise TypeError("X must be dense, but is sparse. Call X.toarray() first.")
        return read_features(self, X, reset=reset)

    def _settings(self, n_subjects: int) -> Settings:
        check_count("n_chains", self.n_chains, minimum=2, also=["auto"])
        step_at(self.step_size, 1)
        is_automatic = self.n_chains == "auto"
        return Settings(
            kernel=self.kernel,
            step_size=self.step_size,
            gain=GAIN,
            max_iter=self.max_iter,
            burn_in=6,
            n_transitions=2,
            n_chains=automatic_chains(n_subjects) if is_automatic else self.n_chains,
            tol=self.tol,
            verbose=self.verbose,
        )

    def _store(self, fit: Fit, n_zeros: int, rng: np.random.Generator) -> None:
        structure, population = fit.problem.structure, without_floors(fit.information)
        coefficients = coefficient_estimates(fit)
        self._estimates = coefficients + variance_estimates(fit, population)
        self._predictive = Predictive.of(fit, population, n_zeros > 0, rng)

        self.parameters_ = {row.name: row.mean for row in coefficients}
        self.standard_errors_ = {row.name: row.std for row in coefficients}
        self.random_covariance_ = population.covariance
        random = [structure.names[k] for k in structure.random]
        stds = np.sqrt(population.covariance.diagonal()).tolist()
        self.random_std_ = dict(zip(random, stds, strict=True))
        noise = structure.response.attributes(population.noise)
        self.noise_std_, self.noise_power_ = noise
        self.subjects_ = fit.problem.subjects.ids
        means, stds = subject_moments(fit, self._predictive)
        self.subject_parameters_ = dict(zip(structure.names, means, strict=True))
        self.subject_std_ = dict(zip(structure.names, stds, strict=True))

        self.log_likelihood_ = fit.untempered.log_likelihood
        self.log_likelihood_std_ = fit.untempered.log_likelihood_std
        deviance, count = -2 * self.log_likelihood_, len(self._estimates)
        self.aic_ = deviance + 2 * count
        self.bic_ = deviance + float(np.log(len(self.subjects_))) * count

        self.converged_ = fit.failure is None
        self.n_iter_ = fit.result.n_iter
        self.acceptance_rate_ = fit.result.acceptance_rate
        self.step_size_ = fit.result.step_size
        self.trace_ = named_trace(fit)

        self._notes = tuple(diagnostics.notes(fit, self._estimates, n_zeros))
        for message in diagnostics.about_the_data(fit, self._estimates):
            warn(message)
        for message in diagnostics.about_the_fit(fit, self._estimates):
            warn_unconverged(message)


def _read_responses(
    response: Response, table: Table, y: ArrayLike
) -> tuple[Array, Observed]:
    """Return the rows that have a response, and those responses."""
    values = read_numbers(y, allow_nan=True)
    check_same_length(table.n_rows, len(values))
    if not len(rows := np.flatnonzero(~np.isnan(values))):
        raise ValueError("y is missing in every row.")
    return rows, response.read(values, table).take(rows)
