"""Random effects, under a Gaussian that is joint over them and the fixed effects."""
