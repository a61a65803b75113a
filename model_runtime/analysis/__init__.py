"""Products of a stored result: zone summaries, reports, similar tiles and training data."""
