"""Ways to turn texts into vectors. None is fitted on records."""
