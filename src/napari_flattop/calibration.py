"""Settle the noise of each channel of an image, once, from a sample."""

from typing import NamedTuple

from napari_flattop.inputs import Source
from napari_flattop.noise import Noise, NoiseModel, PerChannel, Rician
from napari_flattop.noise.estimate import fit_model
from napari_flattop.sampling import Sample, draw_sample


class Calibration(NamedTuple):
    sample: Sample
    models: list[NoiseModel]  # one per colour


def calibrate(source: Source, noise: Noise | None) -> list[Calibration]:
    """For each channel, a sample and its models: as given, or else estimated."""
    channels, colours = source.layout.size("C"), source.layout.colours
    given = noise.models if isinstance(noise, PerChannel) else (noise,) * channels * colours
    if len(given) != channels * colours:
        raise ValueError(
            f"noise must have one model, or one for each of the image's {channels * colours} "
            f"channels or colours; got {len(given)}"
        )
    calibrations = []
    for channel in range(channels):
        sample = draw_sample(source.image, source.layout, channel, source.mask)
        models = [_completed(given[channel * colours + c], sample, c) for c in range(colours)]
        calibrations.append(Calibration(sample, models))
    return calibrations


def merged(calibrations: list[Calibration]) -> Noise:
    """The models of all channels as one object."""
    models = tuple(model for calibration in calibrations for model in calibration.models)
    return models[0] if len(models) == 1 else PerChannel(models)


def _completed(model: NoiseModel | None, sample: Sample, colour: int) -> NoiseModel:
    if model is None:
        return fit_model(sample.crops[:, colour])
    if isinstance(model, Rician) and model.sigma is None:
        return Rician(fit_model(sample.crops[:, colour]).sigma)
    return model
