"""Files with more than 8 bits a sample."""

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from debias_vae.maths.stretch import contrast_stretch
from tests.support.images import read_images


def write_pnm(path, values):
    kind = b"P6" if values.ndim == 3 else b"P5"
    path.write_bytes(kind + b" 32 32 65535\n" + values.astype(">u2").tobytes())


def write_interlaced(path, values):
    writer = png.Writer(32, 32, greyscale=values.ndim == 2, bitdepth=16, interlace=True)
    with path.open("wb") as file:
        writer.write(file, values.reshape(32, -1).tolist())


def write_planar(path, values):
    planes = np.moveaxis(np.atleast_3d(values), 2, 0).squeeze()
    color = {"photometric": "rgb", "planarconfig": "separate"} if values.ndim == 3 else {}
    tifffile.imwrite(path, planes, byteorder=">", compression="lzw", **color)


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3)])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda path, values: path.write_bytes(imagecodecs.png_encode(values))),
        ("interlaced.png", write_interlaced),
        ("a.tif", tifffile.imwrite),
        ("planar.tif", write_planar),
        ("a.pnm", write_pnm),
    ],
)
def test_twelve_bits_of_sixteen_keep_their_precision(tmp_path, shape, name, write):
    values = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
    write(tmp_path / name, values)
    with Image.open(tmp_path / name) as image:
        for batch in (read_images(tmp_path / name), read_images(image)):
            assert_allclose(batch.pixels.squeeze() * 65535, values, atol=0.01)
    assert len(np.unique(contrast_stretch(batch.pixels))) > 700
