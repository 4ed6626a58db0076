"""Compute tiles into an array, decoding each chunk of the source about once."""

import dataclasses
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import dask.array as da
import numpy as np
from dask.base import compute
from numpy.typing import NDArray

from napari_flattop import tiling
from napari_flattop.arrays import Array, Window, extent, overlap, relative
from napari_flattop.io.lazy import Raw, Reordered, Shape, stored_chunks, whole
from napari_flattop.io.workers import Workers
from napari_flattop.tiling import Grid, TiledArray

_PIECE_PIXELS = 2**22


class Target(Reordered):
    """An array being filled, seen with the tiles' axes. Its chunk files tell what is done.

    Zarr renames a chunk into place once it is written, so no kill leaves half of one.
    """

    def holds(self, window: Window) -> bool:
        if isinstance(self.array, np.ndarray):
            return False
        pairs = zip(self._inner(window), self.array.chunks, strict=True)
        spans = (range(part.start // n, math.ceil(part.stop / n)) for part, n in pairs)
        folder = self.array.store.root / self.array.path
        files = (folder.joinpath(*map(str, index)) for index in itertools.product(*spans))
        return all(file.is_file() and file.stat().st_size for file in files)


def copying(array: Array, tile: Shape) -> TiledArray:
    """Tiles that are the array's own pixels."""
    grid = Grid(array.shape, whole(array.shape), tile, (0,) * len(tile))
    return TiledArray(_unchanged, [array], grid, array.dtype)


def _unchanged(core: Window, window: Window, block: NDArray[Any]) -> NDArray[Any]:
    return block


def _read(array: Array, window: Window) -> NDArray[Any]:
    # The caller is one of many workers already.
    return np.asarray(compute(array[window], scheduler="synchronous")[0])


@dataclass(frozen=True)
class _TileWriter:
    function: Callable[..., NDArray[Any]]
    sources: Sequence[Array]
    held: Window  # the part of the image that the sources hold
    out: tiling.Writable
    folder: Path

    def __call__(self, tile: tuple[Window, Window]) -> None:
        if not self.folder.is_dir():  # or the chunk would go to this worker's own disk
            raise FileNotFoundError(f"a worker cannot see {self.folder}; it must be a shared disk")
        core, window = tile
        blocks = [_read(source, relative(window, self.held)) for source in self.sources]
        self.out[core] = self.function(core, window, *blocks)


def fill(
    tiles: TiledArray,
    out: Target,
    workers: Workers,
    folder: Path,
    progress: tiling.Progress | None = None,
) -> None:
    """Write the tiles that ``out`` lacks. Each covers whole chunks, so none share one."""
    grid = _fitted(tiles.grid, out.chunks, workers)
    threads = max(min(workers.threads, workers.tiles_at_once(grid)), 1)
    done = sum(out.holds(grid.core(index)) for index in grid)
    report = progress or (lambda *_: None)
    report(done, len(grid))

    def finish(_: object) -> None:
        nonlocal done
        done += 1
        report(done, len(grid))

    for block, held, sources in _blocks(grid, tiles.sources, out, workers, folder):
        part = dataclasses.replace(grid, region=block)
        wanted = ((part.core(i), part.window(i)) for i in part if not out.holds(part.core(i)))
        writer = _TileWriter(tiles.function, sources, held, out, folder)
        dataclasses.replace(workers, threads=threads).each(writer, wanted, finish)


def _fitted(grid: Grid, chunks: Shape, workers: Workers) -> Grid:
    """Tiles of whole chunks, small enough that every thread can hold one."""
    counts = [math.ceil(side / n) for side, n in zip(grid.tile, chunks, strict=True)]
    while True:
        tile = tuple(count * n for count, n in zip(counts, chunks, strict=True))
        grid = dataclasses.replace(grid, tile=tile)
        if workers.tiles_at_once(grid) >= workers.threads or max(counts) == 1:
            return grid
        longest = max(range(len(tile)), key=lambda axis: (counts[axis] > 1, tile[axis]))
        counts[longest] = math.ceil(counts[longest] / 2)


def _decodings(tile: Sequence[int], grid: Grid, chunks: Shape) -> list[float]:
    """Per axis, how many tiles of this shape read the average chunk."""
    return [
        min((side + 2 * halo + chunk - 1) / side, math.ceil(n / side))
        for side, halo, chunk, n in zip(tile, grid.halo, chunks, grid.shape, strict=True)
    ]


def _blocks(
    grid: Grid, sources: Sequence[Array], out: Target, workers: Workers, folder: Path
) -> Iterator[tuple[Window, Window, Sequence[Array]]]:
    """Groups of tiles still to do, each with the window it reads and the sources cut to it."""
    chunks = stored_chunks(sources[0])
    # A cluster waits while this machine prepares a block, so that has to save it more.
    bearable = 16 if workers.client else 0 if isinstance(sources[0], da.Array) else 2
    if math.prod(_decodings(grid.tile, grid, chunks)) <= bearable:
        yield grid.region, grid.region, sources
        return
    most = workers.buffer / sum(source.dtype.itemsize for source in sources)
    blocks = dataclasses.replace(grid, tile=_block_shape(grid, chunks, most))
    local = dataclasses.replace(workers, client=None)
    for index in blocks:
        block, window = blocks.core(index), blocks.window(index)
        if out.holds(block):
            continue
        in_memory = workers.client is None and math.prod(extent(window)) <= most
        copies = [_copied(s, window, local, None if in_memory else folder) for s in sources]
        yield block, window, copies
        copies.clear()
        for path in folder.glob("*.raw"):
            path.unlink()


def _block_shape(grid: Grid, chunks: Shape, most: float) -> Shape:
    """As many tiles as ``most`` pixels allow, or more if chunks would be decoded too often."""
    block = list(grid.tile)
    while growing := [axis for axis, n in enumerate(grid.shape) if block[axis] < n]:
        repeats = _decodings(block, grid, chunks)
        axis = max(growing, key=lambda axis: (repeats[axis], axis))
        # Where one chunk spans the axis, anything short of all of it decodes the chunk again.
        spanned = [a for a in growing if chunks[a] >= grid.shape[a]]
        axis = spanned[-1] if spanned else axis
        larger = [side + grid.tile[a] * (a == axis) for a, side in enumerate(block)]
        sides = zip(larger, grid.halo, grid.shape, strict=True)
        pixels = math.prod(min(side + 2 * halo, n) for side, halo, n in sides)
        if pixels > most and not spanned and math.prod(repeats) <= 4:
            break
        block = larger
    return tuple(block)


def _copied(source: Array, window: Window, workers: Workers, folder: Path | None) -> Array:
    """A window of the source, decoded chunk by chunk into memory or into a file in ``folder``."""
    shape = extent(window)
    copy: Any = (
        np.empty(shape, source.dtype)
        if folder is None
        else Raw.create(folder / f"{uuid.uuid4().hex}.raw", shape, source.dtype)
    )
    if isinstance(source, da.Array):  # each computation costs time for every chunk there is
        da.store(source[window], copy, lock=False, scheduler="threads", num_workers=workers.threads)
        return cast(Array, copy)
    chunks = stored_chunks(source)
    piece = list(chunks)
    for axis in reversed(range(len(piece))):
        piece[axis] *= min(
            max(_PIECE_PIXELS // math.prod(piece), 1), math.ceil(shape[axis] / piece[axis]) + 1
        )
        piece[axis] = min(piece[axis], source.shape[axis])
    aligned = tuple(slice(w.start // n * n, w.stop) for w, n in zip(window, chunks, strict=True))
    pieces = Grid(source.shape, aligned, tuple(piece), (0,) * len(piece))
    at_once = workers.buffer / (2 * math.prod(piece) * source.dtype.itemsize)
    workers = dataclasses.replace(workers, threads=max(min(workers.threads, int(at_once)), 1))
    parts = (overlap(pieces.core(index), window) for index in pieces)
    workers.each(partial(_copy_part, source, copy, window), parts)
    return cast(Array, copy)


def _copy_part(source: Array, copy: tiling.Writable, window: Window, part: Window) -> None:
    copy[relative(part, window)] = _read(source, part)
