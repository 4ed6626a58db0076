"""Estimate the noise of an image, and print or save the model.

examples:
  flattop noise stack.tif
  flattop noise stack.tif -o camera.json
  flattop denoise others/*.tif -o results --noise camera.json
"""

import argparse
from pathlib import Path

from napari_flattop.cli.inputs import INPUT_HELP, add_input_options, open_input
from napari_flattop.io import open_image, plan
from napari_flattop.io.errors import blaming
from napari_flattop.io.workspace import check_output
from napari_flattop.noise import Rician
from napari_flattop.noise.storage import save_noise
from napari_flattop.settings import Settings


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    parser.add_argument("-o", "--output", type=Path, help="Save the model to this JSON file.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing file.")
    parser.add_argument(
        "--noise",
        choices=["auto", "rician"],
        help="The kind of model. Default: rician for magnitude MR in DICOM, and else auto.",
    )
    add_input_options(parser)


def run(options: argparse.Namespace) -> int:
    with blaming(options.input):
        image, mask = open_input(options.input, options), options.mask and open_image(options.mask)
        kind = Rician() if options.noise == "rician" else None
        noise = plan(image, Settings(along=options.along, noise=kind), mask).settings.noise
    assert noise is not None
    print(noise)
    if options.output:
        with blaming(options.output):
            inputs = image.files + (mask.files if mask else ())
            check_output(options.output, inputs, options.overwrite)
            save_noise(noise, options.output)
    return 0
