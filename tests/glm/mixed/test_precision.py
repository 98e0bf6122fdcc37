"""The sparse factor and belief propagation, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sk_tempered._terms.group import Levels
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._engines.sparse import ordering
from sk_tempered.glm._engines.sparse.design import MixedDesign

ROWS = np.arange(600)


def random_codes(n_levels, seed):
    return np.random.default_rng(seed).permutation(ROWS) % n_levels


def with_movers(codes, share):
    moves = np.random.default_rng(0).random(len(codes)) < share
    return np.where(moves, random_codes(codes.max() + 1, 1), codes)


# Each grouping as its codes and its number of effects.
STRUCTURES = {
    "one": [(ROWS // 10, 1)],
    "slopes": [(ROWS // 10, 3)],
    "nested": [(ROWS // 60, 2), (ROWS // 3, 1), (ROWS // 12, 2)],
    "crossed": [(random_codes(150, 0), 1), (random_codes(40, 1), 2)],
    "nearly nested": [(ROWS // 3, 1), (with_movers(ROWS // 9, 0.1), 1)],
    "three ways": [(ROWS, 1), (random_codes(200, 0), 2), (random_codes(90, 1), 1)],
    "small": [(ROWS % 3, 1), (ROWS % 4, 1)],
}


def inverted(structure):
    """Return a design, its inversion, and the dense Z and H with the solved vectors."""
    rng = np.random.default_rng(0)
    terms, priors = [], []
    for codes, n_effects in structure:
        _, codes = np.unique(codes, return_inverse=True)
        slopes = rng.normal(size=(len(codes), n_effects - 1))
        terms.append(Levels(codes, np.c_[np.ones(len(codes)), slopes], codes.max() + 1))
        priors.append(np.eye(n_effects) + 0.3)
    design = MixedDesign(np.ones((len(codes), 1)), Coordinates.plain(1), terms)
    weights, Z = rng.gamma(2.0, size=len(codes)), design.Z.toarray()
    H = Z.T * weights @ Z
    for at, prior in zip(design.positions, priors, strict=True):
        H[at[:, :, None], at[:, None, :]] += prior
    right = rng.normal(size=(len(H), 2))
    inversion = design.precision.invert(weights, priors, right, None, 1e-7)
    assert_allclose(H @ inversion.solution, right, atol=1e-6)
    return design, inversion, weights, Z, H


def assert_inverts(design, inversion, Z, H, rtol):
    S = np.linalg.inv(H)
    assert_allclose(inversion.log_determinant, np.linalg.slogdet(H)[1], rtol)
    assert_allclose(inversion.row_variances, (Z @ S * Z).sum(axis=1), rtol)
    for at, blocks in zip(design.positions, inversion.level_covariances, strict=True):
        assert_allclose(blocks, S[at[:, :, None], at[:, None, :]], rtol, 1e-12)


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_factor_gives_the_dense_inverse(name):
    design, inversion, _, Z, H = inverted(STRUCTURES[name])
    assert_inverts(design, inversion, Z, H, 1e-9)
    S, rng = np.linalg.inv(H), np.random.default_rng(1)
    root = inversion.factor.colour(np.eye(len(H)))
    assert_allclose(root @ root.T, S, atol=1e-10)
    # Rows may join any levels, and not just those that were seen together.
    at, z = rng.integers(len(H), size=(200, 3)), rng.normal(size=(200, 3))
    expected = np.einsum("na,nab,nb->n", z, S[at[:, :, None], at[:, None, :]], z)
    assert_allclose(inversion.factor.quadratic_forms(at, z), expected, 1e-9)


def test_propagation_is_exact_without_cycles(monkeypatch):
    monkeypatch.setattr(ordering, "MAX_TAIL", 0)
    design, inversion, weights, Z, H = inverted([(ROWS // 6, 1), ((ROWS + 3) // 6, 1)])
    assert inversion.cavities is not None
    assert_inverts(design, inversion, Z, H, 1e-5)
    assert design.precision.neglected_share(weights, inversion) < 1e-9


def test_propagation_is_close_on_a_sparse_random_design(monkeypatch):
    monkeypatch.setattr(ordering, "MAX_TAIL", 0)
    structure = [(random_codes(300, 0), 1), (random_codes(200, 1), 1)]
    design, inversion, _, _, H = inverted(structure)
    variances = np.concatenate(inversion.level_covariances, axis=None)
    at = np.concatenate(design.positions, axis=None)
    exact = np.linalg.inv(H).diagonal()[at]
    assert np.abs(variances / exact - 1).mean() < 0.005
    assert np.abs(1 / H.diagonal()[at] / exact - 1).mean() > 0.1  # as mean field is


def order(*codes):
    return ordering.order_effects(codes, [(c.max() + 1, 1) for c in codes])


def test_nested_groupings_take_linear_memory_and_stay_exact():
    rows = np.arange(40_000)
    found = order(rows // 200, rows // 2, rows // 8)
    assert set(found.parts) == {0}
    assert found.pattern.n_values <= 3 * 20_000 + 2 * 5_000 + 200**2


def test_large_crossed_groupings_are_split_and_keep_their_parents():
    rng = np.random.default_rng(0)
    users, items = (rng.permutation(60_000) % n for n in (6000, 4000))
    found = order(items // 100, users, items, users // 100)
    genre, user, item, town = found.parts
    assert user == town != item == genre
    assert found.pattern.n_values < 30_000
