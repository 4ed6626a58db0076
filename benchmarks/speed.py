"""Time non-local means beside OpenCV, scikit-image and DIPY, on one core."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import cv2
import numpy as np
from common import arguments, brain, classic, psnr, seconds, table, with_noise
from dipy.denoise.nlmeans import nlmeans
from skimage.restoration import denoise_nl_means

from napari_flattop import NLMeans, denoise

KERNELS = ["burr", "chi", "gauss"]
FIRST_CALL = """
import time, numpy, napari_flattop
image = numpy.random.default_rng(0).normal(size=(256, 256))
start = time.perf_counter()
napari_flattop.denoise(image)
print(time.perf_counter() - start)
"""


def race(work, image, peers, noise, **parameters):
    ours = {
        kernel: partial(denoise, image, NLMeans(kernel, **parameters), noise=noise, threads=1)
        for kernel in KERNELS
    }
    for call in ours.values():
        call()  # compile
    times = seconds(ours | peers)
    return [
        [work, f"{peer}, {times[peer]:.2f} s"]
        + [f"{times[k]:.3f} s, {times[peer] / times[k]:.1f}×" for k in KERNELS]
        for peer in peers
    ]


def against_peers(data, picture):
    grey = picture.clip(0, 255).round().astype(np.uint8)
    peers = {
        "OpenCV": partial(cv2.fastNlMeansDenoising, grey, None, 20, 7, 21),
        "scikit-image": partial(denoise_nl_means, picture, 7, 10, 16, sigma=20),
    }
    rows = race(
        "1024², 7×7 patches, 21×21 window", picture, peers, 20, patch_radius=3, search_radius=10
    )

    clean = brain(data)
    volume = with_noise(np.pad(clean.T, [(0, 0), (16, 16), (16, 16)], "reflect"), 15).astype("f4")
    peers = {"scikit-image": partial(denoise_nl_means, volume, 3, 5, 12, sigma=15)}
    rows += race(
        "64×128×128, 3³ patches, 11³ window", volume, peers, 15, patch_radius=1, search_radius=5
    )

    noisy = with_noise(clean, 15)
    dipy = partial(nlmeans, noisy, 15.0, rician=False, num_threads=1)
    rows += race("`brain`, defaults", noisy, {"DIPY": dipy}, 15)
    results = [dipy(), *(denoise(noisy, NLMeans(kernel), noise=15) for kernel in KERNELS)]
    rows.append(["`brain`, PSNR in dB", *(psnr(result, clean, clean > 0) for result in results)])
    table(["Work", "Peer", *KERNELS], rows)


def threads_and_start(picture):
    large = np.tile(picture, (2, 2))
    times = seconds({n: partial(denoise, large, noise=20, threads=n) for n in (1, 2)})
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_CALL], {"NUMBA_CACHE_DIR": cache}
        cold, warm = (
            float(subprocess.check_output(command, env=os.environ | environment)) for _ in "12"
        )
    table(
        ["Two threads over one, 2048²", "First call, cold cache (s)", "Warm cache (s)"],
        [[times[1] / times[2], cold, warm]],
    )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    data = arguments(__doc__).parse_args().data
    quarters = [
        [classic(data, name) for name in row] for row in [("lena", "boat"), ("man", "hill")]
    ]
    picture = with_noise(np.block(quarters), 20).astype(np.float32)
    against_peers(data, picture)
    threads_and_start(picture)
