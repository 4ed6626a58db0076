"""What a menu command does."""

from napari.utils.notifications import show_error
from napari.viewer import Viewer

from napari_flattop.methods import Method
from napari_flattop.plugin.layers import Request
from napari_flattop.plugin.runs import Run, Runs, unwrapped
from napari_flattop.settings import Settings


def denoise_active_layer(viewer: Viewer, method: Method) -> None:
    viewer = unwrapped(viewer)
    request = Request.of(viewer.layers.selection.active, Settings(method))
    Runs.of(viewer).add(Run(request, lambda error: show_error(str(error))))
