"""The user's curve on a table, evaluated for many sets of parameters at once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from sk_tempered._table.frames import column, column_names, take_rows
from sk_tempered._table.inputs import is_missing, with_nan
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.structure import Structure
from sk_tempered.saem._nonlinear.subjects import Subjects

# Enough rows to hide the fixed cost of a call on a data frame, and few enough that the
# curve's temporaries stay in cache.
_ROWS_PER_CALL = 2**14
_CELLS_PER_CALL = 2**19  # bounds the copies of a wide table

# Only a parameter that was cut off on its way to infinity gives so large a curve.
_AS_INFINITE = 1e100


def is_finite(curves: Array) -> Array:
    """Mark the values that are neither NaN nor as good as infinite."""
    return abs(curves) < _AS_INFINITE


class Curve:
    """A function of ``phi``, which has the shape (n_parameters, n_copies, n_rows).

    A curve that is ``rowwise`` gets several copies of the table end to end.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        X: MatrixLike,
        rowwise: bool = False,
    ) -> None:
        self.function, self.structure, self.X = function, structure, X
        self.rowwise, self.n_rows = rowwise, X.shape[0]
        self.subjects = Subjects(X, structure.group)
        self.design = structure.design(X)
        self._tables: dict[int, MatrixLike] = {}

    def __call__(self, phi: Array) -> Array:
        """Return the curves, of shape (n_copies, n_rows). They may hold NaN."""
        return self._evaluate(self.structure.natural(phi))

    def phi(self, coefficients: Array, effects: Array | None = None) -> Array:
        """Combine coefficients with effects of shape (n_copies, n_subjects, q)."""
        typical = np.zeros((len(self.structure.names), 1, self.n_rows))
        for j, owner in enumerate(self.structure.owners):
            typical[owner] += coefficients[j] * self.design[j]
        if effects is None:
            return typical
        phi = np.repeat(typical, len(effects), axis=1)
        for j, owner in enumerate(self.structure.random):
            phi[owner] += effects[..., j].take(self.subjects.codes, axis=1)
        return phi

    def same_for_all(self, points: Array) -> Array:
        """Return the ``phi`` that has one copy for each row of ``points``."""
        return np.repeat(points.T[..., None], self.n_rows, axis=2)

    def linearize(
        self, phi: Array, steps: Array, wanted: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the curves, and forward differences in all or the ``wanted`` phi."""
        wanted = np.arange(len(phi)) if wanted is None else wanted
        values = np.repeat(self.structure.natural(phi)[:, None], 1 + len(wanted), 1)
        with np.errstate(all="ignore"):
            for copy, k in enumerate(wanted, 1):
                if self.structure.positive[k]:
                    values[k, copy] *= np.exp(steps[k])
                else:
                    values[k, copy] += steps[k]
            curves = self._evaluate(values.reshape(len(phi), -1, self.n_rows))
            curves = curves.reshape(values.shape[1:])
            return curves[0], (curves[1:] - curves[0]) / steps[wanted, None, None]

    def jacobian(self, phi: Array, steps: Array) -> tuple[Array, Array]:
        """Return the curves, and their slopes in each coefficient."""
        curves, slopes = self.linearize(phi, steps)
        with np.errstate(all="ignore"):
            return curves, slopes[self.structure.owners] * self.design[:, None]

    def try_stacking(self, phi: Array) -> None:
        """Become rowwise, if stacking and splitting the table change no curve at phi.

        They do for a curve that looks at a subject's other rows, or at arrays of its
        own. Such a curve may fail in any way on another table.
        """
        apart, halves = self(phi), np.empty(phi.shape[1:])
        with suppress(Exception):
            for rows in np.arange(0, self.n_rows, 2), np.arange(1, self.n_rows, 2):
                half = Curve(self.function, self.structure, take_rows(self.X, rows))
                halves[:, rows] = half._call(self.structure.natural(phi[..., rows]))
            self.rowwise = np.allclose(halves, apart, 1e-9, 0, equal_nan=True)

    def require_finite(self, phi: Array, curves: Array) -> None:
        """Refuse curves that hold NaN or infinity."""
        if (bad := ~is_finite(curves)).any():
            self.refuse(phi, curves, bad)

    def refuse(self, phi: Array, curves: Array, bad: Array) -> NoReturn:
        """Raise the error for the first ``bad`` entry of the curves."""
        copy, row = np.argwhere(bad)[0]
        labels = column_names(self.X) or range(self.X.shape[1])
        missing = [
            n for j, n in enumerate(labels) if is_missing(column(self.X, j)[row])
        ]
        value = "NaN" if np.isnan(curves[copy, row]) else "infinity"
        where = self.describe(self.structure.natural(phi[:, copy, row]), row)
        advice = (
            f"In that row, X is missing the columns {missing}."
            if missing
            else "It must be finite wherever the parameters are plausible. List those "
            "that can't be negative in `positive`, and check `start` and X."
        )
        raise ValueError(f"The curve returned {value} for {where}. {advice}")

    def describe(self, values: Array, row: int) -> str:
        """Name a row's subject, and these values of its parameters."""
        pairs = zip(self.structure.names, values, strict=True)
        listed = ", ".join(f"{name}={value:.6g}" for name, value in pairs)
        return f"subject {self.subjects.name(self.subjects.codes[row])}, with {listed}"

    def _evaluate(self, values: Array) -> Array:
        n_rows = min(_ROWS_PER_CALL, _CELLS_PER_CALL // self.X.shape[1])
        most = n_rows // self.n_rows if self.rowwise else 1
        curves = np.empty(values.shape[1:])
        for copies in spans(len(curves), most):
            curves[copies] = self._call(values[:, copies])
        return curves

    def _call(self, values: Array) -> Array:
        p, n_copies, _ = values.shape
        if n_copies not in self._tables:
            if len(self._tables) > 8:
                self._tables.clear()
            rows = np.tile(np.arange(self.n_rows), n_copies)
            self._tables[n_copies] = take_rows(self.X, rows)
        named = zip(self.structure.names, values.reshape(p, -1), strict=True)
        # A proposal may leave the curve's domain; the caller deals with the NaN.
        with np.errstate(all="ignore"):
            result = self.function(self._tables[n_copies], **dict(named))
        result = np.asarray(with_nan(result), dtype=np.float64)
        if result.shape != (n_copies * self.n_rows,):
            raise ValueError(
                f"The curve must return a number for each row of X, in the shape "
                f"({n_copies * self.n_rows},), but returned the shape {result.shape}. "
                f"The first row was of {self.describe(values[:, 0, 0], 0)}."
            )
        return result.reshape(n_copies, -1)
