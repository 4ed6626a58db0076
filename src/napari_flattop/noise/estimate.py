"""Find the noise model of a sample."""

import numpy as np

from napari_flattop.arrays import Float64
from napari_flattop.noise.gaps import flat_regions
from napari_flattop.noise.models import Gaussian


def fit_model(crops: Float64) -> Gaussian:
    """White noise, from the median of the finest diagonal detail."""
    detail = np.where(flat_regions(crops), np.nan, crops)
    for axis in (-1, -2):
        if detail.shape[axis] > 2:
            detail = np.diff(detail, 2, axis) / np.sqrt(6)
    detail = np.abs(detail[np.isfinite(detail)])
    return Gaussian(float(np.median(detail)) / 0.6745 if detail.size > 8 else 0.0)
