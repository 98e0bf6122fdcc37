"""What the training rows say of a fit: held-out densities and sampling errors."""
