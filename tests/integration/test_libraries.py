"""One short run that exercises every library. CI repeats it on the lowest supported versions."""

import imagecodecs
import numpy as np
import pyarrow.parquet
import pytest
import tifffile

from tests.support.backbones import write_backbone
from tests.support.commands import run_cli
from tests.support.images import add_defect, make_product_images


@pytest.mark.lowest_versions
def test_train_on_16_bit_tiffs_and_score_in_a_bucket(bucket, tmp_path, unoptimized):
    photos = make_product_images(41)
    for index, photo in enumerate(photos[1:].astype(np.uint16) * 257):
        tifffile.imwrite(tmp_path / f"{index}.tif", photo, compression="lzw")
    bucket.put("new/defect.jp2", imagecodecs.jpeg2k_encode(add_defect(photos[:1])[0]))
    backbone, workdir_flag = write_backbone(tmp_path / "backbone"), "--workdir=gs://bucket/run"
    config = {
        "backbone": backbone,
        "backbone_size": 112,
        "filters": 2,
        "steps": 2,
        "visible": "bernoulli",
    }
    run_cli(
        "train",
        "--data",
        tmp_path / "*.tif",
        workdir_flag,
        *(f"--config.{name}={value}" for name, value in config.items()),
    )
    out = tmp_path / "rows.parquet"
    run_cli(
        "score",
        workdir_flag,
        "--data=gs://bucket/new",
        "--out",
        out,
        "--report=gs://bucket/report.html",
    )
    assert pyarrow.parquet.read_table(out)["outlier"].to_pylist() == [True]
    assert b"defect.jp2" in bucket.objects["report.html"][0]
