"""The choice behind ``family="auto"``."""

from scipy import sparse

from sk_tempered.glm._data.rows import LocalRows, Rows

#: The most parameters for one predictor. A softmax takes more steps with each class.
_MAX_SIZE = 2500
#: The full family's work that takes about twice as long as the diagonal one's on a
#: cell, and the cells that take as long as the Python around them.
_WORK_PER_CELL, _OVERHEAD_CELLS = 500, 10_000


def affordable_family(rows: Rows, n_outputs: int, width: int) -> str:
    """Name the best family, if the full one would have ``width`` columns."""
    size = n_outputs * width
    is_affordable = n_outputs * size**2 <= _MAX_SIZE**2
    if isinstance(rows, LocalRows) and sparse.issparse(X := rows.X):
        # Wide rows have no table of effects to lose, and their span is dense.
        budget = _WORK_PER_CELL * n_outputs * (X.nnz + _OVERHEAD_CELLS)
        is_affordable &= X.shape[1] <= X.shape[0] or size**3 <= budget
    return "full" if is_affordable else "diagonal"
