"""Errors of one line that name the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from napari_flattop.tiling import Cancelled


class FileError(ValueError):
    """A file cannot be read or written. The message names it."""


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report whatever a format's library raises as a fault of this file."""
    try:
        yield
    except (FileError, Cancelled):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise FileError(f"{path}: {' '.join(cause.split())}") from error


def size_text(size: float) -> str:
    unit, factor = next((u, f) for u, f in _SIZES.items() if size >= f or f == 1)
    return f"{size / factor:.4g} {unit}"


_SIZES = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "bytes": 1}


def check_length(path: Path, needed: int) -> None:
    """Refuse a file that is shorter than its header says."""
    if (size := path.stat().st_size) < needed:
        raise FileError(
            f"{path}: truncated or damaged; its header describes {size_text(needed)}, "
            f"but the file has {size_text(size)}"
        )


def check_fits_memory(needed: int) -> None:
    if needed > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"it has to be held whole, which takes {size_text(needed)}; "
            f"the limit is this machine's {size_text(memory)} of memory"
        )
