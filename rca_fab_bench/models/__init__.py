"""Trained models that are plain arrays. Nothing here imports torch."""
