"""Quality against time on one core, for every method and its peers, on images not tuned on.

Needs the bm3d and bm4d packages, which are free only for non-commercial use.
"""

import os
from functools import partial

import bm3d
import bm4d
import cv2
import matplotlib.pyplot as plt
import numpy as np
import skimage
from common import IMAGES, arguments, brain, psnr, seconds, table, with_noise
from dipy.denoise.nlmeans import nlmeans
from skimage.restoration import denoise_nl_means

from napari_flattop import denoise, score
from napari_flattop.methods import METHODS

OURS = ["burr", "awknn", "uinta", "groups"]


def photographs():
    colour = (
        skimage.data.astronaut,
        skimage.data.chelsea,
        skimage.data.coffee,
        skimage.data.rocket,
    )
    images = [255 * skimage.color.rgb2gray(load()) for load in colour] + [skimage.data.coins()]
    return [image[30:286, 100:356].astype(float) for image in images]


def opencv(image, sigma):
    return cv2.fastNlMeansDenoising(image.clip(0, 255).round().astype(np.uint8), None, 0.9 * sigma)


def compare(title, images, sigma, peers, axes):
    methods = {
        n: lambda x, s, n=n: denoise(x, METHODS[n], noise=s, threads=1) for n in OURS
    } | peers
    noisy, results = [with_noise(image, sigma) for image in images], {}

    def run(name):
        results[name] = [methods[name](image, sigma) for image in noisy]

    for name in OURS:
        run(name)  # compile
    rows = []
    for name, time in seconds({name: partial(run, name) for name in methods}, 2).items():
        pairs = list(zip(results[name], images, strict=True))
        decibels = np.mean([psnr(r, clean, clean.ndim == 2 or clean > 0) for r, clean in pairs])
        ssim = np.mean([score(r, clean, 255).ssim for r, clean in pairs])
        rows.append([name, decibels, f"{ssim:.3f}", f"{time / len(images):.3f}"])
        if axes:
            axes.plot(time / len(images), decibels, "o", c="C0" if name in OURS else "grey")
            axes.annotate(name, (time / len(images), decibels), (5, 4), textcoords="offset points")
    table([title, "PSNR", "SSIM", "Seconds"], rows)
    if axes:
        axes.set(title=title, xscale="log", xlabel="seconds on one core", ylabel="PSNR (dB)")
        axes.margins(0.15)


if __name__ == "__main__":
    data = arguments(__doc__).parse_args().data
    os.sched_setaffinity(0, {0})  # one core for all, whatever threads a peer starts
    cv2.setNumThreads(1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    flat = {
        "BM3D": bm3d.bm3d,
        "scikit-image": lambda x, s: denoise_nl_means(x, 7, 10, 0.6 * s, sigma=s),
        "OpenCV": opencv,
    }
    for sigma in (15, 25, 50):
        compare(
            f"Photographs, 256², sigma {sigma}", photographs(), sigma, flat, sigma == 25 and left
        )
    deep = {
        "BM4D": bm4d.bm4d,
        "DIPY": lambda x, s: nlmeans(x, float(s), rician=False, num_threads=1),
        "scikit-image": lambda x, s: denoise_nl_means(x, 3, 5, 0.6 * s, sigma=s),
    }
    compare("Brain, 96×96×64, sigma 15", [brain(data)], 15, deep, right)
    figure.savefig(IMAGES / "tradeoff.png", dpi=110)
