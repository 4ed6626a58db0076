"""Calibrated image files of any size: open them, denoise them, write them."""

from napari_flattop.io.denoising import denoise_file, plan
from napari_flattop.io.errors import FileError
from napari_flattop.io.image import Channel, Image, Orientation, Scale
from napari_flattop.io.reading import open_image
from napari_flattop.io.writing import write_image, write_result

__all__ = [
    "Channel",
    "FileError",
    "Image",
    "Orientation",
    "Scale",
    "denoise_file",
    "open_image",
    "plan",
    "write_image",
    "write_result",
]
