"""TFDS and the official archives, on fixtures in their layouts."""

import gzip
import importlib.util
import io
import zipfile
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from debias_vae import UserError
from debias_vae.data.sources import named
from debias_vae.data.sources import tfds as tfds_source
from tests.support.image_sources import GRAY, encode_idx
from tests.support.images import read_images

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
SPLITS = {"train": GRAY[:6], "test": GRAY[6:11]}


def encode_array(image, kind="PNG"):
    data = io.BytesIO()
    Image.fromarray(image).save(data, kind)
    return data.getvalue()


class LocalImages(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(shape=(20, 24, 1)), "label": np.int64}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, _):
        return {split: self._generate_examples(images) for split, images in SPLITS.items()}

    def _generate_examples(self, images):
        for index, image in enumerate(images):
            yield index, {"image": io.BytesIO(encode_array(image)), "label": 0}


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    return lambda file_format="array_record": LocalImages(
        data_dir=tmp_path, file_format=file_format
    ).download_and_prepare(download_config=offline)


@pytest.mark.lowest_versions
@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_tfds_source(prepare, file_format):
    if file_format == "tfrecord" and not HAS_TENSORFLOW:
        pytest.skip("needs the tfds extra")
    prepare(file_format)
    assert (
        read_images("tfds:local_images:test").pixels == read_images(SPLITS["test"]).pixels
    ).all()
    assert (
        read_images("tfds:local_images:1.0.0:train[:2]").pixels == read_images(GRAY[:2]).pixels
    ).all()
    with pytest.raises(UserError, match="one of train, test"):
        read_images("tfds:local_images:validation")


def test_without_array_record_as_on_macos(prepare, monkeypatch):
    prepare()
    monkeypatch.setattr(tfds_source, "_has_array_record", lambda: False)
    with pytest.raises(UserError, match="array_record package is missing"):
        read_images("tfds:local_images:test")
    monkeypatch.setattr(tfds_source, "_require_tensorflow", lambda _: None)
    monkeypatch.setattr(tfds, "builder", builder := mock.Mock())
    tfds_source._prepare_builder("mnist")
    assert builder.call_args.kwargs["file_format"] == "tfrecord"


def test_a_float_feature_is_not_read_as_rgba():
    values = np.random.default_rng(0).random((32, 32, 1), "f4")
    feature = tfds.features.Image(shape=values.shape, dtype=np.float32)
    assert feature.np_dtype == np.float32
    # As the feature's encoder does, which needs TensorFlow.
    assert (tfds_source._decode_float_image(encode_array(values.view("u1"))).values == values).all()


def test_emnist_is_transposed(prepare, tmp_path, monkeypatch):
    prepare()
    local = named.NAMED_DATASETS["emnist_letters"]._replace(tfds_name="local_images")
    monkeypatch.setitem(named.NAMED_DATASETS, "emnist_letters", local)
    upright = read_images(named.open_named(tmp_path, "emnist_letters", "test"))
    np.testing.assert_allclose(
        upright.pixels, read_images(SPLITS["test"].swapaxes(1, 2)).pixels, atol=1e-6
    )


def test_a_missing_dataset_names_the_files_to_download(prepare, tmp_path):
    with pytest.raises(UserError, match=r"GTSRB_Final_Test_Images.zip from https.* in .*gtsrb"):
        named.open_named(tmp_path, "gtsrb", "train")
    if not HAS_TENSORFLOW:  # with it, TFDS would go and download
        with pytest.raises(UserError, match=r"mnist.npz.*'tfds' extra"):
            named.open_named(tmp_path, "mnist", "train")


def test_official_archives(tmp_path):
    def write_file(path, data):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(data)

    def write_zip(path, members):
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        write_file(path, data.getvalue())

    for split, prefix, part in (("train", "train", "Training"), ("test", "t10k", "Test")):
        write_file(
            f"kmnist/{prefix}-images-idx3-ubyte.gz", gzip.compress(encode_idx(SPLITS[split]))
        )
        directory = f"GTSRB/Final_{part}/Images/" + "00000/" * (split == "train")
        signs = {
            f"{directory}{i:05}.ppm": encode_array(x, "PPM") for i, x in enumerate(SPLITS[split])
        }
        write_zip(
            f"gtsrb/GTSRB_Final_{part}_Images.zip", {**signs, f"{directory}GT.csv": b"Filename"}
        )
        cars = {f"1/{split}{i}.jpg": encode_array(x) for i, x in enumerate(SPLITS[split])}
        write_file(f"compcars/sv_data/{split}_surveillance.txt", "\r\n".join(cars).encode())
        for name, data in cars.items():
            write_file(f"compcars/sv_data/image/{name}", data)
    faces = {f"img_align_celeba/{i:06}.jpg": encode_array(x) for i, x in enumerate(GRAY[:12])}
    write_zip("celeba/img_align_celeba.zip", faces)
    partition = "".join(f"{i:06}.jpg {code}\n" for i, code in enumerate("000000222221"))
    write_file("celeba/list_eval_partition.txt", partition.encode())
    np.savez(tmp_path / "mine.npz", **SPLITS)

    names = named.list_available(tmp_path)
    assert names == ["kmnist", "celeba", "compcars", "gtsrb", "mine"]
    for name in names:
        for split, images in SPLITS.items():
            actual = read_images(named.open_named(tmp_path, name, split))
            assert (actual.pixels == read_images(images).pixels).all()
