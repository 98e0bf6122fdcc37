"""The command line of the examples that draw figures."""

import argparse
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def main(run: Callable[[bool], dict[str, Figure]], description: str | None) -> None:
    """Call ``run(quick)``, then show its figures or save them under their names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="make a shorter run")
    parser.add_argument("--output", type=Path, help="save the figures in this folder")
    options = parser.parse_args()
    figures = run(options.quick)
    if options.output is None:
        plt.show()
    else:
        options.output.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            figure.savefig(options.output / f"{name}.png")
