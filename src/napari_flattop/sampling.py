"""A bounded sample of one channel, from places that depend on nothing but the image."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_flattop.arrays import Array, Float64, Window, read
from napari_flattop.axes import Layout
from napari_flattop.noise.gaps import flat_regions

_WANTED = 2**18  # usable pixels
_MOST_READ = 2**23  # pixels to look through when most of the image is masked or empty


@dataclass(frozen=True)
class Sample:
    """Crops of equal shape."""

    layout: Layout
    crops: Float64  # (crop, colour, Z, Y, X); NaN where masked or not finite
    windows: list[Window]  # where each lies in the image

    @property
    def origins(self) -> NDArray[np.intp]:
        """(crop, 3): where each starts in the volume."""
        return np.array([self.layout.in_volume((s.start for s in w), 0) for w in self.windows])


def read_crops(array: Array, layout: Layout, windows: list[Window]) -> Float64:
    crops = np.stack([layout.volumes(block) for block in read(array, windows)], dtype=np.float64)
    return crops.reshape(len(windows), *crops.shape[-4:])


def draw_sample(image: Array, layout: Layout, channel: int, mask: Array | None = None) -> Sample:
    """Read crops spread over the channel until they hold enough pixels that vary."""
    shape = _crop_shape(layout)
    pixels = math.prod(shape)
    places = itertools.islice(_places(layout, shape, channel), _MOST_READ // pixels + 1)
    crops: list[Float64] = []
    windows: list[Window] = []
    varying: list[int] = []
    while sum(varying) < _WANTED / 2:
        if not (batch := list(itertools.islice(places, _WANTED // pixels + 1))):
            break
        values = read_crops(image, layout, batch)
        usable = np.isfinite(values)
        if mask is not None:
            usable &= read_crops(mask, layout, batch) != 0
        values[~usable] = np.nan
        crops.extend(values)
        windows.extend(batch)
        varying.extend((usable & ~flat_regions(values)).reshape(len(batch), -1).sum(axis=1))
    # Crops in which nothing varies tell nothing; the fullest of the rest bound the work.
    fullest = np.argsort(np.negative(varying), kind="stable")[: 2 * _WANTED // pixels + 1]
    kept = sorted(i for i in fullest if varying[i]) or [0]
    return Sample(layout, np.stack([crops[i] for i in kept]), [windows[i] for i in kept])


def _crop_shape(layout: Layout) -> tuple[int, ...]:
    depth, height, width = layout.volume_shape
    side = 64 if depth <= 4 else 32
    crop = min(depth, 12), min(height, side), min(width, side)
    per_axis = zip(layout.axes, layout.in_image(crop, 1), strict=True)
    return tuple(layout.size("S") if letter == "S" else n for letter, n in per_axis)


def _starts(length: int, size: int) -> list[int]:
    """Where crops start so as to cover an axis, the same from either end."""
    count, slack = math.ceil(length / size), length - size
    count += count % 2 and slack % 2
    half = [slack * i // max(count - 1, 1) for i in range((count + 1) // 2)]
    return sorted({*half, *(slack - start for start in half)})


def _places(layout: Layout, shape: tuple[int, ...], channel: int) -> Iterator[Window]:
    """The cells of a grid of crops, in an order of which any beginning is evenly spread."""
    starts = [
        [channel] if letter == "C" else _starts(n, size)
        for letter, n, size in zip(layout.axes, layout.shape, shape, strict=True)
    ]
    # Irrational strides, one per volume axis and batch letter, so axis order does not matter.
    roles = [
        layout.volume_axes.find(a) if a in layout.along else 3 + "TCZYXS".index(a)
        for a in layout.axes
    ]
    strides = np.sqrt([2, 3, 7, 5, 11, 13, 17, 19, 23])[roles]
    counts = [len(along_axis) for along_axis in starts]
    cells = (
        np.arange(1, min(8 * math.prod(counts), 20_000))[:, None] * strides % 1 * counts
    ).astype(int)
    for cell in dict.fromkeys(map(tuple, cells.tolist())):
        yield tuple(
            slice(s[i], s[i] + size) for s, i, size in zip(starts, cell, shape, strict=True)
        )
