"""Labelled imagery for the vision encoder: sources, pseudo-labels and composed changes."""
