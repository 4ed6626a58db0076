"""What the benchmarks share: the data folder's cases, scores, timing and tables."""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imageio.v3 as iio
import numpy as np


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder with classic/, pairs/ and volumes/")
    return parser


IMAGES = Path(__file__).parents[1] / "docs" / "images"


def classic(data, name):
    return iio.imread(data / "classic" / f"{name}.png").astype(float)


def set12(data):
    names = sorted(path.stem for path in (data / "classic").glob("*.png"))
    return [classic(data, name) for name in names if name not in ("fingerprint", "hill")]


def small_lena(data):
    return classic(data, "lena").reshape(256, 2, 256, 2).mean(axis=(1, 3))


def brain(data):
    import nibabel

    volume = nibabel.load(data / "volumes" / "mni152_2009a_t1.nii.gz").get_fdata()
    return np.ascontiguousarray(volume[20:116, 70:166, 60:124])


def with_noise(clean, sigma, seed=0, rician=False):
    rng = np.random.default_rng(seed)
    noisy = rng.normal(clean, sigma)
    return np.hypot(noisy, rng.normal(0, sigma, clean.shape)) if rician else noisy


def psnr(result, clean, where=True):
    return 10 * np.log10(255**2 / np.mean((result - clean) ** 2, where=where))


def seconds(calls, repeats=5):
    """The best time of each call. They take turns, so a slow spell hits them alike."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            if best[name] == np.inf or best[name] < 5:
                start = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def apart(function, *arguments):
    # A child starts with its parent's peak, so the parent itself never holds an image.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def table(header, rows):
    """Print a Markdown table."""
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
