"""The frames of stacks, through the jobs that read rows again by index, and from a bucket."""

import csv
import json
import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose
from PIL import Image

from debias_vae.jobs.scoring import score_to_file
from tests.support.image_files import encode_dicom, encode_tiff


def test_frames_are_scored_and_drawn_like_separate_images(detector, images, tmp_path):
    frames = np.squeeze(np.concatenate([images["fashion_test"][:38], images["mnist"][:2]]))
    (data := tmp_path / "data").mkdir()
    (data / "a.tif").write_bytes(encode_tiff(frames[:35]))
    (data / "b.dcm").write_bytes(encode_dicom(frames[35:], bits=8))
    maps, report = tmp_path / "maps", tmp_path / "report.html"
    score_to_file(detector, data, tmp_path / "out.csv", report, maps=maps, alpha=0.1)
    expected = detector.score(frames, maps=tmp_path / "expected", alpha=0.1)

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows[34:36]] == [f"{data}/a.tif#34", f"{data}/b.dcm#0"]
    assert_allclose([float(row["score"]) for row in rows], expected.score, rtol=1e-4)
    assert "b.dcm#4" in report.read_text()

    def read_overlays(directory):
        return sorted(Image.open(path).tobytes() for path in directory.rglob("*.png"))

    assert len(read_overlays(maps)) == expected.outlier.sum() >= 2
    assert read_overlays(maps) == read_overlays(tmp_path / "expected")


READ_BUCKET = """
import json, numpy as np
from debias_vae.data import loader, sources, views
source, options = sources.open_source("gs://bucket/d"), views.DecodeOptions((views.SquareView(32),))
passes = loader.read_batches(source, options), loader.read_indices(source, options, np.array([1]))
rows = [row for batches in passes for batch in batches for row in zip(batch.ids, batch.pixels)]
print(json.dumps([(name, round(255 * float(pixels.mean()))) for name, pixels in rows]))
"""


def test_stacks_in_a_bucket(bucket):
    frames = np.array([50, 150], np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    bucket.put("d/IM0001", encode_dicom(frames, bits=8))
    bucket.put("d/_SUCCESS", b"")
    bucket.put("d/a.tif", encode_tiff(frames + 1))
    # The client reads its settings when it is imported, so it needs a process of its own.
    result = subprocess.run([sys.executable, "-c", READ_BUCKET], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = {"IM0001#0": 50, "IM0001#1": 150, "a.tif#0": 51, "a.tif#1": 151}
    expected = [[f"gs://bucket/d/{name}", level] for name, level in rows.items()]
    assert json.loads(result.stdout) == [*expected, expected[1]]
    assert sum("a.tif" in str(request) for request in bucket.requests) == 1
