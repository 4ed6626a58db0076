"""Regenerate the pictures of the widget in docs/images. Without a display, use xvfb-run."""

import os
import time
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's preferences

import napari
from qtpy.QtWidgets import QApplication

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def wait_until(condition):
    """Run the event loop until the condition has held for a moment, so that all is drawn."""
    deadline, since = time.monotonic() + 120, time.monotonic()
    while time.monotonic() < since + 0.5:
        QApplication.processEvents()
        time.sleep(0.005)
        since = since if condition() else time.monotonic()
        if time.monotonic() > deadline:
            raise TimeoutError("the widget did not get ready")


def main():
    IMAGES.mkdir(parents=True, exist_ok=True)
    viewer = napari.Viewer()
    viewer.window.resize(1280, 760)
    viewer.open_sample("napari-flattop", "cells_3d")
    _, widget = viewer.window.add_plugin_dock_widget("napari-flattop", "Denoise")
    widget.preview.switch.value = True
    wait_until(lambda: widget.preview.layer is not None and "about" in widget.output.cost.text())
    viewer.reset_view()
    wait_until(lambda: True)
    viewer.screenshot(IMAGES / "widget.png", canvas_only=False, flash=False)

    comparison = widget.preview.comparison
    comparison.compare()
    wait_until(lambda: not any(tile.icon().isNull() for tile in comparison.tiles.values()))
    comparison.grab().save(str(IMAGES / "widget-compare.png"))
    comparison.reject()

    viewer.theme = "light"
    widget.preview.removed.native.click()
    widget.folds["Diagnostics"].toggle.click()
    viewer.window.resize(1280, 1000)
    wait_until(lambda: widget.charts.diagnosis is not None)
    viewer.screenshot(IMAGES / "widget-diagnostics.png", canvas_only=False, flash=False)
    viewer.close()


if __name__ == "__main__":
    main()
