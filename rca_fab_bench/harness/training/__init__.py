"""Training a model to keep."""
