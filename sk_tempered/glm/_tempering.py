"""The search behind ``alpha="auto"``, for a power that its own fit suggests."""

import math

from sk_tempered._utils.warnings import warn_unconverged

_MAX_FITS = 20
_TOLERANCE = 0.01
_LONGEST_STEP = 3.0  # as a multiple of the way to the suggested power


class AlphaSearch:
    """Takes secant steps in the logarithm. Going by the suggestions alone can cycle."""

    def __init__(self) -> None:
        self._tried: list[tuple[float, float]] = []

    def after(self, alpha: float, suggested: float) -> float | None:
        """Return the power to try next, or None if ``alpha`` is to stand."""
        here, gap = math.log(alpha), math.log(suggested / alpha)
        if abs(gap) < _TOLERANCE:
            return None
        if len(self._tried) + 1 == _MAX_FITS:
            warn_unsettled(alpha, suggested)
            return None
        step = 1.0
        if self._tried:
            there, its_gap = self._tried[-1]
            if (there - here) * (gap - its_gap) > 0:
                step = min((there - here) / (gap - its_gap), _LONGEST_STEP)
        self._tried.append((here, gap))
        return math.exp(min(here + step * gap, 0.0))


def warn_unsettled(alpha: float, suggested: float) -> None:
    """Say that the search ends at a power which its fit doesn't bear out."""
    warn_unconverged(
        f'alpha="auto" did not settle: the fit at {alpha:.3g} calls for '
        f"{suggested:.3g}. Give alpha a number and, unless there are random effects, "
        "use summary(robust=True)."
    )
