"""The generator of the synthetic records."""
