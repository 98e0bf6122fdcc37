import functools

import pytest

from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression

SHORT_RUNS = {
    "ard": functools.partial(ARDLogisticSAEM, max_iter=200, random_state=0),
    "langevin": functools.partial(
        LangevinLogisticRegression, n_draws=250, random_state=0
    ),
}


@pytest.fixture(params=SHORT_RUNS, scope="session")
def make(request):
    """Each estimator's constructor, set for a short, seeded run."""
    return SHORT_RUNS[request.param]
