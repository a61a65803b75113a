"""Renders ground, roads, trees and houses as nadir imagery."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from model_runtime.core.tiles import Pixels

SUPERSAMPLING = 2
ROOF_COLOURS = ((118, 114, 110), (98, 97, 99), (136, 122, 108), (128, 128, 126), (140, 106, 90))


@dataclass(frozen=True)
class House:
    """A house centred at (`x`, `y`) in pixels. `seed` selects its size and roof."""

    x: float
    y: float
    road_y: float
    """The row of the road at which its driveway ends."""
    seed: int

    def sample_roof(self) -> tuple[int, list[tuple[float, float, float, float]]]:
        """Return the index in `ROOF_COLOURS`, and the wing's and the main roof's rectangles.

        A rectangle is the column and row of its centre, its half width and its half height.
        """
        rng = np.random.default_rng(self.seed)
        colour_index = int(rng.integers(len(ROOF_COLOURS)))
        width, depth = rng.uniform(15, 19), rng.uniform(13, 16)
        wing_x = self.x + rng.choice([-1, 1]) * (width - 8)
        wing_y = self.y + np.sign(self.road_y - self.y) * depth * 0.7
        return colour_index, [(wing_x, wing_y, 8, 12), (self.x, self.y, width, depth)]


@dataclass(frozen=True)
class Conditions:
    """The grass colour, shadow offset in pixels, and brightness gain of one date."""

    grass: tuple[int, int, int]
    shadow: tuple[float, float]
    brightness: float


def generate_noise(rng: Generator, shape: tuple[int, int], cell: int) -> NDArray[np.float32]:
    """Return smooth noise of `shape` with a correlation length of about `cell` pixels."""
    coarse = rng.standard_normal((shape[0] // cell + 2, shape[1] // cell + 2), np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


class Canvas:
    """A supersampled drawing surface. Coordinates are in output pixels."""

    def __init__(
        self, shape: tuple[int, int], conditions: Conditions, terrain_rng: Generator
    ) -> None:
        """Fill a canvas of `shape` (H, W) with ground texture drawn from `terrain_rng`."""
        self._conditions = conditions
        self._shape = shape
        supersampled_shape = (shape[0] * SUPERSAMPLING, shape[1] * SUPERSAMPLING)
        dryness = 0.4 + sum(
            generate_noise(terrain_rng, supersampled_shape, cell) * 0.13 for cell in (260, 90, 24)
        )
        soil = np.array((152, 138, 112), np.float32)
        ground = conditions.grass + np.clip(dryness, 0, 1)[..., None] * (soil - conditions.grass)
        ground += (
            4 * generate_noise(terrain_rng, supersampled_shape, 9)
            + 4 * generate_noise(terrain_rng, supersampled_shape, 3)
        )[..., None]
        self._image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def draw_road(self, left: float, right: float, y: float) -> None:
        """Draw a horizontal road from column `left` to `right`, centred on row `y`."""
        self._fill_rectangle(left, y - 12, right, y + 12, (176, 170, 158))
        self._fill_rectangle(left, y - 9, right, y + 9, (138, 137, 134))

    def draw_tree(self, x: float, y: float, rng: Generator) -> None:
        """Draw a tree crown of random size, with its shadow."""
        radius = rng.uniform(4, 9)
        self._fill_circle(
            x + self._conditions.shadow[0],
            y + self._conditions.shadow[1],
            radius,
            (10, 16, 14, 150),
        )
        for _ in range(14):
            leaf_x, leaf_y = rng.normal(0, radius * 0.36, 2)
            gain = rng.uniform(0.75, 1.25) - (leaf_x + leaf_y) / (5 * radius)
            self._fill_circle(
                x + leaf_x, y + leaf_y, radius * 0.45, _scale_colour((52, 70, 44), gain)
            )

    def draw_house(self, house: House) -> None:
        """Draw a house with its lawn, driveway and shadow."""
        colour_index, parts = house.sample_roof()
        wing_x = parts[0][0]
        towards_road = np.sign(house.road_y - house.y)
        self._fill_rectangle(
            house.x - 25, house.y - 30, house.x + 25, house.y + 30, (74, 96, 58, 150)
        )
        self._fill_rectangle(
            wing_x - 5, house.y, wing_x + 5, house.road_y - 11 * towards_road, (190, 184, 172)
        )
        for x, y, half_x, half_y in parts:
            for shadow_fraction in (0.5, 1):
                shadow_x, shadow_y = np.add(
                    (x, y), np.multiply(self._conditions.shadow, shadow_fraction)
                )
                corners = (
                    shadow_x - half_x,
                    shadow_y - half_y,
                    shadow_x + half_x,
                    shadow_y + half_y,
                )
                self._fill_rectangle(*corners, (12, 16, 20, 140))
        for part in parts:
            self._draw_hipped_roof(*part, ROOF_COLOURS[colour_index])

    def render_image(self, rng: Generator) -> Pixels:
        """Return the canvas blurred, downsampled and with sensor noise, (H, W, 3)."""
        image = self._image.filter(ImageFilter.GaussianBlur(0.9)).reduce(SUPERSAMPLING)
        sensor_noise = rng.normal(0, 2.5, (*self._shape, 1))
        pixels: Pixels = (
            (np.asarray(image) * self._conditions.brightness + sensor_noise)
            .clip(1, 254)
            .astype(np.uint8)
        )
        return pixels

    def _draw_hipped_roof(
        self, x: float, y: float, half_x: float, half_y: float, colour: tuple[int, int, int]
    ) -> None:
        signs = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        half = np.array((half_x, half_y))
        eaves, ridge = (x, y) + signs * half, (x, y) + signs * (half - half.min())
        for side, gain in enumerate((1.22, 0.86, 0.72, 1.06)):
            next_side = (side + 1) % 4
            face = np.array([eaves[side], eaves[next_side], ridge[next_side], ridge[side]])
            self._draw.polygon((face * SUPERSAMPLING).ravel().tolist(), _scale_colour(colour, gain))

    def _fill_rectangle(
        self, x0: float, y0: float, x1: float, y1: float, colour: tuple[int, ...]
    ) -> None:
        corners = np.sort([(x0, y0), (x1, y1)], axis=0) * SUPERSAMPLING
        self._draw.rectangle(corners.ravel().tolist(), colour)

    def _fill_circle(self, x: float, y: float, radius: float, colour: tuple[int, ...]) -> None:
        corners = (x - radius, y - radius, x + radius, y + radius)
        self._draw.ellipse([side * SUPERSAMPLING for side in corners], colour)


def _scale_colour(colour: tuple[int, int, int], gain: float) -> tuple[int, ...]:
    return tuple(int(channel * gain) for channel in colour)
