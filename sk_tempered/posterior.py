"""What every ``posterior_`` offers, and the table that summarises one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sk_tempered._typing import Array, RandomStateLike

if TYPE_CHECKING:
    import pandas

__all__ = ["Posterior", "Summary"]


class Posterior(ABC):
    """A distribution over parameters, in the user's coordinates, intercept first.

    A model without an intercept has no entry for it.
    """

    @property
    @abstractmethod
    def mean(self) -> Array:
        """Posterior means, of shape (n_parameters,)."""

    @property
    @abstractmethod
    def std(self) -> Array:
        """Posterior standard deviations, in the shape of ``mean``."""

    @abstractmethod
    def covariance(self) -> Array:
        """Return the covariance matrix.

        Returns
        -------
        ndarray of shape (mean.size, mean.size)
            In the order of ``mean.ravel()``.
        """

    @abstractmethod
    def sample(self, n: int = 1, random_state: RandomStateLike = None) -> Array:
        """Draw parameters.

        Parameters
        ----------
        n : int, default=1
            Number of draws.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        ndarray of shape ``(n, *mean.shape)``
            The draws.
        """

    @abstractmethod
    def interval(self, level: float = 0.9) -> Array:
        """Return equal-tailed credible intervals.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        ndarray of shape ``(*mean.shape, 2)``
            Lower and upper ends.
        """

    @abstractmethod
    def sign_probability(self) -> Array:
        """Return the probability that each parameter has the sign of its mean.

        Returns
        -------
        ndarray
            In the shape of ``mean``.
        """


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A table of parameters by name. Print it, index it by column, or convert it.

    Attributes
    ----------
    names : list of str
        The rows' names.
    columns : dict of str to ndarray
        ``mean``, ``std``, the interval's ``lower`` and ``upper`` ends, and
        ``sign_probability``, the probability that the sign of the mean is right.
        Sampled posteriors add their diagnostics.
    level : float
        Posterior probability inside each interval.
    notes : tuple of str
        What a reader of the table should know. They are printed under it.
    is_ratio : bool
        Whether the effects are exponentiated, so that no effect is 1.
    dof : ndarray or None
        Each row's degrees of freedom, if its interval is Student's; inf if normal.
    kinds : list of str or None
        What each row is: "intercept", "effect", "scale" (an sd or a shape, never
        exponentiated) or "correlation". None means effects.
    """

    names: list[str]
    columns: dict[str, Array]
    level: float
    notes: tuple[str, ...] = ()
    is_ratio: bool = False
    dof: Array | None = None
    kinds: list[str] | None = None

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    def __len__(self) -> int:
        return len(self.names)

    def extended(
        self,
        names: Sequence[str],
        columns: dict[str, Array],
        kinds: Sequence[str],
        notes: Sequence[str] = (),
        dof: Array | float = np.inf,
    ) -> "Summary":
        """Add rows at the end.

        Parameters
        ----------
        names, columns, kinds, notes, dof
            Those of the new rows, as in the attributes.

        Returns
        -------
        Summary
            A longer table.
        """
        before = np.full(len(self), np.inf) if self.dof is None else self.dof
        return replace(
            self,
            names=[*self.names, *names],
            columns={k: np.append(v, columns[k]) for k, v in self.columns.items()},
            notes=(*self.notes, *notes),
            dof=np.append(before, np.broadcast_to(dof, len(names))),
            kinds=[*(self.kinds or ["effect"] * len(self)), *kinds],
        )

    def to_frame(self) -> "pandas.DataFrame":
        """Convert to pandas.

        Returns
        -------
        pandas.DataFrame
            The table, indexed by name.
        """
        import pandas

        return pandas.DataFrame(self.columns, pandas.Index(self.names, name="feature"))

    def __repr__(self) -> str:
        shown = range(len(self)) if len(self) <= 100 else [*range(20), *range(-20, 0)]
        columns = dict(self.columns)
        if not np.any(columns.get("prior_share", 0) % 1):  # no prior has a part
            columns.pop("prior_share", None)
        digits = np.full(len(self.names), 4)
        if self.is_ratio:  # a ratio for a small unit differs from 1 only far down
            with np.errstate(all="ignore"):
                places = np.nan_to_num(np.log10(columns["mean"] / columns["std"]))
            digits = (places + 2.0).clip(4, 12).astype(int)
        rows = [["", *columns]] + [
            [
                self.names[i],
                *(f"{column[i]:.{digits[i]}g}" for column in columns.values()),
            ]
            for i in shown
        ]
        first, *rest = (max(map(len, cells)) for cells in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, rest)])
            for name, *cells in rows
        ]
        if len(shown) < len(self):
            lines.insert(21, f"... {len(self) - len(shown)} more rows in to_frame()")
        if "lower" in columns:
            lines.append(f"lower, upper: {100 * self.level:g}% interval")
        return "\n".join([*lines, *self.notes])


def summarize(
    posterior: Posterior, names: Sequence[str], level: float, **diagnostics: Array
) -> Summary:
    """Tabulate a posterior, with any further columns after the usual ones."""
    lower, upper = posterior.interval(level).reshape(-1, 2).T
    columns = {
        "mean": posterior.mean,
        "std": posterior.std,
        "lower": lower,
        "upper": upper,
        "sign_probability": posterior.sign_probability(),
        **diagnostics,
    }
    return Summary(list(names), {k: np.ravel(v) for k, v in columns.items()}, level)


def parameter_names(estimator: Any) -> list[str]:
    """Name the entries of a fitted linear model's posterior, for one output."""
    return ["intercept"] * estimator.posterior_.has_intercept + list(
        estimator.coef_names_
    )
