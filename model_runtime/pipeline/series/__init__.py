"""Runs over 2 to 50 dates, and the addition of a date to a stored series."""
