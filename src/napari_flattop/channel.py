"""One channel's way through a tile: stabilise, filter, restore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flattop.arrays import Float32, Float64, Window, relative
from napari_flattop.methods.base import Method, Scene, Tile, TileFilter
from napari_flattop.noise import NoiseModel
from napari_flattop.noise.gaps import FLAT_SIDE, flat_regions
from napari_flattop.sampling import Sample

_FAR_OUT = 1e15  # sigmas; a "no data" value, whose square float32 could not sum


@dataclass(frozen=True)
class Scaling:
    """Between a colour's own units and float32 with noise of sigma 1."""

    model: NoiseModel
    centre: float  # taken off first, so that float32 resolves the noise of a bright image
    strength: float

    @classmethod
    def of(cls, model: NoiseModel, crops: Float64, strength: float) -> "Scaling":
        values = crops.ravel()[::61]
        values = values[~np.isnan(values)]
        usable = values.size and not model.is_silent
        return cls(model, float(np.median(model.stabilise(values))) if usable else 0.0, strength)

    def forward(self, values: NDArray[Any], mask: NDArray[Any] | None = None) -> Float32:
        """NaN marks the pixels to leave as they are."""
        if self.model.is_silent:
            return np.full(values.shape, np.nan, np.float32)
        wide = values.astype(np.float64)
        if mask is not None:
            wide[mask == 0] = np.nan
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (self.model.stabilise(wide) - self.centre).astype(np.float32)
            scaled /= self.strength
        scaled[flat_regions(wide) | (np.abs(scaled) > _FAR_OUT) | np.isinf(values)] = np.nan
        return scaled

    def backward(self, scaled: Float32) -> Float64:
        return self.model.restore(np.multiply(scaled, self.strength, dtype=float) + self.centre)


@dataclass(frozen=True)
class ChannelFilter:
    """Denoises any part of one channel, given that part's surroundings."""

    scalings: tuple[Scaling, ...]  # one per colour
    filter: TileFilter

    @classmethod
    def of(
        cls, method: Method, sample: Sample, models: Sequence[NoiseModel], strength: float
    ) -> "ChannelFilter":
        colours = sample.crops.swapaxes(0, 1)
        scalings = tuple(Scaling.of(m, c, strength) for m, c in zip(models, colours, strict=True))
        crops = np.stack([s.forward(c) for s, c in zip(scalings, colours, strict=True)], axis=1)
        return cls(scalings, method.prepare(Scene(sample.layout, crops)))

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
        inner = relative(core, window)
        usable = ~np.isnan(scaled[:, *inner])
        if not usable.any():
            return
        z, y, x = (part.start for part in core)
        result = self.filter(Tile(_with_halo(scaled, inner, self.filter.halo), (z, y, x)))
        for scaling, colour, target, where in zip(self.scalings, result, out, usable, strict=True):
            np.copyto(target, _rounded(scaling.backward(colour), out.dtype), "unsafe", where)


def _with_halo(volume: Float32, core: Window, halo: Sequence[int]) -> Float32:
    """The core and its halo, which is mirrored where the image ends."""
    for axis, (part, margin) in enumerate(zip(core, halo, strict=True), start=1):
        first, last, length = part.start - margin, part.stop + margin, volume.shape[axis]
        if first >= 0 and last <= length:
            volume = volume[(slice(None),) * axis + (slice(first, last),)]
        else:
            period = max(2 * length - 2, 1)
            phase = np.arange(first, last) % period
            volume = volume.take(np.minimum(phase, period - phase), axis)
    return volume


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
