"""Which rows belong to which subject."""

from typing import Any

import numpy as np

from sk_tempered._table.frames import column, find_column
from sk_tempered._table.ids import IdIndex, distinct
from sk_tempered._table.inputs import read_ids
from sk_tempered._typing import Array, MatrixLike


class Subjects:
    """The distinct ``ids`` in the column ``group``, and each row's code among them."""

    def __init__(self, X: MatrixLike, group: Any) -> None:
        values = column(X, find_column(X, group, "group"))
        of_rows = read_ids(values, f"group, the column {group!r},")
        index = IdIndex.of(distinct(of_rows))
        self.ids, self.codes = index.ids, index.find(of_rows).astype(np.intp)
        self.may_have_merged = _are_rounded(of_rows)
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


def _are_rounded(ids: Array) -> bool:
    """Tell whether ids are floats so large that their type skips some integers."""
    return ids.dtype.kind == "f" and bool(np.spacing(abs(ids).max()) > 1)
