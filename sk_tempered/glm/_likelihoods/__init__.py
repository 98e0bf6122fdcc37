"""Distributions of a target, given its linear predictors."""
