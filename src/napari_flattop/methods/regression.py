"""One pass of patch groups over a tile: search, solve, and put the patches back."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from napari_flattop.arrays import Float32, Triple
from napari_flattop.compiled.buffers import Strides
from napari_flattop.methods import spectra
from napari_flattop.methods.base import Scene, Tile
from napari_flattop.methods.neighbours import NeighbourSearch
from napari_flattop.methods.ridge import Images, Noise, Workspace, estimate_groups


@dataclass(frozen=True)
class Regression:
    """Groups patches by a guide, and estimates the noisy ones with a pilot's weights."""

    search: NeighbourSearch
    stride: Triple  # between the patches that start a group
    noise: Noise

    @classmethod
    def of(
        cls,
        scene: Scene,
        search: NeighbourSearch,
        stride: Triple,
        ridge: float = 1,
        gain: float = 1,
    ) -> "Regression":
        grid = 4 * np.array(search.reach) + 1
        by_lag = fft.fftshift(
            fft.ifftn(spectra.noise_spectrum(scene.correlation, grid.tolist())).real
        )
        by_lag.flat[by_lag.size // 2] += 0.05  # keeps close patches from being too alike
        table = by_lag.ravel() if any(scene.correlation) else np.empty(0)
        places = search.offsets @ [grid[1] * grid[2], grid[2], 1]
        return cls(
            search, stride, Noise(table.astype(np.float32), places, float(ridge), float(gain))
        )

    @property
    def halo(self) -> Triple:
        z, y, x = (2 * r + n - 1 for r, n in zip(self.search.reach, self.search.size, strict=True))
        return z, y, x

    def __call__(self, guide: Float32, pilot: Float32, tile: Tile) -> Float32:
        """The estimate, without the halo."""
        strides, search = Strides(guide.shape, self.halo), self.search
        noisy = strides.flatten(tile.values)
        images = Images(noisy, strides.flatten(pilot), strides.zeros(), strides.zeros())
        patch = search.patch(strides)
        # Groups start on a grid that is tied to the image, and reach the core from outside too.
        first = search.reach + -np.add(tile.origin, search.reach) % self.stride - self.halo
        z, y, x = map(range, first, np.add(strides.core, search.reach), self.stride)
        level = None if tile.level is None else strides.flatten(tile.level)
        work, offsets = (
            Workspace.of(search.k, len(patch.rows) * patch.width),
            strides.distances(search.offsets),
        )
        for found in search.find(strides, strides.flatten(guide), level, (z, y, x)):
            estimate_groups(images, found, offsets, patch, self.noise, work)
        # Any estimate weighs at least 1; a pixel without one stays as it is.
        correction = strides.inside(images.sums) / np.maximum(strides.inside(images.weights), 1)
        return np.asarray(strides.inside(noisy) + correction)
