"""What a term tells the model about the columns that it makes."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._table import Table
from sk_tempered._typing import Array


class Kind(IntEnum):
    """The kinds of prior scale. All but the first are penalties, and always learned."""

    PLAIN = 0
    CURVE = 1
    SURFACE = 2


class Layout(NamedTuple):
    """One entry for each coefficient. Indices count within the layout."""

    source: Array  # the column of X that it comes from
    scale: Array  # coefficients with one number here share a learned prior scale
    reference: Array  # the coefficient against which it is reported, or -1
    marks_holes: Array  # whether its column is the indicator of a missing cell
    partner: Array  # the other column of X, in a pair; otherwise its source
    kind: Array  # that of its prior scale
    is_shown: Array  # whether it means enough by itself to be a row of the table
    origin: Array  # its column's value at the table's intercept, references aside

    @classmethod
    def separate(cls, source: Array, marks_holes: bool = False) -> "Layout":
        """Lay out coefficients that have nothing to do with each other."""
        size = len(source)
        return cls(
            source=source,
            scale=np.arange(size),
            reference=np.full(size, -1),
            marks_holes=np.full(size, marks_holes),
            partner=source,
            kind=np.full(size, Kind.PLAIN),
            is_shown=np.ones(size, bool),
            origin=np.zeros(size),
        )

    @property
    def is_penalised(self) -> Array:
        """Which coefficients keep their learned prior in the table's estimate."""
        return self.kind != Kind.PLAIN

    @property
    def is_reference(self) -> Array:
        """Which coefficients are a category's first level."""
        return self.reference == np.arange(len(self.reference))

    def references(self, has_intercept: bool) -> Array:
        """Mark the first levels that a table folds into the intercept.

        Without one, the first category's levels stand in for it.
        """
        is_reference = self.is_reference
        if not has_intercept and is_reference.any():
            is_reference[is_reference.argmax()] = False
        return is_reference

    def then(self, other: "Layout") -> "Layout":
        """Append another layout."""
        moved = other._replace(
            scale=other.scale + self.scale.max(initial=-1) + 1,
            reference=other.reference + (other.reference >= 0) * len(self.source),
        )
        return Layout(*map(np.append, self, moved))


class Fitted(NamedTuple):
    """The training moments of D columns, and of their (K, D) coefficients."""

    centre: Array
    variance: Array
    coef: Array
    coef_std: Array

    def take(self, span: slice) -> "Fitted":
        """Return those of some columns."""
        return Fitted(*(part[..., span] for part in self))


class StandIns(NamedTuple):
    """What an unknown cell of each column becomes, and adds to the K predictors."""

    value: Array
    shift: Array
    variance: Array


class Term(ABC):
    """Some columns of the design, with all that was learned to make them."""

    @abstractmethod
    def layout(self) -> Layout:
        """Describe the coefficients."""

    @abstractmethod
    def names(self, columns: list[str]) -> list[str]:
        """Name the coefficients, given the names of X's columns."""

    @abstractmethod
    def matrix(self, table: Table) -> Any:
        """Return an array or CSR matrix, with NaN for what the fit has never met."""

    def label(self, columns: list[str]) -> str:
        """Name the term as a whole, in a joint test or a plot."""
        return " + ".join(self.names(columns))

    def sources(self) -> set[int]:
        """Return the columns that it reads."""
        layout = self.layout()
        return {*layout.source.tolist(), *layout.partner.tolist()}

    def parts(self) -> list["Term"]:
        """Split a term that serves several columns at once into one for each."""
        return [self]

    def stand_ins(self, fitted: Fitted) -> StandIns:
        """Take an unknown cell for a draw from its column."""
        second_moments = fitted.coef**2 + fitted.coef_std**2
        return StandIns(
            fitted.centre, np.zeros(fitted.coef.shape), second_moments * fitted.variance
        )

    def explained(self, fitted: Fitted) -> Array:
        """Return each coefficient's part in the variance of the predictors."""
        return (fitted.coef**2).sum(axis=0) * fitted.variance
