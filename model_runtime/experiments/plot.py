"""Plots the scores of the experiments."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from model_runtime.evaluation.seed_statistics import SeedScores

PANELS = {"cider": "CIDEr-D, all pairs", "cider_changed": "CIDEr-D, changed pairs"}


def draw_plot(seed_scores: SeedScores, path: Path) -> None:
    """Save a plot of each seed's score, with the mean and the standard deviation.

    The first configuration is the baseline, and its standard deviation is shaded.
    """
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    rows = np.arange(len(seed_scores))
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for panel, (name, title) in zip(panels, PANELS.items(), strict=True):
        scores = np.array([[run[name] for run in runs] for runs in seed_scores.values()])
        means = scores.mean(axis=1)
        deviations = scores.std(axis=1, ddof=1)
        panel.axvspan(means[0] - deviations[0], means[0] + deviations[0], color="0.92")
        panel.plot(scores, rows, "o", color="#e69f00", markersize=4)
        panel.errorbar(means, rows, xerr=deviations, fmt="|", color="black", markersize=12)
        panel.set_xlabel(title)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(rows, list(seed_scores))
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=100)
