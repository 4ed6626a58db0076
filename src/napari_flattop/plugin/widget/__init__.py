"""The Denoise widget: a form, a planner that turns it into a job, and panels that show the job."""

from napari_flattop.plugin.widget.dock import DenoiseWidget

__all__ = ["DenoiseWidget"]
