"""The caterpillar plot of a grouping's random effects."""

from typing import Any, Self

import numpy as np

from sk_tempered._utils.intervals import normal_interval
from sk_tempered.glm import RandomEffects
from sk_tempered.plot._axes import as_text, pyplot
from sk_tempered.plot._models import fitted_model

_MAX_NAMED = 40


class CaterpillarDisplay:
    """Each level's effects with their credible intervals, in order of the intercept.

    There is a panel for each effect. Up to 40 levels are named, and more are ranked.

    Parameters
    ----------
    effects : RandomEffects
        From a model's ``random_effects_``.
    name : str, default="level"
        The grouping's name, for the axis.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes, of shape (n_effects,)
        The axes drawn on.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(self, effects: RandomEffects, name: str = "level") -> None:
        self.effects = effects
        self.name = name

    @classmethod
    def from_estimator(
        cls, estimator: Any, grouping: Any = None, *, level: float = 0.9, ax: Any = None
    ) -> Self:
        """Plot one grouping of a fitted model.

        Parameters
        ----------
        estimator : estimator
            A model fitted with ``random_effects``, or a Pipeline or search of one.
        grouping : str, int or tuple, default=None
            A key of ``random_effects_``. By default the first.
        level : float, default=0.9
            Posterior probability inside each interval.
        ax : matplotlib Axes, or one for each effect, default=None
            By default a new figure is made.

        Returns
        -------
        CaterpillarDisplay
            The display, drawn.
        """
        complaint = "was not fitted with random_effects."
        fitted = fitted_model(estimator, "random_effects_", complaint).random_effects_
        grouping = next(iter(fitted)) if grouping is None else grouping
        if grouping not in list(fitted):
            raise ValueError(
                f"grouping must be one of {list(fitted)}; got {grouping!r}."
            )
        return cls(fitted[grouping], _label(grouping)).plot(ax, level=level)

    def plot(self, ax: Any = None, *, level: float = 0.9) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each effect, default=None
            By default a new figure is made.
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        self
            The display.
        """
        effects = self.effects
        order = np.argsort(effects.mean[:, 0], kind="stable")
        means = effects.mean[order]
        lower, upper = normal_interval(means, effects.std[order], level).T
        axes, ranks = self._axes(ax), np.arange(1, len(order) + 1)
        is_named = len(order) <= _MAX_NAMED
        lines = {} if is_named else {"linewidth": 0.5, "alpha": 0.4, "rasterized": True}
        for j, panel in enumerate(axes):
            panel.hlines(ranks, lower[j], upper[j], **lines)
            panel.plot(means[:, j], ranks, "o", markersize=4 if is_named else 1)
            panel.axvline(0.0, color="grey", linewidth=0.8, zorder=0)
            panel.set_title(as_text(effects.names[j]))
            panel.set_xlabel(f"mean and {100 * level:g}% interval")
            if is_named:
                labels = map(_label, effects.levels[order].tolist())
                panel.set_yticks(ranks, map(as_text, labels))
        axes[0].set_ylabel(as_text(self.name) + ", by rank" * (not is_named))
        self.axes_, self.ax_, self.figure_ = axes, axes[0], axes[0].figure
        return self

    def _axes(self, ax: Any) -> Any:
        n_levels, n_effects = self.effects.mean.shape
        if ax is None:
            height = 1.4 + 0.2 * n_levels if n_levels <= _MAX_NAMED else 4.8
            size = 2.0 + 3.0 * n_effects, height
            _, ax = pyplot().subplots(
                1, n_effects, sharey=True, layout="constrained", figsize=size
            )
        if len(axes := np.ravel(ax)) != n_effects:
            raise ValueError(
                f"ax must hold one Axes for each of {self.effects.names}; "
                f"got {len(axes)}."
            )
        return axes


def _label(key: Any) -> str:
    return ":".join(map(str, key)) if isinstance(key, tuple) else str(key)
