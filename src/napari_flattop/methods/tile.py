"""A piece of one channel, and how a chain of filters works its way to the piece's core."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from napari_flattop.arrays import Float32, Triple, Window, grown, overlap, relative
from napari_flattop.compiled.buffers import trim


@dataclass(frozen=True)
class Tile:
    values: Float32  # (colour, Z, Y, X) with noise of sigma 1; NaN must never be averaged in
    origin: Triple = (0, 0, 0)  # where its first pixel lies in the image; negative if mirrored
    level: Float32 | None = None  # (colour, Z, Y, X): the noise's sigma, if not 1 everywhere

    @property
    def window(self) -> Window:
        sides = zip(self.origin, self.values.shape[1:], strict=True)
        return tuple(slice(start, start + n) for start, n in sides)

    def stops(self, core: Window, halos: Sequence[Triple]) -> list[Window]:
        """What each of a chain of filters has to produce, for the last to produce the core.

        None computes past the image's border: the next one mirrors what it needs there.
        """
        windows = [core]
        for halo in halos[:0:-1]:
            windows.insert(0, overlap(grown(windows[0], halo), self.window))
        return windows

    def around(self, window: Window, halo: Triple = (0, 0, 0)) -> "Tile":
        """A window with a halo. The tile may end short of that only where the image does."""
        wanted = grown(window, halo)
        held = overlap(wanted, self.window)
        lacking = [
            max(h.start - w.start, w.stop - h.stop) for w, h in zip(wanted, held, strict=True)
        ]

        def cut(array: Float32) -> Float32:
            part = array[:, *relative(held, self.window)]
            if any(lacking):  # on both sides, as NumPy can repeat unequal widths wrongly
                part = np.pad(part, [(m, m) for m in (0, *lacking)], "reflect")
            return part[:, *relative(wanted, grown(held, lacking))]

        z, y, x = (part.start for part in wanted)
        return Tile(cut(self.values), (z, y, x), None if self.level is None else cut(self.level))

    def trimmed(self, margin: Triple) -> "Tile":
        """The tile without a margin."""
        level = None if self.level is None else trim(self.level, margin)
        z, y, x = (start + m for start, m in zip(self.origin, margin, strict=True))
        return Tile(trim(self.values, margin), (z, y, x), level)


class TileFilter(Protocol):
    """A method with everything global settled: a pure function of a tile."""

    @property
    def halo(self) -> Triple:
        """How far the result at a pixel looks, along Z, Y and X."""

    def __call__(self, tile: Tile, core: Window, /) -> Tile:
        """Denoise the core of a tile that holds the core's halo, as far as the image goes.

        What the result holds where the input is NaN is ignored.
        """
