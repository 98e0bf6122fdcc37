"""The user's curve on a table, evaluated for many sets of parameters at once."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, NoReturn, Self

import numpy as np

from sk_tempered._table import Table
from sk_tempered._table.inputs import with_nan
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.structure import Structure
from sk_tempered.saem._nonlinear.subjects import Subjects, subject_ids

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

    Its results are those of the ``scored`` rows, whose ``subjects`` alone have effects.
    A curve that is ``rowwise`` gets several copies of the table end to end. Proposals
    leave its domain, so callers silence NumPy's warnings, and deal with the NaN.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        table: Table,
        rowwise: bool = False,
    ) -> None:
        self.function, self.structure, self.rowwise = function, structure, rowwise
        self.table, self.design = table, structure.design(table)
        self.ids = subject_ids(table, structure.group)
        self._score(slice(None))

    def __call__(self, phi: Array) -> Array:
        """Return the curves, of shape (n_copies, n_scored). They may hold NaN."""
        return self._evaluate(self.structure.natural(phi))

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def scored_design(self) -> Array:
        return self.design[:, self.scored]

    def on(self, rows: Array) -> Self:
        """Score only some of the scored rows. A rowwise curve needs no others."""
        part, rows = copy(self), np.arange(self.n_rows)[self.scored][rows]
        if self.rowwise:
            part.table, part.ids = self.table.take(rows), self.ids[rows]
            part.design = self.design[:, rows]
        part._score(slice(None) if self.rowwise else rows)
        return part

    def phi(self, coefficients: Array, effects: Array | None = None) -> Array:
        """Combine coefficients with effects of shape (n_copies, n_subjects, q)."""
        typical = np.zeros((len(self.structure.names), 1, self.n_rows))
        for j, owner in enumerate(self.structure.owners):
            typical[owner] += coefficients[j] * self.design[j]
        if effects is None:
            return typical
        phi = np.repeat(typical, len(effects), axis=1)
        for j, owner in enumerate(self.structure.random):
            phi[owner] += effects[..., j].take(self._codes, axis=1)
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
        for at, k in enumerate(wanted, 1):
            if self.structure.positive[k]:
                values[k, at] *= np.exp(steps[k])
            else:
                values[k, at] += steps[k]
        curves = self._evaluate(values.reshape(len(phi), -1, self.n_rows))
        curves = curves.reshape(*values.shape[1:3], -1)
        return curves[0], (curves[1:] - curves[0]) / steps[wanted, None, None]

    def jacobian(self, phi: Array, steps: Array) -> tuple[Array, Array]:
        """Return the curves, and their slopes in each coefficient."""
        curves, slopes = self.linearize(phi, steps)
        return curves, slopes[self.structure.owners] * self.scored_design[:, None]

    def try_stacking(self, phi: Array) -> None:
        """Become rowwise, if stacking and splitting the table change no curve at phi.

        They do for a curve that looks at a subject's other rows, or at arrays of its
        own. Such a curve may fail in any way on another table.
        """
        apart, halves = self(phi), np.empty(phi.shape[1:])
        with suppress(Exception):
            for rows in np.arange(0, self.n_rows, 2), np.arange(1, self.n_rows, 2):
                half = Curve(self.function, self.structure, self.table.take(rows))
                halves[:, rows] = half._call(self.structure.natural(phi[..., rows]))
            halves = halves[:, self.scored]
            self.rowwise = np.allclose(halves, apart, 1e-9, 0, equal_nan=True)

    def require_finite(self, phi: Array, curves: Array) -> None:
        """Refuse curves that hold NaN or infinity."""
        if (bad := ~is_finite(curves)).any():
            self.refuse(phi, curves, bad)

    def refuse(self, phi: Array, curves: Array, bad: Array) -> NoReturn:
        """Raise the error for the first ``bad`` entry of the curves."""
        at, position = np.argwhere(bad)[0]
        row, table = np.arange(self.n_rows)[self.scored][position], self.table
        labels = table.header.labels or range(table.header.width)
        missing = [n for j, n in enumerate(labels) if table.column(j).is_missing()[row]]
        value = "NaN" if np.isnan(curves[at, position]) else "infinity"
        if np.isfinite(self.structure.response.bounds).any():
            value += " or left its range"
        where = self.describe(self.structure.natural(phi[:, at, row]), row)
        advice = (
            f"It must be {self.structure.response.meaning} wherever the parameters are "
            "plausible. List those that can't be negative in `positive`, and check "
            "`start` and X."
        )
        if missing:
            advice = f"In that row, X is missing the columns {missing}. {advice}"
        raise ValueError(f"The curve returned {value} for {where}. {advice}")

    def describe(self, values: Array, row: int) -> str:
        """Name the subject of a row of the table, and these parameters."""
        pairs = zip(self.structure.names, values, strict=True)
        listed = ", ".join(f"{name}={value:.6g}" for name, value in pairs)
        return f"subject {self.ids[[row]].tolist()[0]!r}, with {listed}"

    def _score(self, rows: Array | slice) -> None:
        self.scored, self.subjects = rows, Subjects(self.ids[rows])
        # The rows of any other subject borrow the first's effects, to no effect.
        self._codes = self.subjects.index.find(self.ids).clip(min=0).astype(np.intp)
        self._tables: dict[int, Any] = {}

    def _evaluate(self, values: Array) -> Array:
        n_rows = min(_ROWS_PER_CALL, _CELLS_PER_CALL // self.table.header.width)
        most = n_rows // self.n_rows if self.rowwise else 1
        curves = np.empty(values.shape[1:])
        for copies in spans(len(curves), most):
            curves[copies] = self._call(values[:, copies])
        return curves[:, self.scored]

    def _call(self, values: Array) -> Array:
        p, n_copies, _ = values.shape
        if n_copies not in self._tables:
            if len(self._tables) > 8:
                self._tables.clear()
            rows = np.tile(np.arange(self.n_rows), n_copies)
            self._tables[n_copies] = self.table.take(rows).native
        named = zip(self.structure.names, values.reshape(p, -1), strict=True)
        result = self.function(self._tables[n_copies], **dict(named))
        result = np.asarray(with_nan(result), dtype=np.float64)
        if result.shape != (n_copies * self.n_rows,):
            raise ValueError(
                f"The curve must return a number for each row of X, in the shape "
                f"({n_copies * self.n_rows},), but returned the shape {result.shape}. "
                f"The first row was of {self.describe(values[:, 0, 0], 0)}."
            )
        low, high = self.structure.response.bounds
        if low > -np.inf or high < np.inf:
            result = np.where((low <= result) & (result <= high), result, np.nan)
        return result.reshape(n_copies, -1)
