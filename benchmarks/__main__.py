"""Run the project and its peers in turn, one thread each, and print the ratios."""

import argparse
import importlib
import os
from pathlib import Path

# Thread pools read these when their library loads, so this precedes every import.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
os.environ["NPROC"] = "1"  # the size of XLA's thread pool

SUITES = sorted(
    path.stem.removeprefix("bench_")
    for path in Path(__file__).parent.glob("bench_*.py")
)


def main() -> None:
    from benchmarks.harness import describe_machine

    parser = argparse.ArgumentParser(prog="./run benchmark", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"default: all of {', '.join(SUITES)}"
    )
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    print(describe_machine())
    for suite in options.suites or SUITES:
        importlib.import_module(f"benchmarks.bench_{suite}").run(options.data)


if __name__ == "__main__":
    main()
