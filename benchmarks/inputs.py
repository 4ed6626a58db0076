"""Small and large inputs that nothing was tuned on."""

from typing import NamedTuple

import numpy as np


class Input(NamedTuple):
    shape: tuple[int, ...]
    axes: str
    spacing: dict[str, float] | None = None
    is_masked: bool = False

    @property
    def is_large(self):
        return np.prod(self.shape) > 2**23

    def image(self):
        """Shot noise on blobs, repeated from one block so that making it costs little."""
        block = [min(n, 256 if len(self.shape) == 2 else 128) for n in self.shape]
        waves = sum(np.sin(axis / (5 + 2 * n)) for n, axis in enumerate(np.indices(block)))
        counts = np.random.default_rng(0).poisson(8 + 15 * waves.clip(0, 2)).astype(np.uint8)
        repeats = [-(-n // b) for n, b in zip(self.shape, block, strict=True)]
        return np.tile(counts, repeats)[tuple(map(slice, self.shape))]

    def mask(self):
        """A disc over a third of the image."""
        if not self.is_masked:
            return None
        half = self.shape[0] // 2
        return np.hypot(*np.ogrid[-half:half, -half:half]) < 0.68 * half


INPUTS = {
    "64²": Input((64, 64), "YX"),
    "thin stack 5×512²": Input((5, 512, 512), "ZYX", {"Z": 2.0, "Y": 0.3, "X": 0.3}),
    "500 frames of 64²": Input((500, 64, 64), "TYX"),
    "RGB 1024²": Input((1024, 1024, 3), "YXS"),
    "masked 2048²": Input((2048, 2048), "YX", is_masked=True),
    "8192²": Input((8192, 8192), "YX"),
    "256×512²": Input((256, 512, 512), "ZYX"),
}
