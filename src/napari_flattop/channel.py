"""One channel's way through a tile: stabilise, filter, restore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flattop.arrays import Float32, Window, relative
from napari_flattop.axes import Layout
from napari_flattop.methods.base import Method, Scene, Tile, TileFilter
from napari_flattop.noise import NoiseModel
from napari_flattop.noise.gaps import FLAT_SIDE
from napari_flattop.noise.scaling import Scaling
from napari_flattop.sampling import Sample


def scene_of(
    sample: Sample, models: Sequence[NoiseModel], strength: float
) -> tuple[tuple[Scaling, ...], Scene]:
    """The scaling of each colour, and the sample as methods see it."""
    layout, colours = sample.layout, sample.crops.swapaxes(0, 1)
    scalings = tuple(Scaling.of(m, c, strength) for m, c in zip(models, colours, strict=True))
    crops = np.stack([s.forward(c) for s, c in zip(scalings, colours, strict=True)], axis=1)
    levels = None
    if any(model.level for model in models):
        grids = (
            [o + np.arange(n) for o, n in zip(origin, crops.shape[2:], strict=True)]
            for origin in sample.origins
        )
        levels = np.stack([_level(models, layout, pixels) for pixels in grids])
    # Colours come from one sensor, so one correlation serves them all.
    shared = max(models, key=lambda model: len(model.correlation)).correlation
    correlation = layout.in_volume((shared.get(letter, ()) for letter in layout.axes), ())
    return scalings, Scene(layout, crops, levels, correlation, strength)


@dataclass(frozen=True)
class ChannelFilter:
    """Denoises any part of one channel, given that part's surroundings."""

    layout: Layout
    scalings: tuple[Scaling, ...]  # one per colour
    filter: TileFilter

    @classmethod
    def of(
        cls, method: Method, sample: Sample, models: Sequence[NoiseModel], strength: float
    ) -> "ChannelFilter":
        scalings, scene = scene_of(sample, models, strength)
        return cls(sample.layout, scalings, method.prepare(scene))

    @property
    def halo(self) -> tuple[int, ...]:
        """The filter's, and enough beyond it to recognise flat regions."""
        z, y, x = self.filter.halo
        return z, y + FLAT_SIDE - 1, x + FLAT_SIDE - 1

    def apply(
        self,
        volume: NDArray[Any],
        mask: NDArray[Any] | None,
        core: Window,
        window: Window,
        out: NDArray[Any],
    ) -> None:
        """Overwrite the usable pixels of ``out``, the core of ``volume``, with their estimates."""
        masks = [None] * len(volume) if mask is None else mask
        scaled = np.stack(
            [s.forward(v, m) for s, v, m in zip(self.scalings, volume, masks, strict=True)]
        )
        usable = ~np.isnan(scaled[:, *relative(core, window)])
        if not usable.any():
            return
        # Only the box around the usable pixels needs any work.
        box = _bounding_box(usable)
        core = tuple(
            slice(c.start + b.start, c.start + b.stop) for c, b in zip(core, box, strict=True)
        )
        usable, out = usable[:, *box], out[:, *box]
        halo = self.filter.halo
        sides = zip(core, halo, self.layout.volume_shape, strict=True)
        pixels = [_mirrored(np.arange(c.start - h, c.stop + h), n) for c, h, n in sides]
        for axis, (wanted, part) in enumerate(zip(pixels, window, strict=True), start=1):
            scaled = _take(scaled, wanted - part.start, axis)
        z, y, x = (part.start - h for part, h in zip(core, halo, strict=True))
        models = [scaling.model for scaling in self.scalings]
        level = _level(models, self.layout, pixels) if any(m.level for m in models) else None
        tile = Tile(scaled, (z, y, x), level)
        result, level = self.filter(tile), tile.trimmed(halo).level
        for colour, scaling in enumerate(self.scalings):
            restored = scaling.backward(result[colour], None if level is None else level[colour])
            np.copyto(out[colour], _rounded(restored, out.dtype), "unsafe", usable[colour])


def _bounding_box(flags: NDArray[np.bool_]) -> Window:
    """Along Z, Y and X, over all colours."""
    spans = (np.flatnonzero(flags.any(axis=others)) for others in [(0, 2, 3), (0, 1, 3), (0, 1, 2)])
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)


def _level(models: Sequence[NoiseModel], layout: Layout, pixels: list[NDArray[np.intp]]) -> Float32:
    """Each colour's factor on sigma, on a grid of pixels."""
    ones = np.ones([len(along_axis) for along_axis in pixels])
    factors = [model.level.over(layout, pixels) if model.level else ones for model in models]
    return np.stack(factors, dtype=np.float32)


def _mirrored(coordinates: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    """Coordinates past an axis's ends, reflected back into it."""
    period = max(2 * length - 2, 1)
    return np.minimum(coordinates % period, -coordinates % period)


def _take(volume: Float32, indices: NDArray[np.intp], axis: int) -> Float32:
    """``take``, without the copy if the indices are a plain range."""
    if indices[-1] - indices[0] == len(indices) - 1:
        return volume[(slice(None),) * axis + (slice(indices[0], indices[-1] + 1),)]
    return volume.take(indices, axis)


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Values that fit the type: an integer type gets the nearest that it can hold."""
    if dtype.kind == "f":
        return values
    limits = np.iinfo(dtype)
    highest = np.nextafter(float(limits.max), 0) if dtype.itemsize == 8 else limits.max
    return np.asarray(np.clip(np.rint(np.nan_to_num(values)), limits.min, highest))


def converted(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy in another type, without wrapping around."""
    fits = np.can_cast(values.dtype, dtype)
    return (values if fits else _rounded(values.astype(float), dtype)).astype(dtype, order="C")
