"""Noise models, their blind estimation, and the transforms that make noise uniform."""

from napari_flattop.noise.models import (
    Gaussian,
    NoiseModel,
    PerChannel,
    PoissonGaussian,
    Rician,
    SigmaMap,
)

Noise = NoiseModel | PerChannel

__all__ = ["Gaussian", "Noise", "NoiseModel", "PerChannel", "PoissonGaussian", "Rician", "SigmaMap"]
