"""Ways to get the same result again: Python code, and the settings file."""

from dataclasses import replace

from magicgui.widgets import CheckBox
from psygnal import Signal
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_flattop.plugin.widget.parts import Rows, Text, button, side_by_side
from napari_flattop.plugin.widget.planner import Planner
from napari_flattop.plugin.wording import as_python
from napari_flattop.settings import Settings

_FILES = "Settings (*.json)"


class Repeat(Rows):
    failed = Signal(Exception)

    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self._planner = planner
        self.copy = button("Copy as Python", "Code that gives exactly this result.", self._copy)
        self.save = button("Save…", "The command line takes the same file.", self._save)
        self.load = button("Load…", "Take all settings from a file.", self._load)
        self.fixed = CheckBox(
            text="Save this image's noise and voxel size too",
            tooltip="For images of this same channel, from one session on one instrument.\n"
            "Otherwise they are found again for each image.",
        )
        self.note = Text()
        self.add(None, side_by_side(self.copy, self.save, self.load))
        self.add(None, self.fixed)
        self.add(None, self.note)
        planner.changed.connect(self._plan_changed)
        self._plan_changed()

    def _plan_changed(self) -> None:
        self.copy.enabled = self.save.enabled = self._planner.plan is not None
        self.note.say("")

    def _copy(self) -> None:
        if (plan := self._planner.plan) and (clipboard := QApplication.clipboard()):
            clipboard.setText(as_python(plan.request, plan.job))
            self.note.say("Copied. Paste it into napari's console.")

    def _save(self) -> None:
        if (plan := self._planner.plan) is None:
            return
        settings, used = self._planner.form.read(), plan.job.settings
        if self.fixed.value:
            settings = replace(settings, axes=used.axes, spacing=used.spacing, noise=used.noise)
        elif plan.request.flat is not None:  # a file cannot hold the region itself
            settings = replace(settings, noise=used.noise)
        path, _ = QFileDialog.getSaveFileName(self, "Save settings", "denoise.json", _FILES)
        if not path:
            return
        try:
            settings.save(path)
        except OSError as error:
            self.failed.emit(error)
        else:
            self.note.say("Saved." if plan.request.mask is None else "Saved, without the mask.")

    def _load(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Load settings", "", _FILES)
        if not path:
            return
        try:
            self._planner.form.write(Settings.load(path))
        except (OSError, ValueError) as error:
            self.failed.emit(error)
