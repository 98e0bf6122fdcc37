"""What a latent-variable model tells the engine."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array
from sk_tempered.saem._engine.chain import Chain
from sk_tempered.saem._engine.named import Named
from sk_tempered.saem._engine.numpy_chain import NumpyChain


class LatentModel(ABC):
    """A model ``p(y, z | theta)`` of exponential-family form, for :func:`run_saem`.

    Keep the data ``y`` on the instance and write four methods in NumPy. The latent
    variables ``z`` are one array of any shape. The parameters ``theta`` and the
    sufficient statistics are each a dict of numbers or arrays.

    Examples
    --------
    Noisy readings of quantities that scatter with an unknown variance:

    >>> import numpy as np
    >>> from sk_tempered.saem import LatentModel, run_saem
    >>> class Scatter(LatentModel):
    ...     y = np.array([-4.0, -2.0, 1.0, 2.0, 5.0])
    ...
    ...     def initial_state(self, rng):
    ...         return self.y, {"variance": 1.0}
    ...
    ...     def log_density(self, z, parameters):
    ...         variance = parameters["variance"]
    ...         value = -((self.y - z) ** 2 + z**2 / variance + np.log(variance)) / 2
    ...         return value, self.y - z - z / variance
    ...
    ...     def statistics(self, z):
    ...         return {"square": np.mean(z**2)}
    ...
    ...     def maximize(self, statistics):
    ...         return {"variance": statistics["square"]}
    >>> round(run_saem(Scatter(), random_state=0).parameters["variance"])
    9
    """

    @abstractmethod
    def initial_state(self, rng: np.random.Generator) -> tuple[ArrayLike, Named]:
        """Return where to start.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source for a random start.

        Returns
        -------
        latent : array-like
            The latent variables.
        parameters : dict
            The parameters, under the names that :meth:`maximize` uses.
        """

    @abstractmethod
    def log_density(self, latent: Array, parameters: Named) -> tuple[ArrayLike, Array]:
        """Return ``log p(y, z | theta)`` and its gradient in ``z``.

        Parameters
        ----------
        latent : ndarray
            The latent variables.
        parameters : dict
            The current parameters.

        Returns
        -------
        value : float or ndarray of shape (len(latent),)
            One number; or, if the rows of ``latent`` are independent blocks such as
            subjects, one for each. MALA then accepts or rejects each block separately.
            Standard errors need every term that depends on the parameters; the estimate
            needs only those that depend on ``z``.
        gradient : ndarray
            In the shape of ``latent``.
        """

    @abstractmethod
    def statistics(self, latent: Array) -> Named:
        """Return the sufficient statistics ``S(y, z)``.

        Parameters
        ----------
        latent : ndarray
            One draw of the latent variables.

        Returns
        -------
        dict
            Numbers or arrays, which the engine averages over draws.
        """

    @abstractmethod
    def maximize(self, statistics: Named) -> Named:
        """Return the parameters that maximise the expected log-joint: the M-step.

        The convergence test calls this too, so it should keep no state.

        Parameters
        ----------
        statistics : dict
            Averages of :meth:`statistics`.

        Returns
        -------
        dict
            Numbers or arrays.
        """

    def local_statistics(self, latent: Array, parameters: Named) -> Named:
        """Return further statistics that depend on the parameters; by default none.

        This is the route for a parameter ``b`` that has no sufficient statistic. With
        the log-joint's slope ``g`` in ``b`` and a positive curvature ``H``, return
        ``H`` and ``H b + g``, and let :meth:`maximize` divide the second by the first.
        That is a stochastic Newton step, which rests where ``g`` has mean zero.

        Parameters
        ----------
        latent : ndarray
            The last draw of an iteration.
        parameters : dict
            The parameters under which it was drawn.

        Returns
        -------
        dict
            Numbers or arrays, which :meth:`maximize` gets beside :meth:`statistics`.
        """
        return {}

    def preconditioner(self, parameters: Named) -> ArrayLike:
        """Return the ``D`` of the Langevin step, by default the identity.

        The best choice is the covariance of ``z`` given ``y``.

        Parameters
        ----------
        parameters : dict
            The current parameters.

        Returns
        -------
        array-like
            A positive diagonal that broadcasts to ``latent``; or, with one axis more
            than ``latent``, positive definite matrices that act on its last axis.
        """
        return 1.0

    def expected_statistics(self, parameters: Named) -> Named:
        """Return the exact E-step. Only :func:`run_em` needs it.

        Parameters
        ----------
        parameters : dict
            The current parameters.

        Returns
        -------
        dict
            The mean of :meth:`statistics` under ``p(z | y, theta)``.
        """
        raise NotImplementedError(
            f"{type(self).__name__} defines no expected_statistics, which exact EM "
            "needs. Write it, or call run_saem."
        )

    def _start_chain(self, latent: Any, kernel: str, rng: np.random.Generator) -> Chain:
        """Return the sampler. The library's own models put compiled ones here."""
        return NumpyChain(self, latent, kernel, rng)

    def _units(self, parameters: Array) -> Array:
        """Return what ``tol`` is a fraction of, for the parameters laid end to end."""
        return abs(parameters)
