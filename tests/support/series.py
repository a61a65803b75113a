"""A synthetic series of five dates over one row of three tiles."""

import numpy as np
import shapely

from model_runtime.datasets.synthetic.rendering import Canvas, House
from model_runtime.datasets.synthetic.scene import DATE_CONDITIONS
from tests.support.rasters import create_map_box, read_features, write_raster

DATES = [f"{year}-06-01" for year in range(2020, 2025)]
HOUSES = {
    "built": (40, 68, "00111"),
    "missed_once": (110, 68, "11011"),
    "temporary": (180, 68, "01100"),
    "removed": (180, 188, "11110"),
    "on_border": (256, 188, "00011"),
    "in_gap": (440, 68, "00111"),
    "beside_gap": (330, 68, "00111"),
}
"""Each house's centre in pixels, and whether each date shows it. The third tile never changes."""
STABLE_HOUSES = [(40, 188), (110, 188), (340, 188), (440, 188), (600, 68), (680, 188)]
GAP = np.s_[:120, 390:500]
"""The third date has no data here."""


def write_series(directory):
    paths = []
    for index, date in enumerate(DATES):
        canvas = Canvas((256, 768), DATE_CONDITIONS[index % 2], np.random.default_rng(0))
        canvas.draw_road(0, 768, 128)
        centres = [(x, y) for x, y, states in HOUSES.values() if states[index] == "1"]
        for x, y in centres + STABLE_HOUSES:
            canvas.draw_house(House(x, y, 128, seed=x + y))
        pixels = canvas.render_image(np.random.default_rng(index))
        if index == 2:
            pixels[GAP] = 0
        paths.append(write_raster(directory / f"ortho_{date}.tif", pixels, nodata=0))
    return paths


def read_events(path, house):
    """Return the stored footprints of one of `HOUSES`, earliest first."""
    x, y, _ = HOUSES[house]
    centre = create_map_box(x - 2, y - 2, x + 2, y + 2)
    rows = [
        row
        for row in read_features(path, "footprints")
        if shapely.intersects(row["geometry"], centre)
    ]
    return sorted(rows, key=lambda row: row["date_from"])


def summarize_events(rows):
    """Return the class and the two date indices of each footprint."""
    return [(row["change"], *get_date_indices(row)) for row in rows]


def get_date_indices(row):
    return DATES.index(str(row["date_from"])), DATES.index(str(row["date_to"]))
