"""The report of a comparison on a user's own records."""
