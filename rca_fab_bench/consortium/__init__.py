"""Training across machines. Only `link.py` and `post.py` import Flower."""
