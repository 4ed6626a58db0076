"""Where a result grows until it is complete, and what lets an interrupted run go on."""

import contextlib
import math
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from napari_flattop.arrays import Window
from napari_flattop.documents import read_json, write_json
from napari_flattop.io.formats import is_zarr
from napari_flattop.io.lazy import Raw, Shape

VERSION = 1
SUFFIX = ".flattop-partial"


def check_output(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse a path at which writing would destroy something."""
    target, exists = path.resolve(), path.exists()
    for source in map(Path.resolve, inputs):
        nested = source.is_relative_to(target) or target.is_relative_to(source)
        if nested or (exists and source.exists() and path.samefile(source)):
            raise ValueError("the output would replace or alter an input; choose another path")
    if exists and not overwrite:
        raise ValueError("exists already; choose another path, or ask to overwrite it")
    if path.is_dir() and not is_zarr(path) and any(path.iterdir()):
        raise ValueError("is a folder that holds no Zarr image, so it is never overwritten")


class Ledger:
    """One byte for each chunk of an array, set once it is written; on disk if the array is."""

    def __init__(self, path: Path | None, shape: Shape, chunks: Shape) -> None:
        counts = tuple(math.ceil(n / size) for n, size in zip(shape, chunks, strict=True))
        self.path, self.chunks, self._marks = path, chunks, np.zeros(counts, np.uint8)
        if path is not None:
            with path.open("ab") as file:  # real bytes, so that a full disk cannot fail a mark
                file.write(bytes(self._marks.size - file.tell()))
            self._marks = np.fromfile(path, np.uint8).reshape(counts)

    def _cells(self, window: Window) -> Window:
        pairs = zip(window, self.chunks, strict=True)
        return tuple(slice(part.start // n, math.ceil(part.stop / n)) for part, n in pairs)

    def __contains__(self, window: Window) -> bool:
        return bool(self._marks[self._cells(window)].all())

    def add(self, window: Window) -> None:
        cells = self._cells(window)
        self._marks[cells] = 1
        if self.path is not None:
            Raw(self.path, 0, self._marks.shape, np.uint8)[cells] = self._marks[cells]


@dataclass(frozen=True)
class Workspace:
    """A folder beside the output. Only `publish` touches the output's own path."""

    output: Path
    folder: Path

    @property
    def draft(self) -> Path:
        """Where to write the result. Files put beside it are published with it."""
        return self.folder / "result" / self.output.name

    @property
    def has_progress(self) -> bool:
        return any(1 in ledger.read_bytes() for ledger in self.folder.glob("*.done"))

    def ledger(self, level: int, shape: Shape, chunks: Shape) -> Ledger:
        return Ledger(self.folder / f"{level}.done", shape, chunks)

    def publish(self) -> None:
        for leftover in self.draft.rglob("*.partial"):  # chunks that a killed writer had begun
            leftover.unlink()
        self._forget()
        for companion in set(self.draft.parent.iterdir()) - {self.draft}:
            companion.replace(self.output.with_name(companion.name))
        if self.output.exists() and (self.output.is_dir() or self.draft.is_dir()):
            self.output.rename(self.folder / "replaced")
        self.draft.replace(self.output)

    def _forget(self) -> None:
        for ledger in self.folder.glob("*.done"):
            ledger.unlink()

    def begin(self, identity: str | None, overwrite: bool) -> None:
        run = self.folder / "run.json"
        if self.has_progress:
            earlier = read_json(run, "run", VERSION, lambda data: data["identity"])
            if identity is not None and earlier == identity:
                return
            if earlier is not None and not overwrite:
                raise ValueError(
                    "an unfinished run had other settings or another input; repeat that run to "
                    f"finish it, or start again by asking to overwrite or deleting {self.folder}"
                )
        self._forget()
        for stale in filter(Path.is_dir, self.folder.iterdir()):
            shutil.rmtree(stale)
        self.draft.parent.mkdir()
        write_json(run, "run", VERSION, {"identity": identity})


@contextlib.contextmanager
def workspace(output: Path, identity: str | None, overwrite: bool) -> Iterator[Workspace]:
    """Work that fails is kept if it has an ``identity`` by which a later run can know it."""
    work = Workspace(output, output.with_name(output.name + SUFFIX))
    work.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work.folder / "lock").acquire(blocking=False)
    except Timeout:
        raise ValueError("another run is writing it now") from None
    keep = True
    try:
        with lock:
            work.begin(identity, overwrite)
            try:
                yield work
            finally:
                keep = identity is not None and work.has_progress
    finally:
        if not keep:
            shutil.rmtree(work.folder, ignore_errors=True)
