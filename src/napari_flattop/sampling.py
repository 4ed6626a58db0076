"""A bounded sample of one channel, from places that depend on nothing but the image."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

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
        values = np.stack([layout.volumes(b) for b in read(image, batch)], dtype=np.float64)
        usable = np.isfinite(values)
        if mask is not None:
            usable &= np.stack([layout.volumes(b) for b in read(mask, batch)]) != 0
        values[~usable] = np.nan
        crops.extend(values.reshape(len(batch), *values.shape[-4:]))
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


def _places(layout: Layout, shape: tuple[int, ...], channel: int) -> Iterator[Window]:
    """The cells of a grid of crops, in an order of which any beginning is evenly spread."""
    starts = [
        [channel]
        if letter == "C"
        else np.linspace(0, n - size, math.ceil(n / size)).astype(int).tolist()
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
