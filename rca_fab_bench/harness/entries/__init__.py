"""Making a leaderboard's entries from their sources, and checking that they follow from them."""
