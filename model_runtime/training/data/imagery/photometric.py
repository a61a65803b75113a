"""Photometric augmentation: another day, atmosphere and sensor."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE, Pixels

LUMA = np.array([0.299, 0.587, 0.114])
LEVELS = np.linspace(0, 1, 256)
HAZE_PROBABILITY = 0.12


def apply_photometric_jitter(pixels: Pixels, rng: Generator) -> Pixels:
    """Return a tile with random saturation, gain, haze, gamma, sharpness and noise."""
    strength = rng.uniform(0.1, 1.0)
    saturation = 0.0 if rng.random() < 0.02 else np.exp(strength * rng.uniform(-0.6, 0.6))
    gain = np.exp(strength * (rng.uniform(-0.4, 0.45) + rng.uniform(-0.12, 0.12, 3)))
    mixing = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = (1 - gain) * 100 + strength * (rng.uniform(-30, 35) + rng.uniform(-10, 10, 3))
    if rng.random() < HAZE_PROBABILITY:
        transmission = min(rng.uniform(0.42, 0.85) / min(gain.mean(), 1), 1)
        airlight = rng.uniform(110, 220) + rng.uniform(-0.4, 1) * np.array([-45, 10, 20])
        mixing *= transmission
        offset = transmission * offset + (1 - transmission) * airlight
    jittered = cv2.transform(pixels, np.column_stack([mixing, offset]))
    gamma = np.exp(strength * rng.uniform(-0.35, 0.35))
    jittered = cv2.LUT(jittered, np.rint(255 * LEVELS**gamma).astype(np.uint8))

    optics = rng.random()
    if optics < 0.2:
        jittered = cv2.GaussianBlur(jittered, (5, 5), rng.uniform(0.4, 1.3))
    elif optics < 0.42:
        amount = rng.uniform(0.4, 1.8)
        blurred = cv2.GaussianBlur(jittered, (3, 3), 0)
        jittered = cv2.addWeighted(jittered, 1 + amount, blurred, -amount, 0)
    if rng.random() < 0.2:
        return add_noise(np.asarray(jittered), rng.uniform(1, 6), rng)
    return np.asarray(jittered)


def reduce_resolution(pixels: Pixels, factor: float) -> Pixels:
    """Simulate a pixel size that is `factor` times coarser, resampled back to the tile."""
    size = round(TILE_SIZE / factor)
    reduced = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(reduced, (TILE_SIZE, TILE_SIZE)))


def add_noise(pixels: Pixels, deviation: float, rng: Generator) -> Pixels:
    """Add Gaussian noise with the standard deviation `deviation`, in grey levels."""
    top, left = rng.integers(TILE_SIZE, size=2)
    noise = _get_noise_table()[top : top + TILE_SIZE, left : left + TILE_SIZE]
    weight = deviation / 32
    return np.asarray(cv2.addWeighted(pixels, 1, noise, weight, -128 * weight))


def match_mean_colour(pixels: Pixels, reference: Pixels, weight: float) -> Pixels:
    """Shift the mean colour of `pixels` towards that of `reference`, by `weight` from 0 to 1."""
    difference = np.subtract(cv2.mean(reference), cv2.mean(pixels))[:3]
    return np.asarray(cv2.transform(pixels, np.column_stack([np.eye(3), weight * difference])))


def sample_fractal_noise(
    rng: Generator, cell_count: int, persistence: float = 0.5
) -> NDArray[np.float32]:
    """Return a smooth random field (256, 256) with a standard deviation near 1.

    Args:
        rng: The source of randomness.
        cell_count: The number of cells across the coarsest octave.
        persistence: The amplitude of each octave relative to the previous one.
    """
    field = rng.standard_normal((cell_count, cell_count), np.float32)
    amplitude = 1.0
    while len(field) < TILE_SIZE // 4:
        amplitude *= persistence
        field = np.asarray(cv2.pyrUp(field))
        field += amplitude * rng.standard_normal(field.shape, np.float32)
    return np.asarray(cv2.resize(field, (TILE_SIZE, TILE_SIZE)))


@cache
def _get_noise_table() -> Pixels:
    """Return noise of mean 128 and deviation 32. Slicing it is faster than sampling."""
    rng = np.random.default_rng(0)
    luminance = rng.normal(0, 28, (2 * TILE_SIZE, 2 * TILE_SIZE, 1))
    chrominance = rng.normal(0, 15, (2 * TILE_SIZE, 2 * TILE_SIZE, 3))
    return (128 + luminance + chrominance).clip(0, 255).astype(np.uint8)
