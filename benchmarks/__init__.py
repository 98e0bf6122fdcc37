"""Comparisons with peers. Run ``python -m benchmarks --help``."""
