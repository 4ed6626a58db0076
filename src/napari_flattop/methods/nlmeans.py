"""Non-local means with flat-top kernels (De Decker 2011)."""

import math
from dataclasses import dataclass

import numpy as np

from napari_flattop.arrays import Float32, Triple
from napari_flattop.methods.base import Method, Scene, Tile
from napari_flattop.methods.kernels import KERNELS, KernelFit, fit_kernel
from napari_flattop.methods.patch_average import Search, average_patches
from napari_flattop.parameters import Radius, parameter

_BANDWIDTHS = {"gauss": 0.78, "chi": 1.1, "burr": 1.15}


@dataclass(frozen=True)
class NLMeans(Method):
    """Replace each patch by the weighted mean of the similar patches around it.

    Two noisy copies of one patch lie a nearly fixed distance apart. The flat-top kernels
    ``"chi"`` and ``"burr"`` give full weight up to that distance and none soon after, which
    ``"gauss"`` cannot. With ``"gauss"`` and ``patch_radius=0`` this is the bilateral filter.

    Time is proportional to pixels times window area times iterations, and grows slowly with
    the patch. Tune with ``strength`` first; what is left out follows from the noise.

    References
    ----------
    De Decker, François, Verleysen and Lee (2011), Eq. 5. doi:10.1016/j.neucom.2010.12.013

    Examples
    --------
    >>> NLMeans(kernel="chi", patch_radius=3, search_radius=10).bandwidth is None
    True
    """

    kernel: str = parameter(
        "choice", "How weight falls with patch distance.", "burr", choices=tuple(KERNELS)
    )
    patch_radius: Radius | None = parameter(
        "radius", "Pixels from the centre of a patch to its edge.", high=15
    )
    search_radius: Radius | None = parameter(
        "radius", "How far to look for similar patches, in pixels.", high=50
    )
    spatial_sigma: float | None = parameter(
        "number", "Width of the Gaussian that favours near patches, in pixels.", low=0.1
    )
    bandwidth: float | None = parameter(
        "number", "Width of the kernel, in noise sigmas.", low=0.01, high=100
    )
    iterations: int = parameter("integer", "Steps toward the mode.", default=1, low=1, high=20)

    def prepare(self, scene: Scene) -> "_Filter":
        in_3d = scene.spans == 3
        patch = scene.patch(self.patch_radius, 1 if in_3d else 3 if scene.contrast > 2 else 4)
        pixels = scene.layout.colours * math.prod(2 * r + 1 for r in patch)
        bandwidth = self.bandwidth or _BANDWIDTHS[self.kernel]
        return _Filter(
            patch,
            self._search(scene, 1.5 if in_3d else 3.5),
            fit_kernel(self.kernel, pixels),
            1 / (2 * bandwidth**2 * pixels),
            self.iterations,
        )

    def _search(self, scene: Scene, usual_sigma: float) -> Search:
        """The user's whole box, or else the ball in which the spatial weight matters."""
        sigma = self.spatial_sigma or usual_sigma
        reach = min(2.3 * sigma, 4 * usual_sigma)
        offsets, distances = scene.window(self.search_radius, reach)
        if self.search_radius is not None and self.spatial_sigma is None:
            sigma = max(sigma, np.abs(offsets).max() / 3)
        gains = np.exp(-0.5 * (distances / sigma) ** 2)
        return Search.of(
            {(z, y, x): g for (z, y, x), g in zip(offsets.tolist(), gains, strict=True) if g > 1e-9}
        )


@dataclass(frozen=True)
class _Filter:
    patch: Triple
    search: Search
    fit: KernelFit
    scale: float  # from a patch distance to the kernel's u
    iterations: int

    @property
    def halo(self) -> Triple:
        z, y, x = (self.iterations * h for h in self.search.halo(self.patch))
        return z, y, x

    def __call__(self, tile: Tile) -> Float32:
        values = tile.values
        for _ in range(self.iterations):
            guide = values * np.float32(math.sqrt(self.scale))
            # A missing pixel counts as one that matches but for the noise.
            values = average_patches(
                values, guide, self.patch, self.search, self.fit, 2 * self.scale
            )
        return values
