"""Predictors, which turn a batch of tiles into a batch of predictions."""
