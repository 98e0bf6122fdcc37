"""The suite's own option, --seed-shift."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

SUITE = """
import numpy as np
from sklearn.utils import check_random_state
from sk_tempered._utils.validation import make_generator
from tests.conftest import EARLY

DRAWN = np.random.default_rng(0).random()

def test_made_at_import():
    assert DRAWN == EARLY != {modern}

def test_random_state():
    assert make_generator(0).random() == DRAWN
    assert check_random_state(0).rand() == np.random.RandomState(0).rand() != {legacy}
    assert isinstance(check_random_state(0), np.random.RandomState)

def test_the_packages_constants_stay():
    inside = dict(np=np, __name__="sk_tempered.module")
    assert eval("np.random.default_rng(0).random()", inside) == {modern}

def test_that_draws_nothing():
    assert False
"""


def test_a_shift_moves_the_tests_seeds_alone(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (folder := tmp_path / "tests").mkdir()
    (folder / "__init__.py").touch()
    (folder / "conftest.py").write_text(
        "import numpy as np\nEARLY = np.random.default_rng(0).random()"
    )
    modern, legacy = np.random.default_rng(0).random(), np.random.RandomState(0).rand()
    (folder / "test_it.py").write_text(SUITE.format(modern=modern, legacy=legacy))
    command = [sys.executable, "-m", "pytest", "--seed-shift=1", "tests"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed, 1 deselected" in run.stdout, run.stdout
