"""Metrics, confidence intervals and robustness checks for `himec evaluate`."""
