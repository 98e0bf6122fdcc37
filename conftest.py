"""Settings for the tests and the docstring examples."""

import os

# Tests run in several processes; BLAS threads on top of those only contend.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "agg"
