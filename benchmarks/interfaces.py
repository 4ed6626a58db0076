"""Time and peak memory of every method through every interface, on inputs not tuned on.

Each figure comes from a process of its own, with all cores and a warm compile cache. With a
display, the preview's benchmark runs too. Needs Linux.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import seconds, table
from files import apart

from napari_flattop import denoise
from napari_flattop.methods import METHODS

# Shape, axes and voxel size.
INPUTS = {
    "64²": ((64, 64), "YX", None),
    "thin stack 5×512²": ((5, 512, 512), "ZYX", {"Z": 2.0, "Y": 0.3, "X": 0.3}),
    "500 frames of 64²": ((500, 64, 64), "TYX", None),
    "RGB 1024²": ((1024, 1024, 3), "YXS", None),
    "masked 2048²": ((2048, 2048), "YX", None),
    "8192²": ((8192, 8192), "YX", None),
    "256×512²": ((256, 512, 512), "ZYX", None),
}
FORMATS = [".ome.zarr", ".ome.tif", ".tif", ".nii", ".nii.gz", ".mrc", ".png"]


def make(shape):
    """Shot noise on blobs, repeated from one block so that making it costs little."""
    block = [min(n, 256 if len(shape) == 2 else 128) for n in shape]
    waves = sum(np.sin(axis / (5 + 2 * n)) for n, axis in enumerate(np.indices(block)))
    counts = np.random.default_rng(0).poisson(8 + 15 * waves.clip(0, 2)).astype(np.uint8)
    return np.tile(counts, [-(-n // b) for n, b in zip(shape, block, strict=True)])[
        tuple(map(slice, shape))
    ]


def through_numpy(image, method, **arguments):
    return denoise(image, method, **arguments)


def through_dask(image, method, **arguments):
    import dask.array

    return denoise(dask.array.from_array(image, 256), method, **arguments).compute()


def through_layer(image, method, **arguments):
    from napari.layers import Image

    from napari_flattop import denoise_layer

    return denoise_layer(Image(image, rgb="S" in arguments["axes"]), method, **arguments)


def through_peer(image, method, axes, **_):
    """DIPY for stacks, else OpenCV: their defaults, with no noise to estimate."""
    import cv2
    from dipy.denoise.nlmeans import nlmeans

    if "Z" in axes:
        return nlmeans(image, 4.0, rician=False)
    return [cv2.fastNlMeansDenoising(frame) for frame in (image if "T" in axes else [image])]


INTERFACES = {
    "NumPy": through_numpy,
    "dask": through_dask,
    "layer": through_layer,
    "peer": through_peer,
}


def measure(case, interface, method):
    shape, axes, spacing = INPUTS[case]
    image, mask = make(shape), None
    if "masked" in case:
        mask = np.hypot(*np.ogrid[-1024:1024, -1024:1024]) < 700
    call = partial(INTERFACES[interface], method=METHODS[method], axes=axes, spacing=spacing)
    call(image[(slice(48),) * len(shape)])  # loads the compiled code
    took = seconds({"": partial(call, image, mask=mask)}, 1 if image.size > 2**23 else 2)[""]
    return f"{took:.3f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB"


def command(*words):
    """The second of two runs of a command, so that the compile cache is warm."""
    for _ in range(2):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, words
    return f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss // 1000} MB"


def write_input(path):
    from napari_flattop.io import Image, write_image

    image = make((2048, 2048) if path.suffix == ".png" else (64, 256, 256))
    write_image(Image(image, "ZYX"[-image.ndim :]), path)


def command_line():
    flattop = "-m", "napari_flattop.cli"
    rows = [["`import napari_flattop`", command("-c", "import napari_flattop")]]
    rows.append(["`flattop --help`", command(*flattop, "--help")])
    with tempfile.TemporaryDirectory() as folder:
        for suffix in FORMATS:
            source, result = (Path(folder) / f"{stem}{suffix}" for stem in ("in", "out"))
            apart(write_input, source)
            words = "denoise", source, "-o", result, "--overwrite", "-q"
            rows.append([f"`flattop denoise`, `{suffix}`", command(*flattop, *words)])
    table(["Whole command; 4 million pixels", "Time, memory"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["burr", "awknn", "uinta", "groups"])
    parser.add_argument(
        "--everything",
        action="store_true",
        help="also run the slower methods on the two largest inputs and through every "
        "interface, which takes hours",
    )
    options = parser.parse_args()
    first, *others = options.methods
    columns = [(interface, first) for interface in INTERFACES]
    columns += [(i, m) for m in others for i in list(INTERFACES)[: 3 if options.everything else 1]]
    rows = []
    for case, (shape, *_) in INPUTS.items():
        is_quick = options.everything or np.prod(shape) < 2**23
        rows.append(
            [
                case,
                *(apart(measure, case, i, m) if is_quick or m == first else "" for i, m in columns),
            ]
        )
    table(["Input", *(i if i == "peer" else f"{m}, {i}" for i, m in columns)], rows)
    command_line()
    if os.environ.get("DISPLAY"):
        subprocess.run([sys.executable, Path(__file__).with_name("preview.py")], check=True)


if __name__ == "__main__":
    main()
