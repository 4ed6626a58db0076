"""Open napari on a denoised sample; with no display, write a before-and-after picture."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

from napari_flattop import denoise

PICTURE = Path("flattop-demo.png")
_CAPTION, _GAP = 32, 8  # pixels


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--picture", action="store_true", help=f"Write {PICTURE} even if there is a display."
    )


def run(options: argparse.Namespace) -> int:
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if options.picture or (sys.platform == "linux" and not on_screen):
        _write_picture()
        print(f"wrote {PICTURE.resolve()}")
    else:
        _open_napari()
    return 0


def _open_napari() -> None:
    import napari

    from napari_flattop.plugin.layers import denoise_layer

    viewer = napari.Viewer(title="napari-flattop")
    (noisy,) = viewer.open_sample("napari-flattop", "cells_2d")
    viewer.window.add_plugin_dock_widget("napari-flattop", "Denoise")
    viewer.add_layer(denoise_layer(noisy))
    viewer.canvas.grid.enabled, viewer.canvas.grid.stride = True, 1
    viewer.reset_view()
    napari.run()


def _write_picture() -> None:
    from PIL import Image, ImageDraw

    from napari_flattop.plugin.samples import noisy_cells_2d

    noisy = noisy_cells_2d()
    denoised = denoise(noisy)
    height, width = noisy.shape
    picture = Image.new("L", (2 * width + _GAP, height + _CAPTION), "white")
    limits = np.percentile(denoised, [0, 99.9])
    for number, (caption, pixels) in enumerate({"Noisy": noisy, "Denoised": denoised}.items()):
        left = number * (width + _GAP)
        grey = np.interp(pixels, limits, [0, 255]).round().astype(np.uint8)
        picture.paste(Image.fromarray(grey), (left, _CAPTION))
        ImageDraw.Draw(picture).text((left + _GAP, _GAP // 2), caption, "black", font_size=20)
    picture.save(PICTURE)
