"""The only code that knows data frames: types, ids, labels, units and pairing."""

from sk_tempered._table.column import Column
from sk_tempered._table.header import Header
from sk_tempered._table.ids import IdIndex
from sk_tempered._table.table import Table, read_column, read_features, read_table

__all__ = [
    "Column",
    "Header",
    "IdIndex",
    "Table",
    "read_column",
    "read_features",
    "read_table",
]
