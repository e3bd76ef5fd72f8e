"""A small part in a large frame."""

import numpy as np
import pytest

import debias_vae
from debias_vae.inference.description import describe_region
from debias_vae.jobs.scoring import score_to_file
from tests.support.backbones import write_backbone
from tests.support.configs import QUICK_CONFIG
from tests.support.images import add_defect, make_product_images

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


def paste_parts(parts, top=224, left=56, frames=None):
    if frames is None:
        frames = np.random.default_rng(len(parts)).integers(10, 30, (len(parts), 448, 448, 3), "u1")
    frames = frames.copy()
    frames[:, top : top + 112, left : left + 112] = parts
    return frames


def fit_parts(directory, **fields):
    config = {**QUICK_CONFIG, "backbone": write_backbone(directory), "backbone_size": 112, **fields}
    debias_vae.fit(paste_parts(make_product_images(40)), workdir=directory / "run", **config)
    return debias_vae.load(directory / "run")


def test_auto_resolves_the_part_and_still_flags_a_missing_displaced_or_extra_one(tmp_path):
    detector, parts = fit_parts(tmp_path), make_product_images(6, seed=1)
    left, top, right, bottom = 448 * np.array(detector.state.region)
    assert left < 56 < 168 < right < 200 and 190 < top < 224 < 336 < bottom
    assert "learned" in describe_region(detector.state)
    inliers, defective = paste_parts(parts), paste_parts(add_defect(parts))
    with_crumbs = inliers.copy()
    with_crumbs[:, 50:55, 350:355] = 220
    np.testing.assert_allclose(
        detector.score(with_crumbs).score, detector.score(inliers).score, atol=1e-3
    )
    extra = detector.score(paste_parts(parts, 30, 300, inliers))
    assert all("outside the region" in reason for reason in extra.reason)
    for frames in (defective, paste_parts(0 * parts + 20), paste_parts(parts, 100, 250)):
        assert detector.score(frames).outlier.all()
    score_to_file(detector, defective[:1], tmp_path / "rows.csv", tmp_path / "report.html")
    assert '<span class="region"' in (tmp_path / "report.html").read_text()
    anomaly_map = detector.explain(defective[0])[0]
    peak = np.divide(np.unravel_index(anomaly_map.argmax(), anomaly_map.shape), anomaly_map.shape)
    np.testing.assert_allclose(448 * peak, [224 + 77, 56 + 21], atol=16)


def scatter_parts(parts, seed):
    offsets = np.random.default_rng(seed).integers(20, 316, (len(parts), 2))
    return np.concatenate([paste_parts(x[None], *at) for x, at in zip(parts, offsets, strict=True)])


def test_a_part_that_moves_on_a_plain_background_gets_the_patches(tmp_path):
    config = {**QUICK_CONFIG, "backbone": write_backbone(tmp_path), "backbone_size": 112}
    detector = debias_vae.fit(scatter_parts(make_product_images(30), 0), **config)
    assert "differs most from the background" in describe_region(detector.state)
    parts = make_product_images(8, seed=1)
    assert detector.score(scatter_parts(parts, 1)).outlier.mean() <= 0.25
    assert detector.score(paste_parts(0 * parts + 20)).outlier.all()
    result = detector.score(paste_parts(add_defect(parts)), alpha=0.1)
    assert result.outlier.all()
    for left, top, right, bottom in (boxes[0] for boxes in result.boxes):
        assert 0 < left < 56 + 21 < right < 170 and 220 < top < 224 + 77 < bottom < 400
    updated = detector.update(scatter_parts(make_product_images(4, seed=2), 2))
    assert len(updated.calibration) == len(detector.calibration) + 4
    inlier_scores = updated.score(paste_parts(parts)).score
    assert (updated.score(paste_parts(add_defect(parts))).score < inlier_scores - 1).all()


def test_tiles_find_and_locate_a_small_defect_in_a_large_frame(tmp_path):
    config = {**QUICK_CONFIG, "backbone": write_backbone(tmp_path), "backbone_size": 504}
    frames = make_product_images(20, shape=(400, 640))
    debias_vae.fit(frames[:16], workdir=tmp_path / "run", **config)
    detector = debias_vae.load(tmp_path / "run")
    assert "tiles" in describe_region(detector.state)
    for top, left in ((20, 600), (193, 313), (370, 10)):  # the second lies in several tiles
        result = detector.score(add_defect(frames[16:18], top, left))
        assert result.outlier.all()
        box = result.boxes[0][0]
        np.testing.assert_allclose(np.reshape(box, (2, 2)).mean(0), [left + 7, top + 7], atol=14)
    assert not detector.score(frames[16:]).outlier.all()


def test_an_explicit_region_ignores_everything_outside_it(tmp_path):
    detector, parts = (
        fit_parts(tmp_path, region="0.125,0.5,0.375,0.75"),
        make_product_images(4, seed=1),
    )
    inliers = paste_parts(parts)
    expected, actual = (
        detector.score(x) for x in (inliers, paste_parts(255 - parts, 30, 300, inliers))
    )
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-4)
    np.testing.assert_allclose(actual.bias_corrected, expected.bias_corrected, rtol=1e-6)
    assert detector.score(paste_parts(add_defect(parts))).outlier.all()
