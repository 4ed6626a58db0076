"""Denoise 2D and 3D images by moving each patch toward the nearest mode of similar patches."""

from importlib.metadata import version

from napari_flattop.api import denoise, estimate_noise
from napari_flattop.methods import NLMeans
from napari_flattop.noise import Gaussian, PoissonGaussian, Rician
from napari_flattop.noise.storage import load_noise, save_noise
from napari_flattop.settings import Settings

__version__ = version("napari-flattop")
__all__ = [
    "Gaussian",
    "NLMeans",
    "PoissonGaussian",
    "Rician",
    "Settings",
    "denoise",
    "estimate_noise",
    "load_noise",
    "save_noise",
]
