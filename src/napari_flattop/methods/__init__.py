"""The denoising methods. Each is a pure function from a padded tile to a tile."""

from napari_flattop.methods.base import Method
from napari_flattop.methods.nlmeans import NLMeans

# By the names that plugin commands and the command line use.
METHODS: dict[str, Method] = {
    "gauss": NLMeans(kernel="gauss"),
    "chi": NLMeans(kernel="chi"),
    "burr": NLMeans(kernel="burr"),
}

__all__ = ["METHODS", "Method", "NLMeans"]
