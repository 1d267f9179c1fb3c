"""The Gaussian mechanism and its accountant."""
