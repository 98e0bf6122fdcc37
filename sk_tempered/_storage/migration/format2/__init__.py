"""Opens format 2, which releases 0.3.0 and 0.4.0 wrote.

A step is a function from a public class's attributes to format 3's, both as plain data.
It depends on record tags, and imports no class.
"""

from sk_tempered._storage.migration.format2 import (
    completion,
    imputer,
    linear,
    nonlinear,
)
from sk_tempered._storage.migration.format2.registry import upgrade

__all__ = ["completion", "imputer", "linear", "nonlinear", "upgrade"]
