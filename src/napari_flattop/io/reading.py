"""Open whatever is at a path."""

import dataclasses
import re
from itertools import pairwise, zip_longest
from os import PathLike
from pathlib import Path

from natsort import natsorted, ns

from napari_flattop.axes import letter_of
from napari_flattop.io import formats
from napari_flattop.io.errors import blaming
from napari_flattop.io.image import UNKNOWN, Image
from napari_flattop.io.lazy import Stack
from napari_flattop.io.record import restored


def open_image(path: str | PathLike[str], series: int | None = None) -> Image:
    """Open a file, a Zarr store, a DICOM series or a folder of planes, lazily where possible.

    ``series`` picks one image, counted from 0, where the path holds several. Any fault is a
    `FileError` that names the file.
    """
    path = Path(path).absolute()
    with blaming(path):
        if not path.exists():
            raise ValueError("no such file or folder")
        if path.is_dir() and not formats.is_zarr(path):
            image = _read_folder(path, series)
        else:
            image = restored(formats.reader_for(path).read(path, series))
        if len(image.data.shape) < 2 or image.data.dtype.kind not in "uifb":
            raise ValueError(
                "it is not an image of real numbers with two or more axes: "
                f"its shape is {image.data.shape} and its type {image.data.dtype}"
            )
    return dataclasses.replace(image, files=image.files or (path,), series=series)


def _read_folder(folder: Path, series: int | None) -> Image:
    visible = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    files = natsorted(visible, key=lambda path: path.name, alg=ns.IGNORECASE)
    if slices := list(filter(formats.is_dicom, files)):
        image: Image = formats.module("dicom").read_series(slices, series)
        return image
    planes = [path for path in files if formats.format_of(path) in ("tiff", "png")]
    if not planes:
        raise ValueError("the folder is no Zarr image, and holds no DICOM, TIFF or PNG files")
    first = open_image(planes[0], series)
    if set(planes) <= set(first.files):  # an OME-TIFF in several files
        return first
    prefix = _before_number(planes)
    images = [first, *(open_image(path, series) for path in planes[1:])]
    for path, image in zip(planes, images, strict=True):
        if (image.axes, image.data.shape) != (first.axes, first.data.shape):
            raise ValueError(
                f"its files do not form one stack: {planes[0].name} has shape "
                f"{first.data.shape}, and {path.name} has {image.data.shape}"
            )
    return Image(
        Stack([image.data for image in images], (len(images),)),
        _sequence_letter(prefix, first) + first.likely_axes,
        first.scales,
        first.channels,
        files=tuple(planes),
    )


def _before_number(planes: list[Path]) -> str:
    """The text before the one number in which the names differ.

    Unrelated images, or channels taking turns, must not be averaged as if they were depth.
    """
    names = [re.split(r"(\d+)", path.stem.lower()) for path in planes]
    varying = [i for i, parts in enumerate(zip_longest(*names)) if len(set(parts)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:
        raise ValueError(
            f"its files ({planes[0].name} … {planes[-1].name}) are not one numbered sequence; "
            "name the files to denoise each alone, or give each stack a folder"
        )
    steps = [int(b[varying[0]]) - int(a[varying[0]]) for a, b in pairwise(names)]
    if len(set(steps)) > 1:
        raise ValueError(f"files are missing after {planes[steps.index(max(steps))].name}")
    return str(names[0][varying[0] - 1])


def _sequence_letter(prefix: str, first: Image) -> str:
    """What the number counts, if the names say so, as ``t001`` and ``ch2`` do."""
    word = re.search(r"([a-z]*)[-_ ]?$", prefix)
    letter = word and letter_of({"ch": "c"}.get(word[1], word[1]))
    if letter in ("T", "C", "Z") and letter not in first.likely_axes:
        return letter
    return "T" if "Z" in first.likely_axes and "T" not in first.axes else UNKNOWN
