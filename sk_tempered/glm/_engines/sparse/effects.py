"""What a fit says of one grouping."""

from dataclasses import dataclass

from sk_tempered._storage import Stored
from sk_tempered._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Stored):
    """One grouping's effects, as departures from ``intercept_`` and ``coef_``.

    Fits make these, in ``random_effects_``; there is no need to construct one.

    Attributes
    ----------
    levels : ndarray of shape (n_levels,)
        The ids, sorted if they have an order. A tuple of columns has tuples.
    names : list of str
        The effects: ``"intercept"``, and then the slope columns.
    mean, std : ndarray of shape (n_levels, n_effects)
        Posterior means and standard deviations of each level's effects.
    covariance : ndarray of shape (n_effects, n_effects)
        Posterior mean of the covariance between levels, which is the covariance of a
        new level's effects.
    """

    levels: Array
    names: list[str]
    mean: Array
    std: Array
    covariance: Array

    def __repr__(self) -> str:
        return f"RandomEffects({len(self.levels)} levels, names={self.names})"
