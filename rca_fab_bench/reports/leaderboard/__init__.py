"""A leaderboard in the terminal and as a page."""
