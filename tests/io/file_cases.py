"""Images and files that the tests of reading and writing share."""

import numpy as np
import pydicom
import zarr
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from napari_flattop.io.lazy import Reordered


def noisy(shape, dtype="uint16", seed=0):
    """Halves at 1000 and 1200, with noise of sigma 20."""
    clean = np.where(np.arange(shape[-1]) < shape[-1] // 2, 1000, 1200)
    return np.random.default_rng(seed).normal(clean, 20, shape).astype(dtype)


def pixels(image, axes=None):
    return np.asarray(Reordered(image.data, image.likely_axes, axes or image.likely_axes))


def save_zarr(path, values, chunks):
    zarr.create_array(path, data=values, chunks=chunks, overwrite=True)
    return path


def save_dicom(path, values, z=0.0, **attributes):
    """An axial slice of a patient who has a name."""
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = CTImageStorage, generate_uid()
    header.set_pixel_data(values, "MONOCHROME2", 16)
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.update(
        {
            "PatientName": "Zebedee^Quill",
            "PatientID": "Zebedee-4711",
            "SeriesInstanceUID": "1.2.3",
            "Modality": "CT",
            "PixelSpacing": [0.5, 0.75],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [10, 20, z],
        }
        | attributes
    )
    path.parent.mkdir(exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path
