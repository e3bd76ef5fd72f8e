"""Masks, boxes and outlines, through the public interfaces."""

import csv
import json
import re

import numpy as np
import pyarrow.parquet
import pytest
from PIL import ExifTags, Image

import debias_vae
from debias_vae.jobs.scoring import score_to_file
from tests.support.commands import run_cli
from tests.support.images import write_pngs

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


def build_defective_frame(images, size):
    """Return a garment with a checkerboard in its upper right quarter."""
    pixels = np.array(Image.fromarray(np.squeeze(images["fashion_test"][0])).resize((32, 32)))
    pixels[2:12, 20:30] = 255 * (np.indices((10, 10)).sum(0) % 2)
    return Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)


def test_masks_and_boxes_are_in_pixels_of_the_upright_frame(workdir, detector, images, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    (tmp_path / "in").mkdir()
    upright = build_defective_frame(images, (320, 256))
    upright.rotate(90, expand=True).save(tmp_path / "in/a.png", exif=exif)
    (tmp_path / "in/b.png").write_bytes(b"")
    flags = ["--workdir", workdir, "--data=in", "--out=out.csv", "--masks=in/masks", "--alpha=0.2"]
    run_cli("score", *flags, cwd=tmp_path, status=3)
    defective, unreadable = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (unreadable["boxes"], unreadable["anomaly_area"]) == ("", "")
    (path,) = (tmp_path / "in/masks").glob("a_*.png")
    mask, boxes = np.asarray(Image.open(path)), np.array(json.loads(defective["boxes"]))
    assert (mask.shape, np.unique(mask).tolist()) == ((256, 320), [0, 255])
    assert float(defective["anomaly_area"]) == pytest.approx(np.mean(mask > 0))
    assert (*boxes[:, :2].min(0), *boxes[:, 2:].max(0)) == Image.open(path).getbbox()
    anomaly_map = detector.explain(upright)[0]
    row, column = np.unravel_index(anomaly_map.argmax(), anomaly_map.shape)
    assert mask[8 * row, 10 * column] == 255
    assert mask.mean() < 128


@pytest.mark.parametrize("options", [{"alpha": 0.05}, {"fdr": 0.2}])
def test_exactly_the_flagged_images_have_boxes_and_masks(detector, images, tmp_path, options):
    frames = [*images["fashion_test"][:40], *images["mnist"][:20], 0 * images["mnist"][0]]
    result = detector.score(iter(frames), masks=tmp_path, **options)
    assert 0 < result.outlier.sum() < len(frames)
    assert [len(boxes) > 0 for boxes in result.boxes] == result.outlier.tolist()
    np.testing.assert_array_equal(result.anomaly_area > 0, result.outlier)
    areas = {int(x.name.split("_")[0]): np.mean(Image.open(x)) / 255 for x in tmp_path.iterdir()}
    assert areas == pytest.approx({i: x for i, x in enumerate(result.anomaly_area) if x})


def test_every_format_and_stream_have_the_columns(detector, images, tmp_path):
    frames = np.concatenate([images["fashion_test"][:4], images["mnist"][:4]])
    expected = detector.score(frames, alpha=0.2).boxes.tolist()
    for suffix in ("csv", "jsonl", "parquet"):
        score_to_file(detector, frames, tmp_path / f"out.{suffix}", alpha=0.2)
    csv_rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    json_rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert any(expected)
    assert [json.loads(row["boxes"]) for row in csv_rows] == expected
    assert [row["boxes"] for row in json_rows] == expected
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["boxes"].to_pylist() == expected
    assert [x for batch in detector.stream(frames, alpha=0.2) for x in batch.boxes] == expected


def test_the_columns_and_masks_need_the_default_score(detector, images, tmp_path):
    result = detector.score(images["mnist"][:2], scores=["bias_corrected"])
    assert result.boxes.tolist() == [None, None] and np.isnan(result.anomaly_area).all()
    with pytest.raises(debias_vae.UserError, match="masks and reports need the default score"):
        detector.score(images["mnist"][:2], scores=["bias_corrected"], masks=tmp_path)


def test_masks_share_a_directory_with_overlays_and_inputs(detector, images, tmp_path):
    paths = write_pngs(tmp_path / "in", 255 - images["fashion_test"][:3])
    directory, contents = tmp_path / "in", [path.read_bytes() for path in paths]
    detector.score(directory, maps=directory, masks=directory)
    names = set(directory.iterdir())
    assert len(names) == 9
    assert len(detector.score(directory, masks=directory)) == 3
    assert set(directory.iterdir()) == names
    assert [path.read_bytes() for path in paths] == contents
    paths[0].unlink()
    detector.score(directory, masks=directory)  # deletes its stale mask, but not its overlay
    assert [Image.open(x).mode for x in directory.glob(f"{paths[0].stem}*")] == ["RGB"]


def test_masks_cannot_replace_another_output_or_enter_a_workdir(detector, workdir, tmp_path):
    with pytest.raises(debias_vae.UserError, match=r"masks=.* is reserved"):
        detector.score("noise", masks=workdir / "checkpoints")
    with pytest.raises(debias_vae.UserError, match="would overwrite masks="):
        score_to_file(detector, "noise", tmp_path / "a.csv", masks=tmp_path / "a.csv")


def test_overlays_outline_the_mask_in_black_and_white(detector, images, tmp_path):
    frame = build_defective_frame(images, (320, 256)).point(lambda value: 60 + value // 2)
    result = detector.score(frame, alpha=0.2, maps=tmp_path)
    overlay = np.asarray(Image.open(next(tmp_path.iterdir())), int)
    left, top, _, bottom = result.boxes[0][0]
    assert (overlay[top:bottom, left] == 255).all(1).any()
    assert (overlay[top:bottom, left + 1] == 0).all(1).any()
    is_outline = np.isin(overlay.sum(2), (0, 765))
    assert np.abs(overlay - np.asarray(frame)[..., None])[~is_outline].max() < 45


@pytest.mark.parametrize(
    ("size", "is_strip", "is_rotated"),
    [((320, 256), False, False), ((1600, 160), True, False), ((160, 1600), True, True)],
)
def test_report_outlines_the_mask(detector, images, tmp_path, size, is_strip, is_rotated):
    frame = build_defective_frame(images, size)
    score_to_file(detector, frame, tmp_path / "o.jsonl", tmp_path / "r.html", alpha=0.2)
    page = (tmp_path / "r.html").read_text()
    assert ("flagged strip" in page, "shown rotated" in page) == (is_strip, is_rotated)
    path = re.search(r'<path d="([^"]+)"', page)[1]
    x, y = np.array(re.findall(r"[\d.]+", path), float).reshape(-1, 2).T / 1000
    points = np.stack([1 - y, x] if is_rotated else [x, y], 1) * size
    boxes = np.array(json.loads((tmp_path / "o.jsonl").read_text())["boxes"])
    np.testing.assert_allclose(points.min(0), boxes[:, :2].min(0), atol=1)
    np.testing.assert_allclose(points.max(0), boxes[:, 2:].max(0), atol=1)
