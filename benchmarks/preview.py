"""How long the widget's preview takes to follow a change, in a real window (or xvfb-run).

Each time runs from the change until the preview layer holds the new pixels. Compilation and
the first noise estimate come before it, and the source is in memory.
"""

import os
import time
from functools import partial

os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's preferences

import napari
import numpy as np
from common import table
from inputs import INPUTS
from qtpy.QtCore import QEventLoop

from napari_flattop.methods import METHODS
from napari_flattop.plugin.samples import noisy_cells_2d

VIEW, REPEATS = 512, 9
CASES = [((2048, 2048), 150), ((16384, 16384), 150), ((64, 2048, 2048), 500)]  # with target ms


def cells(shape):
    """The 2D sample, tiled, and shifted from plane to plane."""
    plane = np.tile(noisy_cells_2d(), (shape[-2] // 512, shape[-1] // 512))
    return plane if len(shape) == 2 else np.stack([np.roll(plane, z, 1) for z in range(shape[0])])


def milliseconds(preview, change, step=0):
    loop, start = QEventLoop(), time.perf_counter()
    preview.updated.connect(stop := lambda: loop.quit())
    change(step)
    loop.exec()
    preview.updated.disconnect(stop)
    return 1000 * (time.perf_counter() - start)


def empty(viewer):
    viewer.layers.clear()
    viewer.screenshot(flash=False)  # or napari can crash when it next draws


def show(viewer, widget, pixel_size=1):
    milliseconds(widget.preview, lambda _: setattr(widget.preview.switch, "value", True))
    # The canvas is not square, so the view gets the same area instead.
    viewer.scene.camera.zoom = np.sqrt(np.prod(viewer.canvas.size)) / (VIEW * pixel_size)
    milliseconds(widget.preview, partial(change_strength, widget), -1)


def change_strength(widget, step):
    widget.form.strength.write(1.01 + step / 100)


def measure(viewer, widget, shape):
    """The median time for each kind of change."""
    empty(viewer)
    image = cells(shape)
    pyramid = [image[:: 2**level, :: 2**level] for level in range(6)]
    viewer.add_image(pyramid if shape[-1] > 4096 else image, contrast_limits=(100, 210))
    camera, preview = viewer.scene.camera, widget.preview
    show(viewer, widget)
    changes = {
        "pan": lambda step: setattr(camera, "center", (600 + 50 * step, 600 + 50 * step)),
        "strength": partial(change_strength, widget),
    }
    if len(shape) == 3:
        changes["plane"] = lambda step: viewer.dims.set_current_step(0, 10 + step)
    return {
        name: np.median([milliseconds(preview, change, step) for step in range(REPEATS)])
        for name, change in changes.items()
    }


def every_method(viewer, widget, case):
    """The time for a change of strength."""
    empty(viewer)
    space = case.axes.replace("S", "")
    scale = [(case.spacing or {}).get(letter, 1) for letter in space]
    viewer.add_image(case.image(), rgb=space != case.axes, axis_labels=tuple(space), scale=scale)
    if case.is_masked:
        widget.form.mask.value = viewer.add_labels(case.mask())
    show(viewer, widget, scale[-1])
    for method in METHODS.values():
        widget.form.method.write(method)
        change = partial(change_strength, widget)
        yield round(min(milliseconds(widget.preview, change, step) for step in range(3)))


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1280, 760)
    _, widget = viewer.window.add_plugin_dock_widget("napari-flattop", "Denoise")
    rows = [
        [" × ".join(map(str, shape)), change, round(took), target]
        for shape, target in CASES
        for change, took in measure(viewer, widget, shape).items()
    ]
    table(["Layer", "Change", "ms", "Target"], rows)
    rows = ([label, *every_method(viewer, widget, case)] for label, case in INPUTS.items())
    table(["Preview, ms", *METHODS], rows)
    viewer.close()


if __name__ == "__main__":
    main()
