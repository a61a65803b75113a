"""A local colour and texture model of roofs, for which the register supplies the labels.

The network takes some car parks and sports courts for roofs, and overlooks some dark roofs. Whether
a region looks like the registered roofs around it is independent evidence.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from model_runtime.core.tiles import Floats, Pixels

APPEARANCE_STRIDE = 2
LUMINANCE_BIN_COUNT = 16
CHROMA_BIN_COUNT = 8
CHROMA_BIN_WIDTH = 5
TEXTURE_THRESHOLDS = (3, 6, 12)
"""The mean gradient magnitudes, in grey levels a pixel, that separate the texture bins."""
TEXTURE_BIN_COUNT = len(TEXTURE_THRESHOLDS) + 1
CODE_COUNT = LUMINANCE_BIN_COUNT * CHROMA_BIN_COUNT**2 * TEXTURE_BIN_COUNT
PRIOR_COUNT = 10
"""The pseudo-count that shrinks each code's roof fraction towards that of the whole block."""


def encode_appearance(pixels: Pixels) -> NDArray[np.uint16]:
    """Return the histogram bins (128, 128) of a tile (256, 256, 3), with the texture bin last."""
    step = np.s_[::APPEARANCE_STRIDE, ::APPEARANCE_STRIDE]
    red, green, blue = np.moveaxis(pixels[step].astype(np.int16), -1, 0)
    codes = (red + green + blue) // (3 * 256 // LUMINANCE_BIN_COUNT)
    for chroma in (red - green, blue - green):
        bins = (chroma + CHROMA_BIN_WIDTH // 2) // CHROMA_BIN_WIDTH + CHROMA_BIN_COUNT // 2
        codes = codes * CHROMA_BIN_COUNT + bins.clip(0, CHROMA_BIN_COUNT - 1)
    green = np.pad(pixels[..., 1], 2, "edge").astype(np.int16)
    # Central differences, which are twice the gradient, summed over 3 x 3 pixels.
    differences = abs(green[2:, 1:-1] - green[:-2, 1:-1]) + abs(green[1:-1, 2:] - green[1:-1, :-2])
    for _ in range(2):
        sums = differences[:-2] + differences[1:-1] + differences[2:]
        differences = sums[::APPEARANCE_STRIDE].T
    textures = sum(differences > 2 * 9 * threshold for threshold in TEXTURE_THRESHOLDS)
    return np.asarray(codes * TEXTURE_BIN_COUNT + textures, np.uint16)


def get_texture_bins(codes: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Return the texture bin of each code, from 0 for smooth."""
    return codes % TEXTURE_BIN_COUNT


def fit_roof_odds(codes: NDArray[np.uint16], is_registered: NDArray[np.bool_]) -> Floats:
    """Return each code's log likelihood ratio (`CODE_COUNT`,) of a registered roof to the ground.

    Args:
        codes: The appearance of the visible pixels of a block, (P,).
        is_registered: Whether each (P,) is in a registered building. If none is, all ratios are 0.
    """
    if is_registered.all() or not is_registered.any():
        return np.zeros(CODE_COUNT, np.float32)
    prior = is_registered.mean()
    roof_counts = np.bincount(codes[is_registered], minlength=CODE_COUNT)
    counts = np.bincount(codes, minlength=CODE_COUNT)
    fractions = (roof_counts + PRIOR_COUNT * prior) / (counts + PRIOR_COUNT)
    return np.asarray(logit(fractions) - logit(prior), np.float32)
