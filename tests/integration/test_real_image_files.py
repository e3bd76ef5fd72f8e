"""Decoding of real files, where the shared data is present."""

import numpy as np
import png
from numpy.testing import assert_allclose

from debias_vae.data import resizing
from tests.support.images import read_images
from tests.support.paths import require_shared_data


def test_pngsuite_agrees_with_pypng():
    paths = sorted(require_shared_data("files/pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path, actual in zip(paths, read_images(paths).pixels, strict=True):
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # a hint that decoders may ignore
        width, height, rows, info = reader.asRGBA()
        rgba = np.array(list(rows), "f4").reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        on_white = rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]
        assert_allclose(
            actual,
            resizing.resize_images(on_white[None], (32, 32))[0],
            atol=1e-5,
            err_msg=path.name,
        )


def test_real_photos_in_all_orientations():
    batch = read_images(require_shared_data("files/exif_orientation"))
    assert np.abs(batch.pixels - batch.pixels[0]).mean((1, 2, 3)).max() < 0.01
    assert len(np.unique(batch.sizes, axis=0)) == 1


def test_scientific_files_match_their_reference_images():
    paths = [p for p in require_shared_data("files/misread").iterdir() if ".expected" not in p.name]
    ranges = {"hounsfield_-1000_to_1040": (-1000, 1040), "kelvin_290_to_315": (290, 315.5)}
    for path in paths:
        name, kind = path.name.split(".")[:2]
        actual = read_images(path, intensity_range=ranges.get(kind, ()))
        expected = read_images(path.with_name(f"{name}.expected.png")).pixels
        assert np.abs(actual.pixels - expected).max() < 0.02, path.name
