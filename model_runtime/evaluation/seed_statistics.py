"""Tabulates the mean and standard deviation of scores over training seeds."""

import numpy as np

SeedScores = dict[str, list[dict[str, float]]]
"""For each configuration's label, the scores of each seed by metric key."""


def format_seed_table(seed_scores: SeedScores, columns: dict[str, str], heading: str) -> str:
    """Return a Markdown table with the mean and the sample standard deviation in each cell.

    Args:
        seed_scores: One table row for each configuration.
        columns: The column heading of each metric key to show.
        heading: The heading of the label column.
    """
    rows = [[heading, *columns.values()], ["---"] * (len(columns) + 1)]
    for label, runs in seed_scores.items():
        cells = [_format_cell([run[key] for run in runs if key in run]) for key in columns]
        rows.append([label, *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _format_cell(values: list[float]) -> str:
    if not values:
        return ""
    decimals = 2 if np.max(values) < 2 else 1
    deviation = f" ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{decimals}f}{deviation}"
