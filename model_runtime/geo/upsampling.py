"""Detects coarse imagery that was upsampled to a finer pixel size.

Lengths are in pixels of a `Sample`, about 0.5 m. The thresholds pass imagery of 2 m and a Gaussian
blur of 1 m, and were chosen on training and validation scenes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.geo.morphology import Mask
from model_runtime.geo.stretch import Sample, Stretch, bin_pixels

MIN_GRADIENT_RATIO = 0.528
"""The mean first difference at a lag of 4 pixels over that at 8.

Within one upsampled pixel, it is proportional to the lag, so the ratio approaches 0.5.
"""
MIN_CURVATURE_RATIO = 0.21
"""The mean second difference at a lag of 4 pixels over that at 12, which interpolation lowers."""
SHARP_GRADIENT_RATIO = 0.64
"""Imagery above this gradient ratio has detail, whatever else it shows."""

LATTICE_PERIODS = (4.7, 22)
"""The enlargement factors at which the coarse pixels' lattice is searched for."""
MIN_FINE_PERIOD = 3.5
MIN_FINE_GRADIENT_RATIO = 0.52
"""A lattice from that period to `LATTICE_PERIODS` shows usable pixels, above this ratio."""
MIN_LATTICE_PROMINENCE = 4
MIN_AMBIGUOUS_PERIOD = 7.5
MAX_AMBIGUOUS_GRADIENT_RATIO = 0.545
"""A longer period may be JPEG blocks or an alias, and counts only below this gradient ratio."""

MIN_PATCH_COUNT = 2
MIN_PATCH_DEVIATION = 3
MIN_CLOUD_BRIGHTNESS = 170
MAX_CLOUD_CHROMA = 20
MAX_CLOUD_FRACTION = 0.2


def is_upsampled(sample: Sample, stretch: Stretch, max_sharp_fraction: float) -> bool | None:
    """Return whether `sample` shows enlarged imagery, or None if it shows too little to judge.

    Args:
        sample: Patches of the raster.
        stretch: The raster's conversion to 8 bits.
        max_sharp_fraction: The fraction of patches with detail from which the raster passes.
    """
    is_evidence = _select_patches(sample, stretch)
    if is_evidence.sum() < MIN_PATCH_COUNT:
        return None
    # Blocks of 4 x 4 pixels suppress grain, which would pass for detail.
    gray = bin_pixels(sample.gray[is_evidence])
    short, long = (_measure_differences(gray, 1, lag) for lag in (1, 2))
    is_sharp = short > SHARP_GRADIENT_RATIO * long
    if is_sharp.mean() >= max_sharp_fraction:
        return False
    gradient_ratio = short[~is_sharp].sum() / long[~is_sharp].sum()
    period = _find_lattice_period(sample.values[is_evidence].mean(axis=1, dtype=np.float32))
    if MIN_FINE_PERIOD <= period < LATTICE_PERIODS[0]:
        return bool(gradient_ratio < MIN_FINE_GRADIENT_RATIO)
    short, long = (_measure_differences(gray[~is_sharp], 2, lag).sum() for lag in (1, 3))
    if gradient_ratio < MIN_GRADIENT_RATIO or short < MIN_CURVATURE_RATIO * long:
        return True
    if period >= MIN_AMBIGUOUS_PERIOD:
        return bool(gradient_ratio < MAX_AMBIGUOUS_GRADIENT_RATIO)
    return period >= LATTICE_PERIODS[0]


def _select_patches(sample: Sample, stretch: Stretch) -> Mask:
    """Return the patches (N,) with contrast, and without gaps or cloud, which are smooth too."""
    colors = stretch.convert_values(sample.values[..., ::8, ::8])
    is_cloud = (colors.min(axis=1) > MIN_CLOUD_BRIGHTNESS) & (
        np.ptp(colors, axis=1) < MAX_CLOUD_CHROMA
    )
    is_evidence: Mask = (
        sample.is_imagery.all(axis=(1, 2))
        & (colors.mean(axis=1).std(axis=(1, 2)) >= MIN_PATCH_DEVIATION)
        & (is_cloud.mean(axis=(1, 2)) <= MAX_CLOUD_FRACTION)
    )
    return is_evidence


def _measure_differences(patches: NDArray[np.float32], order: int, lag: int) -> NDArray[np.float64]:
    """Return each patch's mean absolute difference of `order` at `lag`, summed over both axes."""
    totals = np.zeros(len(patches))
    for images in (patches, patches.swapaxes(1, 2)):
        differences = images
        for _ in range(order):
            differences = differences[:, lag:] - differences[:, :-lag]
        totals += np.abs(differences).mean(axis=(1, 2))
    return totals


def _find_lattice_period(patches: NDArray[np.float32]) -> float:
    """Return the period at which resampling modulates the curvature on both axes, or else 0."""
    prominences = []
    for images in (patches, patches.swapaxes(1, 2)):
        profiles = np.abs(np.diff(images, 2, axis=1)).mean(axis=2)
        profiles = profiles / (profiles.mean(axis=1, keepdims=True) + 1e-12) - 1
        amplitudes = np.abs(np.fft.rfft(profiles * np.hanning(profiles.shape[1]))).mean(axis=0)
        prominences.append(amplitudes / (ndimage.median_filter(amplitudes, 13) + 1e-12))
    prominence = np.minimum(*prominences)[1:]
    periods = 1 / np.fft.rfftfreq(profiles.shape[1])[1:]
    # The longest period with a strong peak is the fundamental of the others.
    is_peak = prominence >= max(MIN_LATTICE_PROMINENCE, prominence.max() / 2)
    is_peak &= (periods <= LATTICE_PERIODS[1]) & (
        prominence == ndimage.maximum_filter(prominence, 3)
    )
    return float(periods[is_peak].max(initial=0))
