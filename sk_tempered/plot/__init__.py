"""Plots in the style of scikit-learn's Display classes. They need matplotlib."""

__all__: list[str] = []
