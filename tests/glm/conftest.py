import numpy as np
import pytest

from sk_tempered.glm._inference import noise


@pytest.fixture
def normal_noise(monkeypatch):
    """Learn no noise curves, which two ways to one posterior need not share."""
    monkeypatch.setattr(noise, "_MIN_LOG_EVIDENCE", np.inf)
