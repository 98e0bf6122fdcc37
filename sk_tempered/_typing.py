"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

#: Whatever scikit-learn accepts as ``X``: arrays, sparse matrices and data frames.
MatrixLike: TypeAlias = Any

RandomStateLike: TypeAlias = int | np.random.RandomState | np.random.Generator | None
