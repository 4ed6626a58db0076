"""Give back the intensity that averaging took from small features.

A spot is a small part of any patch, so patches without it still pass as similar, and its
faint rim is averaged with the background. What was removed then holds signal, in two ways
that are easy to see. Where it is far more than noise can be, it returns pixel by pixel.
Where the result is not flat, its local mean returns, which keeps sums over features.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from napari_flattop.arrays import Float32, Triple, Window, grown, overlap, relative
from napari_flattop.compiled.buffers import Strides, trim
from napari_flattop.compiled.jit import compiled
from napari_flattop.compiled.simd import LANES, load, splat, store, where_nan
from napari_flattop.compiled.smoothing import box, smoothed
from napari_flattop.methods import spectra
from napari_flattop.methods.base import Scene
from napari_flattop.methods.tile import Tile

# Standard errors of a small sum of what was removed. From one to the other, more of it returns.
_CHANCE, _CERTAIN = 3.5, 5.5
_SLOPE = 0.26  # sigmas a pixel; at this slope of the result, half of the local mean returns
_DEEPEST = 2  # planes to each side; more would slow the preview of one plane


@dataclass(frozen=True)
class SpotGuard:
    """Compares a result with its input around each pixel."""

    radius: Triple  # to a pixel's direct neighbours
    standard_error: float  # of the sum of the noise over those
    tent: tuple[Float32, ...]  # the weights of the local mean along Z, Y and X
    slope: float

    @classmethod
    def of(cls, scene: Scene) -> "SpotGuard":
        z, y, x = np.minimum(np.abs(scene.window(None, 1.5)[0]).max(axis=0), 1).tolist()
        covariance = scipy.fft.ifftn(scene.noise_spectrum).real
        variance = (spectra.pair_counts((z, y, x), covariance.shape) * covariance).sum()
        width, layout = 4 if scene.spans == 3 else 5, scene.layout
        most = np.minimum(np.subtract(layout.volume_shape, 1), (_DEEPEST, width, width))
        return cls(
            (z, y, x),
            math.sqrt(variance),
            tuple(_tent(width / step, r) for step, r in zip(layout.steps, most, strict=True)),
            # Coarse grain leaves slopes of its own in a result.
            _SLOPE * float(scene.noise_spectrum[0, 0, 0]) ** 0.25,
        )

    @property
    def halo(self) -> Triple:
        parts = zip(self.radius, self.tent, (0, 1, 1), strict=True)  # slopes are taken in the plane
        z, y, x = (max(2 * r, len(tent) // 2 + slope) for r, tent, slope in parts)
        return z, y, x

    def apply(self, original: Tile, result: Tile, core: Window) -> Tile:
        padded, held = (
            result.around(core, self.halo),
            overlap(grown(core, self.halo), result.window),
        )
        strides, values = Strides(padded.values.shape, self.halo), padded.values
        level = 1 if padded.level is None else padded.level
        # Nothing was removed past the border, where mirrored noise would count twice.
        removed = np.zeros_like(values)
        removed[:, *relative(held, padded.window)] = (
            original.around(held).values - result.around(held).values
        )
        removed[np.isnan(removed)] = 0

        slopes = strides.zeros()
        _squared_slopes(strides.flatten(values), strides.row, slopes)
        weights = strides.padded(slopes)
        weights /= weights + np.float32(self.slope**2) * level**2
        weights *= removed
        local_mean = strides.inside(smoothed(slopes, self.tent, strides))

        evidence = strides.flatten(removed / (self.standard_error * level))
        evidence = smoothed(evidence, box(self.radius), strides)
        np.abs(evidence, out=evidence)
        evidence -= _CHANCE
        np.maximum(evidence, 0, out=evidence)
        # Evidence peaks at a spot's middle, and counts for all the pixels that gave it.
        evidence = strides.inside(smoothed(evidence, box(self.radius), strides))
        share = np.minimum(evidence / (_CERTAIN - _CHANCE), 1)
        returned = local_mean + share * (trim(removed, self.halo) - local_mean)
        return replace(padded.trimmed(self.halo), values=trim(values, self.halo) + returned)


def _tent(width: float, most: int) -> Float32:
    radius = min(math.ceil(width) - 1, most)
    weights = width - np.abs(np.arange(-radius, radius + 1))
    return np.asarray(weights / weights.sum(), np.float32)


@compiled
def _squared_slopes(values: Float32, row: int, out: Float32) -> None:
    for at in range(row, len(values) - row - LANES, LANES):
        total = splat(0)
        for step in (1, row):
            rise = load(values, at + step) - load(values, at - step)
            total += where_nan(rise, splat(0), rise * rise)
        store(out, at, total * splat(0.25))
