"""The Denoise widget."""

from magicgui.widgets import ComboBox, Container, PushButton
from napari.viewer import Viewer

from napari_flattop.methods import METHODS
from napari_flattop.plugin.menu import denoise_active_layer


class DenoiseWidget(Container):  # type: ignore[type-arg]
    def __init__(self, napari_viewer: Viewer) -> None:
        method, run = ComboBox(choices=list(METHODS), label="Method"), PushButton(text="Denoise")
        run.clicked.connect(lambda: denoise_active_layer(napari_viewer, METHODS[method.value]))
        super().__init__(widgets=[method, run])
