"""What the variational classifiers share."""

from typing import Any

from numpy.typing import ArrayLike

from sk_tempered._table.inputs import check_sample_weight
from sk_tempered._table.labels import encode_classes, read_labels
from sk_tempered._typing import Array, RandomStateLike
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._estimators.base import GaussianVB
from sk_tempered.glm._priors.choice import PriorScale


class GaussianVBClassifier(GaussianVB):
    """A :class:`GaussianVB` whose targets are labels."""

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "full",
        prior_scale: PriorScale = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "newton",
        step_size: float | str = "auto",
        radius: float | None = None,
        preconditioner: str | None = "curvature",
        batch_size: int | None = 256,
        max_iter: int | None = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            alpha,
            family=family,
            prior_scale=prior_scale,
            intercept_scale=intercept_scale,
            fit_intercept=fit_intercept,
            solver=solver,
            step_size=step_size,
            radius=radius,
            preconditioner=preconditioner,
            batch_size=batch_size,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _read_targets(
        self,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: Array | None = None,
    ) -> Targets:
        """Code and weigh the labels, and set ``classes_``."""
        labels = read_labels(y)
        counts = check_sample_weight(sample_weight, len(labels))
        self.classes_, codes, weights = encode_classes(
            labels, counts, self.class_weight, classes
        )
        return Targets.of(codes, weights, counts)
