"""Small test images."""

import numpy as np


def halves(shape=(48, 48), low=1000.0, high=1200.0):
    clean = np.full(shape, low)
    clean[..., shape[-1] // 2 :] = high
    return clean


def noisy(clean, sigma=20, seed=0):
    return np.random.default_rng(seed).normal(clean, sigma)


def waves(shape, amplitude=60):
    """Smooth structure, on which patch distances take every value."""
    phase = sum(axis * (0.25 + 0.2 * n) for n, axis in enumerate(np.indices(shape)))
    return 1000 + amplitude * np.sin(phase) + halves(shape, 0, 100)


def rmse(result, clean):
    return float(np.sqrt(np.mean((result - clean) ** 2)))
