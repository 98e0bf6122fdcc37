"""Which rows belong to which subject."""

from typing import Any

import numpy as np

from sk_tempered._table import IdIndex, Table
from sk_tempered._table.ids import distinct
from sk_tempered._typing import Array


def subject_ids(table: Table, group: Any) -> Array:
    """Return each row's id."""
    column = table.column(table.header.find(group, "group"))
    return column.ids(f"group, the column {group!r},")


class Subjects:
    """The distinct ``ids`` of some rows, and each row's code among them."""

    def __init__(self, of_rows: Array) -> None:
        self.index = IdIndex.of(distinct(of_rows))
        self.ids, self.codes = self.index.ids, self.index.find(of_rows).astype(np.intp)
        self.counts = np.bincount(self.codes)
        self._starts = np.cumsum(self.counts) - self.counts
        is_sorted = (np.diff(self.codes) >= 0).all()
        self._order = (
            slice(None) if is_sorted else np.argsort(self.codes, kind="stable")
        )

    def __len__(self) -> int:
        return len(self.ids)

    def sum(self, by_row: Array) -> Array:
        """Add up each subject's rows, along the last axis."""
        return np.add.reduceat(by_row[..., self._order], self._starts, axis=-1)

    def name(self, code: int) -> str:
        """Return a subject's id, for a message."""
        return repr(self.ids.tolist()[code])
