"""Reference images, and encoders for the tests of decoding."""

import io

import numpy as np
import pydicom
import tifffile
from PIL import Image


def make_smooth_image(height=60, width=90):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8))
    return coarse.resize((width, height), Image.Resampling.BICUBIC)


GRAY = np.asarray(make_smooth_image(32, 32).convert("L")) / 255


RGB = np.asarray(make_smooth_image(32, 32)) / 255


ALPHA = np.linspace(0, 1, 32 * 32).reshape(32, 32, 1)


ON_WHITE = RGB * ALPHA + 1 - ALPHA


def quantize(values, bits):
    return np.round(values * (2**bits - 1)).astype("u1" if bits <= 8 else "u2")


def encode_tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def encode_image(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def encode_dicom(stored, kind="MONOCHROME2", bits=12, **attributes):
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    header.set_pixel_data(stored, kind, bits, generate_instance_uid=False)
    header.update(attributes)
    header.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()
