"""Telling labels from numbers and dates that were left as text."""

import re
from typing import Any

import numpy as np

from sk_tempered._typing import Array

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]\s?)"
_DIGITS = r"(?:\d+(?:[.,'\s]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?"
# One letter straight after the digits makes a label, as in "3b", and so does "2nd".
_UNIT = r"(?:\s?[%$€£¥₹°]\w?|\s[^\W\d][\w/]*\.?|(?!st|nd|rd|th)[a-z][a-z/]+|[kKM])"
_SIGN = r"[-+\u2212]?"
_NUMBER = re.compile(rf"[<>~(]?\s?{_SIGN}{_CURRENCY}?{_SIGN}{_DIGITS}{_UNIT}?\)?")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[-\s]?{_MONTH}[-\s]?\d\d(?:\d\d)?|{_MONTH}\s\d\d?,?\s\d{{4}})"
    r"(?:,?[T\s]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[-?.*\s]*|#?n/?a|n\.a\.|nan|null|none|missing|unknown", re.IGNORECASE
)
_SAMPLE = 2000  # labels that are enough to judge a column by


def is_blank(label: Any) -> bool:
    """Tell whether a label is empty text, as a CSV reader can leave among numbers."""
    return isinstance(label, str) and not label.strip()


def is_placeholder(label: Any) -> bool:
    """Tell whether a label stands for a missing cell, as "n/a" and "?" do."""
    return bool(_PLACEHOLDER.fullmatch(str(label).strip()))


def reads_as_float(label: Any) -> bool:
    """Tell whether a label is a number, or text that is plainly one or is blank."""
    try:
        float(label)
    except (TypeError, ValueError, OverflowError):
        return is_blank(label)
    return not (isinstance(label, str) and "_" in label)


def check_text(name: str, labels: Array, counts: Array) -> None:
    """Refuse labels that are numbers or dates in most cells that say anything."""
    step = len(labels) // _SAMPLE + 1
    cells = [str(label).strip() for label in labels[::step]]
    for separator in ";\t|":
        if (n := name.count(separator)) and all(
            str(c).count(separator) == n for c in labels
        ):
            raise ValueError(
                f"The column {name!r} holds whole lines, such as {labels[0]!r}. Read "
                f"the file with the separator {separator!r}."
            )
    blank = np.array(list(map(is_placeholder, cells)), bool)
    weights = np.where(blank, 0, counts[::step])
    for what, pattern in ("dates", _DATE), ("numbers", _NUMBER):
        matches = np.array([bool(pattern.fullmatch(cell)) for cell in cells], bool)
        if 2 * weights[matches].sum() > weights.sum():
            example = cells[matches.argmax()]
            if what == "numbers":
                odd = (label for label in labels if not reads_as_float(label))
                example = str(next(odd, example))
            raise ValueError(
                f"The column {name!r} is text, such as {example!r}, but holds mostly "
                f"{what}. Convert it to {what}, or give it a categorical dtype if "
                "labels are meant."
            )
