"""How a call reaches the sites and their messages come back: in a plain loop, or batched."""
