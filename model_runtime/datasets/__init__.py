"""Data set loaders for training and evaluation, and the synthetic image pair."""
