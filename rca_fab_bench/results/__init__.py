"""Results, their metrics and the leaderboard that stores them. Nothing here imports torch."""
