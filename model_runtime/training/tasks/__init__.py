"""The losses and stages of each training task."""
