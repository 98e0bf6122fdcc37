"""Finding the user's ids in a fitted model, and what to say of unknown ones."""

from contextlib import suppress
from typing import NamedTuple

from numpy.typing import ArrayLike

from sk_tempered._table.ids import IdIndex, distinct, warn_of_other_type
from sk_tempered._table.inputs import read_ids
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._recommender.model import Model, Query
from sk_tempered.completion._recommender.ranking import Candidates
from sk_tempered.completion._recommender.side import IdTable

SIDES = "rows", "columns"


class Lookup(NamedTuple):
    """One state of a model, so that a call is not disturbed by ``fold_in``."""

    model: Model
    handle_unknown: str

    def cells(self, ids: tuple[Array, Array]) -> Query:
        """Find the cells at these row and column ids."""
        (rows, i), (columns, j) = self.select(0, ids[0]), self.select(1, ids[1])
        return Query((rows, columns), (i, j))

    def select(self, side: int, ids: Array) -> tuple[IdTable, Array]:
        """Return a table that holds these ids, and their codes in it."""
        table, codes = self.model.sides[side].select(ids)
        unknown = ids[table.positions[codes] < 0]
        if len(unknown) and self.handle_unknown == "error":
            raise ValueError(
                f"Unknown ids among the {SIDES[side]}, such as {unknown[:3].tolist()}. "
                'Add them with fold_in, or set handle_unknown="prior".'
            )
        if len(unknown) == len(ids):
            self.check_type(side, ids)
        return table, codes

    def candidates(self, given: ArrayLike | None) -> tuple[Array, Candidates]:
        """Return the distinct ids of the columns to rank, and what is known of them."""
        (block,) = self.model.sides[1].blocks
        if given is None:
            return block.index.ids, Candidates.at(block.table, slice(-1))
        ids = IdIndex.of(distinct(read_ids(given, "candidates"))).ids
        if len(ids) == 0:
            raise ValueError("candidates is empty.")
        return ids, Candidates.at(*self.select(1, ids))

    def check_type(self, side: int, ids: Array) -> None:
        """Warn if ids that should be known are all unknown, and of another type."""
        first, *later = (block.index for block in self.model.sides[side].blocks)
        warn_of_other_type(first, ids, SIDES[side], *later)

    def check_newcomers(self, side: int, ids: Array) -> None:
        """Warn if ids that may be new look like known ones, as "1" does like 1."""
        index = self.model.sides[side].blocks[0].index
        kind = type(index.ids[:1].tolist()[0])
        for given in ids[:1].tolist():
            if kind in (int, float, str) and not isinstance(given, kind):
                with suppress(TypeError, ValueError):
                    if kind(given) in index.position:
                        self.check_type(side, ids)

    def check_connected(self, ids: tuple[Array, Array]) -> None:
        """Warn of observations that share no id with the model."""
        for side, given in zip(self.model.sides, ids, strict=True):
            if any((block.index.find(given) >= 0).any() for block in side.blocks):
                return
        row, column = (given[:1].tolist()[0] for given in ids)
        warn(
            f"The model knows none of these rows or columns, such as {row!r} and "
            f"{column!r}, so they get no tastes from it. Check that the ids are "
            "written as in fit, and that the row id comes first."
        )
