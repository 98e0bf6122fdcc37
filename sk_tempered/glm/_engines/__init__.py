"""The two ways to a posterior: dense for coefficients, sparse for random effects."""
