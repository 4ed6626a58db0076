"""Slow float64 references, straight from the equations. Nothing here comes from the package."""

import itertools

import numpy as np
from scipy import special


def box(radius):
    return list(itertools.product(*(range(-r, r + 1) for r in radius)))


class Mirrored:
    """A (colour, *space) image that can be read at any shift, mirrored past its borders."""

    def __init__(self, image, margin):
        self.shape, self.margin = image.shape[1:], margin
        self.padded = np.pad(image, [(0, 0)] + [(m, m) for m in margin], "reflect")

    def at(self, *shifts):
        start = np.sum([self.margin, *shifts], axis=0)
        return self.padded[:, *(slice(s, s + n) for s, n in zip(start, self.shape, strict=True))]


def kernel_weight(kernel, u, size):
    if kernel == "gauss":
        return np.exp(-u)
    if kernel == "chi":
        return special.gammaincc(size / 2, u * size / 2)
    with np.errstate(over="ignore"):
        return 1 / (1 + u ** (size / 2))


def nlmeans(image, sigma, kernel, patch, search, spatial_sigma, bandwidth, iterations=1, steps=1):
    """De Decker's Eq. 5 on a (colour, *space) image. NaN marks missing pixels."""
    size = len(image) * len(box(patch))
    for _ in range(iterations):
        x = Mirrored(image, 2 * np.array(patch) + search)
        above, below = np.zeros(image.shape), np.zeros(image.shape)
        for j in box(search):
            near = np.exp(-np.sum(np.multiply(j, steps) ** 2) / (2 * spatial_sigma**2))
            for i in box(patch):  # the centre of each patch that holds the pixel
                squares = np.array([(x.at(i, k) - x.at(i, j, k)) ** 2 for k in box(patch)])
                distance = np.nan_to_num(squares, nan=2 * sigma**2).sum(axis=(0, 1)) * any(j)
                u = distance / (2 * (bandwidth * sigma) ** 2 * size)
                weight = near * kernel_weight(kernel, u, size) * ~np.isnan(x.at(j))
                above += weight * np.nan_to_num(x.at(j))
                below += weight
        image = np.where(np.isnan(image), np.nan, above / np.maximum(below, 1e-300))
    return image
