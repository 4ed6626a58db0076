import dataclasses
import threading

import numpy as np
import pytest
from phantoms import noisy, rmse
from skimage import data

from napari_flattop import NLMeans, denoise, score, tune
from napari_flattop.tiling import Cancelled

CLEAN = data.camera()[100:228, 200:328]
IMAGE = noisy(CLEAN)
LITERAL = NLMeans(patch_radius=2, prefilter=False)


def error(method):
    return rmse(denoise(IMAGE, method, noise=20), CLEAN)


@pytest.mark.parametrize("reference", [CLEAN, None], ids=["reference", "sure"])
def test_finds_the_best_bandwidth(reference):
    tuned = tune(IMAGE, LITERAL, reference=reference, noise=20)
    sweep = [error(dataclasses.replace(LITERAL, bandwidth=b)) for b in np.arange(0.8, 1.7, 0.05)]
    assert tuned.patch_radius == 2
    assert error(tuned) < 1.01 * min(sweep)


def test_finds_the_patch_size():
    method = NLMeans(bandwidth=1.15, prefilter=False)
    best = min((1, 2, 3, 4), key=lambda r: error(dataclasses.replace(method, patch_radius=r)))
    assert tune(IMAGE, method, reference=CLEAN, noise=20).patch_radius == best


def test_takes_a_sigma_map():
    assert tune(IMAGE, LITERAL, noise=np.full(IMAGE.shape, 20)) == tune(IMAGE, LITERAL, noise=20)


def test_can_be_cancelled():
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        tune(IMAGE, cancel=cancel)


def test_scores():
    scores = score(CLEAN + 25.5, CLEAN)
    assert (scores.rmse, scores.psnr) == pytest.approx((25.5, 20))
    assert score(IMAGE, CLEAN).ssim < scores.ssim < 1
    assert score(np.stack([IMAGE] * 2), np.stack([CLEAN] * 2)) == pytest.approx(score(IMAGE, CLEAN))
