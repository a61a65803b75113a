"""Finds and dates the changes of three or more dates.

`comparisons` runs the network on demand. `regions` finds the candidates, `history` dates each one,
and `ground` dates roads and land cover. `predictor` captions the events that are kept.
"""
