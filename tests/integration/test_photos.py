"""Full-size images: the backbone, the scorer that uses it, and the maps."""

import csv
import pickle
import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import debias_vae
from debias_vae import Notice
from debias_vae.data.views import PatchView
from debias_vae.devices import backend
from debias_vae.models import dinov2
from debias_vae.quality import filters
from tests.compatibility.fixtures import write_dinov2_reference as reference
from tests.support.backbones import write_backbone
from tests.support.commands import run_cli
from tests.support.configs import QUICK_CONFIG
from tests.support.images import add_defect, make_product_images, write_pngs
from tests.support.paths import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")
QUICK_FLAGS = [f"--config.{name}={value}" for name, value in QUICK_CONFIG.items()]


@pytest.mark.parametrize(("matmul_dtype", "tolerance"), [("float32", 0.02), ("bfloat16", 0.1)])
def test_dinov2_matches_the_reference_implementation(pretrained_weights, matmul_dtype, tolerance):
    view, size = PatchView(36, 14), (reference.ROWS, reference.COLUMNS)
    blocks = reference.probe_image().reshape(size[0], 14, size[1], 14, 3).swapaxes(1, 2)
    patches = np.resize(blocks.reshape(-1, 14, 14, 3), (view.max_patch_count, 14, 14, 3))
    table = jax.numpy.asarray(pretrained_weights.position_embeddings, "f4")
    positions = dinov2.interpolate_position_embeddings(
        table, np.array(size), np.arange(len(patches))
    )
    params = jax.tree.map(lambda leaf: leaf.astype("f4"), dict(pretrained_weights.params))
    model = dinov2.Dinov2(384, 12, 6, 1536, matmul_dtype)
    patch_mask = np.arange(view.max_patch_count) < np.prod(size)
    tokens = jax.jit(model.apply)({"params": params}, patches, positions, patch_mask)[-1][
        : 1 + np.prod(size)
    ]
    expected = np.load(ROOT / "tests/compatibility/fixtures/dinov2_reference.npz")["tokens"]
    assert np.abs(tokens[:, ::8] - expected).max() < tolerance * expected.std()  # float16 weights


def test_auto_selects_the_backbone_for_photos_and_excludes_foreign_images(
    pretrained_weights, images, tmp_path, float32_backbone
):
    foreign = images["mnist"][::500, ..., None].repeat(4, 1).repeat(4, 2).repeat(3, 3)
    photos = np.concatenate([make_product_images(48), foreign])
    photo_detector = debias_vae.fit(photos, workdir=tmp_path, backbone_size=56, **QUICK_CONFIG)
    assert photo_detector.config.backbone == "facebook/dinov2-small"
    reasons = dict(line.split(": ") for line in (tmp_path / "skipped.txt").read_text().splitlines())
    assert {"48", "49"} <= reasons.keys() and len(reasons) <= 5
    assert {"48", "49"} >= {name for name, x in reasons.items() if x == filters.FOREIGN} != set()
    assert photo_detector.score(
        add_defect(make_product_images(4, seed=1)), alpha=0.025
    ).outlier.all()


@given(st.integers(1, 9000), st.integers(1, 9000))
def test_a_frame_keeps_its_proportions(height, width):
    rows, columns = PatchView(324, 14).get_grid((height, width))
    assert 0.9 * 324 <= rows * columns <= 324
    if 1 / 32 < height / width < 32:
        assert rows / columns == pytest.approx(height / width, rel=0.35)


@pytest.fixture(scope="module")
def photo_workdir(tmp_path_factory):
    """Trained through the command line, with a backbone that is then deleted."""
    directory = tmp_path_factory.mktemp("photos")
    write_pngs(directory / "train", make_product_images(50))
    backbone = f"--config.backbone={write_backbone(directory / 'backbone')}"
    flags = ["--data", directory / "train", "--workdir", directory / "run", *QUICK_FLAGS]
    process = run_cli("train", *flags, backbone, "--config.backbone_size=112")
    assert "supports 0.1, 0.05, 0.025" in process.stdout
    assert "true false-alarm rate is probably" in process.stdout
    shutil.rmtree(directory / "backbone")
    assert "already holds" in run_cli("train", *flags).stderr  # auto keeps the run's own choice
    return directory / "run"


@pytest.fixture(scope="module")
def photo_detector(photo_workdir):
    return debias_vae.load(photo_workdir / "detector.npz")


