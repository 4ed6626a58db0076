"""Give back small features that averaging took away.

A dim spot is a small part of any patch, so patches without it still pass as similar. But
what was removed there is far more than noise can be, and that is easy to see.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from napari_flattop.arrays import Triple, Window
from napari_flattop.compiled.buffers import sum_of_neighbours, trim
from napari_flattop.methods import spectra
from napari_flattop.methods.base import Scene
from napari_flattop.methods.tile import Tile

# Standard errors of a small sum of what was removed. From one to the other, more of it returns.
_CHANCE, _CERTAIN = 3.5, 5.5


@dataclass(frozen=True)
class SpotGuard:
    """Compares a result with its input over each pixel's direct neighbours."""

    radius: Triple
    standard_error: float  # of the sum of the noise over those

    @classmethod
    def of(cls, scene: Scene) -> "SpotGuard":
        reach = np.abs(scene.window(None, 1.5)[0]).max(axis=0)
        z, y, x = np.minimum(reach, 1).tolist()
        covariance = scipy.fft.ifftn(scene.noise_spectrum).real
        variance = (spectra.pair_counts((z, y, x), covariance.shape) * covariance).sum()
        return cls((z, y, x), float(np.sqrt(variance)))

    @property
    def halo(self) -> Triple:
        z, y, x = (2 * r for r in self.radius)
        return z, y, x

    def apply(self, original: Tile, result: Tile, core: Window) -> Tile:
        tile = original.around(core, self.halo)
        removed = tile.values - result.around(core, self.halo).values
        removed[np.isnan(removed)] = 0
        sums = sum_of_neighbours(
            removed if tile.level is None else removed / tile.level, self.radius
        )
        evidence = np.abs(sums) * np.float32(1 / self.standard_error)
        evidence -= _CHANCE
        np.maximum(evidence, 0, out=evidence)
        # Evidence peaks at a spot's middle, and counts for all the pixels that gave it.
        share = np.minimum(sum_of_neighbours(evidence, self.radius) / (_CERTAIN - _CHANCE), 1)
        result = result.around(core)
        return replace(result, values=result.values + share * trim(removed, self.halo))
