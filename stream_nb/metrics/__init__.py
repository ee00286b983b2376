"""How good the served predictions were: outcomes, their tallies, rolling windows and drift."""
