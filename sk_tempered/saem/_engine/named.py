"""Dicts of numbers and arrays, and their flat form, on which the engine computes."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from sk_tempered._typing import Array

#: Parameters or statistics: numbers and arrays by name.
Named: TypeAlias = dict[str, Any]


def is_symmetric(value: Any) -> bool:
    """Tell whether a value is a symmetric matrix, or a stack of them."""
    value = np.asarray(value)
    if value.ndim < 2 or not 1 < value.shape[-1] == value.shape[-2]:
        return False
    return np.allclose(value, value.swapaxes(-1, -2), rtol=1e-8, atol=0)


class Layout:
    """Where each entry of a dict lies in one vector. ``source`` is named in errors."""

    def __init__(self, example: Named, source: str) -> None:
        self.source = source
        self.shapes = self._shapes_of(example)
        ends = np.cumsum([np.size(value) for value in example.values()]).tolist()
        self.slices = dict(zip(example, map(slice, [0, *ends], ends), strict=True))
        self.size = ends[-1]

    @classmethod
    def of_parameters(cls, example: Named) -> Self:
        """Lay out a model's parameters."""
        return cls(example, "initial_state and maximize")

    def flatten(self, named: Named) -> Array:
        """Return the entries end to end, all finite."""
        shapes = self._shapes_of(named)
        if shapes != self.shapes:
            raise ValueError(
                f"{self.source} must keep the same names and shapes, but "
                f"{self.shapes} became {shapes}."
            )
        flat = np.empty(self.size)
        for name, where in self.slices.items():
            flat[where] = np.ravel(named[name])
        if not np.isfinite(flat).all():
            name = self.name_at(int(np.isfinite(flat).argmin()))
            raise ValueError(f"{self.source} gave NaN or infinity in {name!r}.")
        return flat

    def unflatten(self, flat: Array) -> Named:
        """Undo :meth:`flatten` along the last axis, on a copy. Scalars are floats."""
        flat = flat.copy()
        named = {
            name: flat[..., self.slices[name]].reshape(flat.shape[:-1] + shape)
            for name, shape in self.shapes.items()
        }
        return {name: v if v.ndim else float(v) for name, v in named.items()}

    def name_at(self, index: int) -> str:
        """Return the name of the entry that holds a position of the vector."""
        return next(name for name, where in self.slices.items() if index < where.stop)

    def _shapes_of(self, named: Named) -> dict[str, tuple[int, ...]]:
        if not isinstance(named, Mapping) or not named:
            raise TypeError(
                f"{self.source} must give a dict of numbers or arrays; got {named!r}."
            )
        return {name: np.shape(value) for name, value in named.items()}


class MStep:
    """A model's M-step from vector to vector, with the layouts of both."""

    def __init__(
        self, maximize: Callable[[Named], Named], parameters: Named, statistics: Named
    ) -> None:
        self.maximize = maximize
        self.parameters = Layout.of_parameters(parameters)
        self.statistics = Layout(statistics, "statistics")

    def __call__(self, statistics: Array) -> Array:
        named = self.maximize(self.statistics.unflatten(statistics))
        return self.parameters.flatten(named)