def test_defects_are_flagged_and_inliers_at_about_alpha(photo_detector):
    inliers = make_product_images(200, seed=1)
    assert photo_detector.score(inliers, alpha=0.2).outlier.mean() == pytest.approx(0.2, abs=0.13)
    result = photo_detector.score(add_defect(inliers[:8]), alpha=0.025)
    assert result.outlier.all()
    assert np.isfinite(result.bias_corrected).all()


def test_a_small_shift_of_the_camera_keeps_the_false_alarms_near_alpha(photo_detector):
    inliers = make_product_images(100, seed=1)
    shifted = np.pad(inliers, [(0, 0), (1, 0), (1, 0), (0, 0)], "edge")[:, :-1, :-1]
    assert photo_detector.score(shifted, alpha=0.1).outlier.mean() <= 0.15


def test_a_map_covers_the_upright_frame(photo_detector, tmp_path):
    exif, photo = Image.Exif(), add_defect(make_product_images(1, seed=1))[0]
    exif[274] = 6
    Image.fromarray(np.rot90(photo)).save(tmp_path / "turned.png", exif=exif)
    wide = np.concatenate([make_product_images(1, seed=2)[0], photo], axis=1)
    maps = photo_detector.explain([photo, tmp_path / "turned.png", wide, b""])
    peaks = [np.divide(np.unravel_index(m.argmax(), m.shape), m.shape) for m in maps[:2]]
    np.testing.assert_allclose(peaks, [[77 / 112, 21 / 112]] * 2, atol=0.08)
    assert np.isfinite(maps[2]).all() and np.isnan(maps[3]).all()


def test_score_does_not_depend_on_the_source_batch_or_backend(
    photo_detector, tmp_path, monkeypatch
):
    x = add_defect(make_product_images(6, seed=3))
    expected = photo_detector.score(x).score
    sources = [write_pngs(tmp_path, x), x.astype("u2") * 257, map(Image.fromarray, x)]
    for scores in [
        *(photo_detector.score(source).score for source in sources),
        [photo_detector.score(i).score[0] for i in x],
    ]:
        np.testing.assert_allclose(scores, expected, rtol=0.01)
    monkeypatch.setattr(
        backend, "get_backend", lambda: backend.ACCELERATOR._replace(backbone_batch_size=4)
    )
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(photo_detector)).score(x).score, expected, rtol=0.03
    )


def test_swapped_channels_are_named(photo_detector):
    with pytest.warns(Notice, match="BGR"):
        photo_detector.score(make_product_images(1, seed=1)[0, ..., ::-1])


def test_training_photos_cannot_calibrate(photo_detector):
    with pytest.warns(Notice, match="Leaving out 50 of the 55"):
        extended = photo_detector.calibrate(
            iter([*make_product_images(50), *make_product_images(5, seed=1)]), add=True
        )
    assert len(extended.calibration) == 55


def test_overlays_stay_in_their_directory_under_distinct_names(photo_workdir, tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        write_pngs(tmp_path / name, add_defect(make_product_images(2, seed)))
    (tmp_path / "a" / "0001.png").write_bytes(b"")
    (tmp_path / "here").mkdir()
    flags = ["--data", "../a", "--data", "../b", "--out", "o.csv", "--maps", "maps"]
    run_cli(
        "score",
        "--workdir",
        photo_workdir,
        *flags,
        "--report",
        "r.html",
        cwd=tmp_path / "here",
        status=3,
    )
    assert [row["outlier"] for row in csv.DictReader((tmp_path / "here/o.csv").open())] == [
        "true"
    ] * 4
    overlays = [np.asarray(Image.open(path), int) for path in (tmp_path / "here/maps").iterdir()]
    assert len(overlays) == 3
    for overlay in overlays:  # enlarged threefold; the dark blue spot stays blue, in an outline
        assert overlay[3 * 77, 3 * 21, 2] > overlay[3 * 77, 3 * 21, 0]
        outline_columns = np.flatnonzero((overlay[3 * 77] == 255).all(1))
        assert outline_columns.min() < 3 * 21 < outline_columns.max() < overlay.shape[1] / 2
    assert "Most similar inlier" in (tmp_path / "here/r.html").read_text()
    assert "backbone, on about 112×112" in run_cli("inspect", "--workdir", photo_workdir).stdout
