"""The frame that all methods share: prefilter, the method's own passes, spot guard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from napari_flattop.arrays import Float32, Triple
from napari_flattop.methods.base import Scene, Tile
from napari_flattop.methods.prefilter import Prefilter
from napari_flattop.methods.spots import SpotGuard


class Pass(Protocol):
    """One round of a method."""

    @property
    def halo(self) -> Triple: ...

    def __call__(self, guide: Float32, tile: Tile, /) -> Tile:
        """Filter a tile by the patches of a guide with unit noise; the halo is used up."""


@dataclass(frozen=True)
class Stages:
    """A tile filter. The first pass compares prefiltered patches, later ones current patches."""

    prefilter: Prefilter
    guard: SpotGuard | None
    passes: tuple[Pass, ...] = ()

    @classmethod
    def of(cls, scene: Scene, prefiltered: bool, passes: Sequence[Pass] = ()) -> "Stages":
        guard = SpotGuard.of(scene) if prefiltered else None
        return cls(Prefilter.design(scene, prefiltered), guard, tuple(passes))

    @property
    def scale(self) -> np.float32:
        """Brings the first guide's noise to 1."""
        return np.float32(self.prefilter.guide_variance**-0.5)

    @property
    def halo(self) -> Triple:
        halos = [self.prefilter.halo, *(each.halo for each in self.passes)]
        z, y, x = np.sum([*halos, self.guard.halo] if self.guard else halos, axis=0).tolist()
        return z, y, x

    def __call__(self, original: Tile) -> Float32:
        guide, tile = self.prefilter.apply(original)
        for each in self.passes:
            tile = each(guide * self.scale, tile)
            guide = tile.values
        return self.guard.apply(original, tile.values) if self.guard else tile.values
