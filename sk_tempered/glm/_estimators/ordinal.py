"""Regression of ordered classes with a Gaussian posterior."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._table.inputs import check_same_length, check_sample_weight
from sk_tempered._table.labels import (
    known_indices,
    read_grades,
    read_labels,
    weigh_classes,
)
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather
from sk_tempered._utils.validation import make_generator
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._estimators.classifier import VBClassifier
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._fit import Outcome
from sk_tempered.glm._inference.cutpoints import with_cutpoints, with_spread
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.glm._likelihoods.ordinal import Ordinal
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.posterior import Summary


@documented
class TemperedVBOrdinalRegression(VBClassifier):
    """Bayesian proportional-odds regression, for grades, stages and ratings.

    ``P(y <= classes_[k]) = expit(cutpoints_[k] - x @ coef)``, so a positive coefficient
    favours the higher classes. y is an ordered categorical, or numbers.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Must be True, since the cutpoints hold an intercept.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, from lowest to highest: of an ordered categorical, all that it
        lists, whether or not they occur.
    cutpoints_ : ndarray of shape (n_classes - 1,)
        Their estimates under the prior that predicts. ``summary`` has intervals.
    intercept_ : ndarray of shape (1,)
        Zero. The first entry of ``posterior_`` is a shift that ``cutpoints_`` include.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import TemperedVBOrdinalRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> stars = 1 + np.digitize(rng.logistic(X[:, 0]), [-1, 0, 2])
    >>> model = TemperedVBOrdinalRegression().fit(X, stars)
    >>> np.allclose(model.cutpoints_, [-1, 0, 2], atol=0.2)
    True
    >>> model.predict([[-3, 0], [4, 0]])
    array([1, 4])
    """

    @property
    def cutpoints_(self) -> Array:
        """The thresholds between neighbouring classes."""
        check_is_fitted(self)
        return cast(Ordinal, self._state.likelihood).cuts() - self.posterior_.mean[0]

    @paired
    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy of the predictions, even of grades such as 3.5.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their grades.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
            At most 1.
        """
        predicted, labels = gather(self.predict(X)), read_labels(y)
        check_same_length(len(predicted), len(labels))
        weights = check_sample_weight(sample_weight, len(labels))
        return float(np.average(predicted == labels, weights=weights))

    def _read_classes(self, classes: ArrayLike) -> Array:
        return read_grades(classes, are_listed=True)

    def _read_targets(self, y: Any, sample_weight: Any, **options: Any) -> Targets:
        labels, listed = read_labels(y), options.get("classes")
        counts = check_sample_weight(sample_weight, len(labels))
        self.classes_ = read_grades(y) if listed is None else listed
        codes, is_batch = known_indices(self.classes_, labels), "classes" in options
        weights = weigh_classes(
            codes, counts, self.class_weight, self.classes_, is_batch
        )
        if not (is_batch and hasattr(self, "_state")):  # later batches keep these
            self._totals = np.bincount(codes, weights, len(self.classes_))
            self._information = np.zeros((len(self.classes_),) * 2)
        return Targets.of(codes, weights, counts)

    def _likelihood(self) -> Ordinal:
        return Ordinal.of_totals(self._totals)

    def _prior_choice(self) -> PriorChoice:
        if not self._has_intercept:
            raise ValueError(
                "The cutpoints hold an intercept, so it can't be left out."
            )
        return super()._prior_choice()

    def _store(self, outcome: Outcome, choice: PriorChoice) -> None:
        sites, targets = outcome.result.row_sites, outcome.result.rows.targets
        assert sites is not None
        mean, variance = np.where(targets.weight > 0, sites[:2], 0.0)
        rows = targets.y, mean, variance, outcome.alpha * targets.weight
        added = cast(Ordinal, outcome.fit.likelihood).joint_information(*rows)
        self._information = self._information + added
        fit = with_spread(outcome.fit, self._information)
        super()._store(outcome._replace(fit=fit), choice)
        self.intercept_ = np.zeros(1)

    def _effects(self, names: list[str], rows: Any, reference: Any) -> Effects:
        if reference is not None:
            raise ValueError(
                "Ordered classes share their effects: leave reference out."
            )
        return Effects.of_classes(names, rows, None, None)

    def _with_parameters(
        self, table: Tabulation, effects: Effects, exponentiate: bool
    ) -> Summary:
        return with_cutpoints(table, effects, self.classes_, exponentiate)

    def _draw(
        self, n: int, X: MatrixLike, y: Any, exposure: Any, random_state: Any
    ) -> Bunch:
        draws = super()._draw(n, X, y, exposure, rng := make_generator(random_state))
        likelihood = cast(Ordinal, self._state.likelihood)
        noise = rng.standard_normal((n, likelihood.root.shape[1]))
        cuts = likelihood.cuts(likelihood.parameters + noise @ likelihood.root.T)
        draws.cutpoints = cuts - draws.parameters[:, :1]
        return draws

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags
