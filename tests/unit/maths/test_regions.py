import numpy as np
import pytest
from PIL import Image

from debias_vae import Config, UserError
from debias_vae.data import loader, sources
from debias_vae.data.views import DecodeOptions, PatchView, SquareView
from debias_vae.maths import regions
from tests.support.images import read_images


def paste_parts(corners, noise=0.08):
    frames = np.random.default_rng(0).normal(0.3, noise, (len(corners), 256, 256)).clip(0, 1)
    for frame, (top, left) in zip(frames, corners, strict=True):
        frame[top : top + 64, left : left + 96] = 0.9
    return read_images(frames).pixels


def test_region_encloses_a_small_part_on_a_noisy_background():
    corners = np.array([128, 32]) + np.random.default_rng(0).integers(-3, 4, (30, 2))
    left, top, right, bottom = 256 * np.array(regions.find_region(paste_parts(corners)))
    assert 5 < left < 29 and 100 < top < 125 and 131 < right < 156 and 195 < bottom < 220


def test_moving_parts_textures_and_blank_frames_keep_the_full_frame():
    moving = paste_parts(np.random.default_rng(0).integers(0, 160, (30, 2)))
    texture = read_images(np.random.default_rng(0).random((30, 256, 256))).pixels
    for images in (moving, texture, 0 * texture):
        assert regions.find_region(images) == regions.FULL_FRAME


def test_maps_are_placed_at_their_region():
    padded = regions.pad_to_frame(np.ones((1, 10, 20)), (0.25, 0.5, 0.75, 0.75))
    assert padded.shape == (1, 40, 40) and padded.sum() == padded[0, 20:30, 10:30].sum() == 200


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("side", [100, 1200])
def test_views_show_the_region_of_the_upright_frame(tmp_path, suffix, side):
    frame = np.asarray(
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (8, 8), "u1")).resize(
            (side, side)
        )
    )
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(frame)).save(path := tmp_path / f"a.{suffix}", exif=exif, quality=98)
    region, crop = (0.5, 0.2, 1.0, 0.6), frame[side // 5 : 3 * side // 5, side // 2 :]

    def decode(images, region):
        options = DecodeOptions((SquareView(32), PatchView(16, 14, region=region)), region=region)
        return [*next(loader.read_batches(sources.open_source(images), options)).views.values()]

    for images in (path, frame):
        for actual, expected in zip(
            decode(images, region), decode(crop, regions.FULL_FRAME), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=0.03)


def test_config_parses_and_validates_the_region():
    assert Config(region=(0, 0.25, 0.5, 1)).get_explicit_region() == (0, 0.25, 0.5, 1)
    for region in ("0,0,100,100", "0.5,0,0.2,1", "0,0,1", "center", "0,0,0.01,1", None):
        with pytest.raises(UserError, match=r"config\.region must be"):
            Config(region=region)
