"""Ways up the bound. They know no likelihood, prior or family by name."""
