"""Run a function over an array tile by tile, with halos. Knows nothing of denoising."""

from napari_flattop.tiling.graph import TiledArray
from napari_flattop.tiling.grid import Grid, split_for_threads
from napari_flattop.tiling.run import Cancelled, Progress, Writable, check, run, thread_count

__all__ = [
    "Cancelled",
    "Grid",
    "Progress",
    "TiledArray",
    "Writable",
    "check",
    "run",
    "split_for_threads",
    "thread_count",
]
