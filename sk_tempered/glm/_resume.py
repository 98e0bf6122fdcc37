"""What an earlier fit gives the next: a start, and for ``partial_fit`` its rows."""

from typing import TYPE_CHECKING

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Coordinates, DenseBlock
from sk_tempered.glm._families import FAMILIES
from sk_tempered.glm._objective import Objective, Point
from sk_tempered.glm._rows import Targets
from sk_tempered.glm._search import start_at
from sk_tempered.glm._subspace import Subspace
from sk_tempered.glm._sums import Memory, recentre

if TYPE_CHECKING:
    from sk_tempered.glm._fit import State


def carried_memory(earlier: "State", coordinates: Coordinates) -> Memory:
    """Return the earlier batches' likelihood, in the new coordinates."""
    memory = earlier.memory
    if earlier.subspace is not None:
        memory = memory.lifted(earlier.subspace)
    if coordinates.has_intercept:
        memory = memory.recentred(
            FAMILIES[earlier.family], _shift(earlier, coordinates)
        )
    return memory


def warm_start(
    objective: Objective,
    previous: "State",
    coordinates: Coordinates,
    subspace: Subspace | None,
    targets: Targets,
) -> Point:
    """Return the previous optimum, in the new coordinates."""
    mean, sums = previous.posterior._location, previous.memory.sums
    if coordinates.has_intercept:
        mean = recentre(mean, _shift(previous, coordinates))
    if subspace is not None:
        mean = subspace.project(DenseBlock(mean))
    log_scales = previous.log_scales.clip(*objective.bounds)
    if objective.memory or subspace or previous.subspace:
        return start_at(objective, mean, log_scales)
    site = sums.curvature * (objective.alpha * targets.weight.sum() / sums.weight)
    return Point(mean, site, log_scales)


def _shift(previous: "State", coordinates: Coordinates) -> Array:
    return coordinates.centre - previous.posterior._coordinates.centre
