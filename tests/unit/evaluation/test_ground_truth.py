import numpy as np
import pytest
from PIL import ExifTags, Image

from debias_vae import UserError
from debias_vae.evaluation import ground_truth

MASK = np.zeros((32, 48), bool)
MASK[8:16, 8:32] = True
GRAY = MASK * np.uint8(255)


@pytest.fixture
def create_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create_directory(*names):
        for path in (tmp_path / "gt" / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return ground_truth.MaskDirectory("gt")

    return create_directory


@pytest.mark.parametrize(
    ("image_id", "expected", "others"),
    [
        ("test/crack/000.png", "crack/000_mask.png", ["hole/000_mask.png", "000.png"]),
        ("bad/a.b.JPG", "a.b.png", ["a.png"]),
        ("bad/caf\u00e9.jpg", "cafe\u0301.bmp", []),
        ("bad.zip/x/a.jpg", "x/a.png", []),
        ("bad/scan.tif#3", "scan#3.png", ["scan.png"]),
        (7, "7_mask.png", ["17.png"]),
        ("gt/a.png", "a_mask.png", ["a.png"]),
    ],
)
def test_matching(create_masks, tmp_path, image_id, expected, others):
    directory = create_masks(expected, *others)
    assert directory.match_mask("bad", image_id) == str(tmp_path / "gt" / expected)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hole/a.png"], r"masks=gt has no mask for .*crack.a\.jpg. Add a.png or a_mask.png"),
        (["a.png", "a_mask.png"], "match the same outlier"),
        (["a.png", "a.bmp"], "match the same outlier"),
        (["a.png"], r"matches both .*crack.a\.jpg and .*hole.a\.jpg"),
    ],
)
def test_missing_and_ambiguous_masks(create_masks, names, message):
    directory = create_masks(*names)
    with pytest.raises(UserError, match=message):
        for image_id in ("crack/a.jpg", "hole/a.jpg"):
            directory.match_mask("bad", image_id)


def test_an_outlier_may_be_in_two_sets_but_an_index_may_not(create_masks):
    directory = create_masks("a.png", "0.png")
    assert directory.match_mask("first", "a.jpg") == directory.match_mask("second", "./a.jpg")
    directory.match_mask("first", 0)
    with pytest.raises(UserError, match="both image 0 of first and image 0 of second"):
        directory.match_mask("second", 0)


@pytest.mark.parametrize("masks", ["missing", "", __file__, MASK])
def test_masks_must_be_a_directory(masks):
    with pytest.raises(UserError, match=r"masks.* a directory"):
        ground_truth.MaskDirectory(masks)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bits.png", MASK),
        ("bits.tif", MASK),
        ("gray.bmp", GRAY),
        ("lossy.jpg", GRAY),
        ("labels.png", (MASK * (1 + np.arange(48) % 5)).astype(np.uint8)),
        ("deep.png", MASK * np.uint16(65535)),
        ("deep_labels.png", MASK * np.uint16(300)),
        ("green.png", np.dstack([0 * GRAY, GRAY, 0 * GRAY])),
        ("opaque.png", np.dstack([GRAY, GRAY, GRAY, 0 * GRAY + 255])),
        ("layer.png", np.dstack([0 * GRAY, GRAY])),
        ("larger.png", GRAY.repeat(3, 0).repeat(3, 1)),
        ("smaller.png", GRAY[::2, ::2]),
    ],
)
def test_masks_as_tools_save_them(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_array_equal(ground_truth.read_mask(str(tmp_path / name), MASK.shape), MASK)


def test_a_mask_must_have_the_upright_aspect_ratio(tmp_path):
    rotated, path = Image.fromarray(np.rot90(GRAY)), str(tmp_path / "a.png")
    rotated.save(path)
    with pytest.raises(UserError, match="is 32×48 pixels, but its outlier is 48×32"):
        ground_truth.read_mask(path, MASK.shape)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    rotated.save(path, exif=exif)
    np.testing.assert_array_equal(ground_truth.read_mask(path, MASK.shape), MASK)


def test_an_unreadable_mask(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(UserError, match=r"a\.png cannot be read: .*empty"):
        ground_truth.read_mask(str(tmp_path / "a.png"), MASK.shape)
