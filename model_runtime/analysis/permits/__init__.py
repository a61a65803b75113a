"""Reads building permits, and matches them to the changed buildings of a result."""
