"""Test images, and ways to work the window as a user does."""

import threading

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QMenuBar

PATIENCE = 120_000  # ms; a first call compiles


def halves(shape, seed=0):
    """1000 on the left and 1200 on the right, with noise of sigma 20."""
    clean = np.where(np.arange(shape[-1]) < shape[-1] // 2, 1000, 1200)
    return np.random.default_rng(seed).normal(clean, 20, shape).astype(np.float32)


def colours(shape):
    return np.stack([halves(shape, seed) / 6 for seed in range(3)], axis=-1).astype(np.uint8)


def click(button):
    QTest.mouseClick(button.native, Qt.MouseButton.LeftButton)


def menu_action(viewer, *titles):
    """The action at the end of a path through the menu bar, by the starts of the titles."""
    menu = viewer.window._qt_window.findChild(QMenuBar)
    for title in titles:
        action = next(a for a in menu.actions() if a.text().replace("&", "").startswith(title))
        if menu := action.menu():
            menu.aboutToShow.emit()
    return action


class Gated:
    """A lazy image of 16 tiles, which cannot be read until the gate is opened."""

    shape, dtype, ndim, size, chunks = (2048, 2048), np.dtype(np.float32), 2, 2048**2, (64, 64)

    def __init__(self):
        self._pixels = np.tile(halves((128, 128)), (16, 16))
        self.gate, self.tiles_read, self.readers = threading.Event(), 0, set()

    def __getitem__(self, window):
        block, thread = self._pixels[window], threading.current_thread()
        if thread is not threading.main_thread() and block.size > 500**2:
            self.tiles_read += 1
            self.readers.add(thread)
            self.gate.wait(PATIENCE / 1000)
        return block

    def __array__(self, dtype=None, copy=None):
        return self._pixels

    def finish(self, qtbot):
        """Open the gate, and wait until the run's threads have ended."""
        self.gate.set()
        qtbot.waitUntil(lambda: not any(t.is_alive() for t in list(self.readers)), timeout=PATIENCE)
