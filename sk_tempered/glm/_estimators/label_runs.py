"""Noticing that the batches of ``partial_fit`` come sorted by label."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn

_LOG_CHANCE = np.log(1e-9)


@record("glm.label_runs")
@dataclass(frozen=True)
class LabelRuns:
    """For each class: its rows, and its present and longest runs of whole batches."""

    total: Array
    present: Array
    longest: Array

    @classmethod
    def empty(cls, n_classes: int) -> "LabelRuns":
        """Return the record of no rows."""
        return cls(*np.zeros((3, n_classes), dtype=np.int64))

    def after(self, codes: Array) -> "LabelRuns":
        """Add a batch."""
        counts = np.bincount(codes, minlength=len(self.total))
        present = (self.present + counts) * (counts == len(codes))
        return LabelRuns(
            self.total + counts, present, np.maximum(self.longest, present)
        )

    def warn_if_sorted(self, classes: Array) -> None:
        """Warn of a run that shuffled rows would all but never give."""
        shares = np.maximum(self.total, 1) / self.total.sum()
        log_chances = self.longest * np.log(shares)
        if log_chances[worst := log_chances.argmin()] < _LOG_CHANCE:
            warn(
                f"The batches seem sorted by label: {self.longest[worst]} rows on end "
                f"had the label {classes.tolist()[worst]!r}. partial_fit can't revisit "
                "them, so the posterior is unreliable. Shuffle the rows first."
            )
