"""From an image layer to a job, and from its result to a new layer. Needs no window."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from napari.layers import Image, Layer

from napari_flattop.job import Chunks, Job
from napari_flattop.methods import Method, NLMeans
from napari_flattop.plugin.geometry import axes_of, finest, spacing_of
from napari_flattop.plugin.regions import region_of
from napari_flattop.settings import Settings

METADATA_KEY = "napari-flattop"


@dataclass(frozen=True)
class Request:
    """What to denoise and how, read from the layers at once so that any thread can plan it."""

    layer: Image
    image: Any
    settings: Settings
    mask: Any = None
    mask_name: str | None = None

    @classmethod
    def of(cls, layer: Any, settings: Settings, mask: Any = None) -> "Request":
        """Axes and spacing that the settings leave out are the layer's."""
        if not isinstance(layer, Image):
            raise TypeError(f"only an image layer can be denoised; got {type(layer).__name__}")
        axes = axes_of(layer) if settings.axes is None else settings.axes
        spacing = settings.spacing or spacing_of(layer, str(axes).upper())
        settings = dataclasses.replace(settings, axes=axes, spacing=spacing)
        if isinstance(mask, Layer):
            return cls(layer, finest(layer), settings, region_of(mask, layer), mask.name)
        return cls(layer, finest(layer), settings, mask)

    def plan(self) -> Job:
        return Job.plan(self.image, self.settings, self.mask)

    def result_layer(self, job: Job, data: Any) -> Image:
        """A layer that lies and looks like the source. A list of arrays is a pyramid."""
        _, state, _ = self.layer.as_layer_data_tuple()
        record = {
            "source": self.layer.name,
            "mask": self.mask_name,
            "settings": job.settings.to_dict(),
        }
        changes = {
            "name": f"{self.layer.name} denoised",
            "metadata": {**self.layer.metadata, METADATA_KEY: record},
            "multiscale": isinstance(data, list),
            "locked_data_level": None,
            "visible": True,
        }
        result = Image(data, **{**state, **changes})
        result.contrast_limits_range = self.layer.contrast_limits_range
        return result


def denoise_layer(
    layer: Image,
    method: Method = NLMeans(),  # noqa: B008 (frozen)
    *,
    mask: Any = None,
    chunks: Chunks = None,
    threads: int | None = None,
    **arguments: Any,
) -> Image:
    """Denoise a napari image layer into a new one, in memory. Blocks, and needs no window.

    The arguments are those of `denoise`. ``axes`` and ``spacing`` default to what the layer's
    labels, units and scale say, and ``mask`` may be a Labels or Shapes layer. Of a multiscale
    layer, the finest level is used. The result has the source's transforms, units, labels and
    display settings, and what was done in ``metadata["napari-flattop"]``.

    Examples
    --------
    >>> from napari_flattop.plugin.samples import noisy_cells_2d
    >>> result = denoise_layer(Image(noisy_cells_2d(), name="cells"), strength=1.2)
    >>> result.name, result.metadata["napari-flattop"]["settings"]["axes"]
    ('cells denoised', 'YX')
    """
    request = Request.of(layer, Settings(method, **arguments), mask)
    job = request.plan()
    return request.result_layer(job, job.compute(chunks, threads=threads))
